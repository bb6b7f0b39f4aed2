// SPDX-License-Identifier: MIT OR Apache-2.0

//! Arithmetic and comparisons.

use iced_x86::Mnemonic::{self, *};

use super::{Selector, home, immediate};
use crate::ir::Operand::Const;
use crate::ir::arithmetic::shift_count;
use crate::ir::{self, Alu, Atomic, Condition, Op, Operand, Unary, ZERO, mask};
use crate::x86::machine::Operand::{Imm, Memory, Reg};
use crate::x86::machine::{self, RAX, RCX, RDX};

/// The instruction that changes its first operand in this way.
pub fn in_place(alu: Alu) -> Option<Mnemonic> {
    let all = [(Alu::Add, Add), (Alu::Sub, Sub), (Alu::And, And), (Alu::Or, Or), (Alu::Xor, Xor)];
    all.into_iter().find(|it| it.0 == alu).map(|it| it.1)
}

impl Selector<'_> {
    pub(super) fn alu(
        &mut self,
        to: machine::Reg,
        alu: Alu,
        bits: u32,
        left: Operand,
        right: Operand,
    ) {
        let is_load = |it| matches!(self.absorbable(it), Some(Op::Load(it)) if 8 * it.size == bits);
        let is_shared = |it: Operand| it.var().is_some_and(|it| self.uses[it] > 1);
        let swaps = right.var().is_some()
            && !is_load(right)
            && (is_load(left) || is_shared(left) && !is_shared(right));
        let (left, right) =
            if alu.is_commutative() && swaps { (right, left) } else { (left, right) };
        match (alu, left, right) {
            (Alu::Add, ..) if !is_load(right) => self.sum(to, bits, left, right),
            (Alu::And, _, Const(ones @ (0xff | 0xffff | 0xffff_ffff))) => {
                let from = self.place(left, ones.count_ones());
                self.widen(to, from, ones.count_ones());
            }
            (Alu::And, _, Const(..=0xffff_ffff)) if bits == 64 => {
                self.alu(to, alu, 32, left, right)
            }
            (Alu::Shl, _, Const(count @ 1..=3)) if is_shared(left) => {
                let sum = machine::Memory::sum(None, Some((self.reg(left), 1 << count)), 0);
                self.put(Lea, &[Reg(to, bits), Memory(sum)]);
            }
            (Alu::Mul, ..) if immediate(right, bits).is_some() => {
                let operands = [Reg(to, bits), self.place(left, bits), self.value(right, bits)];
                self.put(Imul, &operands);
            }
            (Alu::MulHigh | Alu::Div { .. } | Alu::Rem { .. }, ..) => {
                self.double(to, alu, bits, left, right)
            }
            (Alu::Sub, ZERO, _) => self.change(to, Neg, bits, right, None),
            (Alu::Xor, _, Const(ones)) if ones == mask(bits) => {
                self.change(to, Not, bits, left, None)
            }
            _ if alu.is_shift() => {
                let shifts = [(Alu::Shl, Shl), (Alu::Shr, Shr), (Alu::Sar, Sar)];
                let mnemonic = shifts.into_iter().find(|it| it.0 == alu).map_or(Rol, |it| it.1);
                self.copy(to, left);
                let count =
                    right.constant().map_or(Reg(RCX, 8), |it| Imm(shift_count(it, bits).into()));
                if right.var().is_some() {
                    self.copy(RCX, right);
                }
                self.put(mnemonic, &[Reg(to, bits), count]);
            }
            _ => {
                let source = self.source(right, bits);
                self.change(to, in_place(alu).unwrap_or(Imul), bits, left, Some(source));
            }
        }
    }

    fn change(
        &mut self,
        to: machine::Reg,
        mnemonic: Mnemonic,
        bits: u32,
        from: Operand,
        with: Option<machine::Operand>,
    ) {
        self.copy(to, from);
        self.put(mnemonic, &[Reg(to, bits)].into_iter().chain(with).collect::<Vec<_>>());
    }

    /// One `lea`, which can also scale a term and add a third.
    fn sum(&mut self, to: machine::Reg, bits: u32, left: Operand, right: Operand) {
        let (mut terms, mut offset) = (vec![left, right], 0);
        if let Some(Imm(value)) = immediate(right, bits) {
            (terms, offset) = (vec![left], value);
            if let Some(&Op::Alu(Alu::Add, width, first, second @ Operand::Var(_))) =
                self.absorbable(left)
                && width == bits
            {
                self.absorb(left);
                terms = vec![first, second];
            }
        }
        let scaled = (0..terms.len()).find_map(|place| match *self.absorbable(terms[place])? {
            Op::Alu(Alu::Shl, width, inner, Const(count @ 1..=3)) if width == bits => {
                Some((place, inner, 1 << count))
            }
            _ => None,
        });
        let index = match scaled {
            Some((place, inner, scale)) => {
                self.absorb(terms.remove(place));
                Some((self.reg(inner), scale))
            }
            None => terms.get(1).map(|&it| (self.reg(it), 1)),
        };
        let sum = machine::Memory::sum(terms.first().map(|&it| self.reg(it)), index, offset);
        self.put(Lea, &[Reg(to, bits), Memory(sum)]);
    }

    /// The instructions that work on RDX and RAX together.
    fn double(&mut self, to: machine::Reg, alu: Alu, bits: u32, left: Operand, right: Operand) {
        let other = Reg(self.reg(right), bits);
        self.copy(RAX, left);
        match alu {
            Alu::MulHigh => self.put(Mul, &[other]),
            Alu::Div { signed: true } | Alu::Rem { signed: true } => {
                self.put(if bits == 32 { Cdq } else { Cqo }, &[]);
                self.put(Idiv, &[other]);
            }
            _ => {
                self.copy(RDX, ZERO);
                self.put(Div, &[other]);
            }
        }
        self.put(Mov, &[Reg(to, 64), Reg(if let Alu::Div { .. } = alu { RAX } else { RDX }, 64)]);
    }

    pub(super) fn unary(&mut self, to: machine::Reg, unary: Unary, bits: u32, value: Operand) {
        match unary {
            Unary::Extend(from @ (8 | 16 | 32)) => {
                let place = self.place(value, from);
                self.put(if from == 32 { Movsxd } else { Movsx }, &[Reg(to, bits), place]);
            }
            Unary::Extend(from) => {
                self.change(to, Shl, bits, value, Some(Imm((bits - from).into())));
                self.put(Sar, &[Reg(to, bits), Imm((bits - from).into())]);
            }
            Unary::SwapBytes if bits == 16 => self.change(to, Rol, 16, value, Some(Imm(8))),
            Unary::SwapBytes => self.change(to, Bswap, bits, value, None),
            // If no bit is set, these leave their destination as it is.
            Unary::LowestBit | Unary::HighestBit => {
                let from = Reg(self.reg(value), bits);
                self.change(
                    to,
                    if unary == Unary::LowestBit { Bsf } else { Bsr },
                    bits,
                    ZERO,
                    Some(from),
                );
            }
            Unary::Population => self.population(to, bits, value),
        }
    }

    /// Not every x86-64 CPU has `popcnt`. This adds up pairs of bits, then nibbles, and then bytes.
    fn population(&mut self, to: machine::Reg, bits: u32, value: Operand) {
        let (sum, upper) = (Reg(to, bits), self.temporary());
        let bytes = |this: &mut Self, byte: u64| this.value(Const(mask(bits) / 0xff * byte), bits);
        self.copy(to, value);
        for (count, byte) in [(1, 0x55), (2, 0x33), (4, 0x0f)] {
            let lower = bytes(self, byte);
            self.put(Mov, &[Reg(upper, 64), Reg(to, 64)]);
            self.put(Shr, &[Reg(upper, bits), Imm(count)]);
            if count < 4 {
                self.put(And, &[Reg(upper, bits), lower]);
            }
            if count == 2 {
                self.put(And, &[sum, lower]);
            }
            self.put(if count == 1 { Sub } else { Add }, &[sum, Reg(upper, bits)]);
            if count == 4 {
                self.put(And, &[sum, lower]);
            }
        }
        match bytes(self, 1) {
            ones @ Imm(_) => self.put(Imul, &[sum, sum, ones]),
            ones => self.put(Imul, &[sum, ones]),
        }
        self.put(Shr, &[sum, Imm((bits - 8).into())]);
    }

    /// Sets the flags, and gives the test to apply to them.
    pub(super) fn compare(&mut self, Condition { test, bits, left, right }: Condition) -> ir::Test {
        let is_equality = matches!(test, ir::Test::Equal | ir::Test::Unequal);
        if let Some(ir::Inst {
            var, op: Op::Atomic(Atomic::ExchangeIf(expected), access, _), ..
        }) = self.previous
            && is_equality
            && (left, right, bits) == (Operand::Var(*var), *expected, 8 * access.size)
        {
            return test;
        } else if let Some(&Op::Alu(Alu::And, width, first, second)) = self.absorbable(left)
            && is_equality
            && right == ZERO
        {
            self.absorb(left);
            let width = if second.constant().is_some_and(|it| it >> 32 == 0) {
                32
            } else {
                width.min(bits)
            };
            self.with_constant(Test, width, first, second, true).unwrap_or_else(|| {
                let operands = [self.place(first, width), self.value(second, width)];
                self.put(Test, &operands);
            });
        } else if self.with_constant(Cmp, bits, left, right, !test.is_signed()).is_some() {
        } else if let (Operand::Var(var), ZERO) = (left, right) {
            self.put(Test, &[Reg(home(var), bits); 2]);
        } else {
            let operands = match self.source(right, bits) {
                other @ Memory(_) => [Reg(self.reg(left), bits), other],
                other => [self.place(left, bits), other],
            };
            self.put(Cmp, &operands);
        }
        test
    }

    /// Holds memory against a constant, if `left` is a load. One of fewer bits will do if `may_be_narrow`.
    fn with_constant(
        &mut self,
        mnemonic: Mnemonic,
        bits: u32,
        left: Operand,
        right: Operand,
        may_be_narrow: bool,
    ) -> Option<()> {
        let value = right.constant()? & mask(bits);
        let fits =
            |size| 8 * size == bits || 8 * size < bits && may_be_narrow && value <= mask(8 * size);
        let place @ Memory(machine::Memory { size, .. }) = self.loaded(left, fits)? else {
            return None;
        };
        let value = self.value(right, 8 * size);
        self.put(mnemonic, &[place, value]);
        Some(())
    }
}
