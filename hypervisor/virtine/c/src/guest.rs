// SPDX-License-Identifier: MIT OR Apache-2.0

//! What runs inside a virtine.

use std::ffi::{c_int, c_long, c_uint, c_void};
use std::hint::black_box;
use std::{mem, ptr, slice};

use virtine::Hypercall;

use crate::arrays::Location;
use crate::floating_point::Environment;
use crate::stdio::{__fpurge, Streams, stdout};
use crate::{errno, fail_with, set_errno};

/// Runs before the snapshot. Drops what constructors printed, which the host prints itself, and
/// makes stdout line-buffered, so that a fault loses no finished line. The buffer also starts the
/// heap, which saves each call's first `malloc` two exits.
pub extern "C" fn prepare() {
    const ROOM: usize = 4096;
    // SAFETY: the stream is the C library's own, and its buffer is never freed.
    unsafe {
        __fpurge(stdout);
        libc::setvbuf(stdout, black_box(libc::malloc(ROOM)).cast(), libc::_IOLBF, ROOM);
    }
    // UTC, by the one name for which even `gmtime` opens no file.
    // SAFETY: both are C strings, and there is no other thread.
    unsafe { libc::setenv(c"TZ".as_ptr(), c":".as_ptr(), 1) };
}

/// What a function shares with its caller beside its arguments. It has no padding.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Context {
    /// The address of the generated entry.
    pub entry: u64,
    pub buffers: usize,
    pub errno: i64,
    pub floating_point: Environment,
    pub streams: Streams,
}

type Entry = unsafe extern "C" fn(*mut usize, *mut u8, *mut u8);

/// Where each call begins.
///
/// # Safety
///
/// The arguments must be the virtine's copies of what `call::call` passes.
pub unsafe extern "C" fn enter(
    context: &mut Context,
    frame: *mut usize,
    places: *const Location,
    constant: *mut u8,
    writable: *mut u8,
) {
    // SAFETY: there is a place and a word of the frame for each buffer, and `entry` is the
    // function that `fclab cc` generated for that frame.
    unsafe {
        let places = slice::from_raw_parts(places, context.buffers);
        for (number, place) in places.iter().enumerate() {
            frame.add(number).write_unaligned(place.enter([constant, writable]));
        }
        set_errno(context.errno.try_into().unwrap_or_default());
        context.floating_point.install();
        mem::transmute::<u64, Entry>(context.entry)(frame, ptr::null_mut(), ptr::null_mut());
        places.iter().for_each(|place| place.leave([constant, writable]));
    }
    context.errno = errno().into();
    (context.floating_point, context.streams) = (Environment::current(), Streams::take());
}

/// The last thing that a generated entry does.
#[unsafe(no_mangle)]
extern "C" fn __virtine_finish() {
    // SAFETY: null means every stream.
    unsafe { libc::fflush(ptr::null_mut()) };
}

#[unsafe(no_mangle)]
extern "C" fn virtine_is_inside() -> c_int {
    virtine::is_inside().into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn virtine_hypercall(
    id: c_uint,
    input: *const c_void,
    length: usize,
    output: *mut c_void,
    room: usize,
) -> c_long {
    let Ok(id) = id.try_into() else { return fail_with(libc::EINVAL).into() };
    // SAFETY: the host checks both buffers, and Linux has no system call of this number.
    unsafe { libc::syscall(Hypercall::custom(id).number().into(), input, length, output, room) }
}
