// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the demo's two calls cost.

use std::arch::asm;
use std::time::Instant;

use fastcall::Fastcall;
use fclab_protocol::demo::Cost;

const ROUNDS: u32 = 2000;
const GETPPID: u64 = libc::SYS_getppid.cast_unsigned();

/// The TSC ticks across one instruction, with `rax` and `rdi` set as for a call.
#[cfg(target_arch = "x86_64")]
macro_rules! ticks {
    ($instruction:literal, $number:expr, $index:expr) => {{
        let ticks: u32;
        // SAFETY: the callers give `getppid` or the empty fastcall, which touch no user memory and
        // keep r12. Every register that the C ABI lets a callee clobber is declared.
        unsafe {
            asm!(
                "rdtsc", "mov r12d, eax", "mov rax, rsi", $instruction, "rdtsc", "sub eax, r12d",
                in("rsi") $number, in("rdi") $index, out("r12") _, lateout("eax") ticks,
                clobber_abi("C"), options(nostack),
            );
        }
        u64::from(ticks)
    }};
}

/// The ticks of the generic timer across one instruction, with this in `x8`.
#[cfg(target_arch = "aarch64")]
macro_rules! ticks {
    ($instruction:literal, $x8:expr) => {{
        let ticks: u64;
        // SAFETY: the callers give `getppid` or the empty fastcall, which touch no user memory and
        // keep x20. Every register that the C ABI lets a callee clobber is declared.
        unsafe {
            asm!(
                "mrs x20, cntvct_el0", $instruction, "mrs x0, cntvct_el0", "sub x0, x0, x20",
                in("x8") $x8, out("x20") _, lateout("x0") ticks, clobber_abi("C"), options(nostack),
            );
        }
        ticks
    }};
}

/// The costs of `noop`, which is the empty example, and of `getppid`.
pub fn measure(number: u64, noop: &Fastcall) -> Vec<Cost> {
    let index = u64::from(noop.index());
    #[cfg(target_arch = "x86_64")]
    let [fastcall, getppid, nothing]: [&dyn Fn() -> u64; 3] =
        [&|| ticks!("syscall", number, index), &|| ticks!("syscall", GETPPID, 0_u64), &|| {
            ticks!("nop", number, index)
        }];
    #[cfg(target_arch = "aarch64")]
    let [fastcall, getppid, nothing]: [&dyn Fn() -> u64; 3] =
        [&|| ticks!("svc 0xfc", index), &|| ticks!("svc 0", GETPPID), &|| ticks!("nop", number)];

    // The least of many has no interrupt in it.
    let least = |one: &dyn Fn() -> u64| (0..ROUNDS).map(|_| one()).min().unwrap_or(0);
    let cost = |name: &str, counted, timed: &dyn Fn()| {
        let (tsc_ticks, started) = (least(counted).saturating_sub(least(nothing)), Instant::now());
        (0..ROUNDS).for_each(|_| timed());
        let time_ns = started.elapsed().as_secs_f64() * 1e9 / f64::from(ROUNDS);
        Cost { name: name.into(), time_ns, tsc_ticks }
    };
    vec![
        cost("empty fastcall", fastcall, &|| _ = noop.call([])),
        cost("getppid", getppid, &|| _ = rustix::process::getppid()),
    ]
}
