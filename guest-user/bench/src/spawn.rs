// SPDX-License-Identifier: MIT OR Apache-2.0

//! A thread or a process for one call, with nothing between the caller and the C library.

use std::ffi::c_void;
use std::{io, ptr};

use rustix::process::{Pid, WaitOptions, waitpid};

use crate::error::{Doing, Result, checked};

/// A bare POSIX thread, as in the virtines paper.
pub fn in_thread<F: Fn() -> u64 + Sync>(work: &F) -> Result<u64> {
    extern "C" fn start<F: Fn() -> u64>(work: *mut c_void) -> *mut c_void {
        // SAFETY: it is the reference below, which outlives the thread.
        unsafe { (*work.cast::<F>())() as _ }
    }
    let (mut thread, mut result) = (0, ptr::null_mut());
    let work = ptr::from_ref(work).cast_mut().cast();
    // SAFETY: the thread only reads `work`, and is joined exactly if it was created.
    let error = unsafe {
        match libc::pthread_create(&raw mut thread, ptr::null(), start::<F>, work) {
            0 => libc::pthread_join(thread, &raw mut result),
            error => error,
        }
    };
    if error == 0 {
        Ok(result as u64)
    } else {
        Err(io::Error::from_raw_os_error(error)).doing("run a thread")
    }
}

/// Forks a child that exits with what `work` gives. Gives that status, unless a signal ended it.
///
/// # Safety
///
/// `work` must take no lock and allocate nothing.
pub unsafe fn in_process(work: impl FnOnce() -> i32) -> Result<Option<i32>> {
    // SAFETY: the child only does `work`, for which the caller vouches, and exits.
    let child = checked(unsafe { libc::fork() }).doing("fork")?;
    if child == 0 {
        let status = work();
        // SAFETY: it ends the child without running the parent's destructors.
        unsafe { libc::_exit(status) };
    }
    let end = waitpid(Pid::from_raw(child), WaitOptions::empty()).doing("wait for a child")?;
    Ok(end.and_then(|(_, status)| status.exit_status()))
}
