// SPDX-License-Identifier: MIT OR Apache-2.0

//! What is known of a 64-bit number, and what operations and tests make of that.

use super::range::Range;
use crate::op::{Alu, Test, mask};

const LOW: u64 = u32::MAX as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Number {
    full: Range,
    /// Of its lower half, which is all that a 32-bit test looks at.
    low: Range,
    /// How many of its lowest bits are 0.
    pub zeros: u32,
}

impl Number {
    pub fn exactly(value: u64) -> Self {
        let (full, low) = (Range::new(value, value, u64::MAX), Range::new(value, value, LOW));
        Self { full, low, zeros: value.trailing_zeros() }
    }

    /// Any number of so many bits.
    pub fn any(bits: u32) -> Self {
        Self::of(Range::new(0, mask(bits), u64::MAX), 64, 0)
    }

    /// The result of an operation of 32 or 64 `bits`.
    fn of(range: Range, bits: u32, zeros: u32) -> Self {
        let (least, greatest) = range.bounds();
        let full = if bits == 64 { range } else { Range::new(least, greatest, u64::MAX) };
        let zeros = range.constant().map_or(zeros.min(64), u64::trailing_zeros);
        Self { full, low: range.truncated(LOW), zeros }
    }

    pub fn range(self, bits: u32) -> Range {
        if bits == 64 { self.full } else { self.low }
    }

    pub fn constant(self) -> Option<u64> {
        self.full.constant()
    }

    pub fn is_at_most(self, limit: u64) -> bool {
        self.full.bounds().1 <= limit
    }

    pub fn join(self, other: Self) -> Self {
        let (full, low) = (self.full.join(other.full), self.low.join(other.low));
        Self { full, low, zeros: self.zeros.min(other.zeros) }
    }

    /// Given that its lowest `bits` are in `range`. `None` if they cannot be.
    pub fn within(mut self, range: Range, bits: u32) -> Option<Self> {
        let part = if bits == 64 { &mut self.full } else { &mut self.low };
        *part = part.meet(range)?;
        self.full = self.full.aligned(self.zeros)?;
        self.low = self.low.meet(self.full.truncated(LOW))?;
        let ((least, greatest), (first, last)) = (self.full.bounds(), self.low.bounds());
        let upper = least & !LOW;
        if upper == greatest & !LOW {
            self.full = self.full.meet(Range::new(upper | first, upper | last, u64::MAX))?;
        }
        Some(self.constant().map_or(self, Self::exactly))
    }

    pub fn apply(self, alu: Alu, bits: u32, other: Self) -> Self {
        let (all, a, b) = (mask(bits), self.range(bits), other.range(bits));
        let ((a_least, a_most), (b_least, b_most)) = (a.bounds(), b.bounds());
        let between = |first, last| Range::new(first, last, all);
        let ones = |value: u64| u64::MAX.checked_shr(value.leading_zeros()).unwrap_or(0);
        let count = b.constant().and_then(|count| u32::try_from(count % u64::from(bits)).ok());
        let common = self.zeros.min(other.zeros);
        let (range, zeros) = match (alu, a.constant(), b.constant(), count) {
            (Alu::Mov, ..) if bits == 64 => return other,
            (Alu::Mov, ..) => (b, other.zeros),
            (Alu::SignExtend, ..) => (signed(other.low.signed_bounds(), all), other.zeros),
            (Alu::Add, ..) => (a.plus(b), common),
            (Alu::Sub, ..) => (a.plus(b.negated()), common),
            (Alu::Mul, _, Some(factor), _) => (a.times(factor), self.zeros + other.zeros),
            (Alu::Mul, Some(factor), ..) => (b.times(factor), self.zeros + other.zeros),
            (Alu::Mul, ..) => match a_most.checked_mul(b_most).filter(|&most| most <= all) {
                Some(most) => (between(a_least * b_least, most), self.zeros + other.zeros),
                None => (Range::all(all), self.zeros + other.zeros),
            },
            (Alu::Div, ..) if b_least > 0 => (between(a_least / b_most, a_most / b_least), 0),
            (Alu::Mod, Some(x), Some(y @ 1..), _) => (between(x % y, x % y), 0),
            (Alu::Mod, ..) if b_least > 0 => (between(0, a_most.min(b_most - 1)), 0),
            (Alu::And, Some(x), Some(y), _) => (between(x & y, x & y), 0),
            (Alu::Or, Some(x), Some(y), _) => (between(x | y, x | y), 0),
            (Alu::Xor, Some(x), Some(y), _) => (between(x ^ y, x ^ y), 0),
            (Alu::And, _, Some(y), _) if y & ones(a_most) == ones(a_most) => (a, self.zeros),
            (Alu::And, ..) => (between(0, a_most.min(b_most)), self.zeros.max(other.zeros)),
            (Alu::Or, ..) => (between(a_least.max(b_least), ones(a_most | b_most)), common),
            (Alu::Xor, ..) => (between(0, ones(a_most | b_most)), common),
            (Alu::Shl, .., Some(count)) => (a.times(1 << count), self.zeros + count),
            (Alu::Shr, .., Some(count)) => (between(a_least >> count, a_most >> count), 0),
            (Alu::Sar, .., Some(count)) => {
                let (least, most) = a.signed_bounds();
                (signed((least >> count, most >> count), all), 0)
            }
            (Alu::Div | Alu::Mod | Alu::Shr, ..) => (between(0, a_most), 0),
            (Alu::Shl | Alu::Sar, ..) => (Range::all(all), 0),
        };
        Self::of(range, bits, zeros)
    }

    /// Given that `test` holds between it and `other`. `None` if it cannot.
    pub fn given(self, test: Test, bits: u32, other: Self) -> Option<Self> {
        let (all, a, b) = (mask(bits), self.range(bits), other.range(bits));
        // Signed numbers are in unsigned order once half of the circle is added.
        let ordered = |signed: bool, pick: &dyn Fn(u64, u64) -> Option<(u64, u64)>| {
            let bias = if signed { all / 2 + 1 } else { 0 };
            let (least, greatest) = b.shifted(bias).bounds();
            let (first, last) = pick(least, greatest)?;
            Some(Range::new(first, last, all).shifted(bias))
        };
        let range = match (test, a.constant(), b.constant()) {
            (Test::Equal, ..) => b,
            (Test::Unequal, _, Some(value)) => a.without(value)?,
            (Test::Overlap, Some(x), Some(y)) if x & y == 0 => return None,
            (Test::Disjoint, Some(x), Some(y)) if x & y != 0 => return None,
            (Test::Unequal | Test::Overlap | Test::Disjoint, ..) => a,
            (Test::Less { signed }, ..) => ordered(signed, &|_, it| Some((0, it.checked_sub(1)?)))?,
            (Test::AtMost { signed }, ..) => ordered(signed, &|_, it| Some((0, it)))?,
            (Test::Greater { signed }, ..) => {
                ordered(signed, &|it, _| (it < all).then(|| (it + 1, all)))?
            }
            (Test::AtLeast { signed }, ..) => ordered(signed, &|it, _| Some((it, all)))?,
        };
        self.within(range, bits)
    }
}

#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "two's complement")]
fn signed((least, greatest): (i128, i128), mask: u64) -> Range {
    Range::new(least as u64, greatest as u64, mask)
}
