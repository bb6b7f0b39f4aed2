// SPDX-License-Identifier: MIT OR Apache-2.0

//! The host's KVM device.

use std::arch::x86_64::__cpuid;
use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use kvm_bindings::KVM_API_VERSION;
use kvm_ioctls::{Cap, Kvm, VmFd};

/// What the machine cannot be built without.
const REQUIRED: [Cap; 6] = [
    Cap::UserMemory,
    Cap::Irqchip,
    Cap::IrqRouting,
    Cap::ExtCpuid,
    Cap::SetTssAddr,
    Cap::ImmediateExit,
];

/// Why KVM cannot be used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum HostError {
    #[error(
        "{0} does not exist; turn on virtualization in the firmware (in a VM, nested \
         virtualization) and load kvm_intel or kvm_amd"
    )]
    Missing(PathBuf),
    #[error(
        "no permission to open {0}; join its group with `sudo usermod -aG kvm $USER` and log in \
         again"
    )]
    Denied(PathBuf),
    #[error("cannot open {0}: {1}; check that kvm_intel or kvm_amd is loaded")]
    Open(PathBuf, io::Error),
    #[error("{0} is not a KVM device; check that kvm_intel or kvm_amd is loaded")]
    NotKvm(PathBuf),
    #[error("KVM lacks the capability {0:?}; use a newer host kernel")]
    Capability(Cap),
    #[error("this KVM cannot run a Linux kernel ({0}); use a host with VT-x or AMD-V")]
    CannotRunKernels(String),
}

/// A KVM request that failed.
#[derive(Debug, thiserror::Error)]
#[error("{request} failed: {cause}")]
pub struct KvmError {
    request: &'static str,
    cause: kvm_ioctls::Error,
}

impl KvmError {
    /// For `map_err`.
    pub(crate) fn of(request: &'static str) -> impl FnOnce(kvm_ioctls::Error) -> Self {
        move |cause| Self { request, cause }
    }
}

/// An open KVM device with the capabilities that a [`Machine`](crate::Machine) needs.
pub struct Host {
    pub(crate) kvm: Kvm,
}

impl Host {
    /// Opens `/dev/kvm`.
    pub fn open() -> Result<Self, HostError> {
        Self::open_at(Path::new("/dev/kvm"))
    }

    /// Opens the KVM device at `path`.
    pub fn open_at(path: &Path) -> Result<Self, HostError> {
        let kvm = CString::new(path.as_os_str().as_bytes())
            .map_err(io::Error::from)
            .and_then(|name| Ok(Kvm::new_with_path(&name)?))
            .map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => HostError::Missing(path.into()),
                io::ErrorKind::PermissionDenied => HostError::Denied(path.into()),
                _ => HostError::Open(path.into(), error),
            })?;
        if kvm.get_api_version() != KVM_API_VERSION.cast_signed() {
            return Err(HostError::NotKvm(path.into()));
        }
        match REQUIRED.into_iter().find(|&cap| !kvm.check_extension(cap)) {
            Some(cap) => Err(HostError::Capability(cap)),
            None => Ok(Self { kvm }),
        }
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

/// Whether this process runs on a CPU that QEMU emulates, whatever KVM may be there.
pub fn is_cpu_emulated() -> bool {
    const HYPERVISOR_LEAF: u32 = 0x4000_0000;
    #[allow(unused_unsafe, reason = "older compilers need it")]
    // SAFETY: every x86-64 CPU has CPUID.
    let leaf = unsafe { __cpuid(HYPERVISOR_LEAF) };
    [leaf.ebx, leaf.ecx, leaf.edx].map(u32::to_le_bytes).as_flattened() == b"TCGTCGTCGTCG"
}
