// SPDX-License-Identifier: MIT OR Apache-2.0

//! Integers of 1 to 128 bits, in operations of 32 and 64. One of over 64 bits has two halves.

use super::{Lowering, Value};
use crate::error::flaw;
use crate::ir::build::Builder;
use crate::ir::{Alu, Condition, Op, Operand, Test, Unary, ZERO};
use crate::llvm::cursor::Result;

const BELOW: Test = Test::Less { signed: false };

/// The width of the operations on so many bits.
pub fn width(bits: u32) -> u32 {
    if bits <= 32 { 32 } else { 64 }
}

impl Lowering<'_> {
    /// Fills 32, 64 or 128 bits with the sign.
    fn fill(&mut self, value: &[Operand], bits: u32, signed: bool) -> Value {
        self.resize(value, bits, if bits > 64 { 128 } else { width(bits) }, signed)
    }

    pub(super) fn resize(&mut self, value: &[Operand], from: u32, to: u32, signed: bool) -> Value {
        let mut halves = [value[0], value.get(1).copied().unwrap_or(ZERO)];
        if signed && from < to {
            let (top, own) = (usize::from(from > 64), (from - 1) % 64 + 1);
            halves[top] = self.out.put(Op::Unary(Unary::Extend(own), width(to), halves[top]));
            if top == 0 && to > 64 {
                halves[1] = self.out.alu(Alu::Sar, 64, halves[0], 63);
            }
        }
        let top = usize::from(to > 64);
        if to < from || signed && from < to {
            halves[top] = self.out.truncate(halves[top], (to - 1) % 64 + 1);
        }
        halves[..=top].into()
    }

    pub(super) fn arithmetic(
        &mut self,
        alu: Alu,
        bits: u32,
        left: &[Operand],
        right: &[Operand],
    ) -> Result<Value> {
        let divides = matches!(alu, Alu::Div { .. } | Alu::Rem { .. });
        let signed = matches!(alu, Alu::Div { signed: true } | Alu::Rem { signed: true });
        let (left, right) =
            (self.fill(left, bits, signed || alu == Alu::Sar), self.fill(right, bits, signed));
        let whole = match (&left[..], &right[..]) {
            (&[left], &[right]) if divides => vec![self.out.divide(alu, width(bits), left, right)],
            (&[left], &[right]) => vec![self.out.alu(alu, width(bits), left, right)],
            _ if divides => {
                let flaw =
                    flaw!(Call, "dividing 128 bits needs a library; shift, or divide 64 bits");
                return Err(flaw.into());
            }
            _ => wide(&mut self.out, alu, [left[0], left[1]], [right[0], right[1]]),
        };
        Ok(self.resize(&whole, if bits > 64 { 128 } else { width(bits) }, bits, false))
    }

    pub(super) fn compare(
        &mut self,
        test: Test,
        bits: u32,
        left: &[Operand],
        right: &[Operand],
    ) -> Operand {
        let [left, right] = [left, right].map(|it| self.fill(it, bits, test.is_signed()));
        if bits <= 64 {
            return self.out.compare(test, width(bits), left[0], right[0]);
        } else if matches!(test, Test::Equal | Test::Unequal) {
            let differences =
                wide(&mut self.out, Alu::Xor, [left[0], left[1]], [right[0], right[1]]);
            let any = self.out.alu(Alu::Or, 64, differences[0], differences[1]);
            return self.out.compare(test, 64, any, ZERO);
        }
        let unsigned = match test {
            Test::Less { .. } => BELOW,
            Test::AtLeast { .. } => BELOW.negated(),
            Test::Greater { .. } => BELOW.mirrored(),
            _ => BELOW.mirrored().negated(),
        };
        let tops_tie = Condition::new(Test::Equal, 64, left[1], right[1]);
        let arm = |out: &mut Builder, is_tie| {
            let (test, half) = if is_tie { (unsigned, 0) } else { (test, 1) };
            vec![out.compare(test, 64, left[half], right[half])]
        };
        self.out.choose(tops_tie, arm)[0]
    }
}

fn wide(out: &mut Builder, alu: Alu, left: [Operand; 2], right: [Operand; 2]) -> Value {
    if alu.is_shift() {
        return shift(out, alu, left, right[0]);
    }
    let low = out.alu(alu, 64, left[0], right[0]);
    let high = match alu {
        Alu::Add | Alu::Sub => {
            let (lesser, greater) =
                if alu == Alu::Add { (low, left[0]) } else { (left[0], right[0]) };
            let (carry, high) =
                (out.compare(BELOW, 64, lesser, greater), out.alu(alu, 64, left[1], right[1]));
            out.alu(alu, 64, high, carry)
        }
        Alu::Mul => [(0, 1), (1, 0)].into_iter().fold(
            out.alu(Alu::MulHigh, 64, left[0], right[0]),
            |sum, (first, second)| {
                let product = out.alu(Alu::Mul, 64, left[first], right[second]);
                out.alu(Alu::Add, 64, sum, product)
            },
        ),
        _ => out.alu(alu, 64, left[1], right[1]),
    };
    vec![low, high]
}

fn shift(out: &mut Builder, alu: Alu, [low, high]: [Operand; 2], count: Operand) -> Value {
    // Bits move from the half `from` into the half `into`.
    let (from, into, along, against) = match alu {
        Alu::Shl => (low, high, Alu::Shl, Alu::Shr),
        _ => (high, low, Alu::Shr, Alu::Shl),
    };
    let far = out.alu(Alu::And, 64, count, 64);
    let mut halves = out.choose(Condition::new(Test::Unequal, 64, far, ZERO), |out, is_far| {
        let moved = out.alu(alu, 64, from, count);
        if is_far {
            return vec![if alu == Alu::Sar { out.alu(alu, 64, from, 63) } else { ZERO }, moved];
        }
        let (rest, once) = (out.alu(Alu::Xor, 64, count, 63), out.alu(against, 64, from, 1));
        let (crossing, staying) =
            (out.alu(against, 64, once, rest), out.alu(along, 64, into, count));
        vec![moved, out.alu(Alu::Or, 64, staying, crossing)]
    });
    if alu != Alu::Shl {
        halves.reverse();
    }
    halves
}
