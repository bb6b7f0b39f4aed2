// SPDX-License-Identifier: MIT OR Apache-2.0

//! An event between processes.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use crate::Fastcall;
use crate::abi::{self, fastcall_eventfd_instance};
use crate::raw::ioctl;

/// Each ends at an interrupt. After these, the signaller may well need this CPU.
const WAITS_BEFORE_SLEEP: u32 = 4;

/// A counter as in `eventfd(2)`, which needs no system call unless someone sleeps.
///
/// Its [descriptor](AsFd) works with `poll` and `epoll`. To share the event, pass the descriptor to
/// another process, which calls [`attach`](Self::attach). A child of `fork` must do that too.
///
/// ```no_run
/// let event = fastcall::EventFd::new()?;
/// event.signal(2)?;
/// event.signal(3)?;
/// assert_eq!((event.wait()?, event.try_wait()?), (5, None));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct EventFd {
    file: File,
    signal: Fastcall,
    wait: Fastcall,
    has_mwait: bool,
}

impl EventFd {
    /// Makes an event with a count of 0.
    pub fn new() -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(abi::FASTCALL_EVENTFD_PATH)?;
        Self::attach(file.into())
    }

    /// Gives this process the fastcalls of an event that exists. Any other file gives `ENOTTY`.
    pub fn attach(descriptor: OwnedFd) -> io::Result<Self> {
        let file = File::from(descriptor);
        let identity = |it: Metadata| (it.file_type(), it.rdev());
        if identity(file.metadata()?) != identity(fs::metadata(abi::FASTCALL_EVENTFD_PATH)?) {
            return Err(io::Error::from_raw_os_error(libc::ENOTTY));
        }
        let register = |request| {
            let mut instance = fastcall_eventfd_instance::default();
            // SAFETY: on this device both requests fill this struct, and hand over
            // a fastcall that changes no user memory.
            unsafe {
                ioctl(&file, request, &mut instance)?;
                Fastcall::from_raw(instance.index, instance.handle, None).map(|it| (it, instance))
            }
        };
        let (signal, _) = register(abi::FASTCALL_EVENTFD_SIGNAL)?;
        let (wait, instance) = register(abi::FASTCALL_EVENTFD_WAIT)?;
        let has_mwait = instance.flags & abi::FASTCALL_EVENTFD_MWAIT != 0;
        Ok(Self { file, signal, wait, has_mwait })
    }

    /// Adds to the count, and wakes those who sleep.
    #[inline]
    pub fn signal(&self, amount: u64) -> io::Result<()> {
        loop {
            match self.signal.call([amount]) {
                Ok(0) => return Ok(()),
                Ok(_) => return (&self.file).write_all(&[0; 8]),
                Err(error) if error.raw_os_error() == Some(libc::EBUSY) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Takes the whole count, unless it is 0.
    #[inline]
    pub fn try_wait(&self) -> io::Result<Option<u64>> {
        self.take(0)
    }

    /// Waits until the count is not 0, and takes it.
    #[inline]
    pub fn wait(&self) -> io::Result<u64> {
        for _ in 0..if self.has_mwait { WAITS_BEFORE_SLEEP } else { 1 } {
            if let Some(count) = self.take(abi::FASTCALL_EVENTFD_MWAIT)? {
                return Ok(count);
            }
        }
        let mut count = [0; 8];
        (&self.file).read_exact(&mut count).map(|()| u64::from_ne_bytes(count))
    }

    /// Whether [`wait`](Self::wait) tries `mwait` before it sleeps in the kernel.
    pub fn has_mwait(&self) -> bool {
        self.has_mwait
    }

    #[inline]
    fn take(&self, flags: u32) -> io::Result<Option<u64>> {
        match self.wait.call([flags.into()]) {
            Err(error) if error.raw_os_error() == Some(libc::EAGAIN) => Ok(None),
            result => result.map(Some),
        }
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
