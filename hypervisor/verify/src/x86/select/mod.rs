// SPDX-License-Identifier: MIT OR Apache-2.0

//! Chooses x86 instructions. One may do the work of several operations, whose results only it reads.

mod arithmetic;
mod memory;

use std::collections::HashMap;
use std::mem;

use iced_x86::Mnemonic;

use super::machine::{self, ARGUMENTS, Machine, Operand::Imm, Operand::Reg, PHYSICAL, RAX, RDX};
use crate::explore::Findings;
use crate::ir::arithmetic::signed;
use crate::ir::graph::Graph;
use crate::ir::{Code, Edge, End, Fence, Inst, Label, Op, Operand, Var, ZERO};
use crate::memory::Memory;
use crate::source::Line;

struct Selector<'a> {
    code: &'a Code,
    memory: &'a Memory,
    found: &'a Findings,
    uses: Vec<usize>,
    /// The instructions of this block, each with the number of effects up to and with it.
    local: HashMap<Var, (&'a Inst, usize)>,
    /// Those whose work a later one does.
    is_absorbed: Vec<bool>,
    /// How many effects come before the present instruction, and what comes right before it.
    effects: usize,
    previous: Option<&'a Inst>,
    /// The registers that hold an index less some constant.
    distances: HashMap<(Var, i64), machine::Reg>,
    regs: usize,
    insts: Vec<machine::Inst>,
    line: Line,
}

pub fn select(code: &Code, graph: &Graph, memory: &Memory, found: &Findings) -> Machine {
    let mut selector = Selector {
        code,
        memory,
        found,
        uses: code.uses(),
        local: HashMap::new(),
        is_absorbed: vec![false; code.vars],
        effects: 0,
        previous: None,
        distances: HashMap::new(),
        regs: PHYSICAL + code.vars,
        insts: Vec::new(),
        line: 0,
    };
    let mut blocks = vec![machine::Block::default(); code.blocks.len()];
    graph.order.iter().for_each(|&label| blocks[label] = selector.block(label));
    Machine { blocks, regs: selector.regs, spill_bytes: 0 }
}

fn home(var: Var) -> machine::Reg {
    PHYSICAL + var
}

/// The constant, if an instruction of so many bits can hold it.
fn immediate(operand: Operand, bits: u32) -> Option<machine::Operand> {
    let value = signed(operand.constant()?, bits);
    i32::try_from(value).is_ok().then_some(Imm(value))
}

impl<'a> Selector<'a> {
    fn block(&mut self, label: Label) -> machine::Block {
        let (block, regs) = (&self.code.blocks[label], self.regs);
        let mut effects = vec![0];
        block.insts.iter().for_each(|it| {
            effects.push(effects[effects.len() - 1] + usize::from(it.op.has_effect()))
        });
        self.local = block
            .insts
            .iter()
            .zip(&effects[1..])
            .map(|(it, &count)| (it.var, (it, count)))
            .collect();
        let mut end = machine::End::Return;
        let places: Vec<_> = (0..=block.insts.len()).collect();
        // A trial from the end finds out what is absorbed.
        for places in [places.iter().rev().collect::<Vec<_>>(), places.iter().collect()] {
            (self.regs, self.insts, self.distances) = (regs, Vec::new(), HashMap::new());
            for &place in places {
                (self.effects, self.previous) = (effects[place], block.insts[..place].last());
                self.line = block.insts.get(place).map_or(block.line, |it| it.line);
                match block.insts.get(place) {
                    Some(inst) if self.is_absorbed[inst.var] => {}
                    Some(inst) => self.inst(inst),
                    None => end = self.end(&block.end),
                }
            }
        }
        machine::Block { insts: mem::take(&mut self.insts), end, line: block.line }
    }

    /// The operation that gives `operand`, if it could as well run here and nothing else needs it.
    fn absorbable(&self, operand: Operand) -> Option<&'a Op> {
        let &(inst, effects) = self.local.get(&operand.var()?)?;
        let can_move =
            inst.op.is_pure() || matches!(inst.op, Op::Load(_)) && effects == self.effects;
        (can_move && self.uses[inst.var] == 1).then_some(&inst.op)
    }

    fn absorb(&mut self, operand: Operand) {
        operand.var().into_iter().for_each(|it| self.is_absorbed[it] = true);
    }

    fn put(&mut self, mnemonic: Mnemonic, operands: &[machine::Operand]) {
        self.insts.push(machine::Inst::new(mnemonic, operands, self.line));
    }

    fn temporary(&mut self) -> machine::Reg {
        self.regs += 1;
        self.regs - 1
    }

    fn copy(&mut self, to: machine::Reg, from: Operand) {
        match from {
            Operand::Var(var) => self.put(Mnemonic::Mov, &[Reg(to, 64), Reg(home(var), 64)]),
            Operand::Const(value) => {
                let bits = if u32::try_from(value).is_ok() { 32 } else { 64 };
                self.put(Mnemonic::Mov, &[Reg(to, bits), Imm(signed(value, bits))]);
            }
        }
    }

    fn reg(&mut self, operand: Operand) -> machine::Reg {
        operand.var().map(home).unwrap_or_else(|| {
            let reg = self.temporary();
            self.copy(reg, operand);
            reg
        })
    }

    /// A register or memory.
    fn place(&mut self, operand: Operand, bits: u32) -> machine::Operand {
        self.loaded(operand, |size| 8 * size == bits)
            .unwrap_or_else(|| Reg(self.reg(operand), bits))
    }

    /// A constant, a register or memory.
    fn source(&mut self, operand: Operand, bits: u32) -> machine::Operand {
        immediate(operand, bits).unwrap_or_else(|| self.place(operand, bits))
    }

    /// A constant or a register.
    fn value(&mut self, operand: Operand, bits: u32) -> machine::Operand {
        immediate(operand, bits).unwrap_or_else(|| Reg(self.reg(operand), bits))
    }

    /// Sets a register to the lowest `bits` bits of `from`.
    fn widen(&mut self, to: machine::Reg, from: machine::Operand, bits: u32) {
        let mnemonic = if bits < 32 { Mnemonic::Movzx } else { Mnemonic::Mov };
        self.put(mnemonic, &[Reg(to, bits.max(32)), from]);
    }

    fn inst(&mut self, &Inst { var, ref op, .. }: &Inst) {
        let to = home(var);
        match *op {
            Op::Copy(from) => self.copy(to, from),
            Op::Argument(number) => {
                self.put(Mnemonic::Mov, &[Reg(to, 64), Reg(ARGUMENTS[number], 64)])
            }
            Op::Clock => {
                self.put(Mnemonic::Rdtsc, &[]);
                self.put(Mnemonic::Shl, &[Reg(RDX, 64), Imm(32)]);
                let sum = machine::Memory::sum(Some(RAX), Some((RDX, 1)), 0);
                self.put(Mnemonic::Lea, &[Reg(to, 64), machine::Operand::Memory(sum)]);
            }
            Op::Alu(alu, bits, left, right) => self.alu(to, alu, bits, left, right),
            Op::Unary(unary, bits, value) => self.unary(to, unary, bits, value),
            Op::Compare(condition) => {
                let test = self.compare(condition);
                self.flag(to, machine::conditional(test).1);
            }
            Op::Load(ref access) => {
                let from = self.address(var, access);
                self.widen(to, from, 8 * access.size);
            }
            Op::Store(ref access, value) => self.store(var, access, value),
            Op::Atomic(atomic, ref access, value) => self.atomic(var, atomic, access, value),
            Op::Fence(Fence::Compiler) => {}
            Op::Fence(Fence::Loads) => self.put(Mnemonic::Lfence, &[]),
            Op::Fence(Fence::Stores) => self.put(Mnemonic::Sfence, &[]),
            Op::Fence(Fence::Full) => self.put(Mnemonic::Mfence, &[]),
            Op::Unset
            | Op::Address(..)
            | Op::Narrow(..)
            | Op::Probe { .. }
            | Op::Check(..)
            | Op::Forget(_) => {
                unreachable!("`optimise::finish` takes it out")
            }
        }
    }

    /// Constants are set with `mov`, which keeps the flags.
    fn flag(&mut self, to: machine::Reg, set: Mnemonic) {
        self.copy(to, ZERO);
        self.put(set, &[Reg(to, 8)]);
    }

    fn end(&mut self, end: &End) -> machine::End {
        match end {
            End::Jump(Edge { to, arguments }) => {
                // All are read before any is set. Most of these copies are coalesced.
                let pairs = self.code.blocks[*to].parameters.iter().zip(arguments);
                let (constants, vars): (Vec<_>, Vec<_>) =
                    pairs.partition(|it| it.1.var().is_none());
                let held: Vec<_> =
                    vars.into_iter().map(|(&var, &from)| (var, self.temporary(), from)).collect();
                held.iter().for_each(|&(_, reg, from)| self.copy(reg, from));
                held.iter().for_each(|&(var, reg, _)| {
                    self.put(Mnemonic::Mov, &[Reg(home(var), 64), Reg(reg, 64)])
                });
                constants.into_iter().for_each(|(&var, &from)| self.copy(home(var), from));
                machine::End::Jump(*to)
            }
            End::Branch(condition, edges) => {
                machine::End::Branch(self.compare(*condition), edges.each_ref().map(|it| it.to))
            }
            End::Return(result) => {
                self.copy(RAX, *result);
                machine::End::Return
            }
            End::Refuse(_) => unreachable!("no call of an accepted function gets here"),
        }
    }
}
