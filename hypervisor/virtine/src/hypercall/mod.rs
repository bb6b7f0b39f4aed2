// SPDX-License-Identifier: MIT OR Apache-2.0

//! Requests from a virtine to its host.
//!
//! They are made with `syscall` and Linux's convention, so that an unchanged C library and Rust's
//! `std` can make them.

pub(crate) mod clock;
mod descriptor;
pub(crate) mod files;
mod grants;
pub(crate) mod memory;
pub(crate) mod runtime;

use std::fmt;
use std::os::fd::AsFd;
use std::time::Duration;

pub use grants::Grants;

use crate::abi::{Hypercall, low_half};
use crate::machine::Vm;
use crate::{Error, Result};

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
    const MAX_IOVECS: u64 = 1024;
    let regs = vm.regs();
    let number = low_half(regs.rax);
    let args @ [descriptor, pieces, count, ..] =
        [regs.rdi, regs.rsi, regs.rdx, regs.r10, regs.r8, regs.r9];
    let hypercall = match number.into() {
        libc::SYS_readv => Hypercall::READ,
        libc::SYS_writev => Hypercall::WRITE,
        _ => {
            let hypercall = Hypercall(number);
            return answer(&mut Request { hypercall, args, vm, is_vectored: false });
        }
    };
    let mut total: i64 = 0;
    for piece in (0..count.min(MAX_IOVECS)).map(|n| pieces.saturating_add(16 * n)) {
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
    /// The six arguments. The guest chose them, so they are untrusted.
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
