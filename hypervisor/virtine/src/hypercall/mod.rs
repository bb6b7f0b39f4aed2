// SPDX-License-Identifier: MIT OR Apache-2.0

//! Requests from a virtine to its host.
//!
//! They are made with `syscall` and Linux's convention, so that an unchanged C library and Rust's
//! `std` can make them.

mod clock;
mod descriptor;
mod grants;
pub(crate) mod runtime;

use std::fmt;
use std::os::fd::AsFd;
use std::time::Duration;

pub use grants::Grants;

use crate::machine::Vm;
use crate::{Error, Result};

/// Which request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Hypercall(u32);

impl Hypercall {
    /// `read(descriptor, pointer, length)`, which `readv` is turned into.
    pub const READ: Self = Self(0);
    /// `write(descriptor, pointer, length)`, which `writev` is turned into.
    pub const WRITE: Self = Self(1);
    const FIRST_CUSTOM: u32 = 0x100_0000;
    /// `(pointer, length)` of a message. It ends the call.
    pub(crate) const PANIC: Self = Self(Self::FIRST_CUSTOM - 1);
    /// The same, for a value that cannot be copied.
    pub(crate) const CANNOT_COPY: Self = Self(Self::FIRST_CUSTOM - 2);

    /// One that the program defines, numbered `0x1000000 + id`.
    pub const fn custom(id: u16) -> Self {
        Self(Self::FIRST_CUSTOM + id as u32)
    }

    /// The one that has a Linux system call's number.
    pub const fn system(number: u32) -> Self {
        Self(number)
    }

    /// What the guest puts in `eax`.
    pub const fn number(self) -> u32 {
        self.0
    }

    fn custom_id(self) -> Option<u16> {
        self.0.checked_sub(Self::FIRST_CUSTOM)?.try_into().ok()
    }
}

impl fmt::Display for Hypercall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.0.into() {
            libc::SYS_read => return f.write_str("read"),
            libc::SYS_write => return f.write_str("write"),
            libc::SYS_close => "close",
            libc::SYS_mmap => "mmap",
            libc::SYS_mprotect => "mprotect",
            libc::SYS_rt_sigaction => "rt_sigaction",
            libc::SYS_ioctl => "ioctl",
            libc::SYS_getpid => "getpid",
            libc::SYS_socket => "socket",
            libc::SYS_clone => "clone",
            libc::SYS_execve => "execve",
            libc::SYS_time => "time",
            libc::SYS_futex => "futex",
            libc::SYS_clock_gettime => "clock_gettime",
            libc::SYS_clock_nanosleep => "clock_nanosleep",
            libc::SYS_openat => "openat",
            _ => match self.custom_id() {
                Some(id) => return write!(f, "hypercall {id}"),
                None => return write!(f, "system call {}", self.0),
            },
        };
        write!(f, "system call {} ({name})", self.0)
    }
}

/// A hypercall in progress, as its handler sees it.
pub struct Request<'a> {
    pub(crate) hypercall: Hypercall,
    pub(crate) args: [u64; 6],
    pub(crate) vm: &'a mut Vm,
    is_vectored: bool,
}

/// Has `answer` answer the system call that the guest has stopped in. A vectored transfer becomes a
/// plain one for each piece.
pub(crate) fn dispatch(
    vm: &mut Vm,
    mut answer: impl FnMut(&mut Request<'_>) -> Result<i64>,
) -> Result<i64> {
    const MOST_PIECES: u64 = 1024;
    let regs = vm.regs();
    let number = low_half(regs.rax);
    let args @ [descriptor, pieces, count, ..] =
        [regs.rdi, regs.rsi, regs.rdx, regs.r10, regs.r8, regs.r9];
    let hypercall = match number.into() {
        libc::SYS_readv => Hypercall::READ,
        libc::SYS_writev => Hypercall::WRITE,
        _ => {
            return answer(&mut Request {
                hypercall: Hypercall(number),
                args,
                vm,
                is_vectored: false,
            });
        }
    };
    let mut total: i64 = 0;
    for piece in (0..count.min(MOST_PIECES)).map(|n| pieces.saturating_add(16 * n)) {
        if vm.time_left().is_zero() {
            return Err(Error::TimedOut(Duration::ZERO));
        }
        let (address, length) = (vm.memory.word(piece)?, vm.memory.word(piece + 8)?);
        let args = [descriptor, address, length, 0, 0, 0];
        let request = &mut Request { hypercall, args, vm, is_vectored: true };
        let done = if length == 0 { 0 } else { answer(request)? };
        if done < 0 {
            return Ok(if total == 0 { done } else { total });
        }
        total = total.saturating_add(done);
        // A second read could block.
        if done.cast_unsigned() < length || (done > 0 && hypercall == Hypercall::READ) {
            break;
        }
    }
    Ok(total)
}

impl Request<'_> {
    /// The six arguments, which are the guest's word.
    pub fn args(&self) -> [u64; 6] {
        self.args
    }

    /// Guest memory, or [`Error::BadBuffer`](crate::Error::BadBuffer) unless the guest itself may
    /// read all of it.
    pub fn bytes(&self, address: u64, length: u64) -> Result<&[u8]> {
        self.vm.memory.bytes(address, length)
    }

    /// The same, for memory that the guest may write.
    pub fn bytes_mut(&mut self, address: u64, length: u64) -> Result<&mut [u8]> {
        self.vm.memory.bytes_mut(address, length)
    }

    /// Whether this is one piece of a `readv` or `writev`.
    pub fn is_vectored(&self) -> bool {
        self.is_vectored
    }

    /// Answers a `read` or `write` from `descriptor` as a grant would, whichever descriptor the
    /// virtine named. Any other request is refused.
    pub fn transfer(&mut self, descriptor: impl AsFd) -> Result<i64> {
        match self.hypercall {
            Hypercall::READ | Hypercall::WRITE => descriptor::transfer(descriptor.as_fd(), self),
            hypercall => Err(Error::Refused { hypercall, descriptor: None }),
        }
    }

    /// What remains of the call's time limit. Nothing interrupts a handler, so one that waits
    /// should wait no longer.
    pub fn time_left(&self) -> Duration {
        self.vm.time_left()
    }

    pub(crate) fn number(&self) -> libc::c_long {
        self.hypercall.0.into()
    }

    /// An argument of type `int`.
    pub(crate) fn int(&self, place: usize) -> i32 {
        low_half(self.args[place]).cast_signed()
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:x?}", self.hypercall, self.args)
    }
}

pub(crate) fn low_half(register: u64) -> u32 {
    (register & 0xffff_ffff) as u32
}

/// The result that tells the guest `errno`.
pub(crate) fn failure(errno: i32) -> i64 {
    -i64::from(errno)
}

/// The result that tells the guest a count or an error.
pub(crate) fn outcome(result: std::io::Result<usize>) -> i64 {
    match result {
        Ok(count) => count.try_into().unwrap_or(i64::MAX),
        Err(error) => failure(error.raw_os_error().unwrap_or(libc::EIO)),
    }
}
