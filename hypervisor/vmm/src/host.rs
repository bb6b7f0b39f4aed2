// SPDX-License-Identifier: MIT OR Apache-2.0

//! The host's KVM device.

use kvm_bindings::KVM_API_VERSION;
use kvm_ioctls::{Kvm, VmFd};

use crate::{HostError, KvmError, arch};

/// An open KVM device with the capabilities that a [`Machine`](crate::Machine) needs.
pub struct Host {
    pub(crate) kvm: Kvm,
}

impl Host {
    /// Opens `/dev/kvm`.
    pub fn open() -> Result<Self, HostError> {
        let kvm = Kvm::new().map_err(|error| match error.errno() {
            libc::ENOENT => HostError::Missing,
            libc::EACCES | libc::EPERM => HostError::Denied,
            _ => HostError::Open(error.into()),
        })?;
        if kvm.get_api_version() != KVM_API_VERSION.cast_signed() {
            return Err(HostError::NotKvm);
        }
        match arch::REQUIRED_CAPS.into_iter().find(|&cap| !kvm.check_extension(cap)) {
            Some(cap) => Err(HostError::Capability(cap)),
            None => Ok(Self { kvm }),
        }
    }

    /// Whether a guest can have [`mwait`](crate::CpuFeatures::ask_for_mwait).
    pub fn can_offer_mwait(&self) -> bool {
        arch::can_offer_mwait(&self.kvm)
    }

    /// A signal makes this request fail, even one whose handler asks for a restart.
    pub(crate) fn create_vm(&self) -> Result<VmFd, KvmError> {
        loop {
            match self.kvm.create_vm() {
                Err(error) if error.errno() == libc::EINTR => {}
                result => return result.map_err(KvmError::of("KVM_CREATE_VM")),
            }
        }
    }
}
