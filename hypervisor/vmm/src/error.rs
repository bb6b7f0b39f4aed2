// SPDX-License-Identifier: MIT OR Apache-2.0

//! Why a machine cannot be built, or a request is refused.

#![allow(missing_docs, reason = "the messages say it")]

use std::io;
use std::path::PathBuf;

use kvm_ioctls::Cap;
use vm_memory::GuestMemoryError;

/// Why KVM cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error(
        "/dev/kvm does not exist; turn on virtualization in the firmware (in a VM, nested \
         virtualization) and load kvm_intel or kvm_amd"
    )]
    Missing,
    #[error(
        "no permission to open /dev/kvm; join its group with `sudo usermod -aG kvm $USER` and \
         log in again"
    )]
    Denied,
    #[error("cannot open /dev/kvm: {0}; check that kvm_intel or kvm_amd is loaded")]
    Open(io::Error),
    #[error("/dev/kvm is not a KVM device; check that kvm_intel or kvm_amd is loaded")]
    NotKvm,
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

    /// For the result of a bare `ioctl`.
    pub(crate) fn check(request: &'static str, result: i32) -> Result<(), Self> {
        if result < 0 { Err(Self { request, cause: kvm_ioctls::Error::last() }) } else { Ok(()) }
    }
}

/// Why a payload could not be loaded.
#[derive(Debug, thiserror::Error)]
pub enum BootError {
    #[error("the kernel and its initramfs need {needed_mib} MiB of memory; give the guest more")]
    TooLittleMemory { needed_mib: u64 },
    #[error("the kernel command line has {length} bytes and the limit is {max}; shorten it")]
    CmdlineTooLong { length: usize, max: usize },
    #[error("cannot load the kernel: {0}; build it again")]
    Loader(#[from] linux_loader::loader::Error),
    #[error("the boot data does not fit the guest's memory: {0}; give the guest more")]
    Memory(#[from] GuestMemoryError),
}

/// Why a vCPU could not be set up.
#[derive(Debug, thiserror::Error)]
pub enum CpuError {
    #[error("this KVM cannot offer the CPU feature {0}; leave +{0} out")]
    Unsupported(String),
    #[error("KVM refused to set MSR {0:#x}")]
    Msr(u32),
    #[error("KVM's table of CPUID leaves or MSRs is full")]
    TableFull(#[from] vmm_sys_util::fam::Error),
    #[error(transparent)]
    Kvm(#[from] KvmError),
}

/// Why a machine could not be started.
#[derive(Debug, thiserror::Error)]
pub enum MachineError {
    #[error("a machine here has from 1 to {max} vCPUs, not {asked}")]
    CpuCount { asked: u8, max: usize },
    #[error("a machine has room for {max} virtio devices, not {asked}")]
    DeviceCount { asked: usize, max: usize },
    #[error("cannot allocate {mib} MiB of guest memory: {cause}; ask for less")]
    Ram { mib: u64, cause: String },
    #[error("cannot map {path:?} as persistent memory: {cause}")]
    Pmem { path: PathBuf, cause: io::Error },
    #[error("cannot map the snapshot's memory: {0}")]
    Image(io::Error),
    #[error("cannot restore the snapshot: {0}")]
    Restore(#[from] DebugError),
    #[error("cannot start a thread: {0}")]
    Thread(#[from] io::Error),
    #[error(transparent)]
    Kvm(#[from] KvmError),
    #[error(transparent)]
    Boot(#[from] BootError),
    #[error(transparent)]
    Cpu(#[from] CpuError),
}

/// Why a machine's state cannot be saved or restored.
#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error("this host lacks what the guest had ({0}); use a host like the one that saved it")]
    OtherCpu(String),
    #[error("the saved {0} do not fit the machine; take the snapshot again")]
    Mismatch(&'static str),
    #[error("the machine's state cannot be read ({0}); take the snapshot again")]
    Encoding(#[from] postcard::Error),
    #[error("the guest has stopped for good; `fclab dump` can still save a core")]
    Stopped,
    #[error("a disk has requests that are not answered")]
    Unanswered,
    #[error("a tracer or a debugger has breakpoints in the guest; end that first")]
    Breakpoints,
    #[error("a vCPU is in the middle of a replay; let the guest go on first")]
    Lent,
    #[error("there is no checkpoint; take one first")]
    NoCheckpoint,
    #[error("there is no room for a copy of the guest's memory: {0}; give the guest less")]
    Copy(#[from] vm_memory::mmap::MmapRegionError),
    #[error(transparent)]
    Kvm(#[from] KvmError),
}

/// Why a request was refused.
#[derive(Debug, thiserror::Error)]
pub enum DebugError {
    #[error("there is no vCPU {0}")]
    NoSuchCpu(usize),
    #[error("vCPU {0} is running; pause the VM first")]
    Running(usize),
    #[error("vCPU {0} cannot run: it was never started, or the machine has stopped for good")]
    CannotRun(usize),
    #[error("vCPU {0} stays in a VM that the guest runs; end that VM, or keep it off this vCPU")]
    InNestedGuest(usize),
    #[error("there is no RAM at {0:#x}")]
    NoRam(u64),
    #[error("a read is limited to {0} bytes")]
    TooLong(usize),
    #[error(transparent)]
    Snapshot(#[from] SnapshotError),
    #[error(transparent)]
    Kvm(#[from] KvmError),
}
