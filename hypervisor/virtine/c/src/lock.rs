// SPDX-License-Identifier: MIT OR Apache-2.0

//! Keeps `fork` from copying the runtime's state halfway through a change, or with a lock held by
//! a thread that the child does not have.

static mut LOCK: libc::pthread_mutex_t = libc::PTHREAD_MUTEX_INITIALIZER;

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = register;

extern "C" fn register() {
    // SAFETY: `fork` unlocks in the thread that locked, in the parent and in the child.
    unsafe { libc::pthread_atfork(Some(lock), Some(unlock), Some(unlock)) };
}

unsafe extern "C" fn lock() {
    // SAFETY: the mutex is initialised, and only ever used through its address.
    unsafe { libc::pthread_mutex_lock(&raw mut LOCK) };
}

unsafe extern "C" fn unlock() {
    // SAFETY: likewise, and the caller holds it.
    unsafe { libc::pthread_mutex_unlock(&raw mut LOCK) };
}

/// Does `work`, for which a `fork` waits. Every other lock of the runtime is taken inside this one.
pub fn without_fork<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: a panic aborts, so the two come as a pair.
    unsafe { lock() };
    let result = work();
    // SAFETY: this thread holds it.
    unsafe { unlock() };
    result
}
