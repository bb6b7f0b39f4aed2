// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the host's CPU and KVM must offer, and how to tell the imitations.

use std::arch::global_asm;
use std::arch::x86_64::__cpuid;
use std::fs;
use std::path::Path;

use kvm_ioctls::{Cap, Kvm};

use super::layout::{SERIAL_PORT, SLEEP_PORT};
use super::ports::SLEEP_S5;

/// What the machine cannot be built without.
pub const REQUIRED_CAPS: [Cap; 6] = [
    Cap::UserMemory,
    Cap::Irqchip,
    Cap::IrqRouting,
    Cap::ExtCpuid,
    Cap::SetTssAddr,
    Cap::ImmediateExit,
];

/// An MSR that some releases of PVM list, and nothing else does.
const MSR_PVM_VCPU_STRUCT: u32 = 0x4b56_4df1;
const CR4_OSFXSR: u32 = 1 << 9;
const ADDEND: u8 = 21;
/// What the test code writes to the serial port before it powers off.
pub const RING0_TEST_OUTPUT: [u8; 1] = [2 * ADDEND];
const CODE_SIZE: usize = 64;

global_asm!(
    ".pushsection .rodata",
    ".globl FCLAB_RING0_PROBE",
    ".hidden FCLAB_RING0_PROBE",
    "FCLAB_RING0_PROBE:",
    "mov rax, cr4",
    "or eax, {osfxsr}",
    "mov cr4, rax",
    "mov eax, {addend}",
    "movd xmm0, eax",
    "paddq xmm0, xmm0",
    "movd eax, xmm0",
    "mov dx, {serial}",
    "out dx, al",
    "mov al, {s5}",
    "mov dx, {sleep}",
    "out dx, al",
    ".org FCLAB_RING0_PROBE + {size}, 0xcc",
    ".popsection",
    osfxsr = const CR4_OSFXSR,
    addend = const ADDEND,
    serial = const SERIAL_PORT,
    s5 = const SLEEP_S5,
    sleep = const SLEEP_PORT,
    size = const CODE_SIZE,
);

// SAFETY: the assembly above defines the symbol, read-only, and `.org` pads it to this size.
unsafe extern "C" {
    pub safe static FCLAB_RING0_PROBE: [u8; CODE_SIZE];
}

/// Whether this process runs on a CPU that QEMU or Bochs emulates, whatever KVM may be there.
pub fn is_cpu_emulated() -> bool {
    // Bochs copies a real CPU's CPUID, so only its BIOS gives it away.
    let bios = || fs::read_to_string("/sys/class/dmi/id/bios_vendor");
    is_qemus_cpu() || bios().is_ok_and(|vendor| vendor.trim() == "The Bochs Project")
}

/// Whether this process runs on a CPU that QEMU emulates.
pub fn is_qemus_cpu() -> bool {
    const HYPERVISOR_LEAF: u32 = 0x4000_0000;
    #[allow(unused_unsafe, reason = "older compilers need it")]
    // SAFETY: every x86-64 CPU has CPUID.
    let leaf = unsafe { __cpuid(HYPERVISOR_LEAF) };
    [leaf.ebx, leaf.ecx, leaf.edx].map(u32::to_le_bytes).as_flattened() == b"TCGTCGTCGTCG"
}

/// Whether `kvm` is PVM, a software hypervisor.
pub fn is_pvm(kvm: &Kvm) -> bool {
    kvm.get_msr_index_list().is_ok_and(|msrs| msrs.as_slice().contains(&MSR_PVM_VCPU_STRUCT))
        || Path::new("/sys/module/kvm_pvm").exists()
}
