// SPDX-License-Identifier: MIT OR Apache-2.0

//! Creates vCPUs in the state in which firmware would leave them.

use kvm_bindings::{Msrs, kvm_msr_entry};
use kvm_ioctls::{VcpuFd, VmFd};

use super::{Cpuid, cpuid, xstate};
use crate::{CpuError, KvmError};

/// What firmware would set on every CPU.
const BOOT_MSRS: [(u32, u64); 2] = [
    // IA32_MISC_ENABLE: without fast strings, Linux on Intel gives up `rep movs`.
    (0x1a0, 1),
    // IA32_MTRR_DEF_TYPE: enabled and write-back. Without MTRRs, Linux also turns PAT off.
    (0x2ff, 1 << 11 | 6),
];

/// AMD's HWCR with TscFreqSel, which Linux blames the firmware for lacking. Older KVMs refuse it.
const OPTIONAL_MSR: (u32, u64) = (0xc001_0015, 1 << 24);

/// All but the first wait for a start-up IPI.
pub fn create_vcpus(vm: &VmFd, count: u8, Cpuid(leaves): &Cpuid) -> Result<Vec<VcpuFd>, CpuError> {
    let msrs = BOOT_MSRS.into_iter().chain([OPTIONAL_MSR]);
    let msrs = msrs.map(|(index, data)| kvm_msr_entry { index, data, reserved: 0 });
    let msrs = Msrs::from_entries(&msrs.collect::<Vec<_>>())?;
    let create = |index: u8| {
        let fd = vm.create_vcpu(index.into()).map_err(KvmError::of("KVM_CREATE_VCPU"))?;
        fd.set_cpuid2(&cpuid::for_vcpu(leaves, index, count)?)
            .map_err(KvmError::of("KVM_SET_CPUID2"))?;
        xstate::anticipate_xcr0(&fd, leaves)?;
        // KVM stops at the first MSR that it refuses, and still reports success.
        let accepted = fd.set_msrs(&msrs).map_err(KvmError::of("KVM_SET_MSRS"))?;
        match BOOT_MSRS.get(accepted) {
            Some(&(refused, _)) => Err(CpuError::Msr(refused)),
            None => Ok(fd),
        }
    };
    (0..count).map(create).collect()
}
