// SPDX-License-Identifier: MIT OR Apache-2.0

//! A vCPU's registers.

use std::iter::zip;

use fclab_arch::Registers;
use kvm_bindings::{kvm_regs, kvm_sregs};
use kvm_ioctls::VcpuFd;

use super::host::is_qemus_cpu;
use crate::KvmError;

pub const CR4_LA57: u64 = 1 << 12;
pub const RFLAGS_FIXED: u64 = 1 << 1;
pub const RFLAGS_IF: u64 = 1 << 9;
const TSS_BUSY: u8 = 2;

/// In the order of [`Registers::general`].
pub fn general(regs: &mut kvm_regs) -> [&mut u64; 16] {
    let kvm_regs { rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, .. } = regs;
    let kvm_regs { r8, r9, r10, r11, r12, r13, r14, r15, .. } = regs;
    [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15]
}

pub fn get_regs(fd: &VcpuFd) -> Result<kvm_regs, KvmError> {
    fd.get_regs().map_err(KvmError::of("KVM_GET_REGS"))
}

pub fn set_regs(fd: &VcpuFd, regs: &kvm_regs) -> Result<(), KvmError> {
    fd.set_regs(regs).map_err(KvmError::of("KVM_SET_REGS"))
}

pub fn get_sregs(fd: &VcpuFd) -> Result<kvm_sregs, KvmError> {
    fd.get_sregs().map_err(KvmError::of("KVM_GET_SREGS"))
}

pub fn program_counter(fd: &VcpuFd) -> Result<u64, KvmError> {
    Ok(get_regs(fd)?.rip)
}

/// RIP, RFLAGS and the general registers, in one request.
pub fn read_general(fd: &VcpuFd) -> Result<(u64, u64, [u64; 16]), KvmError> {
    let mut regs = get_regs(fd)?;
    Ok((regs.rip, regs.rflags, general(&mut regs).map(|register| *register)))
}

pub fn read_state(fd: &VcpuFd) -> Result<Registers, KvmError> {
    let mut regs = get_regs(fd)?;
    let it = get_sregs(fd)?;
    Ok(Registers {
        general: general(&mut regs).map(|register| *register),
        rip: regs.rip,
        rflags: regs.rflags,
        selectors: [it.cs, it.ss, it.ds, it.es, it.fs, it.gs].map(|segment| segment.selector),
        fs_base: it.fs.base,
        gs_base: it.gs.base,
        idt_base: it.idt.base,
        cr0: it.cr0,
        cr2: it.cr2,
        cr3: it.cr3,
        cr4: it.cr4,
        efer: it.efer,
    })
}

/// Sets the general registers, RIP and RFLAGS.
pub fn write_state(fd: &VcpuFd, state: &Registers) -> Result<(), KvmError> {
    let mut regs = kvm_regs { rip: state.rip, rflags: state.rflags, ..Default::default() };
    zip(general(&mut regs), state.general).for_each(|(register, value)| *register = value);
    set_regs(fd, &regs)
}

/// Sets special registers that were read from this vCPU, and then changed.
pub fn set_sregs(fd: &VcpuFd, mut sregs: kvm_sregs) -> Result<(), KvmError> {
    // KVM on AMD reports the TSS as busy, whatever the CPU has cached. QEMU caches it as available,
    // and honours the I/O bitmap of no other type.
    if is_qemus_cpu() {
        sregs.tr.type_ &= !TSS_BUSY;
    }
    fd.set_sregs(&sregs).map_err(KvmError::of("KVM_SET_SREGS"))
}

/// The physical address behind `address`, as the vCPU's page tables have it now.
pub fn translate(fd: &VcpuFd, address: u64) -> Option<u64> {
    let translation = fd.translate_gva(address).ok()?;
    (translation.valid != 0).then_some(translation.physical_address)
}
