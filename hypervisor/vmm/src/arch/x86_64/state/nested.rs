// SPDX-License-Identifier: MIT OR Apache-2.0

//! What KVM keeps for a guest that runs guests of its own, such as virtines.

use kvm_bindings::{KVM_STATE_NESTED_GUEST_MODE, KVMIO, kvm_nested_state, kvm_sregs};
use kvm_ioctls::VcpuFd;
use serde::{Deserialize, Serialize};
use vmm_sys_util::ioctl::{ioctl_with_mut_ptr, ioctl_with_ptr};
use vmm_sys_util::{ioctl_iow_nr, ioctl_iowr_nr};

use crate::{KvmError, SnapshotError};

// kvm-ioctls takes a state without a VMCS for none, though its header says where VMXON was done.
ioctl_iowr_nr!(KVM_GET_NESTED_STATE, KVMIO, 0xbe, kvm_nested_state);
ioctl_iow_nr!(KVM_SET_NESTED_STATE, KVMIO, 0xbf, kvm_nested_state);

const HEADER: usize = size_of::<kvm_nested_state>();
const SIZE_FIELD: std::ops::Range<usize> = 4..8;
/// The header, and two VMCSs.
const SIZE_MAX: u16 = 128 + 2 * 4096;
const CR4_VMXE: u64 = 1 << 13;
const EFER_SVME: u64 = 1 << 12;

pub fn is_enabled(sregs: &kvm_sregs) -> bool {
    sregs.cr4 & CR4_VMXE != 0 || sregs.efer & EFER_SVME != 0
}

/// Whether the vCPU has stopped in such a guest. A KVM that refuses the question has none.
pub fn is_in_nested_guest(fd: &VcpuFd) -> bool {
    NestedState::get(fd).is_ok_and(|it| u32::from(it.0[0]) & KVM_STATE_NESTED_GUEST_MODE != 0)
}

/// A `kvm_nested_state` with its data.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct NestedState(#[serde(with = "serde_bytes")] Vec<u8>);

impl NestedState {
    pub fn get(fd: &VcpuFd) -> Result<Self, KvmError> {
        let mut state = Self(vec![0; SIZE_MAX.into()]);
        state.0[SIZE_FIELD].copy_from_slice(&u32::from(SIZE_MAX).to_le_bytes());
        // SAFETY: KVM writes no more than the size that the header gives.
        let result =
            unsafe { ioctl_with_mut_ptr(fd, KVM_GET_NESTED_STATE(), state.0.as_mut_ptr()) };
        KvmError::check("KVM_GET_NESTED_STATE", result)?;
        state.0.truncate(state.claimed_size().unwrap_or(HEADER));
        Ok(state)
    }

    pub fn set(&self, fd: &VcpuFd) -> Result<(), SnapshotError> {
        if self.0.len() < HEADER || self.claimed_size() != Some(self.0.len()) {
            return Err(SnapshotError::Mismatch("nested state"));
        }
        // SAFETY: KVM only reads, and no more than the size that the header gives.
        let result = unsafe { ioctl_with_ptr(fd, KVM_SET_NESTED_STATE(), self.0.as_ptr()) };
        Ok(KvmError::check("KVM_SET_NESTED_STATE", result)?)
    }

    fn claimed_size(&self) -> Option<usize> {
        Some(u32::from_le_bytes(self.0.get(SIZE_FIELD)?.try_into().ok()?) as usize)
    }
}
