// SPDX-License-Identifier: MIT OR Apache-2.0

//! What an ELF core says of the architecture.

use fclab_arch::Register::*;
use fclab_arch::Registers;

pub const ELF_MACHINE: u16 = object::elf::EM_X86_64;
/// The most that x86-64 can address.
pub const PHYSICAL_LIMIT: u64 = 1 << 52;

/// `struct elf_prstatus`. As in QEMU's dumps, the PID is the vCPU's number plus one.
pub fn prstatus(cpu: u64, registers: &Registers) -> Vec<u8> {
    let get = |register| registers.get(register);
    let (no_signals, no_times, no_system_call, no_fpu) = ([0; 4], [0; 8], [u64::MAX], [0]);
    let words = [
        &no_signals[..],
        &[cpu + 1, 0],
        &no_times,
        &[R15, R14, R13, R12, Rbp, Rbx, R11, R10, R9, R8, Rax, Rcx, Rdx, Rsi, Rdi].map(get),
        &no_system_call,
        &[Rip, Cs, Rflags, Rsp, Ss, FsBase, GsBase, Ds, Es, Fs, Gs].map(get),
        &no_fpu,
    ];
    words.concat().into_iter().flat_map(u64::to_le_bytes).collect()
}

/// `QEMUCPUState` of QEMU's target/i386/arch_dump.c, in the form without `kernel_gs_base`. Limits,
/// flags and the tables other than the IDT are not known, and are 0.
pub fn qemu_cpu_state(registers: &Registers) -> Vec<u8> {
    const VERSION: u64 = 1;
    let get = |register| registers.get(register);
    let segment = |selector: u64, base: u64| [selector, 0, base];
    let words = [
        &[Rax, Rbx, Rcx, Rdx, Rsi, Rdi, Rsp, Rbp].map(get)[..],
        &[R8, R9, R10, R11, R12, R13, R14, R15, Rip, Rflags].map(get),
        [Cs, Ds, Es].map(|it| segment(get(it), 0)).as_flattened(),
        &segment(get(Fs), get(FsBase)),
        &segment(get(Gs), get(GsBase)),
        &segment(get(Ss), 0),
        // The LDT, the task register and the GDT.
        [segment(0, 0); 3].as_flattened(),
        &segment(0, get(IdtBase)),
        &[get(Cr0), 0, get(Cr2), get(Cr3), get(Cr4)],
    ]
    .concat();
    let header = VERSION | (8 * (words.len() as u64 + 1)) << 32;
    [header].into_iter().chain(words).flat_map(u64::to_le_bytes).collect()
}
