// SPDX-License-Identifier: MIT OR Apache-2.0

//! Moves bytes between a command's descriptors and the host.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fclab_protocol::window::{CHUNK, Window};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::{Errno, ioctl_fionread, read, retry_on_intr, write};
use rustix::pipe::fcntl_setpipe_size;

/// How long after a command's exit its children may go on writing. That is enough for a `tee` to
/// finish, and a daemon that keeps the pipe open does not keep the guest alive.
const LINGER: Duration = Duration::from_secs(1);
const PAGE_SIZE: usize = 4096;
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// A one-way switch that `poll` can wait for.
pub struct Flag(OwnedFd);

impl Flag {
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC)?))
    }

    pub fn raise(&self) {
        // Only an overflow of the counter could fail.
        let _ = write(&self.0, &1u64.to_ne_bytes());
    }

    fn watch(&self) -> PollFd<'_> {
        PollFd::new(&self.0, PollFlags::IN)
    }
}

fn is_ready(watched: &PollFd<'_>) -> bool {
    !watched.revents().is_empty()
}

/// The command's stdin.
pub struct Inlet<'a> {
    pub sink: OwnedFd,
    pub exited: &'a Flag,
    /// Whether a chunk is acknowledged only when the command has read it. The sink is a pipe then.
    pub acknowledges_reads: bool,
}

impl Inlet<'_> {
    /// Writes `chunks` until they or the command end. Returns how many bytes that was.
    pub fn feed(self, chunks: impl Iterator<Item = Vec<u8>>, acknowledge: impl Fn(usize)) -> u64 {
        let mut total = 0;
        for chunk in chunks {
            // A command that never reads has only a page to wait on, which takes no polling.
            let first = if self.acknowledges_reads && total == 0 { PAGE_SIZE } else { 0 };
            let (first, rest) = chunk.split_at(first.min(chunk.len()));
            if !self.deliver(first, &mut total) || !self.deliver(rest, &mut total) {
                break;
            }
            acknowledge(chunk.len());
        }
        total
    }

    fn deliver(&self, mut bytes: &[u8], total: &mut u64) -> bool {
        if self.acknowledges_reads && bytes.len() > PAGE_SIZE {
            // A smaller pipe is only slower.
            let _ = fcntl_setpipe_size(&self.sink, bytes.len());
        }
        while !bytes.is_empty() {
            match write(&self.sink, bytes) {
                Ok(length) => (bytes, *total) = (&bytes[length..], *total + length as u64),
                Err(Errno::AGAIN | Errno::INTR) if self.wait_for_room() => {}
                Err(_) => return false,
            }
        }
        !self.acknowledges_reads || self.wait_until_read()
    }

    /// Linux wakes a writer only when a full pipe gets room. That means empty for a pipe of one page,
    /// to which it can shrink once no more is in use. Until then there is only polling.
    fn wait_until_read(&self) -> bool {
        let mut pause = FIRST_PAUSE;
        loop {
            let is_last_page = fcntl_setpipe_size(&self.sink, PAGE_SIZE).is_ok();
            if !self.wait_for_room() {
                return false;
            }
            if is_last_page || ioctl_fionread(&self.sink) == Ok(0) {
                return true;
            }
            let _ = poll(&mut [self.exited.watch()], Timespec::try_from(pause).ok().as_ref());
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    /// Gives `false` if the command ends first.
    fn wait_for_room(&self) -> bool {
        let mut watched = [PollFd::new(&self.sink, PollFlags::OUT), self.exited.watch()];
        retry_on_intr(|| poll(&mut watched, None)).is_ok() && !is_ready(&watched[1])
    }
}

/// One output's way to the host.
pub struct Outlet {
    window: Window,
    closed: Flag,
    is_discarded: AtomicBool,
}

impl Outlet {
    pub fn new() -> io::Result<Self> {
        Ok(Self { window: Window::default(), closed: Flag::new()?, is_discarded: false.into() })
    }

    pub fn acknowledge(&self, bytes: usize) {
        self.window.acknowledge(bytes);
    }

    /// From now on, the command writes as to /dev/null.
    pub fn discard(&self) {
        self.is_discarded.store(true, Ordering::Relaxed);
        self.acknowledge(usize::MAX);
    }

    pub fn close(&self) {
        self.window.close();
        self.closed.raise();
    }

    /// Sends what arrives on `source` until it ends, the host closes it, or the command is gone.
    pub fn drain(&self, source: OwnedFd, exited: &Flag, send: impl Fn(Vec<u8>)) {
        let mut buffer = vec![0; CHUNK];
        // Gives `None` at the end. A terminal reports its end as an error.
        let mut forward =
            || match self.window.wait_for_room().then(|| read(&source, &mut buffer))? {
                Err(Errno::AGAIN | Errno::INTR) => Some(0),
                Ok(0) | Err(_) => None,
                Ok(length) if self.is_discarded.load(Ordering::Relaxed) => Some(length),
                Ok(length) => {
                    self.window.spend(length);
                    send(buffer[..length].to_vec());
                    Some(length)
                }
            };

        let mut deadline: Option<Instant> = None;
        while deadline.is_none_or(|deadline| Instant::now() < deadline) {
            let mut watched =
                [PollFd::new(&source, PollFlags::IN), self.closed.watch(), exited.watch()];
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let timeout = left.and_then(|left| Timespec::try_from(left).ok());
            let count = if deadline.is_none() { 3 } else { 2 };
            if poll(&mut watched[..count], timeout.as_ref()).is_ok() && is_ready(&watched[2]) {
                deadline = Some(Instant::now() + LINGER);
            }
            if forward().is_none() {
                return;
            }
        }
        // A slow reader on the host may have used the time up. What is buffered is still owed. A
        // terminal counts only its first buffer, and holds up to a chunk more behind it.
        let mut owed = ioctl_fionread(&source).unwrap_or(0) + CHUNK as u64;
        while owed > 0
            && let Some(length @ 1..) = forward()
        {
            owed = owed.saturating_sub(length as u64);
        }
    }
}
