// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a stretch of code costs: nanoseconds, or under `--icount` instructions.

use std::arch::asm;
use std::mem;
use std::time::Instant;

use rustix::time::{ClockId, clock_gettime};

#[derive(Clone, Copy)]
pub struct Clock {
    is_counting: bool,
    /// What reading the clock twice costs.
    overhead: u64,
}

impl Clock {
    pub fn new(is_counting: bool) -> Self {
        let raw = Self { is_counting, overhead: 0 };
        Self {
            is_counting,
            overhead: (0..100).map(|_| raw.span(|| ()).1).min().unwrap_or_default(),
        }
    }

    /// Gives the result of `work`, and its cost.
    #[inline]
    pub fn span<T>(self, work: impl FnOnce() -> T) -> (T, u64) {
        let (result, cost) = if self.is_counting {
            let start = tsc();
            (work(), tsc() - start)
        } else {
            let start = Instant::now();
            (work(), start.elapsed().as_nanos().try_into().unwrap_or(u64::MAX))
        };
        (result, cost.saturating_sub(self.overhead))
    }
}

/// This process's CPU time. Under `--icount`, a nanosecond is an instruction.
pub fn cpu_ns() -> u64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    (time.tv_sec * 1_000_000_000 + time.tv_nsec).cast_unsigned()
}

/// The CPU time of all descendants that have been waited for, to the microsecond.
pub fn children_cpu_ns() -> u64 {
    // SAFETY: zeros are a valid `rusage`, and the kernel writes only that.
    let usage = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage
    };
    let ns = |time: libc::timeval| (time.tv_sec * 1_000_000 + time.tv_usec).cast_unsigned() * 1000;
    ns(usage.ru_utime) + ns(usage.ru_stime)
}

/// Unlike the intrinsic, this keeps the compiler from moving memory accesses across it.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn tsc() -> u64 {
    let (low, high): (u64, u64);
    // SAFETY: RDTSC only writes these two registers.
    unsafe { asm!("rdtsc", out("rax") low, out("rdx") high, options(nostack, preserves_flags)) };
    high << 32 | low
}

#[cfg(target_arch = "aarch64")]
#[inline(always)]
fn tsc() -> u64 {
    let ticks;
    // SAFETY: it only writes this register.
    unsafe { asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags)) };
    ticks
}
