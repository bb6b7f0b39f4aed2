// SPDX-License-Identifier: MIT OR Apache-2.0

//! What CPUID tells the guest: KVM's supported features, as one package of single-thread cores.

use kvm_bindings::{
    CpuId, KVM_CPUID_FLAG_SIGNIFCANT_INDEX, KVM_MAX_CPUID_ENTRIES, kvm_cpuid_entry2,
};
use kvm_ioctls::{Cap, Kvm};
use serde::{Deserialize, Serialize};

use super::{mwait, xstate};
use crate::{CpuError, CpuFeatures, KvmError, SnapshotError};

const VENDOR: u32 = 0;
const FEATURES: u32 = 1;
const INTEL_CACHES: u32 = 4;
const MORE_FEATURES: u32 = 7;
const XSAVE: u32 = 0xd;
const AMD_FEATURES: u32 = 0x8000_0001;
const TOPOLOGY: u32 = 0xb;
const TOPOLOGY_V2: u32 = 0x1f;
const AMD_SIZES: u32 = 0x8000_0008;
const AMD_CACHES: u32 = 0x8000_001d;
const AMD_TOPOLOGY: u32 = 0x8000_001e;

const ECX_TSC_DEADLINE: u32 = 1 << 24;
const ECX_HYPERVISOR: u32 = 1 << 31;
const EDX_HTT: u32 = 1 << 28;
const LEVEL_THREAD: u32 = 1;
const LEVEL_CORE: u32 = 2;

/// The leaves that all vCPUs have in common.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cpuid(pub(super) Vec<kvm_cpuid_entry2>);

impl Cpuid {
    pub fn new(kvm: &Kvm, features: &CpuFeatures) -> Result<Self, CpuError> {
        for_machine(kvm, features).map(Self)
    }

    /// Refuses a guest that has seen `saved`, and so may use what `self` does not offer.
    pub fn check_covers(&self, saved: &Self) -> Result<(), SnapshotError> {
        for old in &saved.0 {
            let place = (old.function, old.index);
            let new = self.0.iter().find(|new| (new.function, new.index) == place);
            let new = new.copied().unwrap_or_default();
            let lacking = match place {
                (VENDOR, _) => [old.ebx ^ new.ebx, old.ecx ^ new.ecx, old.edx ^ new.edx],
                (FEATURES | AMD_FEATURES, _) => [0, old.ecx & !new.ecx, old.edx & !new.edx],
                (MORE_FEATURES, 0) => [old.ebx & !new.ebx, old.ecx & !new.ecx, old.edx & !new.edx],
                (MORE_FEATURES | XSAVE, 1) | (XSAVE, 0) => [old.eax & !new.eax, 0, 0],
                _ => continue,
            };
            if lacking != [0; 3] {
                return Err(SnapshotError::OtherCpu(format!("CPUID leaf {:#x}", old.function)));
            }
        }
        Ok(())
    }
}

fn for_machine(kvm: &Kvm, features: &CpuFeatures) -> Result<Vec<kvm_cpuid_entry2>, CpuError> {
    let supported = kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES);
    let mut leaves =
        supported.map_err(KvmError::of("KVM_GET_SUPPORTED_CPUID"))?.as_slice().to_vec();
    for leaf in leaves.iter_mut().filter(|leaf| leaf.function == FEATURES) {
        leaf.ecx |= ECX_HYPERVISOR;
        // KVM reports this one as a capability, since it needs the in-kernel APIC.
        if kvm.check_extension(Cap::TscDeadlineTimer) {
            leaf.ecx |= ECX_TSC_DEADLINE;
        }
    }
    if features.has_mwait() && mwait::can_offer_mwait(kvm) {
        mwait::offer(&mut leaves);
    }
    features.apply(&mut leaves)?;
    xstate::hide_components(&mut leaves, features);
    Ok(leaves)
}

/// Replaces the host's topology in `common` with that of vCPU `index`, which is also its APIC ID.
pub fn for_vcpu(common: &[kvm_cpuid_entry2], index: u8, cpus: u8) -> Result<CpuId, CpuError> {
    let (id, cpus) = (u32::from(index), u32::from(cpus));
    let id_bits = cpus.next_power_of_two().ilog2();
    let mut leaves = Vec::new();
    for mut leaf in common.iter().copied() {
        match leaf.function {
            FEATURES => {
                leaf.ebx = leaf.ebx & 0xffff | cpus << 16 | id << 24;
                leaf.edx = leaf.edx & !EDX_HTT | if cpus > 1 { EDX_HTT } else { 0 };
            }
            INTEL_CACHES | AMD_CACHES if leaf.eax != 0 => {
                let is_shared = leaf.eax >> 5 & 7 >= 3;
                let other_sharers = if is_shared { cpus - 1 } else { 0 };
                let other_cores = if leaf.function == INTEL_CACHES { cpus - 1 } else { 0 };
                leaf.eax = leaf.eax & 0x3fff | other_sharers << 14 | other_cores << 26;
            }
            TOPOLOGY | TOPOLOGY_V2 => {
                if leaf.index == 0 {
                    let levels = [(0, 1, LEVEL_THREAD), (id_bits, cpus, LEVEL_CORE), (0, 0, 0)];
                    leaves.extend((0..).zip(levels).map(|(level, (shift, count, kind))| {
                        kvm_cpuid_entry2 {
                            index: level,
                            flags: KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
                            eax: shift,
                            ebx: count,
                            ecx: kind << 8 | level,
                            edx: id,
                            ..leaf
                        }
                    }));
                }
                continue;
            }
            AMD_SIZES => leaf.ecx = leaf.ecx & !0xf0ff | id_bits << 12 | (cpus - 1),
            AMD_TOPOLOGY => (leaf.eax, leaf.ebx, leaf.ecx) = (id, id, 0),
            _ => {}
        }
        leaves.push(leaf);
    }
    Ok(CpuId::from_entries(&leaves)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_needs_its_vendor_and_features_and_no_more() {
        let cpu = |ebx, ecx| {
            let vendor = kvm_cpuid_entry2 { function: VENDOR, ebx, ..Default::default() };
            Cpuid(vec![vendor, kvm_cpuid_entry2 { function: FEATURES, ecx, ..Default::default() }])
        };
        let fits = [cpu(1, 0b01), cpu(1, 0b11), cpu(1, 0b10), cpu(3, 0b01)];
        let fits = fits.map(|host| host.check_covers(&cpu(1, 0b01)).is_ok());
        assert_eq!(fits, [true, true, false, false]);
    }
}
