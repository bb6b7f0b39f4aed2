// SPDX-License-Identifier: MIT OR Apache-2.0

//! arm64, with 4 KiB pages and 48-bit addresses.

pub mod instruction;
pub mod paging;

use fclab_arch::Arm64Registers;

pub const ELF_MACHINE: u16 = object::elf::EM_AARCH64;
/// Where the half of TTBR0 ends.
pub const LOW_END: u64 = 1 << 48;
/// Where that of TTBR1 starts, with the direct map. Linux calls it `PAGE_OFFSET`.
pub const HIGH_START: u64 = LOW_END.wrapping_neg();

/// `struct elf_prstatus`. As in QEMU's dumps, the PID is the vCPU's number plus one.
pub fn prstatus(cpu: u64, &Arm64Registers { x, sp, pc, pstate }: &Arm64Registers) -> Vec<u8> {
    let (no_signals, no_times, no_fpu) = ([0; 4], [0; 8], [0]);
    let words = [&no_signals[..], &[cpu + 1, 0], &no_times, &x, &[sp, pc, pstate], &no_fpu];
    words.concat().into_iter().flat_map(u64::to_le_bytes).collect()
}
