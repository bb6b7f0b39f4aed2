// SPDX-License-Identifier: MIT OR Apache-2.0

//! The host's files in the guest: two FUSE file systems, served by a thread of the agent.
//!
//! The root is an `overlay` that keeps the guest's changes in the guest's memory. The `writable`
//! folders pass every change on to the host. Both cache what the host has told them, until it tells
//! them otherwise. Linux's overlayfs cannot do that: its lower layer must not change.
//!
//! Nothing here is trusted. The host's server decides what may be read and written.

mod cache;
mod daemon;
mod fuse;
mod host;
mod listing;
mod overlay;
mod tree;
mod writable;

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::{io, thread};

use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::process::Pid;
use rustix::thread::{UnshareFlags, unshare_unsafe};

use self::cache::Cache;
use self::daemon::Daemon;
use self::fuse::{Caller, Device};
use self::host::Host;
use self::overlay::Overlay;
use crate::{AgentError, Context, error, mount, open_port};
use fclab_protocol::agent::FileReport;
use fclab_protocol::files::{Attr, FILES_PORT, Time};

/// Where the overlay is mounted.
pub const NEW_ROOT: &str = "/new";
/// Gets the whole host, of which the writable folders are worth binding elsewhere.
pub const PASSED_ON: &str = "/writable";
/// A tmpfs for what the guest writes.
const SCRATCH: &str = "/scratch";

type Callback = Box<dyn FnOnce(&mut Daemon) + Send>;

/// The way to the thread that serves the file systems.
pub(crate) struct Files {
    callbacks: Sender<Callback>,
    wake: Arc<OwnedFd>,
}

impl Files {
    /// Mounts the overlay, and asks nothing of the host yet.
    pub fn mount() -> Result<Self, AgentError> {
        mount::mount("tmpfs", "tmpfs", SCRATCH, "")?;
        let host = Arc::new(Host::new(open_port(FILES_PORT)?.into()));
        let scratch = std::fs::File::open(SCRATCH).doing("open the overlay's store")?;
        let overlay = Overlay::new(host.clone(), mount_cache("fclab", NEW_ROOT)?, scratch.into());

        let wake = Arc::new(eventfd(0, EventfdFlags::CLOEXEC).doing("make an eventfd")?);
        let (callbacks, queue) = mpsc::channel();
        let (daemon, wakeup) = (Daemon::new(host, overlay), Arc::clone(&wake));
        spawn("files", move || {
            let Err(error) = daemon.run(&wakeup, &queue).doing("serve the files");
            error::give_up(error)
        })
        .doing("start a thread")?;
        Ok(Self { callbacks, wake })
    }

    /// Makes the host's files appear, and mounts those that are passed on if there are any.
    pub fn connect(&self, writable: &[OsString]) -> Result<(), AgentError> {
        let folders: Vec<_> = writable.iter().map(|it| it.as_bytes().to_vec()).collect();
        let passed_on = (!folders.is_empty()).then(|| mount_cache("fclab-rwdir", PASSED_ON));
        let passed_on = passed_on.transpose()?;
        let done = self.run(|daemon, done| _ = done.send(daemon.connect(folders, passed_on)));
        done.ok_or(Errno::PIPE).doing("serve the files")?
    }

    /// Returns when the guest sees what the host has changed so far.
    pub fn catch_up(&self, is_thorough: bool) {
        self.run(move |daemon, done: Sender<()>| daemon.catch_up(is_thorough, &done));
    }

    /// Returns when all that was written is on the host, with what became of a command's files.
    /// It answers for all sessions but `others`.
    pub fn settle(&self, cwd: OsString, others: Vec<Pid>) -> FileReport {
        let is_own = move |session: Session| session.is_none_or(|it| !others.contains(&it));
        // Pages of a writable folder may still be dirty.
        rustix::fs::sync();
        self.run(move |daemon, report| _ = report.send(daemon.settle(cwd.as_bytes(), &is_own)))
            .unwrap_or_default()
    }

    /// Waits until `callback` sends, or nobody is left who could.
    fn run<T: Send + 'static>(
        &self,
        callback: impl FnOnce(&mut Daemon, Sender<T>) + Send + 'static,
    ) -> Option<T> {
        let (sender, result) = mpsc::channel();
        self.callbacks.send(Box::new(|daemon| callback(daemon, sender))).ok()?;
        rustix::io::write(&self.wake, &1u64.to_ne_bytes()).ok()?;
        result.recv().ok()
    }
}

fn mount_cache(name: &str, path: &str) -> Result<Cache, AgentError> {
    Cache::new(Device::mount(name, path)?).doing("start a thread")
}

/// Each command is a session, unless it starts others.
pub(crate) type Session = Option<Pid>;

impl Caller {
    fn session(&self) -> Session {
        let process = Pid::from_raw(self.pid.cast_signed())?;
        // SAFETY: it takes no pointer. rustix's own cannot return the session 0 of kernel threads.
        Pid::from_raw(unsafe { libc::getsid(process.as_raw_pid()) }.max(0))
    }

    /// The owner and group of a file that it makes in `directory`.
    fn owner_in(&self, directory: &Attr) -> (u32, u32) {
        (self.uid, if directory.mode & libc::S_ISGID == 0 { self.gid } else { directory.gid })
    }
}

/// Tells whether a path still has the same contents. A directory's are its entries' business.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Version(u64, FileType, Option<(u64, Time)>);

impl Version {
    fn of(attr: &Attr) -> Self {
        Self(attr.id, attr.kind(), (!attr.kind().is_dir()).then_some((attr.size, attr.mtime)))
    }
}

fn errno(error: &io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::IO)
}

/// Starts a thread that keeps today's root when the agent changes to the one that it serves. The C
/// library opens files of its own accord, and the thread would then wait for itself.
fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let (report, outcome) = mpsc::channel();
    thread::Builder::new().name(name.into()).spawn(move || {
        // SAFETY: only unsharing the table of descriptors can break other code's assumptions.
        let _ = report.send(unsafe { unshare_unsafe(UnshareFlags::FS) });
        if catch_unwind(AssertUnwindSafe(work)).is_err() {
            error::give_up("a thread that serves the files has panicked");
        }
    })?;
    Ok(outcome.recv().map_err(io::Error::other)??)
}
