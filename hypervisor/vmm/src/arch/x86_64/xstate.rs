// SPDX-License-Identifier: MIT OR Apache-2.0

//! Keeps the XSAVE state that CPUID describes, and that KVM switches, in step with the guest's.

use kvm_bindings::{kvm_cpuid_entry2, kvm_xcr, kvm_xcrs};
use kvm_ioctls::VcpuFd;

use super::features::CpuFeatures;
use super::host::is_qemus_cpu;
use crate::KvmError;

const XSAVE_LEAF: (u32, u32) = (0xd, 0);
/// The bits of XCR0 that are of no use without a feature.
const COMPONENTS: [(&str, u32); 4] =
    [("avx", 0b1110_0100), ("avx512f", 0b1110_0000), ("mpx", 0b1_1000), ("pku", 1 << 9)];
const AMX_COMPONENTS: u32 = 0b11 << 17;
/// AMX-BF16, AMX-TILE and AMX-INT8.
const AMX_FEATURES: u32 = 1 << 22 | 1 << 24 | 1 << 25;

/// Hides the state of each feature that `features` hides, and AMX.
///
/// A guest gets AMX's tile data only if the VMM asks the host for it, which this one does not. Some
/// hosts then still offer the other half, the tile configuration, and Linux dies enabling that alone.
pub fn hide_components(leaves: &mut [kvm_cpuid_entry2], features: &CpuFeatures) {
    let is_hidden = |name| features.iter().any(|feature| feature == (name, false));
    let hidden = COMPONENTS.into_iter().filter(|(name, _)| is_hidden(name));
    let hidden = hidden.fold(AMX_COMPONENTS, |all, (_, bits)| all | bits);
    for leaf in leaves {
        match (leaf.function, leaf.index) {
            XSAVE_LEAF => leaf.eax &= !hidden,
            (7, 0) => leaf.edx &= !AMX_FEATURES,
            _ => {}
        }
    }
}

/// Under QEMU, tells KVM beforehand what the guest will put in XCR0.
///
/// QEMU 7.2 does not intercept XSETBV for a nested guest. KVM then goes on believing that only x87
/// state is enabled: it reports that size in CPUID, and loads that XCR0 on every entry. Linux finds
/// an "XSAVE consistency problem" and gives up AVX. It enables all that CPUID offers, so that is
/// the value to set. INIT leaves XCR0 alone, so this holds for secondary CPUs too.
pub fn anticipate_xcr0(vcpu: &VcpuFd, leaves: &[kvm_cpuid_entry2]) -> Result<(), KvmError> {
    let leaf = leaves.iter().find(|leaf| (leaf.function, leaf.index) == XSAVE_LEAF);
    let Some(leaf) = leaf.filter(|_| is_qemus_cpu()) else { return Ok(()) };
    let mut registers = kvm_xcrs { nr_xcrs: 1, ..Default::default() };
    registers.xcrs[0] = kvm_xcr { xcr: 0, value: leaf.eax.into(), reserved: 0 };
    vcpu.set_xcrs(&registers).map_err(KvmError::of("KVM_SET_XCRS"))
}
