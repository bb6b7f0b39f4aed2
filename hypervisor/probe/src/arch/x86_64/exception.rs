// SPDX-License-Identifier: MIT OR Apache-2.0

//! Exceptions and NMIs: their vectors, their gates, and the frame that the CPU pushes for them.

use crate::VirtAddr;
use crate::bytes::number;
use fclab_arch::{Register, Registers};

pub const DEBUG: u8 = 1;
pub const NMI: u8 = 2;
pub const DOUBLE_FAULT: u8 = 8;
pub const GENERAL_PROTECTION: u8 = 13;
const PAGE_FAULT: u8 = 14;
/// The exceptions that every host can inject. AMD-V fails the VM entry for one that 64-bit code cannot
/// raise (4 and 5), that is reserved, or whose feature the guest lacks (20, 21 and 28 to 30): see
/// "Event Injection" in volume 2 of AMD's manual, and `nested_svm_check_event_inj()` in Linux 7.3.
/// QEMU checks none of this.
pub const INJECTABLE: [u8; 15] = [0, 1, 3, 6, 7, 8, 10, 11, 12, 13, 14, 16, 17, 18, 19];
pub const GATE_SIZE: u64 = 16;

/// Something that takes a vCPU through its IDT.
#[derive(Clone, Copy, Debug)]
pub enum Interruption {
    /// It comes before the next instruction, or as soon as NMIs are unblocked.
    Nmi,
    /// It comes in place of the next instruction.
    Exception {
        /// Below 32, and not that of the NMI.
        vector: u8,
        /// For the vectors that have one.
        error_code: Option<u32>,
        /// A new value for CR2.
        address: Option<VirtAddr>,
    },
}

impl Interruption {
    /// The event of `vector`, with zero for its error code and its address.
    pub(crate) fn of(vector: u8) -> Self {
        let error_code = has_error_code(vector).then_some(0);
        let address = (vector == PAGE_FAULT).then_some(VirtAddr(0));
        if vector == NMI { Self::Nmi } else { Self::Exception { vector, error_code, address } }
    }
}

fn has_error_code(vector: u8) -> bool {
    matches!(vector, 8 | 10..=14 | 17)
}

/// Where the interrupted PC is saved, at the first instruction of the handler of `vector`.
pub fn saved_pc_address(registers: &Registers, vector: u8) -> VirtAddr {
    registers.sp().plus(8 * u64::from(has_error_code(vector)))
}

/// The handler in the two words of a gate.
pub fn gate_target(low: u64, high: u64) -> VirtAddr {
    VirtAddr(high << 32 | low >> 48 << 16 | low & 0xffff)
}

/// Where a vCPU is, or where an exception interrupted it.
#[derive(Clone, Copy, Debug)]
pub struct Context {
    pub pc: VirtAddr,
    pub sp: VirtAddr,
    pub is_user: bool,
}

impl Context {
    /// RIP, CS, RFLAGS, RSP and SS.
    pub const FRAME_SIZE: usize = 40;

    pub fn from_frame(frame: &[u8; Self::FRAME_SIZE]) -> Self {
        let [pc, cs, sp] = [0, 8, 24].map(|offset| number(&frame[offset..]));
        Self { pc: VirtAddr(pc), sp: VirtAddr(sp), is_user: cs & 3 == 3 }
    }
}

/// `registers` as they were before the exception that pushed `frame`.
pub fn before(mut registers: Registers, frame: &[u8; Context::FRAME_SIZE]) -> Registers {
    for (register, offset) in [(Register::Rip, 0), (Register::Rflags, 16), (Register::Rsp, 24)] {
        registers.get_mut(register).into_iter().for_each(|it| *it = number(&frame[offset..]));
    }
    registers
}

/// Each `mov $vector,%edi` in `code` that a jump to `handler` follows, with its vector.
pub fn hand_overs(
    code: &[u8],
    start: VirtAddr,
    handler: VirtAddr,
) -> impl Iterator<Item = (VirtAddr, u8)> {
    (0..).zip(code.windows(10)).filter_map(move |(offset, bytes)| {
        let &[0xbf, vector, 0, 0, 0, 0xe9, a, b, c, d] = bytes else { return None };
        let target =
            start.plus(offset + 10).0.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
        (target == handler.0).then_some((start.plus(offset), vector))
    })
}

/// Such as "a page fault at 0x10", for a vCPU that has just taken the exception.
pub fn describe(vector: u8, registers: &Registers) -> String {
    match vector {
        0 => "a divide error".into(),
        6 => "an invalid opcode".into(),
        DOUBLE_FAULT => "a double fault, as a stack overflow does".into(),
        GENERAL_PROTECTION => "a general protection fault".into(),
        PAGE_FAULT => format!("a page fault at {:#x}", registers.get(Register::Cr2)),
        _ => format!("vector {vector}"),
    }
}
