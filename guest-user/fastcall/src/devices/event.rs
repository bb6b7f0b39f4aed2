// SPDX-License-Identifier: MIT OR Apache-2.0

//! Wake-ups between threads.

use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};

use super::Grant;

/// Each ends at an interrupt. After these, the waker may well need this CPU.
const WAITS_BEFORE_SLEEP: u32 = 4;

/// A counter that threads can wait on: by fastcall if there is a grant, and else by futex.
#[derive(Debug, Default)]
pub struct Event<'a> {
    fast: Option<(&'a Grant, u64, &'a AtomicU32)>,
    own_count: AtomicU32,
    sleepers: AtomicU32,
}

impl<'a> Event<'a> {
    /// An event in a slot of a wake-up grant, or without one on a futex. No other event may use
    /// that slot.
    ///
    /// # Panics
    ///
    /// If the grant is of another kind, or has no such slot.
    pub fn new(grant: Option<&'a Grant>, slot: u64) -> Self {
        let word = |grant: &'a Grant| grant.word(slot).expect("not a slot of a wake-up grant");
        Self { fast: grant.map(|grant| (grant, slot, word(grant))), ..Self::default() }
    }

    /// How often it was signalled. Read this, test your condition, and then [`wait`](Self::wait).
    pub fn count(&self) -> u32 {
        self.word().load(Ordering::SeqCst)
    }

    /// Returns once the count is no longer `seen`.
    pub fn wait(&self, seen: u32) {
        if let Some((grant, slot, _)) = self.fast
            && (0..WAITS_BEFORE_SLEEP).any(|_| grant.call([slot, seen.into()]).is_ok())
        {
            return;
        }
        self.sleepers.fetch_add(1, Ordering::SeqCst);
        while self.count() == seen {
            self.futex(libc::FUTEX_WAIT, seen);
        }
        self.sleepers.fetch_sub(1, Ordering::SeqCst);
    }

    /// Wakes all who wait. For those in the fastcall, the store is enough.
    pub fn signal(&self) {
        self.word().fetch_add(1, Ordering::SeqCst);
        if self.sleepers.load(Ordering::SeqCst) > 0 {
            self.futex(libc::FUTEX_WAKE, i32::MAX.cast_unsigned());
        }
    }

    fn word(&self) -> &AtomicU32 {
        self.fast.map_or(&self.own_count, |(_, _, word)| word)
    }

    fn futex(&self, operation: i32, value: u32) {
        let (word, operation) = (self.word().as_ptr(), operation | libc::FUTEX_PRIVATE_FLAG);
        // SAFETY: the kernel only reads the word, and there is no timeout.
        unsafe { libc::syscall(libc::SYS_futex, word, operation, value, ptr::null::<()>()) };
    }
}
