// SPDX-License-Identifier: MIT OR Apache-2.0

//! eBPF, as RFC 9669 has it, less what only `-mcpu=v4` emits.

use std::collections::BTreeMap;

use crate::error::{Flaw, flaw};
use crate::op::{Access, Alu, Atomic, FRAME, Op, Operand, Test, jump_targets, mask};

pub const CLOCK: &str = "fastcall_clock";
pub const WIDE_LOAD: u8 = 0x18;

/// What a relocation makes an instruction refer to.
pub enum Link {
    /// A variable, and an offset into it.
    Variable(usize, u32),
    /// Any other symbol.
    Name(String),
}

/// Gives instructions that name only real registers and cannot leave the function, or else the
/// number of the first bad one.
pub fn decode(code: &[[u8; 8]], links: &BTreeMap<usize, Link>) -> Result<Vec<Op>, (usize, Flaw)> {
    let mut ops = Vec::new();
    let mut is_start = vec![false; code.len()];
    while ops.len() < code.len() {
        let pc = ops.len();
        is_start[pc] = true;
        ops.push(instruction(code, pc, links.get(&pc)).map_err(|flaw| (pc, flaw))?);
        if code[pc][0] == WIDE_LOAD {
            ops.push(Op::Nop);
        }
    }
    for (pc, op) in ops.iter().enumerate() {
        let [on, jump] = op.successors(pc);
        if jump.is_some_and(|to| is_start.get(to) != Some(&true)) {
            return Err((pc, flaw!(Instruction, "it jumps to no instruction of the function")));
        } else if on == Some(ops.len()) {
            return Err((pc, flaw!(Instruction, "it runs off the end of the function")));
        } else if op.writes() & 1 << FRAME != 0 {
            return Err((pc, flaw!(ForgedPointer, "it changes the frame pointer")));
        }
    }
    fuse_extensions(&mut ops);
    Ok(ops)
}

fn instruction(code: &[[u8; 8]], pc: usize, link: Option<&Link>) -> Result<Op, Flaw> {
    let [opcode, regs, low, high, imm @ ..] = code[pc];
    let (dst, src) = (regs & 15, regs >> 4);
    let (offset, imm) = (i16::from_le_bytes([low, high]), i32::from_le_bytes(imm));
    let unknown = || flaw!(Instruction, "{:02x?} is not an instruction of eBPF v3", code[pc]);
    let (class, kind, has_register) = (opcode & 7, opcode >> 4, opcode & 8 != 0);
    let bits = if matches!(class, 4 | 6) { 32 } else { 64 };
    let constant = Operand::Imm(i64::from(imm).cast_unsigned() & mask(bits));
    let operand = if has_register { Operand::Reg(src) } else { constant };
    let size = [4, 2, 1, 8][usize::from(opcode >> 3 & 3)];
    let at = |base| Access { base: Some(base), offset, size };
    let to = (pc + 1).wrapping_add_signed(offset.into());
    let alu = |alu, bits, src| Op::Alu { alu, bits, dst, src };

    Ok(match (opcode, link) {
        _ if dst > FRAME || src > FRAME => return Err(unknown()),
        (0x85, Some(Link::Name(name))) if name == CLOCK => Op::Clock,
        (0x85 | 0x8d, _) => return Err(call(opcode, src, link)),
        (WIDE_LOAD, _) => {
            let Some(&[0, 0, 0, 0, upper @ ..]) = code.get(pc + 1).filter(|_| src == 0) else {
                return Err(unknown());
            };
            let upper = u64::from(u32::from_le_bytes(upper)) << 32;
            match link {
                None => Op::constant(dst, upper | u64::from(imm.cast_unsigned())),
                Some(&Link::Variable(variable, offset)) => Op::Address { dst, variable, offset },
                Some(Link::Name(name)) => {
                    return Err(flaw!(ForgedPointer, "`{name}` is not a variable of this file"));
                }
            }
        }
        (_, Some(_)) => return Err(flaw!(Instruction, "this instruction cannot be relocated")),
        (0x95, _) => Op::Exit,
        (0x05, _) => Op::Jump(to),
        (0x61 | 0x69 | 0x71 | 0x79, _) => Op::Load { dst, at: at(src) },
        (0x62 | 0x6a | 0x72 | 0x7a, _) => Op::Store { at: at(dst), src: constant },
        (0x63 | 0x6b | 0x73 | 0x7b, _) => Op::Store { at: at(dst), src: Operand::Reg(src) },
        (0xc3 | 0xdb, _) => {
            let atomic = atomic(imm).ok_or_else(unknown)?;
            Op::Atomic { atomic, fetches: imm & 1 != 0, at: at(dst), src }
        }
        _ if matches!(class, 5 | 6) => Op::Branch {
            test: test(kind).ok_or_else(unknown)?,
            bits,
            left: dst,
            right: operand,
            to,
        },
        _ if !matches!(class, 4 | 7) || offset != 0 => return Err(unknown()),
        (0x84 | 0x87, _) => alu(Alu::Mul, bits, Operand::Imm(mask(bits))),
        (0xd4 | 0xdc, _) => match (has_register, imm.cast_unsigned()) {
            (true, bits @ (16 | 32 | 64)) => Op::SwapBytes { bits, dst },
            (false, bits @ (16 | 32 | 64)) => alu(Alu::And, 64, Operand::Imm(mask(bits))),
            _ => return Err(unknown()),
        },
        _ => alu(arithmetic(kind).ok_or_else(unknown)?, bits, operand),
    })
}

fn call(opcode: u8, src: u8, link: Option<&Link>) -> Flaw {
    let what = match link {
        Some(Link::Name(name)) if !name.is_empty() => format!("`{name}`"),
        _ if opcode == 0x85 && src == 1 => "a function that is recursive or not inlined".into(),
        _ => "through a pointer, or a helper of the kernel".into(),
    };
    flaw!(Call, "it calls {what}; it may call only {CLOCK}() and static functions that inline")
}

fn arithmetic(kind: u8) -> Option<Alu> {
    use Alu::*;
    let known = [Add, Sub, Mul, Div, Or, And, Shl, Shr, Mod, Xor, Mov, Sar];
    let kinds = [0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12];
    kinds.into_iter().zip(known).find_map(|(its, alu)| (its == kind).then_some(alu))
}

fn test(kind: u8) -> Option<Test> {
    Some(match kind {
        1 => Test::Equal,
        4 => Test::Overlap,
        5 => Test::Unequal,
        2 | 6 => Test::Greater { signed: kind == 6 },
        3 | 7 => Test::AtLeast { signed: kind == 7 },
        10 | 12 => Test::Less { signed: kind == 12 },
        11 | 13 => Test::AtMost { signed: kind == 13 },
        _ => return None,
    })
}

fn atomic(imm: i32) -> Option<Atomic> {
    Some(match imm {
        0x00 | 0x01 => Atomic::Add,
        0x40 | 0x41 => Atomic::Or,
        0x50 | 0x51 => Atomic::And,
        0xa0 | 0xa1 => Atomic::Xor,
        0xe1 => Atomic::Exchange,
        0xf1 => Atomic::CompareExchange,
        _ => return None,
    })
}

/// clang extends 32 bits with two shifts. As one move, the result is still known as a copy.
fn fuse_extensions(ops: &mut [Op]) {
    let shift = |op| match op {
        Op::Alu { alu, bits: 64, dst, src: Operand::Imm(32) } => Some((alu, dst)),
        _ => None,
    };
    let targets = jump_targets(ops);
    for pc in (1..ops.len()).filter(|&pc| !targets[pc]) {
        let Some((Alu::Shl, dst)) = shift(ops[pc - 1]) else { continue };
        let (alu, bits) = match shift(ops[pc]) {
            Some((Alu::Shr, same)) if same == dst => (Alu::Mov, 32),
            Some((Alu::Sar, same)) if same == dst => (Alu::SignExtend, 64),
            _ => continue,
        };
        (ops[pc - 1], ops[pc]) = (Op::Alu { alu, bits, dst, src: Operand::Reg(dst) }, Op::Nop);
    }
}
