// SPDX-License-Identifier: MIT OR Apache-2.0

//! The built-in handler for `read` and `write`, which never waits past the time limit.

use std::ffi::c_short;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use super::Request;
use crate::abi::{Hypercall, syscall_result};
use crate::{Error, Result, cancel};

/// How to keep from blocking, without changing the flags of the caller's descriptor.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    Socket,
    /// `RWF_NOWAIT`, which pipes take from Linux 6.4 on.
    Pipe,
    /// A plain call after `poll`, which blocks if another reader or writer is faster.
    Polled,
}

/// The position that stands for the descriptor's own.
const CURRENT_OFFSET: libc::off_t = -1;

/// How often a wait looks whether its call has been cancelled.
const CANCEL_CHECK: Duration = Duration::from_millis(50);

fn is_pipe(descriptor: BorrowedFd<'_>) -> bool {
    // SAFETY: the request takes no argument, and only pipes answer it.
    unsafe { libc::fcntl(descriptor.as_raw_fd(), libc::F_GETPIPE_SZ) > 0 }
}

/// Reads what there is, or writes everything.
pub fn transfer(descriptor: BorrowedFd<'_>, request: &mut Request<'_>) -> Result<i64> {
    let (fd, [_, address, length, ..]) = (descriptor.as_raw_fd(), request.args);
    let reading = request.hypercall == Hypercall::READ;
    let (mut done, mut method) = (0, Method::Socket);
    loop {
        let result = match reading {
            true => read(fd, request.bytes_mut(address, length)?, method),
            false => write(fd, &request.bytes(address, length)?[done..], method),
        };
        match result {
            Ok(count) if reading || count == 0 || (done + count) as u64 == length => {
                return Ok(syscall_result(Ok(done + count)));
            }
            Ok(count) => done += count,
            Err(error) => match error.raw_os_error() {
                Some(libc::ENOTSOCK) => {
                    method = if is_pipe(descriptor) { Method::Pipe } else { Method::Polled }
                }
                Some(libc::EOPNOTSUPP) if method == Method::Pipe => method = Method::Polled,
                Some(libc::EAGAIN | libc::EINTR) => {}
                _ => return Ok(syscall_result(if done == 0 { Err(error) } else { Ok(done) })),
            },
        }
        wait(fd, if reading { libc::POLLIN } else { libc::POLLOUT }, request)?;
    }
}

fn read(fd: RawFd, buffer: &mut [u8], method: Method) -> io::Result<usize> {
    let (pointer, length) = (buffer.as_mut_ptr().cast(), buffer.len());
    let piece = libc::iovec { iov_base: pointer, iov_len: length };
    // SAFETY: the buffer is writable, and this long.
    count(unsafe {
        match method {
            Method::Socket => libc::recv(fd, pointer, length, libc::MSG_DONTWAIT),
            Method::Pipe => {
                libc::preadv2(fd, &raw const piece, 1, CURRENT_OFFSET, libc::RWF_NOWAIT)
            }
            Method::Polled => libc::read(fd, pointer, length),
        }
    })
}

/// A pipe that is ready takes `PIPE_BUF` bytes without blocking.
fn write(fd: RawFd, bytes: &[u8], method: Method) -> io::Result<usize> {
    let (pointer, length) = (bytes.as_ptr().cast(), bytes.len());
    let piece = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: length };
    // SAFETY: the bytes are readable, and at least this long.
    count(unsafe {
        match method {
            Method::Socket => {
                libc::send(fd, pointer, length, libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL)
            }
            Method::Pipe => {
                libc::pwritev2(fd, &raw const piece, 1, CURRENT_OFFSET, libc::RWF_NOWAIT)
            }
            Method::Polled => libc::write(fd, pointer, length.min(libc::PIPE_BUF)),
        }
    })
}

fn count(result: isize) -> io::Result<usize> {
    result.try_into().map_err(|_| io::Error::last_os_error())
}

fn wait(fd: RawFd, events: c_short, request: &Request<'_>) -> Result<()> {
    loop {
        let left = request.time_left();
        if left.is_zero() {
            return Err(Error::TimedOut(Duration::ZERO));
        }
        let left = if cancel::is_possible() { left.min(CANCEL_CHECK) } else { left };
        let milliseconds = (left.as_millis() + 1).try_into().unwrap_or(i32::MAX);
        let mut watched = libc::pollfd { fd, events, revents: 0 };
        // SAFETY: it is given one valid record.
        if unsafe { libc::poll(&raw mut watched, 1, milliseconds) } > 0 {
            return Ok(());
        }
    }
}
