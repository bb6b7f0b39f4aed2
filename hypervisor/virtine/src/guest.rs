// SPDX-License-Identifier: MIT OR Apache-2.0

//! The code that runs inside a virtine, in the fresh copy of this library.

use std::any::Any;
use std::arch::asm;
use std::hash::RandomState;
use std::hint::black_box;
use std::io::{self, Write};
use std::panic;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use crate::abi::{AT_VIRTINE, Hypercall};

/// Whether this code runs in a virtine, or in the start-up that leads to its snapshot.
#[inline]
pub fn is_inside() -> bool {
    const UNKNOWN: u8 = 2;
    static INSIDE: AtomicU8 = AtomicU8::new(UNKNOWN);
    if INSIDE.load(Relaxed) == UNKNOWN {
        INSIDE.store(ask_if_inside().into(), Relaxed);
    }
    INSIDE.load(Relaxed) == 1
}

/// Each library may have a copy of this crate, and all of them get the same answer here.
#[cold]
fn ask_if_inside() -> bool {
    // SAFETY: `errno` is this thread's own, and is put back as it was.
    unsafe {
        let errno = *libc::__errno_location();
        let is_inside = libc::getauxval(AT_VIRTINE) != 0;
        *libc::__errno_location() = errno;
        is_inside
    }
}

/// From inside a virtine, sends `input` to the handler that [`Grants::serve`](crate::Grants::serve)
/// has for `id`, and returns the length of its reply in `output`.
///
/// Without such a handler, the call ends here. Outside a virtine this fails with `ENOSYS`.
pub fn hypercall(id: u16, input: &[u8], output: &mut [u8]) -> io::Result<usize> {
    request(Hypercall::custom(id), input, output)
}

pub fn request(hypercall: Hypercall, input: &[u8], output: &mut [u8]) -> io::Result<usize> {
    let mut result = i64::from(hypercall.number());
    // SAFETY: the host writes only to `output`, and Linux has no system call of this number.
    unsafe {
        asm!(
            "syscall",
            inout("rax") result,
            in("rdi") input.as_ptr(),
            in("rsi") input.len(),
            in("rdx") output.as_mut_ptr(),
            in("r10") output.len(),
            out("rcx") _,
            out("r11") _,
            options(nostack),
        );
    }
    let errno = || result.wrapping_neg().try_into().unwrap_or(libc::EIO);
    result.try_into().map_err(|_| io::Error::from_raw_os_error(errno()))
}

/// Runs before the snapshot, and does once what each call would otherwise do for itself.
pub extern "C" fn prepare() {
    panic::set_hook(Box::new(|panic| {
        let mut message = text(panic.payload()).to_owned();
        message.extend(panic.location().map(|place| format!(" (at {place})")));
        drop(request(Hypercall::PANIC, message.as_bytes(), &mut []));
    }));
    black_box((is_inside(), RandomState::new(), io::stdout().flush().is_ok()));
}

fn text(payload: &(dyn Any + Send)) -> &str {
    let formatted = || payload.downcast_ref::<String>().map(String::as_str);
    payload.downcast_ref().copied().or_else(formatted).unwrap_or("a value that is not text")
}
