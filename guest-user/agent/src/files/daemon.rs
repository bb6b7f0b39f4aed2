// SPDX-License-Identifier: MIT OR Apache-2.0

//! The loop that answers the kernel for both file systems, one request at a time.

use std::convert::Infallible;
use std::mem;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Result, read, retry_on_intr};

use super::cache::Cache;
use super::fuse::{BUFFER_SIZE, Caller, Device, Operation, Reply, Request};
use super::host::Host;
use super::overlay::Overlay;
use super::writable::Writable;
use super::{Callback, Session};
use crate::{AgentError, Context};
use fclab_protocol::agent::{FileReport, Paths};
use fclab_protocol::files::{HostPath, Request as HostRequest};

/// How long a file stays open on the host after the guest has closed it, if no request comes.
const CLOSING_DELAY: Duration = Duration::from_millis(20);
/// The longest that an answer waits for the overlay's cache, which may wait for another answer.
const CACHE_TIMEOUT: Duration = Duration::from_millis(200);
/// How many requests one command's end waits for. Other commands may never stop sending them.
const DRAIN_MAX: usize = 10_000;
/// How many requests of one mount are answered before the other has its turn.
const BURST_MAX: usize = 16;
const REFUSALS_MAX: usize = 1000;

pub struct Daemon {
    host: Arc<Host>,
    overlay: Overlay,
    writable: Option<Writable>,
    /// The overlay's device, and that of the writable folders.
    devices: Vec<Arc<Device>>,
    refusals: Vec<(Session, HostPath)>,
    buffer: Vec<u8>,
}

impl Daemon {
    pub fn new(host: Arc<Host>, overlay: Overlay) -> Self {
        let devices = vec![Arc::clone(&overlay.cache.device)];
        let (refusals, buffer) = (Vec::new(), vec![0; BUFFER_SIZE]);
        Self { host, overlay, writable: None, devices, refusals, buffer }
    }

    /// Asks the host for the first time. `passed_on` is the mount for the writable `folders`.
    pub fn connect(
        &mut self,
        folders: Vec<Vec<u8>>,
        passed_on: Option<Cache>,
    ) -> std::result::Result<(), AgentError> {
        let root = self.host.attr(HostRequest::Lookup(b"/".to_vec().into())).doing("find /")?;
        self.overlay.set_root(root);
        for folder in &folders {
            self.overlay.keep_path(folder).doing("find a writable folder")?;
        }
        self.devices.extend(passed_on.iter().map(|cache| Arc::clone(&cache.device)));
        self.writable =
            passed_on.map(|it| Writable::new(Arc::clone(&self.host), it, root, folders));
        Ok(())
    }

    pub fn run(mut self, wake: &OwnedFd, callbacks: &Receiver<Callback>) -> Result<Infallible> {
        loop {
            let retry = self.writable.as_ref().and_then(Writable::next_retry);
            let wait =
                (retry.map(|time| time.saturating_duration_since(Instant::now())).into_iter())
                    .chain(self.host.has_handles_to_close().then_some(CLOSING_DELAY));
            let timeout = wait.min().and_then(|wait| Timespec::try_from(wait).ok());
            let sources = [self.host.port.as_fd(), wake.as_fd()].into_iter();
            let mut sources: Vec<_> = (sources.chain(self.devices.iter().map(|it| it.as_fd())))
                .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN))
                .collect();
            let is_idle = retry_on_intr(|| poll(&mut sources, timeout.as_ref()))? == 0;
            let ready: Vec<_> = sources.iter().map(|it| !it.revents().is_empty()).collect();

            if ready[0] || (is_idle && self.host.has_handles_to_close()) {
                self.fetch_changes(false);
            }
            if ready[1] {
                read(wake, &mut [0; 8])?;
                callbacks.try_iter().for_each(|callback| callback(&mut self));
            }
            for (mount, _) in ready[2..].iter().enumerate().filter(|&(_, &is_ready)| is_ready) {
                // A process that has got its answer tends to ask again before this thread goes on.
                for _ in 0..BURST_MAX {
                    if !self.serve(mount)? {
                        break;
                    }
                }
            }
            self.retry_locks();
        }
    }

    /// Answers one request of a mount. Says whether there was one.
    fn serve(&mut self, mount: usize) -> Result<bool> {
        let mut buffer = mem::take(&mut self.buffer);
        let request = self.devices[mount].receive(&mut buffer)?;
        let was_asked = request.map(|request| self.answer(mount, request)).is_some();
        self.buffer = buffer;
        Ok(was_asked)
    }

    fn answer(&mut self, mount: usize, Request { unique, node, caller, operation }: Request<'_>) {
        // A change that the host made earlier must not arrive later, and undo the guest's.
        if let (0, Ok(Operation::Open(how))) = (mount, &operation)
            && self.overlay.would_change_hosts_file(node, *how)
        {
            self.fetch_changes(false);
        }
        let result = match (operation, self.writable.as_mut().filter(|_| mount == 1)) {
            (Err(errno), _) => Some(Err(errno)),
            (Ok(Operation::Forget(nodes)), writable) => {
                match writable {
                    Some(writable) => nodes.into_iter().for_each(|it| writable.forget(it)),
                    None => nodes.into_iter().for_each(|it| self.overlay.forget(it)),
                }
                None
            }
            (Ok(Operation::Interrupt(request)), writable) => {
                writable.into_iter().for_each(|writable| writable.interrupt(request));
                None
            }
            (Ok(Operation::Lock { what, waits }), Some(writable)) => {
                writable.lock(node, what, waits.then_some(unique))
            }
            (Ok(operation), Some(writable)) => {
                let reply = writable.perform(caller, node, operation);
                writable.drop_unused();
                Some(reply)
            }
            (Ok(operation), None) => {
                let reply = self.overlay.perform(caller, node, operation);
                self.overlay.drop_unused();
                Some(reply)
            }
        };
        self.note_refusal(caller, result.as_ref().is_some_and(Result::is_err));
        self.apply_changes();
        result.into_iter().for_each(|result| self.reply(mount, unique, result));
    }

    fn reply(&mut self, mount: usize, unique: u64, result: Result<Reply>) {
        // Whoever learns of an event on the host from a writable folder must see what led up to it.
        if mount == 1 && self.overlay.cache.is_behind() {
            let (waiter, current) = mpsc::channel();
            self.overlay.cache.when_current(waiter);
            let _ = current.recv_timeout(CACHE_TIMEOUT);
        }
        self.devices[mount].answer(unique, result);
    }

    fn retry_locks(&mut self) {
        let ended = self.writable.as_mut().map(Writable::retry_locks);
        self.apply_changes();
        ended.into_iter().flatten().for_each(|(unique, result)| self.reply(1, unique, result));
    }

    fn note_refusal(&mut self, caller: Caller, has_failed: bool) {
        if let Some(path) = self.host.take_refused().filter(|_| has_failed) {
            let refusal = (caller.session(), path);
            if self.refusals.len() < REFUSALS_MAX && !self.refusals.contains(&refusal) {
                self.refusals.push(refusal);
            }
        }
    }

    fn fetch_changes(&mut self, is_thorough: bool) {
        self.host.catch_up(is_thorough);
        self.apply_changes();
    }

    fn apply_changes(&mut self) {
        while let Some(change) = self.host.next_change() {
            self.overlay.apply(&change);
            self.writable.iter_mut().for_each(|writable| writable.apply(&change));
        }
    }

    /// Drops its copies of `waiter` once the kernel's caches have nothing that is out of date.
    pub fn catch_up(&mut self, is_thorough: bool, waiter: &Sender<()>) {
        self.fetch_changes(is_thorough);
        self.overlay.cache.when_current(waiter.clone());
        self.writable.iter_mut().for_each(|it| it.cache.when_current(waiter.clone()));
    }

    pub fn settle(&mut self, cwd: &[u8], is_own: &dyn Fn(Session) -> bool) -> FileReport {
        // The kernel writes pages back and closes files without waiting for the answer.
        if self.writable.is_some() {
            let _ = (0..DRAIN_MAX).find(|_| self.serve(1) != Ok(true));
            if self.host.has_handles_to_close() {
                self.fetch_changes(false);
            }
        }
        let refused = self.refusals.extract_if(.., |(session, _)| is_own(*session));
        FileReport {
            refused: Paths::of(refused.map(|(_, path)| path)),
            discarded: Paths::of(self.overlay.take_written(cwd, is_own)),
            lost: self.writable.as_mut().and_then(|writable| writable.lost.take()),
        }
    }
}
