// SPDX-License-Identifier: MIT OR Apache-2.0

//! Virtual CPUs.

mod cpuid;
pub mod features;
pub mod gate;
pub mod thread;
mod xstate;

use std::sync::Arc;

use kvm_bindings::{Msrs, kvm_msr_entry};
use kvm_ioctls::VcpuFd;
use parking_lot::Mutex;
use vm_memory::GuestAddress;

use crate::boot::long_mode;
use crate::memory::Vm;
use crate::{Host, KvmError, MachineConfig};

/// What firmware would set on every CPU.
const BOOT_MSRS: [(u32, u64); 2] = [
    // IA32_MISC_ENABLE: without fast strings, Linux on Intel gives up `rep movs`.
    (0x1a0, 1),
    // IA32_MTRR_DEF_TYPE: enabled and write-back. Without MTRRs, Linux also turns PAT off.
    (0x2ff, 1 << 11 | 6),
];

/// AMD's HWCR with TscFreqSel, which Linux blames the firmware for lacking. Older KVMs refuse it.
const OPTIONAL_MSR: (u32, u64) = (0xc001_0015, 1 << 24);

/// Why a vCPU could not be set up.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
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

/// One vCPU that is ready to run.
pub struct Vcpu {
    /// Its thread holds this during a turn.
    pub fd: Mutex<VcpuFd>,
    /// Keeps the guest's RAM mapped while `fd` can run.
    _vm: Arc<Vm>,
}

impl Vcpu {
    /// Creates the machine's vCPUs. All but the first wait for a start-up IPI.
    pub fn create_all(
        host: &Host,
        vm: &Arc<Vm>,
        config: &MachineConfig,
    ) -> Result<Vec<Self>, CpuError> {
        let leaves = cpuid::for_machine(host, config)?;
        let msrs = BOOT_MSRS.into_iter().chain([OPTIONAL_MSR]);
        let msrs = msrs.map(|(index, data)| kvm_msr_entry { index, data, reserved: 0 });
        let msrs = Msrs::from_entries(&msrs.collect::<Vec<_>>())?;
        let create = |index: u8| {
            let fd = vm.fd.create_vcpu(index.into()).map_err(KvmError::of("KVM_CREATE_VCPU"))?;
            fd.set_cpuid2(&cpuid::for_vcpu(&leaves, index, config.cpus)?)
                .map_err(KvmError::of("KVM_SET_CPUID2"))?;
            xstate::anticipate_xcr0(&fd, &leaves)?;
            // KVM stops at the first MSR that it refuses, and still reports success.
            let accepted = fd.set_msrs(&msrs).map_err(KvmError::of("KVM_SET_MSRS"))?;
            match BOOT_MSRS.get(accepted) {
                Some(&(refused, _)) => Err(CpuError::Msr(refused)),
                None => Ok(Self { fd: Mutex::new(fd), _vm: Arc::clone(vm) }),
            }
        };
        (0..config.cpus).map(create).collect()
    }

    /// Makes this vCPU start at `entry` in long mode.
    pub fn enter_long_mode(&self, entry: GuestAddress) -> Result<(), KvmError> {
        let fd = self.fd.lock();
        let reset = fd.get_sregs().map_err(KvmError::of("KVM_GET_SREGS"))?;
        let special = long_mode::special_registers(reset);
        fd.set_sregs(&special).map_err(KvmError::of("KVM_SET_SREGS"))?;
        fd.set_regs(&long_mode::registers(entry)).map_err(KvmError::of("KVM_SET_REGS"))
    }
}
