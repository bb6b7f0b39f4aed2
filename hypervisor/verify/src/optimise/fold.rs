// SPDX-License-Identifier: MIT OR Apache-2.0

//! The identities of arithmetic.

use super::simplify::Sweep;
use crate::ir::Operand::Const;
use crate::ir::arithmetic::shift_count;
use crate::ir::{Alu, Condition, Op, Operand, Test, Unary, ZERO, mask};

/// All bits up to the highest that is set.
fn smear(ones: u64) -> u64 {
    mask(64 - ones.leading_zeros())
}

fn constant(value: u64) -> Op {
    Op::Copy(Const(value))
}

fn and(operand: Operand, ones: u64) -> Op {
    Op::Alu(Alu::And, 64, operand, Const(ones))
}

impl Sweep<'_> {
    /// A simpler operation with the same result. One that need not run becomes a copy.
    pub(super) fn fold(&mut self, op: &Op) -> Option<Op> {
        match *op {
            Op::Alu(alu, bits, left, right) => self.fold_alu(alu, bits, left, right),
            Op::Unary(unary, bits, Const(value)) => Some(constant(unary.apply(bits, value))),
            Op::Unary(Unary::Extend(from), bits, value) => {
                if from >= bits || self.ones(value) >> (from - 1) == 0 {
                    return Some(and(value, mask(bits)));
                }
                Some(Op::Unary(Unary::Extend(from), bits, self.unmasked(value, from)?))
            }
            Op::Unary(unary, 32, value) => Some(Op::Unary(unary, 32, self.unmasked(value, 32)?)),
            Op::Compare(condition) => match self.decide(condition) {
                Some(holds) => Some(constant(holds.into())),
                None if condition.test == Test::Unequal
                    && condition.right == ZERO
                    && self.ones(condition.left) == 1 =>
                {
                    Some(Op::Copy(condition.left))
                }
                None => self.fold_condition(condition).map(Op::Compare),
            },
            Op::Store(ref access, value) if self.is_checked => {
                Some(Op::Store(access.clone(), self.unmasked(value, 8 * access.size)?))
            }
            _ if self.is_checked => None,
            _ => self.fold_place(op),
        }
    }

    /// What `operand` was masked from, if that has the same lowest `bits` bits. The checks know
    /// more about a value that is masked, so it stays for them.
    fn unmasked(&self, operand: Operand, bits: u32) -> Option<Operand> {
        match *self.definition(operand).filter(|_| self.is_checked)? {
            Op::Alu(Alu::And, 64, inner, Const(ones)) if !ones & mask(bits) == 0 => Some(inner),
            _ => None,
        }
    }

    /// The operands of `operand`, if it is this operation with a constant.
    pub(super) fn split(&self, operand: Operand, alu: Alu, bits: u32) -> Option<(Operand, u64)> {
        match *self.definition(operand)? {
            Op::Alu(its, width, inner, Const(value)) if (its, width) == (alu, bits) => {
                Some((inner, value))
            }
            _ => None,
        }
    }

    fn fold_alu(&mut self, alu: Alu, bits: u32, left: Operand, right: Operand) -> Option<Op> {
        use Alu::*;
        if alu.is_commutative() && left > right && !matches!((left, right), (Const(_), Const(_))) {
            return Some(Op::Alu(alu, bits, right, left));
        } else if bits == 32 {
            let (first, second) = (self.unmasked(left, 32), self.unmasked(right, 32));
            if first.or(second).is_some() {
                return Some(Op::Alu(alu, bits, first.unwrap_or(left), second.unwrap_or(right)));
            }
        }
        match (alu, left, right) {
            (_, Const(left), Const(right)) => Some(constant(alu.apply(bits, left, right))),
            (_, _, Const(value)) => self.fold_constant(alu, bits, left, value),
            (Sub | Xor, ..) if left == right => Some(constant(0)),
            (And | Or, ..) if left == right => Some(and(left, mask(bits))),
            (Shl | Shr | Sar, ZERO, _) => Some(constant(0)),
            (Shl | Shr | Sar, ..) => {
                Some(Op::Alu(alu, bits, left, self.unmasked(right, bits.ilog2())?))
            }
            (Or, ..) => [(left, right), (right, left)].into_iter().find_map(|(up, down)| {
                let (value, count) = self.split(up, Shl, bits)?;
                let is_rotation = self.split(down, Shr, bits)? == (value, u64::from(bits) - count);
                is_rotation.then_some(Op::Alu(RotateLeft, bits, value, Const(count)))
            }),
            _ => None,
        }
    }

    fn fold_constant(&mut self, alu: Alu, bits: u32, left: Operand, value: u64) -> Option<Op> {
        use Alu::*;
        let with = |alu, operand, value| Op::Alu(alu, bits, operand, Const(value));
        let (all, ones) = (mask(bits), self.ones(left) & mask(bits));
        let reduced = if alu.is_shift() { value % u64::from(bits) } else { value & all };
        let inner = self.split(left, alu, bits);
        Some(match (alu, value, self.definition(left).cloned()) {
            _ if value != reduced => with(alu, left, reduced),
            (Sub, ..) => with(Add, left, value.wrapping_neg()),
            (Add | Or | Xor | Shl | Shr | Sar | RotateLeft, 0, _) => and(left, all),
            (Div { .. }, 1, _) => and(left, all),
            (Mul | MulHigh, 0, _) | (Rem { .. }, 1, _) => constant(0),
            (Mul, ..) if value.is_power_of_two() => with(Shl, left, value.ilog2().into()),
            (Div { signed: false }, ..) if value.is_power_of_two() => {
                with(Shr, left, value.ilog2().into())
            }
            (Rem { signed: false }, ..) if value.is_power_of_two() => and(left, value - 1),
            (Div { signed: true }, ..) if (ones | value) >> (bits - 1) == 0 => {
                with(Div { signed: false }, left, value)
            }
            (Rem { signed: true }, ..) if (ones | value) >> (bits - 1) == 0 => {
                with(Rem { signed: false }, left, value)
            }
            (Sar, ..) if ones >> (bits - 1) == 0 => with(Shr, left, value),
            (Add, _, Some(Op::Address(id, offset))) if bits == 64 => {
                Op::Address(id, offset.wrapping_add(value.cast_signed()))
            }
            (Add | Mul | And | Or | Xor, ..) if inner.is_some() => {
                inner.map(|(operand, first)| with(alu, operand, alu.apply(bits, first, value)))?
            }
            (Xor, 1, Some(Op::Compare(condition))) => Op::Compare(condition.negated()),
            (And, ..) if bits == 32 => and(left, value),
            (And, ..) if ones & value == 0 => constant(0),
            (And, ..) if ones & !value == 0 => Op::Copy(left),
            (And, _, Some(Op::Unary(Unary::Extend(from), _, inner))) if value <= mask(from) => {
                and(inner, value)
            }
            (And, _, Some(Op::Alu(Or, width, first, second))) => {
                and(self.only(first, second, value)?, value & mask(width))
            }
            (Shr, ..) if ones >> value == 0 => constant(0),
            (Shr, _, Some(Op::Alu(Or, width, first, second))) if width == bits => {
                with(Shr, self.only(first, second, all << value)?, value)
            }
            (Shr, ..) if self.split(left, Shl, bits).is_some_and(|it| it.1 == value) => {
                and(self.split(left, Shl, bits)?.0, all >> value)
            }
            (Sar, 32, Some(Op::Alu(Shl, 64, inner, Const(32)))) => {
                Op::Unary(Unary::Extend(32), 64, inner)
            }
            (Shl | Shr, ..) => {
                let (operand, first) = inner?;
                if first + value < bits.into() {
                    with(alu, operand, first + value)
                } else {
                    constant(0)
                }
            }
            _ => return None,
        })
    }

    /// The one of the two that can have any of these bits.
    fn only(&self, first: Operand, second: Operand, ones: u64) -> Option<Operand> {
        let pairs = [(first, second), (second, first)];
        pairs.into_iter().find(|it| self.ones(it.1) & ones == 0).map(|it| it.0)
    }

    pub(super) fn fold_condition(&mut self, condition: Condition) -> Option<Condition> {
        let Condition { test, bits, left, right } = condition;
        let is_equality = matches!(test, Test::Equal | Test::Unequal);
        Some(match (left, right, self.definition(left)) {
            (Const(_), Operand::Var(_), _) => Condition::new(test.mirrored(), bits, right, left),
            (_, Const(value), _) if value > mask(bits) => {
                Condition::new(test, bits, left, value & mask(bits))
            }
            (_, Const(value @ (0 | 1)), Some(&Op::Compare(inner))) if is_equality => {
                if test.holds(bits, 1, value) { inner } else { inner.negated() }
            }
            (_, Const(value), Some(&Op::Unary(Unary::SwapBytes, width, inner)))
                if is_equality
                    && width <= bits
                    && value <= mask(width)
                    && !self.is_shared(left) =>
            {
                Condition::new(test, width.max(32), inner, Unary::SwapBytes.apply(width, value))
            }
            (_, Const(value), Some(&Op::Unary(Unary::Extend(32), 64, inner)))
                if bits == 64
                    && (is_equality || test.is_signed())
                    && Unary::Extend(32).apply(64, value) == value =>
            {
                Condition::new(test, 32, inner, value)
            }
            _ if bits == 32 => {
                let (first, second) = (self.unmasked(left, 32), self.unmasked(right, 32));
                first.or(second)?;
                Condition::new(test, bits, first.unwrap_or(left), second.unwrap_or(right))
            }
            _ => return None,
        })
    }

    /// Whether it holds, if that is always the same.
    pub(super) fn decide(&self, Condition { test, bits, left, right }: Condition) -> Option<bool> {
        let ones = self.ones(left) & mask(bits);
        match (left, right) {
            (Const(left), Const(right)) => Some(test.holds(bits, left, right)),
            _ if left == right => Some(test.holds(bits, 0, 0)),
            (_, ZERO) if bits == 64 && self.is_within_object(left) => Some(test.holds(bits, 1, 0)),
            (_, Const(value)) if matches!(test, Test::Equal | Test::Unequal) => {
                (value & mask(bits) & !ones != 0).then_some(test == Test::Unequal)
            }
            (_, Const(value)) if !test.is_signed() || ones >> (bits - 1) == 0 => {
                Some(test.holds(bits, 0, value)).filter(|&it| it == test.holds(bits, ones, value))
            }
            _ => None,
        }
    }

    pub(super) fn ones_of(&self, op: &Op) -> u64 {
        use Alu::*;
        match *op {
            Op::Compare(_) => 1,
            Op::Load(ref access) | Op::Atomic(_, ref access, _) => mask(8 * access.size),
            Op::Unary(Unary::Extend(_) | Unary::SwapBytes, bits, _) => mask(bits),
            Op::Unary(..) => 127,
            Op::Alu(alu, bits, left, right) => {
                let [first, second] = [left, right].map(|it| self.ones(it) & mask(bits));
                let zeros = [first, second].map(u64::trailing_zeros);
                let count = right.constant().map(|it| shift_count(it, bits));
                let ones = match (alu, count) {
                    (And, _) => first & second,
                    (Or | Xor, _) => first | second,
                    (Add, _) => smear(first.saturating_add(second)) & !mask(zeros[0].min(zeros[1])),
                    (Mul, _) => smear(first.saturating_mul(second)) & !mask(zeros[0] + zeros[1]),
                    (Shl, Some(count)) => first << count,
                    (Shr, Some(count)) => first >> count,
                    (Shr | Div { signed: false }, _) => smear(first),
                    (Rem { signed: false }, Some(_)) if second > 0 => smear(first.min(second - 1)),
                    _ => u64::MAX,
                };
                ones & mask(bits)
            }
            _ => u64::MAX,
        }
    }
}
