// SPDX-License-Identifier: MIT OR Apache-2.0

//! Numbers that wrap, and what each operation makes of them.

use num_integer::Integer;

use super::form::{Form, Span};
use super::system::System;
use crate::ir::arithmetic::word;
use crate::ir::{Alu, Test, Unary, mask};

/// A form modulo `2^bits`. Wrapping is put off until something needs the value itself, as it often
/// undoes itself, or is ruled out by a later test.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Number {
    pub form: Form,
    pub bits: u32,
}

impl From<u64> for Number {
    fn from(value: u64) -> Self {
        Self::exact(i128::from(value).into())
    }
}

impl Number {
    pub fn exact(form: Form) -> Self {
        Self { form, bits: 64 }
    }
}

/// The value that is nearest to 0, of those that are the same modulo `2^bits`.
fn residue(value: i128, bits: u32) -> i128 {
    let Span { low, .. } = Span::of_type(bits, true);
    (value - low).rem_euclid(1 << bits) + low
}

/// How many of its lowest bits are 0.
pub fn zeros(form: &Form) -> u32 {
    form.stride().gcd(&form.constant).trailing_zeros().min(64)
}

impl System {
    pub fn any(&mut self, bits: u32) -> Number {
        Number::exact(self.fresh(Span::of_type(bits, false)))
    }

    pub fn constant(&self, number: &Number) -> Option<u64> {
        self.rough(&number.form).single().map(|it| word(it) & mask(number.bits))
    }

    /// Its lowest `bits` bits as an integer, if that needs no new symbol.
    pub fn try_read(&self, number: &Number, bits: u32, is_signed: bool) -> Option<Form> {
        let (is_signed, bits) = (is_signed && number.bits >= bits, bits.min(number.bits));
        let (modulus, lowest) = (1i128 << bits, Span::of_type(bits, is_signed).low);
        let remainder = |form: &Form| {
            let ((_, remainder), is_done) = self.try_divide(form, modulus, lowest);
            is_done.then_some(remainder)
        };
        remainder(&number.form).or_else(|| remainder(&self.congruent(&number.form, bits)?))
    }

    /// A form with a narrower range that is the same modulo `2^bits`. A test may have narrowed a part
    /// of it as some type reads that, as in `head - tail <= SIZE`.
    fn congruent(&self, form: &Form, bits: u32) -> Option<Form> {
        let mut best = form.clone();
        for it in self.divisions.iter().filter(|it| it.divisor.trailing_zeros() >= bits) {
            let Some(&(symbol, own)) = it.dividend.terms.first() else { continue };
            let factor = best.factor(symbol).filter(|it| it % own == 0);
            let other = factor.and_then(|factor| {
                best.combine(1, &it.remainder.minus(&it.dividend), factor / own)
            });
            let is_better =
                |it: &Form| self.is_tame(it) && self.rough(it).width() < self.rough(&best).width();
            best = other.filter(is_better).unwrap_or(best);
        }
        (best != *form).then_some(best)
    }

    /// Its lowest `bits` bits as an integer.
    pub fn read(&mut self, number: &Number, bits: u32, is_signed: bool) -> Form {
        self.try_read(number, bits, is_signed).unwrap_or_else(|| {
            let (is_signed, bits) = (is_signed && number.bits >= bits, bits.min(number.bits));
            self.divide(&number.form, 1 << bits, Span::of_type(bits, is_signed).low).1
        })
    }

    fn read_bounds(&mut self, number: &Number, bits: u32, is_signed: bool) -> (Form, Span) {
        let form = self.read(number, bits, is_signed);
        let (span, all) = (self.bounds(&form), Span::of_type(bits, is_signed));
        (form, span.meet(all).unwrap_or(all))
    }

    /// A form that is the same as it modulo `2^bits`.
    pub fn modular(&mut self, number: &Number, bits: u32) -> Form {
        match self.constant(number) {
            Some(value) => residue(value.into(), bits).into(),
            None if number.bits >= bits => number.form.clone(),
            None => self.read(number, bits, false),
        }
    }

    /// The number that a form is modulo `2^bits`, or any if the form has got out of hand.
    pub fn wrapped(&mut self, form: Option<Form>, bits: u32) -> Number {
        let form = form.map(|mut form| {
            let shrink =
                |it: &mut i128| *it = if it.abs() >> bits == 0 { *it } else { residue(*it, bits) };
            form.terms.iter_mut().map(|it| &mut it.1).chain([&mut form.constant]).for_each(shrink);
            form.terms.retain(|it| it.1 != 0);
            self.simplified(&form)
        });
        match form {
            Some(Form { terms, constant }) if terms.is_empty() => {
                (word(constant) & mask(bits)).into()
            }
            Some(form) if self.is_tame(&form) => Number { form, bits },
            Some(form) => self.multiple(Span::of_type(bits, false), zeros(&form), bits),
            None => self.any(bits),
        }
    }

    /// Any multiple of `2^zeros` in `span`, modulo `2^bits`.
    fn multiple(&mut self, span: Span, zeros: u32, bits: u32) -> Number {
        let span = if span.width() >> bits == 0 { span } else { Span::of_type(bits, false) };
        let form = self.fresh_strided(span, 1 << zeros.min(bits), 0);
        if self.is_tame(&form) { Number { form, bits } } else { self.any(bits) }
    }

    pub fn alu(&mut self, alu: Alu, bits: u32, left: &Number, right: &Number) -> Number {
        let constants = [left, right].map(|it| self.constant(it).map(|it| it & mask(bits)));
        let form = match (alu, constants) {
            (_, [Some(left), Some(right)]) => return alu.apply(bits, left, right).into(),
            (_, [Some(_), None]) if alu.is_commutative() => {
                return self.alu(alu, bits, right, left);
            }
            (Alu::Add, _) => Some(self.modular(left, bits).plus(&self.modular(right, bits))),
            (Alu::Sub, _) => Some(self.modular(left, bits).minus(&self.modular(right, bits))),
            (Alu::Mul, [_, Some(factor)]) => {
                self.modular(left, bits).times(residue(factor.into(), bits))
            }
            (Alu::Shl, [_, Some(count)]) => {
                self.modular(left, bits).times(1 << (count % u64::from(bits)))
            }
            (Alu::Shr | Alu::Sar, [_, Some(count)]) => {
                let value = self.read(left, bits, alu == Alu::Sar);
                Some(self.divide(&value, 1 << (count % u64::from(bits)), 0).0)
            }
            (Alu::Xor, [_, Some(ones)]) if ones == mask(bits) => {
                Some(Form::from(-1).minus(&self.modular(left, bits)))
            }
            (Alu::And, [_, Some(0)]) => Some(0.into()),
            (Alu::And, [_, Some(ones)])
                if ones.count_zeros() == ones.leading_zeros() + ones.trailing_zeros() =>
            {
                let (value, step) =
                    (self.read(left, 64 - ones.leading_zeros(), false), 1 << ones.trailing_zeros());
                self.divide(&value, step, 0).0.times(step)
            }
            (Alu::Div { signed } | Alu::Rem { signed }, _) => {
                Some(self.division(matches!(alu, Alu::Div { .. }), bits, signed, left, right))
            }
            (Alu::And | Alu::Or | Alu::Xor, _) => return self.logic(alu, bits, left, right),
            _ => return self.product(alu, bits, left, right),
        };
        self.wrapped(form, bits)
    }

    fn division(
        &mut self,
        is_quotient: bool,
        bits: u32,
        signed: bool,
        left: &Number,
        right: &Number,
    ) -> Form {
        let [(dividend, above), (divisor, below)] =
            [left, right].map(|it| self.read_bounds(it, bits, signed));
        if above.low < 0 || below.low < 0 {
            let size = |span: Span| span.high.max(-span.low);
            let most = if is_quotient {
                size(above) / below.low.max(1)
            } else {
                size(above).min(size(below) - 1).max(0)
            };
            let keeps_sign = !is_quotient || below.low >= 0;
            let low = if keeps_sign && above.low >= 0 { 0 } else { -most };
            return self
                .fresh(Span::new(low, if keeps_sign && above.high <= 0 { 0 } else { most }));
        } else if let Some(divisor @ 1..) = below.single() {
            let (quotient, remainder) = self.divide(&dividend, divisor, 0);
            return if is_quotient { quotient } else { remainder };
        } else if is_quotient {
            return self
                .fresh(Span::new(above.low / below.high.max(1), above.high / below.low.max(1)));
        }
        // It never runs with a divisor of 0.
        let remainder = self.fresh(Span::new(0, above.high.min(below.high - 1).max(0)));
        self.at_most(&remainder, &divisor.shifted(-1));
        remainder
    }

    pub fn at_most(&mut self, lesser: &Form, greater: &Form) {
        let excess = self.simplified(&lesser.minus(greater));
        if excess.terms.len() > 1 && self.rough(&excess).high > 0 {
            self.relate(&excess, Span::new(Span::ALL.low, 0));
        }
    }

    fn logic(&mut self, alu: Alu, bits: u32, left: &Number, right: &Number) -> Number {
        let [(first, one), (second, other)] =
            [left, right].map(|it| self.read_bounds(it, bits, false));
        let (all, low_zeros) = (
            mask(64 - word(one.high | other.high).leading_zeros()).into(),
            [&first, &second].map(zeros),
        );
        if alu == Alu::And {
            let result = self.multiple(
                Span::new(0, one.high.min(other.high)),
                low_zeros[0].max(low_zeros[1]),
                bits,
            );
            // A mask such as `size - 1`.
            for (form, _) in [(first, one), (second, other)].iter().filter(|it| it.1.high < 1 << 24)
            {
                self.at_most(&result.form, form);
            }
            return result;
        } else if other.high >> low_zeros[0] == 0 || one.high >> low_zeros[1] == 0 {
            return self.wrapped(Some(first.plus(&second)), bits);
        } else if alu == Alu::Xor && other == Span::at(all) {
            return self.wrapped(Some(second.minus(&first)), bits);
        }
        let low = if alu == Alu::Or { one.low.max(other.low) } else { 0 };
        self.multiple(
            Span::new(low, all.min(one.high + other.high)),
            low_zeros[0].min(low_zeros[1]),
            bits,
        )
    }

    /// A product or a shift of two unknowns.
    fn product(&mut self, alu: Alu, bits: u32, left: &Number, right: &Number) -> Number {
        let is_signed = |this: &Self, it| {
            alu == Alu::Mul
                && this.try_read(it, bits, false).is_none()
                && this.try_read(it, bits, true).is_some()
        };
        let (first, one) = self.read_bounds(left, bits, alu == Alu::Sar || is_signed(self, left));
        let (second, other) = self.read_bounds(
            right,
            if alu.is_shift() { bits.ilog2() } else { bits },
            is_signed(self, right),
        );
        let corner = |first: i128, second: i128| match alu {
            Alu::Mul => first.checked_mul(second).filter(|it| it.unsigned_abs() < 1 << 100),
            Alu::MulHigh => Some(Alu::MulHigh.apply(bits, word(first), word(second)).into()),
            Alu::Shl => first.checked_mul(1 << second).filter(|&it| it < 1 << 100),
            Alu::Shr | Alu::Sar => Some(first >> second),
            _ => None,
        };
        let corners = itertools::iproduct!([one.low, one.high], [other.low, other.high]);
        let corners: Option<Vec<_>> =
            corners.map(|(first, second)| corner(first, second).map(Span::at)).collect();
        let span = corners.and_then(|it| it.into_iter().reduce(Span::hull)).unwrap_or(Span::ALL);
        let low_zeros = match alu {
            Alu::Mul => zeros(&first) + zeros(&second),
            Alu::Shl => zeros(&first),
            _ => 0,
        };
        self.multiple(span, low_zeros, bits)
    }

    /// `value & (value - 1)`. It has one more zero at its end, which bounds a loop over set bits.
    pub fn without_lowest_bit(&mut self, value: &Number, bits: u32) -> Number {
        let (form, span) = self.read_bounds(value, bits, false);
        self.multiple(Span::new(0, (span.high - 1).max(0)), zeros(&form) + 1, bits)
    }

    pub fn unary(&mut self, unary: Unary, bits: u32, value: &Number) -> Number {
        if let Some(value) = self.constant(value) {
            return unary.apply(bits, value).into();
        } else if let Unary::Extend(from) = unary {
            let form = self.read(value, from, true);
            return self.wrapped(Some(form), bits);
        } else if unary == Unary::SwapBytes {
            return self.any(bits);
        }
        let Span { low, high } = self.read_bounds(value, bits, false).1;
        let [lowest, highest] =
            [low, high].map(|it| i128::from(Unary::HighestBit.apply(bits, word(it))));
        Number::exact(self.fresh(match unary {
            Unary::HighestBit => Span::new(lowest, highest),
            Unary::LowestBit => Span::new(0, highest),
            _ => Span::new(low.min(1), highest + 1),
        }))
    }

    /// A form that compares with 0 as `left` does with `right`.
    pub fn difference(&mut self, test: Test, bits: u32, left: &Number, right: &Number) -> Form {
        let mut is_signed = test.is_signed();
        if matches!(test, Test::Equal | Test::Unequal) {
            let difference = self.modular(left, bits).minus(&self.modular(right, bits));
            let difference = self.congruent(&difference, bits).unwrap_or(difference);
            match self.rough(&difference).over(1 << bits).map(Span::single) {
                None => return 1.into(),
                Some(Some(wraps)) => return difference.shifted(-(wraps << bits)),
                Some(None) => {
                    is_signed =
                        [left, right].iter().all(|it| self.try_read(it, bits, true).is_some())
                }
            }
        }
        self.read(left, bits, is_signed).minus(&self.read(right, bits, is_signed))
    }

    /// Takes it that `difference` passes the test against 0. `None` if it cannot.
    pub fn assume_test(&mut self, test: Test, difference: &Form) -> Option<()> {
        let (below, above) =
            (|high| Span::new(Span::ALL.low, high), |low| Span::new(low, Span::ALL.high));
        let span = match test {
            Test::Equal => Span::at(0),
            Test::Less { .. } => below(-1),
            Test::AtMost { .. } => below(0),
            Test::Greater { .. } => above(1),
            Test::AtLeast { .. } => above(0),
            Test::Unequal => match self.bounds(difference) {
                Span { low: 0, .. } => above(1),
                Span { high: 0, .. } => below(-1),
                _ => Span::ALL,
            },
        };
        self.assume(difference, span)
    }
}
