// SPDX-License-Identifier: MIT OR Apache-2.0

//! Events that the VMM forces on a vCPU.

use kvm_bindings::kvm_sregs;
use kvm_ioctls::VcpuFd;

use super::registers::{get_sregs, set_sregs};
use crate::KvmError;

const CR0_PAGING: u64 = 1 << 31;
const CR4_GLOBAL_PAGES: u64 = 1 << 7;

pub fn inject_nmi(fd: &VcpuFd) -> Result<(), KvmError> {
    fd.nmi().map_err(KvmError::of("KVM_NMI"))
}

pub fn inject_exception(
    fd: &VcpuFd,
    vector: u8,
    error_code: Option<u32>,
    address: Option<u64>,
) -> Result<(), KvmError> {
    if let Some(cr2) = address {
        set_sregs(fd, kvm_sregs { cr2, ..get_sregs(fd)? })?;
    }
    let mut events = fd.get_vcpu_events().map_err(KvmError::of("KVM_GET_VCPU_EVENTS"))?;
    let exception = &mut events.exception;
    (exception.injected, exception.nr) = (1, vector);
    exception.has_error_code = error_code.is_some().into();
    exception.error_code = error_code.unwrap_or(0);
    // Leaves alone what another vCPU may have sent since it was read.
    events.flags = 0;
    fd.set_vcpu_events(&events).map_err(KvmError::of("KVM_SET_VCPU_EVENTS"))
}

/// KVM has no request for this, but flushes whenever `KVM_SET_SREGS` changes CR4.
pub fn flush_tlb(fd: &VcpuFd) -> Result<(), KvmError> {
    let sregs = get_sregs(fd)?;
    if sregs.cr0 & CR0_PAGING == 0 { Ok(()) } else { set_sregs_and_flush(fd, sregs) }
}

pub(super) fn set_sregs_and_flush(fd: &VcpuFd, sregs: kvm_sregs) -> Result<(), KvmError> {
    set_sregs(fd, kvm_sregs { cr4: sregs.cr4 ^ CR4_GLOBAL_PAGES, ..sregs })?;
    set_sregs(fd, sregs)
}
