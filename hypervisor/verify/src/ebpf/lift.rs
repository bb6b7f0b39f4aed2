// SPDX-License-Identifier: MIT OR Apache-2.0

//! Translates eBPF, as RFC 9669 has it, less what only `-mcpu=v4` emits.

use std::array;
use std::collections::BTreeMap;

use crate::error::{Flaw, flaw};
use crate::function::CLOCK;
use crate::ir::build::Builder;
use crate::ir::{
    Access, Alu, Atomic, Code, Condition, Edge, End, Label, Op, Operand, Test, Unary, ZERO,
};
use crate::memory::{Memory, ObjectId};
use crate::source::{self, Line};

const WIDE_LOAD: u8 = 0x18;
/// The register that points to the end of the stack.
const FRAME: usize = 10;
const STACK_SIZE: u32 = 512;

/// What a relocation makes an instruction refer to.
pub enum Link {
    /// A variable, and an offset into it.
    Variable(ObjectId, u32),
    /// Any other symbol.
    Name(String),
}

/// Each register is the variable that has its number.
struct Lifter<'a> {
    out: Builder,
    code: &'a [[u8; 8]],
    /// The block of each instruction.
    labels: Vec<Option<Label>>,
    /// These only name the registers in messages.
    registers: [ObjectId; FRAME + 1],
}

pub fn lift(
    code: &[[u8; 8]],
    links: &BTreeMap<usize, Link>,
    lines: &[Line],
    memory: &mut Memory,
) -> source::Result<Code> {
    let registers = array::from_fn(|it| memory.add_local(format!("a register (r{it})"), 0, 0));
    let mut out = Builder::new();
    (out.code.vars, out.line) = (FRAME + 1, lines[0]);
    (0..FRAME).for_each(|it| out.set(it, Op::Unset));
    (0..4).for_each(|it| out.set(it + 1, Op::Argument(it)));
    let stack = memory.add_local("the stack".into(), STACK_SIZE.into(), 0);
    out.set(FRAME, Op::Address(stack, STACK_SIZE.into()));

    let mut is_second_half = false;
    let labels = code.iter().map(|&[opcode, ..]| {
        let label = (!is_second_half).then(|| out.new_block());
        is_second_half = !is_second_half && opcode == WIDE_LOAD;
        label
    });
    let labels: Vec<_> = labels.collect();
    let mut lifter = Lifter { out, code, labels: labels.clone(), registers };
    for (pc, label) in labels.into_iter().enumerate() {
        let Some(label) = label else { continue };
        lifter.out.jump(label);
        (lifter.out.block, lifter.out.line) = (label, lines[pc]);
        lifter.instruction(pc, links.get(&pc)).map_err(|flaw| (lines[pc], flaw))?;
    }
    lifter.out.end(End::Refuse(flaw!(Instruction, "it runs off the end of the function")));
    Ok(lifter.out.code)
}

impl Lifter<'_> {
    fn read(&mut self, register: usize) -> Operand {
        self.out.put(Op::Check(Operand::Var(register), self.registers[register]));
        Operand::Var(register)
    }

    fn write(&mut self, register: usize, value: Operand) -> Result<(), Flaw> {
        if register == FRAME {
            return Err(flaw!(ForgedPointer, "it changes the frame pointer"));
        }
        self.out.set(register, Op::Copy(value));
        Ok(())
    }

    fn end(&mut self, end: End) {
        self.out.end(end);
        self.out.block = self.out.new_block();
    }

    fn instruction(&mut self, pc: usize, link: Option<&Link>) -> Result<(), Flaw> {
        let bytes @ [opcode, registers, low, high, imm @ ..] = self.code[pc];
        let (dst, src) = (usize::from(registers & 15), usize::from(registers >> 4));
        let (offset, imm) = (i16::from_le_bytes([low, high]), i32::from_le_bytes(imm));
        let unknown = || flaw!(Instruction, "{bytes:02x?} is not an instruction of eBPF v3");
        let (class, kind, has_register) = (opcode & 7, opcode >> 4, opcode & 8 != 0);
        let bits = if matches!(class, 4 | 6) { 32 } else { 64 };
        let constant = Operand::Const(i64::from(imm).cast_unsigned());
        let operand = |this: &mut Self| if has_register { this.read(src) } else { constant };
        let size = [4, 2, 1, 8][usize::from(opcode >> 3 & 3)];
        // Nothing says which accesses were volatile. Those to the stack need not be.
        let at = |this: &mut Self, base| {
            Access::through(this.read(base), offset.into(), size, base != FRAME)
        };
        let target =
            self.labels.get((pc + 1).wrapping_add_signed(offset.into())).copied().flatten();
        let target = target.ok_or(flaw!(Instruction, "it jumps to no instruction of the function"));

        match (opcode, link) {
            _ if dst > FRAME || src > FRAME => return Err(unknown()),
            (0x85, Some(Link::Name(name))) if name == CLOCK => {
                self.out.set(0, Op::Clock);
                (1..=5).for_each(|it| self.out.set(it, Op::Unset));
            }
            (0x85 | 0x8d, _) => return Err(call(opcode, src, link)),
            (WIDE_LOAD, _) => {
                let Some(&[0, 0, 0, 0, upper @ ..]) = self.code.get(pc + 1).filter(|_| src == 0)
                else {
                    return Err(unknown());
                };
                let upper = u64::from(u32::from_le_bytes(upper)) << 32;
                let value = match link {
                    None => (upper | u64::from(imm.cast_unsigned())).into(),
                    Some(&Link::Variable(id, offset)) => {
                        self.out.put(Op::Address(id, offset.into()))
                    }
                    Some(Link::Name(name)) => {
                        return Err(flaw!(
                            ForgedPointer,
                            "`{name}` is not a variable of this file"
                        ));
                    }
                };
                self.write(dst, value)?;
            }
            (_, Some(_)) => return Err(flaw!(Instruction, "this instruction cannot be relocated")),
            (0x95, _) => {
                let result = self.read(0);
                self.end(End::Return(result));
            }
            (0x05, _) => self.end(End::Jump(Edge::to(target?))),
            (0x61 | 0x69 | 0x71 | 0x79, _) => {
                let access = at(self, src);
                let value = self.out.put(Op::Load(access));
                self.write(dst, value)?;
            }
            (0x62 | 0x6a | 0x72 | 0x7a | 0x63 | 0x6b | 0x73 | 0x7b, _) => {
                let value = if class == 3 { self.read(src) } else { constant };
                let (access, value) = (at(self, dst), self.out.truncate(value, 8 * size));
                self.out.put(Op::Store(access, value));
            }
            (0xc3 | 0xdb, _) => {
                let (atomic, result) = match imm {
                    0xe1 => (Atomic::Exchange, src),
                    0xf1 => (Atomic::ExchangeIf(self.read(0)), 0),
                    0x00 | 0x01 => (Atomic::Apply(Alu::Add), src),
                    0x40 | 0x41 => (Atomic::Apply(Alu::Or), src),
                    0x50 | 0x51 => (Atomic::Apply(Alu::And), src),
                    0xa0 | 0xa1 => (Atomic::Apply(Alu::Xor), src),
                    _ => return Err(unknown()),
                };
                let (access, value) = (at(self, dst), self.read(src));
                let old = self.out.put(Op::Atomic(atomic, access, value));
                if imm & 1 != 0 {
                    self.write(result, old)?;
                }
            }
            _ if matches!(class, 5 | 6) => {
                let (left, right) = (self.read(dst), operand(self));
                let condition = match kind {
                    4 => {
                        let common = self.out.alu(Alu::And, bits, left, right);
                        Condition::new(Test::Unequal, bits, common, ZERO)
                    }
                    _ => Condition::new(test(kind).ok_or_else(unknown)?, bits, left, right),
                };
                self.out.leave_if(condition, target?);
            }
            _ if !matches!(class, 4 | 7) || offset != 0 => return Err(unknown()),
            _ if kind == 11 => {
                let value = operand(self);
                let value = self.out.truncate(value, bits);
                self.write(dst, value)?;
            }
            _ => {
                let (old, width) = (self.read(dst), imm.cast_unsigned());
                let value = match (opcode, arithmetic(kind)) {
                    (0x84 | 0x87, _) => self.out.alu(Alu::Sub, bits, ZERO, old),
                    (0xd4 | 0xdc, _) if matches!(width, 16 | 32 | 64) => {
                        let part = self.out.truncate(old, width);
                        let swapped = Op::Unary(Unary::SwapBytes, width, part);
                        if has_register { self.out.put(swapped) } else { part }
                    }
                    (_, Some(alu @ (Alu::Div { .. } | Alu::Rem { .. }))) => {
                        let divisor = operand(self);
                        self.out.divide(alu, bits, old, divisor)
                    }
                    (_, Some(alu)) => {
                        let right = operand(self);
                        self.out.alu(alu, bits, old, right)
                    }
                    _ => return Err(unknown()),
                };
                self.write(dst, value)?;
            }
        }
        Ok(())
    }
}

fn call(opcode: u8, src: usize, link: Option<&Link>) -> Flaw {
    let what = match link {
        Some(Link::Name(name)) if !name.is_empty() => format!("`{name}`"),
        _ if opcode == 0x85 && src == 1 => "a function that is recursive or not inlined".into(),
        _ => "through a pointer, or a helper of the kernel".into(),
    };
    flaw!(Call, "it calls {what}; it may call only {CLOCK}() and static functions that inline")
}

fn arithmetic(kind: u8) -> Option<Alu> {
    use Alu::*;
    let (div, rem) = (Div { signed: false }, Rem { signed: false });
    let known = [Add, Sub, Mul, div, Or, And, Shl, Shr, rem, Xor, Sar];
    let kinds = [0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 12];
    kinds.into_iter().zip(known).find_map(|(its, alu)| (its == kind).then_some(alu))
}

fn test(kind: u8) -> Option<Test> {
    Some(match kind {
        1 => Test::Equal,
        5 => Test::Unequal,
        2 | 6 => Test::Greater { signed: kind == 6 },
        3 | 7 => Test::AtLeast { signed: kind == 7 },
        10 | 12 => Test::Less { signed: kind == 12 },
        11 | 13 => Test::AtMost { signed: kind == 13 },
        _ => return None,
    })
}
