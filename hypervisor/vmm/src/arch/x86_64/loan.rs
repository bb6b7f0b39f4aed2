// SPDX-License-Identifier: MIT OR Apache-2.0

//! The state of a vCPU that the guest has lent to the host.

use kvm_bindings::{
    KVM_MP_STATE_RUNNABLE, KVM_VCPUEVENT_VALID_NMI_PENDING, kvm_debugregs, kvm_mp_state, kvm_regs,
    kvm_sregs, kvm_vcpu_events, kvm_xsave,
};
use kvm_ioctls::VcpuFd;

use super::inject::set_sregs_and_flush;
use super::long_mode::with_kernel_segments;
use super::registers::{RFLAGS_FIXED, get_regs, get_sregs, set_regs};
use crate::KvmError;

const CR4_CET: u64 = 1 << 23;

/// All that code in ring 0 changes without meaning to. Interrupts wait in the local APIC.
pub struct Loan {
    mp_state: kvm_mp_state,
    regs: kvm_regs,
    sregs: kvm_sregs,
    xsave: Box<kvm_xsave>,
    debug_regs: kvm_debugregs,
    events: kvm_vcpu_events,
}

impl Loan {
    /// Keeps the guest's state, and changes nothing.
    pub fn take(fd: &VcpuFd) -> Result<Self, KvmError> {
        let events = fd.get_vcpu_events().map_err(KvmError::of("KVM_GET_VCPU_EVENTS"))?;
        Ok(Self {
            mp_state: fd.get_mp_state().map_err(KvmError::of("KVM_GET_MP_STATE"))?,
            regs: get_regs(fd)?,
            sregs: get_sregs(fd)?,
            xsave: fd.get_xsave().map_err(KvmError::of("KVM_GET_XSAVE"))?.into(),
            debug_regs: fd.get_debug_regs().map_err(KvmError::of("KVM_GET_DEBUGREGS"))?,
            // NMIs wait in KVM, including those that come meanwhile.
            events: kvm_vcpu_events {
                flags: events.flags & !KVM_VCPUEVENT_VALID_NMI_PENDING,
                ..events
            },
        })
    }

    /// Puts the vCPU in ring 0 on the page tables at `root`, with interrupts and NMIs off.
    /// It keeps the guest's paging mode.
    pub fn enter(&self, fd: &VcpuFd, root: u64) -> Result<(), KvmError> {
        let cr4 = self.sregs.cr4 & !CR4_CET;
        let sregs = kvm_sregs { cr3: root, cr4, interrupt_bitmap: [0; 4], ..self.sregs };
        let mut events = kvm_vcpu_events { flags: self.events.flags, ..Default::default() };
        events.nmi.masked = 1;
        Self {
            mp_state: kvm_mp_state { mp_state: KVM_MP_STATE_RUNNABLE },
            regs: kvm_regs { rflags: RFLAGS_FIXED, ..Default::default() },
            sregs: with_kernel_segments(sregs),
            xsave: fd.get_xsave().map_err(KvmError::of("KVM_GET_XSAVE"))?.into(),
            debug_regs: kvm_debugregs { dr7: 0, ..self.debug_regs },
            events,
        }
        .restore(fd)
    }

    pub fn restore(&self, fd: &VcpuFd) -> Result<(), KvmError> {
        set_sregs_and_flush(fd, self.sregs)?;
        set_regs(fd, &self.regs)?;
        // SAFETY: only AMX makes the state larger than `kvm_xsave`, and guests get no AMX.
        unsafe { fd.set_xsave(&self.xsave) }.map_err(KvmError::of("KVM_SET_XSAVE"))?;
        fd.set_debug_regs(&self.debug_regs).map_err(KvmError::of("KVM_SET_DEBUGREGS"))?;
        fd.set_mp_state(self.mp_state).map_err(KvmError::of("KVM_SET_MP_STATE"))?;
        // Last, since setting the registers drops a pending exception.
        fd.set_vcpu_events(&self.events).map_err(KvmError::of("KVM_SET_VCPU_EVENTS"))
    }
}
