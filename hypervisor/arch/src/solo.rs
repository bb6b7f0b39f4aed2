// SPDX-License-Identifier: MIT OR Apache-2.0

//! A run of one vCPU by itself, and what the VMM records of it.
//!
//! One request does all of it, since a round trip to an emulated VMM costs as much as ten steps.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::Registers;

/// Guest-physical memory that the guest is not told of. It is for the work of a lent vCPU.
pub const SCRATCH: Range<u64> = 0xc800_0000..0xd000_0000;
/// The most instructions in one [`Recording`].
pub const RECORDED_MAX: usize = 4096;

/// What a stopped vCPU is to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Solo {
    /// The vCPU.
    pub cpu: usize,
    /// What to write first, by guest-physical address.
    pub writes: Vec<(u64, ByteBuf)>,
    /// The general registers, RIP and RFLAGS to start with, if not its own.
    pub start: Option<Registers>,
    /// How it runs.
    pub pace: Pace,
}

/// How a vCPU runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Pace {
    /// At full speed, for at most this long. It must not stand on a breakpoint.
    Free(Duration),
    /// One instruction at a time, in code that keeps interrupts off.
    Steps(Watch),
}

/// How far to step, and which memory to record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Watch {
    /// The memory operands of instructions, by the instruction's address and in that order.
    pub operands: Vec<(u64, Operand)>,
    /// It stops when a step leads to one of these addresses.
    pub until: Vec<u64>,
    /// The most steps, up to [`RECORDED_MAX`].
    pub limit: usize,
}

/// How an instruction addresses memory. Registers are indexes of [`Registers::general`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "they are the architecture's names")]
pub struct Operand {
    pub base: Option<u8>,
    pub index: Option<u8>,
    pub scale: u8,
    pub displacement: i64,
    /// The register by which `bt` and its kin reach beyond the address.
    pub bit_number: Option<u8>,
    /// In bytes.
    pub size: u8,
}

impl Operand {
    /// Where it is, given the registers before the instruction.
    pub fn address(&self, general: &[u64; 16]) -> u64 {
        let value = |register: Option<u8>| register.map_or(0, |it| general[usize::from(it % 16)]);
        let unused_bits = 64 - 8 * u32::from(self.size.clamp(1, 8));
        let bit = (value(self.bit_number) << unused_bits).cast_signed() >> unused_bits;
        (value(self.base).wrapping_add(value(self.index).wrapping_mul(self.scale.into())))
            .wrapping_add_signed(self.displacement)
            .wrapping_add_signed(bit >> 3 & -i64::from(self.size))
    }
}

/// An aligned word of memory that an instruction touched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Word {
    pub virtual_address: u64,
    pub before: u64,
    pub after: u64,
}

/// One instruction, with the registers before it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordedStep {
    /// Its address.
    pub rip: u64,
    /// As in [`Registers::general`].
    pub general: [u64; 16],
    /// What its operands cover. Device registers and unmapped addresses are left out.
    pub words: Vec<Word>,
}

/// Why a vCPU has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SoloEnd {
    /// It is at one of [`Watch::until`].
    Arrived,
    /// It has used up its steps or its time.
    Limit,
    /// It is where it was before, with the same registers, and has changed no memory since.
    Spinning,
    /// It has reached a breakpoint or, if it is lent, has used an I/O port. The last of any steps
    /// has raised an exception.
    Trapped,
}

/// What came of a [`Solo`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recording {
    /// None for [`Pace::Free`].
    pub steps: Vec<RecordedStep>,
    /// The state after them.
    pub registers: Registers,
    /// Why there are no more.
    pub end: SoloEnd,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bit_number_is_signed_and_moves_by_whole_operands() {
        let address = |size, bit: i64| {
            let (base, index, bit_number) = (Some(0), None, Some(1));
            let operand = Operand { base, index, scale: 1, displacement: -8, bit_number, size };
            let mut general = [0x1008; 16];
            general[1] = bit.cast_unsigned();
            operand.address(&general)
        };
        assert_eq!([63, 64, -1].map(|bit| address(8, bit)), [0x1000, 0x1008, 0xff8]);
        assert_eq!([33, 0xffff_ffff, 1 << 32].map(|bit| address(4, bit)), [0x1004, 0xffc, 0x1000]);
    }
}
