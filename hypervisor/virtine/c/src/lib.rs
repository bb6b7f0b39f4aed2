// SPDX-License-Identifier: MIT OR Apache-2.0

//! The runtime that `fclab cc` links into a program: `virtine.h`, and what generated code calls.
//!
//! `virtine.h` documents the functions. Each trusts its C caller to pass what the header asks for.

mod arrays;
mod call;
mod exports;
mod failure;
mod floating_point;
mod guest;
mod handlers;
mod lock;
mod policy;
mod pools;
mod scope;
mod state;
mod stdio;

use std::ffi::c_int;

fn errno() -> c_int {
    // SAFETY: the C library gives this thread's own variable.
    unsafe { libc::__errno_location().read() }
}

/// Writes only to change it, since the write would cost a virtine a dirty page.
fn set_errno(value: c_int) {
    if errno() != value {
        // SAFETY: the C library gives this thread's own variable.
        unsafe { libc::__errno_location().write(value) };
    }
}

/// Fails as the C library does.
fn fail_with(errno: c_int) -> c_int {
    set_errno(errno);
    -1
}
