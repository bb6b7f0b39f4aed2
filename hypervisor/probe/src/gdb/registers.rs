// SPDX-License-Identifier: MIT OR Apache-2.0

//! The registers as gdb sees them.
//!
//! The layout of `gdbstub_arch` has no control registers or segment bases, and would show the
//! floating-point registers, which the VMM does not give, as zero.

use std::sync::LazyLock;

use gdbstub::arch::Arch;

use crate::Registers;

const GENERAL: &str = "rax rbx rcx rdx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15";
const XMM: &str =
    "xmm0 xmm1 xmm2 xmm3 xmm4 xmm5 xmm6 xmm7 xmm8 xmm9 xmm10 xmm11 xmm12 xmm13 xmm14 xmm15";
const SELECTORS: [&str; 6] = ["cs", "ss", "ds", "es", "fs", "gs"];
/// From bit 0 up.
const FLAGS: &str = "CF - PF - AF - ZF SF TF IF DF OF - - NT - RF VM AC VIF VIP ID";

/// Some registers' names, with their size in bytes and gdb's type.
type Group = (&'static str, usize, &'static str);

/// gdb insists on the x87 registers, even if they never have a value.
const FEATURES: [(&str, &[Group]); 4] = [
    (
        "org.gnu.gdb.i386.core",
        &[
            (GENERAL, 8, "int64"),
            ("rip", 8, "code_ptr"),
            ("eflags", 4, "flags"),
            ("cs ss ds es fs gs", 4, "int32"),
            ("st0 st1 st2 st3 st4 st5 st6 st7", 10, "i387_ext"),
            ("fctrl fstat ftag fiseg fioff foseg fooff fop", 4, "int32"),
        ],
    ),
    ("org.gnu.gdb.i386.sse", &[(XMM, 16, "uint128"), ("mxcsr", 4, "int32")]),
    ("org.gnu.gdb.i386.segments", &[("fs_base gs_base", 8, "uint64")]),
    ("fclab.system", &[("cr0 cr2 cr3 cr4 efer idt_base", 8, "uint64")]),
];

static DESCRIPTION: LazyLock<String> = LazyLock::new(|| {
    let mut xml = String::from(r#"<target version="1.0"><architecture>i386:x86-64</architecture>"#);
    for (feature, groups) in FEATURES {
        xml += &format!(r#"<feature name="{feature}"><flags id="flags" size="4">"#);
        for (bit, flag) in FLAGS.split(' ').enumerate().filter(|(_, flag)| *flag != "-") {
            xml += &format!(r#"<field name="{flag}" start="{bit}" end="{bit}"/>"#);
        }
        xml += "</flags>";
        for (name, size, kind) in each(groups) {
            let kind = if matches!(name, "rsp" | "rbp") { "data_ptr" } else { kind };
            xml += &format!(r#"<reg name="{name}" bitsize="{}" type="{kind}"/>"#, size * 8);
        }
        xml += "</feature>";
    }
    xml + "</target>"
});

fn each(groups: &[Group]) -> impl Iterator<Item = Group> {
    groups.iter().flat_map(|&(names, size, kind)| names.split(' ').map(move |it| (it, size, kind)))
}

fn all() -> impl Iterator<Item = Group> {
    FEATURES.into_iter().flat_map(|(_, groups)| each(groups))
}

fn writable<'a>(registers: &'a mut Registers, name: &str) -> Option<&'a mut u64> {
    match name {
        "rip" => Some(&mut registers.rip),
        "eflags" => Some(&mut registers.rflags),
        _ => registers.general.get_mut(Registers::GENERAL_NAMES.iter().position(|it| *it == name)?),
    }
}

fn value(mut registers: Registers, name: &str) -> Option<u64> {
    Some(match name {
        "fs_base" => registers.fs_base,
        "gs_base" => registers.gs_base,
        "cr0" => registers.cr0,
        "cr2" => registers.cr2,
        "cr3" => registers.cr3,
        "cr4" => registers.cr4,
        "efer" => registers.efer,
        "idt_base" => registers.idt_base,
        _ => match SELECTORS.into_iter().zip(registers.selectors).find(|(it, _)| *it == name) {
            Some((_, selector)) => selector.into(),
            None => *writable(&mut registers, name)?,
        },
    })
}

pub enum X86 {}

impl Arch for X86 {
    type Usize = u64;
    type Registers = Packet;
    type BreakpointKind = usize;
    type RegId = ();

    fn target_description_xml() -> Option<&'static str> {
        Some(&DESCRIPTION)
    }
}

/// The bytes of all registers. Those that are unavailable are `None`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Packet(Vec<Option<u8>>);

impl Packet {
    pub fn of(registers: &Registers) -> Self {
        let bytes = |(name, size, _)| {
            let bytes = value(*registers, name).map(u64::to_le_bytes);
            (0..size).map(move |at| bytes?.get(at).copied())
        };
        Self(all().flat_map(bytes).collect())
    }

    fn values(&self) -> impl Iterator<Item = (&'static str, u128)> {
        let mut bytes = self.0.iter();
        all().map(move |(name, size, _)| {
            let bytes = bytes.by_ref().take(size).enumerate();
            (name, bytes.map(|(at, byte)| u128::from(byte.unwrap_or(0)) << (8 * at)).sum())
        })
    }

    /// `registers` with these values, unless that changes one that cannot be written.
    pub fn apply(&self, mut registers: Registers) -> Option<Registers> {
        for (name, new) in self.values() {
            if new != value(registers, name).unwrap_or(0).into() {
                *writable(&mut registers, name)? = new.try_into().ok()?;
            }
        }
        Some(registers)
    }
}

impl gdbstub::arch::Registers for Packet {
    type ProgramCounter = u64;

    fn pc(&self) -> u64 {
        let rip = self.values().find(|(name, _)| *name == "rip");
        rip.and_then(|(_, value)| value.try_into().ok()).unwrap_or(0)
    }

    fn gdb_serialize(&self, write_byte: impl FnMut(Option<u8>)) {
        self.0.iter().copied().for_each(write_byte);
    }

    fn gdb_deserialize(&mut self, bytes: &[u8]) -> Result<(), ()> {
        self.0 = bytes.iter().copied().map(Some).collect();
        if bytes.len() == all().map(|(_, size, _)| size).sum::<usize>() { Ok(()) } else { Err(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_general_registers_rip_and_flags_can_change() {
        let old = Registers { cr3: 0x1000, selectors: [0x10; 6], ..Registers::default() };
        let general = std::array::from_fn(|index| u64::MAX - index as u64);
        let new = Registers { general, rip: 7, rflags: 0x246, ..old };
        assert_eq!(Packet::of(&new).apply(old), Some(new));
        assert_eq!(Packet::of(&Registers { cr3: 0x2000, ..new }).apply(old), None);
    }
}
