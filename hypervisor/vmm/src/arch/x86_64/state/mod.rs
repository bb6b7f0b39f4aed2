// SPDX-License-Identifier: MIT OR Apache-2.0

//! The state that KVM keeps, as a snapshot has it.
//!
//! The order of the requests matters. KVM's API document gives part of it, and its source the rest.

mod msrs;
mod nested;
mod platform;

use std::fs;

use kvm_bindings::{
    kvm_debugregs, kvm_lapic_state, kvm_mp_state, kvm_regs, kvm_sregs, kvm_vcpu_events, kvm_xcrs,
    kvm_xsave,
};
use kvm_ioctls::{Kvm, VcpuFd};
use serde::{Deserialize, Serialize};

use self::msrs::Msr;
use self::nested::NestedState;
pub use self::nested::is_in_nested_guest;
pub use self::platform::Platform;
use super::Cpuid;
use super::inject::set_sregs_and_flush;
use super::registers::{get_regs, get_sregs, set_regs};
use crate::{KvmError, SnapshotError};

const NESTED_PAGING: [&str; 2] =
    ["/sys/module/kvm_intel/parameters/ept", "/sys/module/kvm_amd/parameters/npt"];

/// What a machine's vCPUs are like.
pub struct CpuModel {
    pub cpuid: Cpuid,
    msrs: Vec<u32>,
    /// That of a vCPU that has never used VMX or SVM, if KVM has any such state.
    unnested: Option<NestedState>,
    has_nested_paging: bool,
}

impl CpuModel {
    /// `fd` has not run yet.
    pub fn new(kvm: &Kvm, cpuid: Cpuid, fd: &VcpuFd) -> Result<Self, KvmError> {
        let is_on = |path| fs::read(path).is_ok_and(|it| matches!(it.first(), Some(b'Y' | b'1')));
        Ok(Self {
            cpuid,
            msrs: msrs::list(kvm)?,
            unnested: NestedState::get(fd).ok(),
            has_nested_paging: NESTED_PAGING.into_iter().any(is_on),
        })
    }

    /// Whether KVM may keep shadows of page tables in the guest's memory.
    pub fn may_shadow<'a>(&self, fds: impl Iterator<Item = &'a VcpuFd>) -> Result<bool, KvmError> {
        let mut may_shadow = !self.has_nested_paging;
        for fd in fds {
            may_shadow |= nested::is_enabled(&get_sregs(fd)?);
        }
        Ok(may_shadow)
    }

    /// `None` if the vCPU does not use VMX or SVM.
    fn nested_state(&self, fd: &VcpuFd) -> Result<Option<NestedState>, KvmError> {
        let state = self.unnested.as_ref().map(|_| NestedState::get(fd)).transpose()?;
        Ok(state.filter(|state| Some(state) != self.unnested.as_ref()))
    }
}

#[derive(Serialize, Deserialize)]
pub struct VcpuState {
    mp_state: kvm_mp_state,
    regs: kvm_regs,
    sregs: kvm_sregs,
    xsave: kvm_xsave,
    xcrs: Option<kvm_xcrs>,
    debug_regs: kvm_debugregs,
    lapic: kvm_lapic_state,
    msrs: Vec<Msr>,
    nested: Option<NestedState>,
    events: kvm_vcpu_events,
}

impl VcpuState {
    /// The vCPU's last exit is complete.
    pub fn save(fd: &VcpuFd, model: &CpuModel) -> Result<Self, KvmError> {
        Ok(Self {
            // First, since it takes a pending INIT or SIPI, which changes the rest.
            mp_state: fd.get_mp_state().map_err(KvmError::of("KVM_GET_MP_STATE"))?,
            regs: get_regs(fd)?,
            sregs: get_sregs(fd)?,
            xsave: fd.get_xsave().map_err(KvmError::of("KVM_GET_XSAVE"))?,
            // A CPU without XSAVE has none.
            xcrs: fd.get_xcrs().ok().filter(|it| it.nr_xcrs > 0),
            debug_regs: fd.get_debug_regs().map_err(KvmError::of("KVM_GET_DEBUGREGS"))?,
            lapic: fd.get_lapic().map_err(KvmError::of("KVM_GET_LAPIC"))?,
            msrs: msrs::get(fd, &model.msrs)?,
            nested: model.nested_state(fd)?,
            events: fd.get_vcpu_events().map_err(KvmError::of("KVM_GET_VCPU_EVENTS"))?,
        })
    }

    /// The clocks are restored already.
    pub fn restore(
        &self,
        fd: &VcpuFd,
        model: &CpuModel,
        platform: &Platform,
    ) -> Result<(), SnapshotError> {
        // In VMX operation, KVM would refuse the control registers and MSRs of a time before it.
        if let (Some(_), Some(unnested)) = (model.nested_state(fd)?, &model.unnested) {
            unnested.set(fd)?;
        }
        // The page tables have changed behind the TLB.
        set_sregs_and_flush(fd, self.sregs)?;
        set_regs(fd, &self.regs)?;
        // SAFETY: only AMX makes the state larger than `kvm_xsave`, and guests get no AMX.
        unsafe { fd.set_xsave(&self.xsave) }.map_err(KvmError::of("KVM_SET_XSAVE"))?;
        if let Some(xcrs) = &self.xcrs {
            fd.set_xcrs(xcrs).map_err(KvmError::of("KVM_SET_XCRS"))?;
        }
        fd.set_debug_regs(&self.debug_regs).map_err(KvmError::of("KVM_SET_DEBUGREGS"))?;
        // After the APIC's base in `sregs`, and before its deadline among the MSRs.
        fd.set_lapic(&self.lapic).map_err(KvmError::of("KVM_SET_LAPIC"))?;
        msrs::restore(fd, &self.msrs, platform.tsc)?;
        self.nested.iter().try_for_each(|state| state.set(fd))?;
        fd.set_mp_state(self.mp_state).map_err(KvmError::of("KVM_SET_MP_STATE"))?;
        // Last, since setting the registers drops a pending exception.
        fd.set_vcpu_events(&self.events).map_err(KvmError::of("KVM_SET_VCPU_EVENTS"))?;
        // Keeps Linux from taking the gap for a lock-up. It fails if the guest has no kvmclock.
        let _ = fd.kvmclock_ctrl();
        Ok(())
    }
}
