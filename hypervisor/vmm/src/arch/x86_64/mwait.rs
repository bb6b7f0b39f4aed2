// SPDX-License-Identifier: MIT OR Apache-2.0

//! `monitor` and `mwait` for a guest. KVM offers neither by itself, and emulates both as `nop`.

use std::arch::x86_64::__cpuid;

use kvm_bindings::{
    KVM_CAP_X86_DISABLE_EXITS, KVM_X86_DISABLE_EXITS_MWAIT, kvm_cpuid_entry2, kvm_enable_cap,
};
use kvm_ioctls::{Kvm, VmFd};

use crate::KvmError;

const FEATURES: u32 = 1;
const ECX_MONITOR: u32 = 1 << 3;
const MWAIT_LEAF: u32 = 5;
/// There are extensions, and an interrupt can end the wait while interrupts are off.
const ECX_EXTENSIONS: u32 = 0b11;

/// Whether KVM lets a guest run the two instructions on the CPU.
pub fn can_offer_mwait(kvm: &Kvm) -> bool {
    let exits = kvm.check_extension_raw(KVM_CAP_X86_DISABLE_EXITS.into());
    u32::try_from(exits).is_ok_and(|exits| exits & KVM_X86_DISABLE_EXITS_MWAIT != 0)
}

/// Must come before the first vCPU.
pub fn turn_exits_off(vm: &VmFd) -> Result<(), KvmError> {
    let args = [KVM_X86_DISABLE_EXITS_MWAIT.into(), 0, 0, 0];
    let cap = kvm_enable_cap { cap: KVM_CAP_X86_DISABLE_EXITS, args, ..Default::default() };
    vm.enable_cap(&cap).map_err(KvmError::of("KVM_ENABLE_CAP"))
}

/// The leaf lists no C-state. Linux then still idles with `hlt`, which gives the host its CPU back.
pub fn offer(leaves: &mut [kvm_cpuid_entry2]) {
    #[allow(unused_unsafe, reason = "it is safe since Rust 1.94")]
    // SAFETY: every x86-64 CPU has the instruction.
    let host = unsafe { __cpuid(MWAIT_LEAF) };
    for leaf in leaves {
        match leaf.function {
            FEATURES => leaf.ecx |= ECX_MONITOR,
            MWAIT_LEAF => {
                (leaf.eax, leaf.ebx, leaf.ecx, leaf.edx) =
                    (host.eax, host.ebx, host.ecx & ECX_EXTENSIONS, 0);
            }
            _ => {}
        }
    }
}
