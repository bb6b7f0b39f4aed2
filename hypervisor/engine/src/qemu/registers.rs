// SPDX-License-Identifier: MIT OR Apache-2.0

//! Reads what QEMU's `info registers` prints for one CPU. A register that it does not show is 0.

use fclab_arch::{Arm64Registers, Register, Registers};

pub fn x86_64(text: &str) -> Registers {
    // As in "R8 =0000000000000001", "FS =0000 00007f0000000000 ..." and "IDT=     fffffe0000000000".
    let field = |name: &str, word: usize| {
        let label = format!("{:<3}=", name.to_ascii_uppercase());
        let value = text.split_once(&label)?.1.split_whitespace().nth(word)?;
        u64::from_str_radix(value, 16).ok()
    };
    let first = |name: &str| field(name, 0).unwrap_or(0);
    let of = |register: Register| first(register.into());
    use Register::*;
    Registers {
        general: std::array::from_fn(|index| of(Register::GENERAL[index])),
        rip: of(Rip),
        rflags: first("rfl"),
        selectors: [Cs, Ss, Ds, Es, Fs, Gs].map(|it| of(it).try_into().unwrap_or(0)),
        fs_base: field(Fs.into(), 1).unwrap_or(0),
        gs_base: field(Gs.into(), 1).unwrap_or(0),
        idt_base: first("idt"),
        cr0: of(Cr0),
        cr2: of(Cr2),
        cr3: of(Cr3),
        cr4: of(Cr4),
        efer: of(Efer),
    }
}

pub fn arm64(text: &str) -> Arm64Registers {
    // As in " PC=ffff800080010000 X00=0000000000000000".
    let of = |name: &str| {
        let value = text.split_whitespace().find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
        value.and_then(|value| u64::from_str_radix(value, 16).ok()).unwrap_or(0)
    };
    let x = std::array::from_fn(|index| of(&format!("X{index:02}")));
    Arm64Registers { x, sp: of("SP"), pc: of("PC"), pstate: of("PSTATE") }
}
