// SPDX-License-Identifier: MIT OR Apache-2.0

//! Makes the virtine's standard streams act as one with the host's.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;

use libc::FILE;
use virtine::{Request, Result};

use crate::failure::{Code, Failure};

unsafe extern "C" {
    static stdin: *mut FILE;
    pub static stdout: *mut FILE;
    pub fn __fpurge(stream: *mut FILE);
    fn flockfile(stream: *mut FILE);
    fn funlockfile(stream: *mut FILE);
}

/// The start of glibc's `FILE`, which its inline `getc_unlocked` and `ferror_unlocked` make ABI.
#[repr(C)]
struct Stream {
    flags: c_int,
    read_next: usize,
    read_end: usize,
    other_pointers: [usize; 6],
    /// While pushed-back bytes are being read, what comes after them.
    save_base: usize,
    backup_base: usize,
    save_end: usize,
}

const ERROR_SEEN: c_int = 0x20;
const IN_BACKUP: c_int = 0x100;
/// No buffer of a virtine's stdin is larger.
const MAX_READ_AHEAD: usize = 64 << 10;

/// Does `work` under the stream's lock.
fn locked<T>(stream: *mut FILE, work: impl FnOnce(*mut Stream) -> T) -> T {
    // SAFETY: it is a standard stream, which the C library keeps even when it is closed.
    unsafe { flockfile(stream) };
    let result = work(stream.cast());
    // SAFETY: this thread has the lock.
    unsafe { funlockfile(stream) };
    result
}

pub fn flush_stdout() {
    // SAFETY: the C library keeps this stream, even when it is closed.
    unsafe { libc::fflush(stdout) };
}

/// What a virtine's stdin has read, and its function has not.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Unread {
    count: usize,
    /// The address after the last of those bytes. 0 if `ungetc` has added others.
    end: usize,
}

impl Unread {
    /// # Safety
    ///
    /// No other thread may be using stdin.
    unsafe fn now() -> Self {
        // SAFETY: the caller's promise.
        let stream = unsafe { &*stdin.cast::<Stream>() };
        let count = stream.read_end.wrapping_sub(stream.read_next);
        match stream.flags & IN_BACKUP {
            0 => Self { count, end: stream.read_end },
            _ => Self {
                count: count.wrapping_add(stream.save_end.wrapping_sub(stream.save_base)),
                end: if count == 0 { stream.save_end } else { 0 },
            },
        }
    }
}

/// The state in which a virtine has left its streams.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Streams {
    unread: Unread,
    stdout_failed: usize,
}

impl Streams {
    /// In the virtine, which may be called again, and must not keep what it hands over.
    pub fn take() -> Self {
        // SAFETY: a virtine has one thread, and both streams are the C library's.
        unsafe {
            let (unread, flags) = (Unread::now(), (*stdout.cast::<Stream>()).flags);
            if unread.count > 0 {
                __fpurge(stdin);
            }
            if flags & ERROR_SEEN != 0 {
                libc::clearerr(stdout);
            }
            Self { unread, stdout_failed: usize::from(flags & ERROR_SEEN != 0) }
        }
    }

    /// On the host, has `ferror(stdout)` report what the virtine failed to write, and gives stdin
    /// back what the virtine read ahead.
    pub fn adopt(self, input: &Input) -> Result<(), Failure> {
        // SAFETY: both are the C library's, and are changed only under their locks.
        unsafe {
            if self.stdout_failed != 0 {
                locked(stdout, |stream| (*stream).flags |= ERROR_SEEN);
            }
            let Some((address, bytes)) = input.last.as_ref().filter(|_| self.unread.count > 0)
            else {
                return Ok(());
            };
            // The host gives back only its own record, so that no virtine can invent input.
            let start = bytes.len().checked_sub(self.unread.count);
            let rest = start.filter(|_| *address == self.unread.end).map(|start| &bytes[start..]);
            let push = |&byte: &u8| libc::ungetc(byte.into(), stdin) != libc::EOF;
            if rest.is_some_and(|rest| locked(stdin, |_| rest.iter().rev().all(push))) {
                return Ok(());
            }
        }
        let message = "the virtine left input in stdin's buffer that cannot be given back; do not \
                       mix stdio with read(0, ...), and ungetc only what you got";
        Err(Failure::new(Code::Failed, message))
    }
}

/// Answers a virtine's reads of descriptor 0.
#[derive(Default)]
pub struct Input {
    /// The address after the last read in the virtine, and the bytes before that.
    last: Option<(usize, Vec<u8>)>,
}

impl Input {
    /// What the host's stdin has read ahead comes first.
    pub fn read(&mut self, descriptor: BorrowedFd<'_>, request: &mut Request<'_>) -> Result<i64> {
        let [_, address, length, ..] = request.args();
        let room = request.bytes_mut(address, length)?;
        // SAFETY: stdin is locked, and no more is asked for than it has and `room` takes.
        let buffered = unsafe {
            locked(stdin, |_| {
                libc::fread(room.as_mut_ptr().cast(), 1, Unread::now().count.min(room.len()), stdin)
            })
        };
        let result = match buffered {
            0 => request.transfer(descriptor)?,
            count => count.cast_signed() as i64,
        };
        if let Ok(count @ 1..) = u64::try_from(result) {
            let bytes = request.bytes(address, count)?;
            let end = usize::try_from(address + count).unwrap_or_default();
            self.last = Some((end, bytes[bytes.len().saturating_sub(MAX_READ_AHEAD)..].into()));
        }
        Ok(result)
    }
}
