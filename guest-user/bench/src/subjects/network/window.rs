// SPDX-License-Identifier: MIT OR Apache-2.0

//! Counts the interrupts and softirqs that frames cause, by spinning for a known number of
//! instructions while they come. Whatever else the TSC has gained, the kernel has run.

use std::arch::asm;

use crate::Result;
use crate::clock::Clock;

/// The instructions of one turn of [`spin`]'s loop.
const TURN: u64 = 3;
const FIRST_TURNS: u64 = 1 << 14;
/// Below a timer tick, so that some runs have none.
const MOST_TURNS: u64 = 1 << 19;
/// How many runs in a row may come too late, on a host that is busy.
const MISSES_MAX: u32 = 1000;
/// More than a send by fastcall, and less than an interrupt.
const CAUSE_MAX: u64 = 900;

pub struct Window {
    clock: Clock,
    turns: u64,
    misses: u32,
}

impl Window {
    pub fn new() -> Self {
        Self { clock: Clock::new(true), turns: FIRST_TURNS, misses: 0 }
    }

    /// Gives the cost of `before`, of `after`, and of all that has interrupted the wait between.
    /// `cause` is not counted, and must be short.
    #[inline]
    pub fn around<T: ?Sized, A, B>(
        &self,
        subject: &mut T,
        before: impl FnOnce(&mut T) -> A,
        cause: impl FnOnce() -> Result,
        after: impl FnOnce(&mut T) -> B,
    ) -> Result<((A, B), u64)> {
        let (first, first_cost) = self.clock.span(|| before(subject));
        let (outcome, cause_cost) = self.clock.span(cause);
        let ((), waited) = self.clock.span(|| spin(self.turns));
        let (second, second_cost) = self.clock.span(|| after(subject));
        // An interrupt within `cause` must not go uncounted, so it makes the run a poor one.
        let stolen = if cause_cost > CAUSE_MAX { cause_cost } else { 0 };
        let cost = first_cost + stolen + waited.saturating_sub(TURN * self.turns) + second_cost;
        outcome.map(|()| ((first, second), cost))
    }

    pub fn widen(&mut self) -> Result {
        (self.turns, self.misses) = ((2 * self.turns).min(MOST_TURNS), self.misses + 1);
        (self.misses < MISSES_MAX).then_some(()).ok_or("the host answers too late".into())
    }
}

/// `rdtsc` is slow under emulation, which gives the host much time for each instruction.
#[inline(always)]
fn spin(turns: u64) {
    // SAFETY: it only changes the three registers that it names.
    unsafe {
        asm!("2: rdtsc", "dec {0}", "jnz 2b", inout(reg) turns => _, out("rax") _, out("rdx") _, options(nostack));
    }
}
