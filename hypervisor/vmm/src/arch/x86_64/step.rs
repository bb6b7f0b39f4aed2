// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a single step needs beyond KVM's support for it.

use kvm_bindings::{
    KVM_GUESTDBG_BLOCKIRQ, KVM_GUESTDBG_ENABLE, KVM_GUESTDBG_SINGLESTEP, kvm_guest_debug,
};
use kvm_ioctls::VcpuFd;

use super::breakpoints::Breakpoints;
use super::layout::PAGE_SIZE;
use super::registers::{CR4_LA57, RFLAGS_IF, get_regs, translate};
use crate::KvmError;

const INSTRUCTION_MAX: usize = 15;
const PUSHF: u8 = 0x9c;
const EFER_LMA: u64 = 1 << 10;
const PRESENT: u64 = 1;
const LARGE: u64 = 1 << 7;
const FRAME: u64 = 0x000f_ffff_ffff_f000;

/// KVM turns APICv off while `KVM_GUESTDBG_BLOCKIRQ` is set. If an interrupt is in service when it is
/// turned on again, Intel hosts before Linux 6.12.94 and 6.19 lose the EOI: see Linux's commit
/// b2849bec936b, "KVM: VMX: Update SVI during runtime APICv activation". Linux keeps interrupts off
/// until its EOI, and then the flag is needed only to hold back an NMI.
pub fn debug_control(may_be_interrupted: bool) -> u32 {
    let block = if may_be_interrupted { KVM_GUESTDBG_BLOCKIRQ } else { 0 };
    KVM_GUESTDBG_ENABLE | KVM_GUESTDBG_SINGLESTEP | block
}

pub fn set_debug(fd: &VcpuFd, control: u32) -> Result<(), KvmError> {
    let debug = kvm_guest_debug { control, ..Default::default() };
    fd.set_guest_debug(&debug).map_err(KvmError::of("KVM_SET_GUEST_DEBUG"))
}

/// Whether the vCPU has interrupts on, or an NMI waits.
pub fn may_be_interrupted(fd: &VcpuFd) -> Result<bool, KvmError> {
    let events = || fd.get_vcpu_events().map_err(KvmError::of("KVM_GET_VCPU_EVENTS"));
    Ok(get_regs(fd)?.rflags & RFLAGS_IF != 0 || events()?.nmi.pending != 0)
}

/// As many bytes of the instruction at `rip` as are mapped.
pub fn fetch(fd: &VcpuFd, memory: &Breakpoints, rip: u64) -> Vec<u8> {
    let mut code = Vec::new();
    while code.len() < INSTRUCTION_MAX {
        let at = rip.wrapping_add(code.len() as u64);
        let in_page = usize::try_from(PAGE_SIZE - at % PAGE_SIZE).unwrap_or(usize::MAX);
        let mut bytes = vec![0; in_page.min(INSTRUCTION_MAX)];
        match translate_any(fd, memory, at).map(|at| memory.read(at, &mut bytes)) {
            Some(Ok(())) => code.extend(bytes),
            _ => break,
        }
    }
    code
}

/// KVM translates as for a read by the kernel, which SMAP forbids on the pages of user space.
fn translate_any(fd: &VcpuFd, memory: &Breakpoints, address: u64) -> Option<u64> {
    translate(fd, address).or_else(|| {
        let sregs = fd.get_sregs().ok().filter(|sregs| sregs.efer & EFER_LMA != 0)?;
        let levels = if sregs.cr4 & CR4_LA57 == 0 { 4 } else { 5 };
        let mut entry = sregs.cr3;
        for level in (0..levels).rev() {
            let (span, mut bytes) = (PAGE_SIZE << (9 * level), [0; 8]);
            let place = entry & FRAME | (address / span % 512 * 8);
            memory.read(place, &mut bytes).ok()?;
            entry = Some(u64::from_le_bytes(bytes)).filter(|entry| entry & PRESENT != 0)?;
            if level == 0 || entry & LARGE != 0 {
                return Some(entry & FRAME & !(span - 1) | (address % span));
            }
        }
        None
    })
}

/// Hides the traces of having stepped `code`. After `pushf` the trap flag is on the stack, and a
/// later `popf` would make the guest single-step itself.
pub fn finish_step(fd: &VcpuFd, memory: &Breakpoints, code: &[u8]) {
    if code.first() != Some(&PUSHF) {
        return;
    }
    let place =
        fd.get_regs().ok().and_then(|regs| translate_any(fd, memory, regs.rsp.wrapping_add(1)));
    let mut bits_8_to_15 = [0];
    if let Some(place) = place.filter(|&place| memory.read(place, &mut bits_8_to_15).is_ok()) {
        let _ = memory.write(place, &[bits_8_to_15[0] & !1]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interrupts_are_blocked_only_if_one_may_come() {
        let blocks = [false, true].map(|is_on| debug_control(is_on) & KVM_GUESTDBG_BLOCKIRQ != 0);
        assert_eq!(blocks, [false, true]);
    }
}
