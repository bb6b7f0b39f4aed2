// SPDX-License-Identifier: MIT OR Apache-2.0

//! Names what a virtine did to raise an exception.

use kvm_bindings::kvm_regs;

use super::memory::Memory;
use crate::Error;
use crate::abi::low_half;
use crate::address::GUARD;

const INVALID_OPCODE: u8 = 6;
const STACK_SEGMENT: u8 = 12;
const GENERAL_PROTECTION: u8 = 13;
const PAGE_FAULT: u8 = 14;

/// `regs` are those of ring 3, and `address` is CR2.
pub fn explain(vector: u8, regs: &kvm_regs, address: u64, memory: &Memory) -> Error {
    let (at, rsp, stack) = (regs.rip, regs.rsp, &memory.layout.stack);
    let is_just_below =
        vector == PAGE_FAULT && (stack.start - GUARD..stack.start).contains(&address);
    // A large frame takes the stack pointer anywhere, even to an address that is not canonical.
    let has_left = rsp != stack.end && memory.bytes(rsp, 1).is_err();
    match (vector, opcode(memory, at)) {
        (PAGE_FAULT | GENERAL_PROTECTION | STACK_SEGMENT, _) if is_just_below || has_left => {
            Error::StackOverflow(stack.end - stack.start)
        }
        (PAGE_FAULT, _) => Error::WildPointer { address: Some(address), at },
        // `int 0x80` and `sysenter`. Which exception they raise depends on the host.
        (INVALID_OPCODE | GENERAL_PROTECTION, [0xcd, 0x80] | [0x0f, 0x34]) => {
            Error::SystemCall(low_half(regs.rax))
        }
        (INVALID_OPCODE | GENERAL_PROTECTION, opcode) if is_privileged(opcode) => {
            Error::PrivilegedInstruction { at }
        }
        (INVALID_OPCODE, _) => Error::IllegalInstruction { at },
        (GENERAL_PROTECTION | STACK_SEGMENT, _) => Error::WildPointer { address: None, at },
        _ => Error::Exception { vector, at },
    }
}

/// The first two bytes after an instruction's prefixes.
fn opcode(memory: &Memory, at: u64) -> [u8; 2] {
    let is_prefix = |byte: &u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let bytes = (0..15).map_while(|offset| Some(memory.bytes(at.checked_add(offset)?, 1).ok()?[0]));
    let mut bytes = bytes.skip_while(is_prefix);
    [(); 2].map(|()| bytes.next().unwrap_or(0))
}

fn is_privileged(opcode: [u8; 2]) -> bool {
    match opcode {
        // Port I/O, `int`, `hlt`, `cli` and `sti`.
        [0x6c..=0x6f | 0xe4..=0xe7 | 0xec..=0xef | 0xcd | 0xf4 | 0xfa | 0xfb, _] => true,
        // Descriptor tables, caches, control and debug registers, MSRs, and returns to ring 3.
        [0x0f, 0x00 | 0x01 | 0x06..=0x09 | 0x20..=0x23 | 0x30 | 0x32 | 0x33 | 0x35] => true,
        _ => false,
    }
}
