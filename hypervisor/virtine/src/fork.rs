// SPDX-License-Identifier: MIT OR Apache-2.0

//! A forked child inherits neither threads nor the right to run its parent's VMs.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

static FORKS: AtomicU64 = AtomicU64::new(0);

/// Tells this process from its ancestors, without a system call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Process(u64);

impl Process {
    pub fn current() -> Self {
        extern "C" fn count() {
            FORKS.fetch_add(1, Relaxed);
        }
        // A child could inherit a `Once` that never ends. To count each fork twice does no harm.
        static IS_COUNTING: AtomicBool = AtomicBool::new(false);
        if !IS_COUNTING.load(Acquire) {
            // SAFETY: the handler only adds to an atomic, which a forked child may do.
            unsafe { libc::pthread_atfork(None, None, Some(count)) };
            IS_COUNTING.store(true, Release);
        }
        Self(FORKS.load(Relaxed))
    }

    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

/// A value of which each process has its own. That of an ancestor is never touched again, since a
/// thread that no longer exists may have held its lock.
pub struct PerProcess<T> {
    newest: AtomicPtr<(Process, T)>,
    owned: PhantomData<T>,
}

impl<T: Default + Send> PerProcess<T> {
    pub const fn new() -> Self {
        Self { newest: AtomicPtr::new(ptr::null_mut()), owned: PhantomData }
    }

    #[inline]
    pub fn get(&self) -> &T {
        loop {
            let newest = self.newest.load(Acquire);
            // SAFETY: it is null or from a box, which only the drop of `self` frees.
            match unsafe { newest.as_ref() } {
                Some((process, value)) if process.is_current() => return value,
                _ => self.replace(newest),
            }
        }
    }

    #[cold]
    fn replace(&self, stale: *mut (Process, T)) {
        let fresh = Box::into_raw(Box::new((Process::current(), T::default())));
        if self.newest.compare_exchange(stale, fresh, AcqRel, Acquire).is_err() {
            // SAFETY: another thread was first, so nobody else has seen this box.
            drop(unsafe { Box::from_raw(fresh) });
        }
    }
}

impl<T: Default + Send> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let newest = *self.newest.get_mut();
        // SAFETY: it is null or from a box, and no borrow of the value is left.
        unsafe {
            if newest.as_ref().is_some_and(|(process, _)| process.is_current()) {
                drop(Box::from_raw(newest));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    #[test]
    fn a_child_does_not_inherit_a_held_lock() {
        let lock = PerProcess::<Mutex<()>>::new();
        let _held = lock.get().lock().unwrap();
        let mut status = -1;
        // SAFETY: glibc lets a forked child allocate, and this one never returns to the harness.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(lock.get().try_lock().is_err().into()),
                child => libc::waitpid(child, &raw mut status, 0),
            }
        };
        assert!(status == 0 && lock.get().try_lock().is_err());
    }
}
