// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds the encoding of an instruction in iced's tables.

use std::collections::HashMap;
use std::sync::LazyLock;

use iced_x86::{Code, EncodingKind, Instruction, Mnemonic, OpCodeOperandKind, OpKind, Register};
use itertools::Itertools;

use super::machine::{Base, Operand, RCX, Reg};

static CODES: LazyLock<HashMap<Mnemonic, Vec<Code>>> = LazyLock::new(|| {
    let is_plain = |it: &Code| it.op_code().mode64() && it.encoding() == EncodingKind::Legacy;
    Code::values().filter(is_plain).into_group_map_by(|it| it.mnemonic())
});

pub fn register(reg: Reg, bits: u32) -> Register {
    let first = match bits {
        // AH, CH, DH and BH come before SPL.
        8 if reg >= 4 => Register::AH,
        8 => Register::AL,
        16 => Register::AX,
        32 => Register::EAX,
        _ => Register::RAX,
    };
    Register::try_from(first as usize + reg).expect("it has been allocated")
}

/// How the operand is given if it fits the slot, and about how many bytes that takes.
fn fit(slot: OpCodeOperandKind, operand: Operand) -> Option<(OpKind, usize)> {
    use OpCodeOperandKind::{
        br64_4, cl, imm8, imm8sex16, imm8sex32, imm8sex64, imm16, imm32, imm32sex64, imm64, mem,
    };
    use OpCodeOperandKind::{r8_opcode, r8_or_mem, r8_reg, r16_opcode, r16_or_mem, r16_reg};
    use OpCodeOperandKind::{r32_opcode, r32_or_mem, r32_reg, r64_opcode, r64_or_mem, r64_reg};
    let (bits, is_memory) = match slot {
        r8_reg | r8_opcode | r8_or_mem => (8, slot == r8_or_mem),
        r16_reg | r16_opcode | r16_or_mem => (16, slot == r16_or_mem),
        r32_reg | r32_opcode | r32_or_mem => (32, slot == r32_or_mem),
        r64_reg | r64_opcode | r64_or_mem => (64, slot == r64_or_mem),
        _ => (0, slot == mem),
    };
    let value = match operand {
        Operand::Reg(RCX, 8) if slot == cl => return Some((OpKind::Register, 0)),
        Operand::Reg(_, width) => {
            return (width == bits).then_some((OpKind::Register, is_memory.into()));
        }
        Operand::Memory(it) => {
            return (is_memory && 8 * it.size == bits).then_some((OpKind::Memory, 0));
        }
        Operand::Imm(value) => value,
    };
    let (kind, bytes) = match slot {
        imm8 => (OpKind::Immediate8, 1),
        imm8sex16 => (OpKind::Immediate8to16, 1),
        imm8sex32 => (OpKind::Immediate8to32, 1),
        imm8sex64 => (OpKind::Immediate8to64, 1),
        imm16 => (OpKind::Immediate16, 2),
        imm32 => (OpKind::Immediate32, 4),
        imm32sex64 => (OpKind::Immediate32to64, 4),
        imm64 => (OpKind::Immediate64, 8),
        br64_4 => return Some((OpKind::NearBranch64, 4)),
        _ => return None,
    };
    matches!(value >> (8 * bytes - 1), 0 | -1).then_some((kind, 2 * bytes))
}

/// A jump's operand is its target. Memory must have been reduced to a sum, which is relative to RIP
/// if it has no register.
pub fn instruction(mnemonic: Mnemonic, operands: &[Operand]) -> Instruction {
    let candidates = CODES[&mnemonic].iter().filter_map(|&code| {
        let info = code.op_code();
        let is_possible = info.op_kinds().len() == operands.len()
            && (info.operand_size() != 16 || !operands.is_empty());
        let kinds = info.op_kinds().iter().zip(operands).map(|(&slot, &it)| fit(slot, it));
        Some((code, kinds.collect::<Option<Vec<_>>>().filter(|_| is_possible)?))
    });
    let best = candidates.min_by_key(|it| it.1.iter().map(|it| it.1).sum::<usize>());
    let (code, kinds) = best.unwrap_or_else(|| panic!("x86 has no {mnemonic:?} {operands:?}"));
    let mut instruction = Instruction::default();
    instruction.set_code(code);
    for (number, (&operand, (kind, _))) in (0..).zip(operands.iter().zip(kinds)) {
        instruction.set_op_kind(number, kind);
        match operand {
            Operand::Reg(reg, bits) => instruction.set_op_register(number, register(reg, bits)),
            Operand::Imm(to) if kind == OpKind::NearBranch64 => {
                instruction.set_near_branch64(to.cast_unsigned())
            }
            Operand::Imm(value) => instruction.set_immediate_i64(number, value),
            Operand::Memory(it) => {
                let Base::Sum(base) = it.base else { unreachable!("regions have their places") };
                let none = if it.index.is_some() { Register::None } else { Register::RIP };
                instruction.set_memory_base(base.map_or(none, |it| register(it, 64)));
                instruction
                    .set_memory_index(it.index.map_or(Register::None, |it| register(it.0, 64)));
                instruction.set_memory_index_scale(it.index.map_or(1, |it| it.1));
                instruction.set_memory_displacement64(it.offset.cast_unsigned());
                instruction.set_memory_displ_size(if base.is_none() {
                    8
                } else {
                    (it.offset != 0).into()
                });
            }
        }
    }
    instruction
}
