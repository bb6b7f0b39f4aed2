// SPDX-License-Identifier: MIT OR Apache-2.0

//! The few instructions that a step carries out by hand.
//!
//! `syscall` and `sysretq` replace RFLAGS, and with it the trap flag by which KVM steps: the one
//! would leak it to the guest in R11, and the other would never stop. `hlt` would wait for an
//! interrupt that a step holds back. The rest commonly start entry code. Emulating them lets a vCPU
//! pass a breakpoint there without an exit, and without stopping the others.

use std::arch::asm;

use kvm_bindings::{Msrs, kvm_msr_entry, kvm_regs, kvm_segment, kvm_sregs};
use kvm_ioctls::VcpuFd;

use super::host::is_qemus_cpu;
use super::registers::{
    CR4_LA57, RFLAGS_FIXED, RFLAGS_IF, general, get_regs, get_sregs, set_regs, set_sregs,
};
use crate::KvmError;

const MSR_STAR: u32 = 0xc000_0081;
const MSR_LSTAR: u32 = 0xc000_0082;
const MSR_FMASK: u32 = 0xc000_0084;
const EFER_SCE: u64 = 1;
const RFLAGS_RF: u64 = 1 << 16;
const RFLAGS_ARITHMETIC: u64 = 0x8d5;
/// The flags that `sysretq` takes from R11.
const RFLAGS_SYSRET: u64 = 0x3c_7fd7;

/// Carries out the instruction that `code` starts with, if it is one of them.
pub fn emulate(fd: &VcpuFd, code: &[u8]) -> Result<bool, KvmError> {
    let mut regs = get_regs(fd)?;
    let sregs = get_sregs(fd)?;
    let (is_kernel, has_syscall) = (sregs.ss.dpl == 0, sregs.efer & EFER_SCE != 0);
    let length = match *code {
        _ if sregs.cs.l == 0 => return Ok(false),
        [0x0f, 0x05, ..] if has_syscall => return syscall(fd, regs, sregs),
        // An address outside the user half is left to the CPU, which may have to fault.
        [0x48, 0x0f, 0x07, ..]
            if has_syscall && is_kernel && is_user_address(regs.rcx, sregs.cr4) =>
        {
            return sysret(fd, regs, sregs);
        }
        // Idle loops expect to be woken for nothing.
        [0xf4, ..] if is_kernel => 1,
        [0x90, ..] => 1,
        // QEMU would run the next instruction in the same step.
        [0xfb, ..] if is_kernel && is_qemus_cpu() => {
            regs.rflags |= RFLAGS_IF;
            1
        }
        [0x3d, a, b, c, d, ..] => {
            let flags = compare(regs.rax, u32::from_le_bytes([a, b, c, d]));
            regs.rflags = regs.rflags & !RFLAGS_ARITHMETIC | flags & RFLAGS_ARITHMETIC;
            5
        }
        // `movzbl %dil, %eax`
        [0x40, 0x0f, 0xb6, 0xc7, ..] => {
            regs.rax = regs.rdi & 0xff;
            4
        }
        [rex @ (0x48 | 0x49), opcode @ 0xb8..=0xbf, a, b, c, d, e, f, g, h, ..] => {
            let register = usize::from((rex & 1) << 3 | opcode & 7);
            *general(&mut regs)[register] = u64::from_le_bytes([a, b, c, d, e, f, g, h]);
            10
        }
        _ => return Ok(false),
    };
    regs.rip = regs.rip.wrapping_add(length);
    regs.rflags &= !RFLAGS_RF;
    set_regs(fd, &regs).map(|()| true)
}

/// Whether `address` is in the lower canonical half, which ends sooner with four levels of paging.
fn is_user_address(address: u64, cr4: u64) -> bool {
    address >> if cr4 & CR4_LA57 == 0 { 47 } else { 56 } == 0
}

/// RFLAGS after `cmp eax, immediate`.
fn compare(rax: u64, immediate: u32) -> u64 {
    let flags;
    // SAFETY: it changes only the flags, and pops what it pushes.
    unsafe {
        asm!("cmp {0:e}, {1:e}", "pushfq", "pop {2}", in(reg) rax, in(reg) immediate, lateout(reg) flags);
    }
    flags
}

fn syscall(fd: &VcpuFd, mut regs: kvm_regs, sregs: kvm_sregs) -> Result<bool, KvmError> {
    let Some([star, lstar, mask]) = msrs(fd, [MSR_STAR, MSR_LSTAR, MSR_FMASK]) else {
        return Ok(false);
    };
    (regs.rcx, regs.r11) = (regs.rip.wrapping_add(2), regs.rflags & !RFLAGS_RF);
    (regs.rip, regs.rflags) = (lstar, regs.r11 & !mask | RFLAGS_FIXED);
    let selector = selectors(star)[0] & !3;
    change_ring(fd, &regs, sregs, selector, selector.wrapping_add(8))
}

fn sysret(fd: &VcpuFd, mut regs: kvm_regs, sregs: kvm_sregs) -> Result<bool, KvmError> {
    let Some([star]) = msrs(fd, [MSR_STAR]) else { return Ok(false) };
    (regs.rip, regs.rflags) = (regs.rcx, regs.r11 & RFLAGS_SYSRET | RFLAGS_FIXED);
    let selector = selectors(star)[1] | 3;
    change_ring(fd, &regs, sregs, selector.wrapping_add(16), selector.wrapping_add(8))
}

/// The bases of the selectors for `syscall` and for `sysret`.
fn selectors(star: u64) -> [u16; 2] {
    let [.., a, b, c, d] = star.to_le_bytes();
    [u16::from_le_bytes([a, b]), u16::from_le_bytes([c, d])]
}

/// Loads the flat segments that both instructions load, whatever the GDT says.
fn change_ring(
    fd: &VcpuFd,
    regs: &kvm_regs,
    mut sregs: kvm_sregs,
    cs: u16,
    ss: u16,
) -> Result<bool, KvmError> {
    let dpl = cs.to_le_bytes()[0] & 3;
    let flat = kvm_segment { limit: u32::MAX, present: 1, s: 1, g: 1, dpl, ..Default::default() };
    sregs.cs = kvm_segment { selector: cs, type_: 11, l: 1, ..flat };
    sregs.ss = kvm_segment { selector: ss, type_: 3, db: 1, ..flat };
    set_sregs(fd, sregs)?;
    set_regs(fd, regs).map(|()| true)
}

fn msrs<const N: usize>(fd: &VcpuFd, indexes: [u32; N]) -> Option<[u64; N]> {
    let entries = indexes.map(|index| kvm_msr_entry { index, ..Default::default() });
    let mut msrs = Msrs::from_entries(&entries).ok()?;
    (fd.get_msrs(&mut msrs).ok()? == N).then(|| std::array::from_fn(|at| msrs.as_slice()[at].data))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_user_half_depends_on_the_levels_of_paging() {
        let addresses = [(1 << 47) - 1, 1 << 47, (1 << 56) - 1, 1 << 56, u64::MAX];
        assert_eq!(addresses.map(|it| is_user_address(it, 0)), [true, false, false, false, false]);
        assert_eq!(
            addresses.map(|it| is_user_address(it, CR4_LA57)),
            [true, true, true, false, false]
        );
    }
}
