// SPDX-License-Identifier: MIT OR Apache-2.0

//! The registers as gdb sees them.
//!
//! The layout of `gdbstub_arch` has no control registers or segment bases, and would show the
//! floating-point registers, which the VMM does not give, as zero.

use std::sync::LazyLock;

use gdbstub::arch::Arch;
use gdbstub::common::Signal;

use fclab_arch::Register::{self, *};
use fclab_arch::Registers;

const XMM: &str =
    "xmm0 xmm1 xmm2 xmm3 xmm4 xmm5 xmm6 xmm7 xmm8 xmm9 xmm10 xmm11 xmm12 xmm13 xmm14 xmm15";
/// From bit 0 up.
const FLAGS: &str = "CF - PF - AF - ZF SF TF IF DF OF - - NT - RF VM AC VIF VIP ID";

/// Some registers, the names of some that have no value, and the bytes and gdb's type of each.
type Group = (&'static [Register], &'static str, usize, &'static str);

/// gdb insists on the x87 registers, even if they never have a value.
const FEATURES: [(&str, &[Group]); 4] = [
    (
        "org.gnu.gdb.i386.core",
        &[
            (&[Rax, Rbx, Rcx, Rdx, Rsi, Rdi], "", 8, "int64"),
            (&[Rbp, Rsp], "", 8, "data_ptr"),
            (&[R8, R9, R10, R11, R12, R13, R14, R15], "", 8, "int64"),
            (&[Rip], "", 8, "code_ptr"),
            (&[Rflags], "", 4, "flags"),
            (&[Cs, Ss, Ds, Es, Fs, Gs], "", 4, "int32"),
            (&[], "st0 st1 st2 st3 st4 st5 st6 st7", 10, "i387_ext"),
            (&[], "fctrl fstat ftag fiseg fioff foseg fooff fop", 4, "int32"),
        ],
    ),
    ("org.gnu.gdb.i386.sse", &[(&[], XMM, 16, "uint128"), (&[], "mxcsr", 4, "int32")]),
    ("org.gnu.gdb.i386.segments", &[(&[FsBase, GsBase], "", 8, "uint64")]),
    ("fclab.system", &[(&[Cr0, Cr2, Cr3, Cr4, Efer, IdtBase], "", 8, "uint64")]),
];

static DESCRIPTION: LazyLock<String> = LazyLock::new(|| {
    let mut xml = String::from(r#"<target version="1.0"><architecture>i386:x86-64</architecture>"#);
    for (feature, groups) in FEATURES {
        xml += &format!(r#"<feature name="{feature}"><flags id="flags" size="4">"#);
        for (bit, flag) in FLAGS.split(' ').enumerate().filter(|(_, flag)| *flag != "-") {
            xml += &format!(r#"<field name="{flag}" start="{bit}" end="{bit}"/>"#);
        }
        xml += "</flags>";
        for &(registers, others, size, kind) in groups {
            let names = registers.iter().map(|&it| if it == Rflags { "eflags" } else { it.into() });
            for name in names.chain(others.split_whitespace()) {
                xml += &format!(r#"<reg name="{name}" bitsize="{}" type="{kind}"/>"#, size * 8);
            }
        }
        xml += "</feature>";
    }
    xml + "</target>"
});

/// Each register of a packet, and its bytes.
fn all() -> impl Iterator<Item = (Option<Register>, usize)> {
    FEATURES.into_iter().flat_map(|(_, groups)| groups).flat_map(|&(registers, others, size, _)| {
        let others = others.split_whitespace().map(|_| None);
        registers.iter().copied().map(Some).chain(others).map(move |register| (register, size))
    })
}

/// What Linux would send a process for this exception. INT3 gets no `SIGTRAP`, since gdb would take
/// that for its own doing.
pub fn signal_of(vector: u8) -> Signal {
    match vector {
        0 | 16 | 19 => Signal::SIGFPE,
        3 | 6 => Signal::SIGILL,
        11 | 12 | 17 => Signal::SIGBUS,
        _ => Signal::SIGSEGV,
    }
}

pub enum GdbArch {}

impl Arch for GdbArch {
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
        let bytes = |(register, size): (Option<Register>, usize)| {
            let bytes = register.map(|it| registers.get(it).to_le_bytes());
            (0..size).map(move |at| bytes?.get(at).copied())
        };
        Self(all().flat_map(bytes).collect())
    }

    fn values(&self) -> impl Iterator<Item = (Option<Register>, u128)> {
        let mut bytes = self.0.iter();
        all().map(move |(register, size)| {
            let bytes = bytes.by_ref().take(size).enumerate();
            (register, bytes.map(|(at, byte)| u128::from(byte.unwrap_or(0)) << (8 * at)).sum())
        })
    }

    /// `registers` with these values, unless that changes one that cannot be written.
    pub fn apply(&self, mut registers: Registers) -> Option<Registers> {
        for (register, new) in self.values() {
            if new != register.map_or(0, |it| registers.get(it)).into() {
                *registers.get_mut(register?)? = new.try_into().ok()?;
            }
        }
        Some(registers)
    }
}

impl gdbstub::arch::Registers for Packet {
    type ProgramCounter = u64;

    fn pc(&self) -> u64 {
        let rip = self.values().find(|(register, _)| *register == Some(Rip));
        rip.and_then(|(_, value)| value.try_into().ok()).unwrap_or(0)
    }

    fn gdb_serialize(&self, write_byte: impl FnMut(Option<u8>)) {
        self.0.iter().copied().for_each(write_byte);
    }

    fn gdb_deserialize(&mut self, bytes: &[u8]) -> Result<(), ()> {
        self.0 = bytes.iter().copied().map(Some).collect();
        if bytes.len() == all().map(|(_, size)| size).sum::<usize>() { Ok(()) } else { Err(()) }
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
