// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which input would make the two sides of a comparison equal.
//!
//! These are guesses from the data flow, and no solver's answers. The fuzzer tries them all.

use itertools::Itertools;

use crate::flow::{Source, Value, mask};
use crate::{Analysis, Field};

/// Of the fields behind one side, so many are tried: the latest, as the end of a checksum would be.
const FIELDS_MAX: usize = 3;

/// Some fields with new values.
pub type Change = Vec<Field>;

impl Analysis<'_> {
    /// First large values for the last indexes. The latest comparisons come next, since they are
    /// nearest to code that has not run yet.
    pub fn changes(&self) -> impl Iterator<Item = Change> {
        let pairs = self.flow.comparisons.iter().rev().flat_map(|it| {
            let [left, right] = &it.sides;
            [(left, right.number), (right, left.number)]
        });
        let targets = pairs
            .flat_map(|(side, other)| [0, 1, -1].map(|by| (side, other.wrapping_add_signed(by))));
        let changes =
            targets.flat_map(|(side, target)| self.make_equal(side, target & mask(side.size)));
        let indexes = self
            .flow
            .accesses
            .iter()
            .rev()
            .flat_map(|it| self.flow.sources.fields([it.sources]).take(FIELDS_MAX));
        let extremes = indexes
            .unique()
            .take(FIELDS_MAX)
            .map(|field| self.flow.fields[field])
            .flat_map(|field| {
                [0, 1].map(|shift| vec![Field { value: mask(field.size.into()) >> shift, ..field }])
            });
        extremes.chain(changes).unique()
    }

    /// The numbers that the call has compared with, other than addresses.
    pub fn operands(&self) -> impl Iterator<Item = u64> {
        let sides = self.flow.comparisons.iter().flat_map(|it| &it.sides);
        sides
            .filter(|side| side.form.is_constant() || side.sources == Value::default().sources)
            .map(|side| side.number)
    }

    /// What repairs a test that `model` has passed and this call has failed, such as that of a
    /// checksum after a change of the data.
    pub fn repair(&self, model: &Self) -> Option<Change> {
        let pairs = self.flow.comparisons.iter().zip(&model.flow.comparisons);
        let mut pairs = pairs.take_while(|(own, old)| {
            self.trace.steps[own.step].rip == model.trace.steps[old.step].rip
        });
        let is_equal = |sides: &[Value; 2]| sides[0].number == sides[1].number;
        let (own, _) = pairs.find(|(own, old)| is_equal(&old.sides) && !is_equal(&own.sides))?;
        let [left, right] = &own.sides;
        let mut sides = [(left, right), (right, left)]
            .into_iter()
            .filter(|(_, other)| !other.form.is_constant());
        sides.find_map(|(side, other)| self.substitute(side, other.number))
    }

    /// Whether the call has passed a test of a field against something computed from other fields.
    pub fn has_checksum(&self) -> bool {
        self.flow.comparisons.iter().any(|it| {
            let [left, right] = &it.sides;
            let is_checksum = |stored, computed: &Value| {
                self.substitute(stored, 0).is_some()
                    && self.flow.sources.fields(computed.sources).unique().nth(1).is_some()
            };
            left.number == right.number && (is_checksum(left, right) || is_checksum(right, left))
        })
    }

    fn make_equal(&self, side: &Value, target: u64) -> Vec<Change> {
        if side.number == target {
            return Vec::new();
        }
        if let Some(change) = self.substitute(side, target) {
            return vec![change];
        }
        let fields = self.flow.sources.fields(side.sources).unique().take(FIELDS_MAX);
        let changes = fields.map(|field| self.flow.fields[field]).flat_map(|field| {
            let values = guesses(field.value, side, target).into_iter();
            values.map(move |value| vec![Field { value: value & mask(field.size.into()), ..field }])
        });
        changes.collect()
    }

    /// For a value whose bytes are those of the input, in whatever order.
    fn substitute(&self, side: &Value, target: u64) -> Option<Change> {
        let mut changed: Vec<(usize, Field)> = Vec::new();
        for (index, &node) in
            side.sources.iter().enumerate().filter(|(_, it)| **it != Default::default())
        {
            let Source::Input { field, byte } = self.flow.sources.only(node)? else { return None };
            let original = self.flow.fields[field];
            if original.value.to_le_bytes()[byte] != side.number.to_le_bytes()[index] {
                return None;
            }
            if !changed.iter().any(|(known, _)| *known == field) {
                changed.push((field, original));
            }
            let (_, entry) = changed.iter_mut().find(|(known, _)| *known == field)?;
            let mut bytes = entry.value.to_le_bytes();
            bytes[byte] = target.to_le_bytes()[index];
            entry.value = u64::from_le_bytes(bytes);
        }
        // A sum carries its lowest byte into all the others.
        let is_spread = side
            .sources
            .iter()
            .filter(|it| **it != Default::default())
            .duplicates()
            .next()
            .is_some();
        (!changed.is_empty() && !is_spread)
            .then(|| changed.into_iter().map(|(_, field)| field).collect())
    }
}

/// Values of a field that is `old` now, for each common way in which `side` may have come from it.
fn guesses(old: u64, side: &Value, target: u64) -> Vec<u64> {
    let (now, unused) = (side.number, 64 - 8 * side.size);
    let distance = ((target.wrapping_sub(now) << unused).cast_signed() >> unused).cast_unsigned();
    let mut values =
        vec![old.wrapping_add(distance), old.wrapping_sub(distance), old ^ now ^ target, target];
    // Some bits of it, shifted down. If they are all 0, that could be anywhere.
    let width = u64::MAX >> (now | target | 1).leading_zeros();
    let shifts = (1..64).filter(|shift| (old >> shift ^ now) & width == 0);
    values.extend(
        shifts
            .filter(|shift| now != 0 || shift % 4 == 0)
            .map(|shift| old ^ (now ^ target) << shift),
    );
    for term in side.form.terms.iter().filter(|it| (it.value ^ old) & mask(side.size.min(4)) == 0) {
        values.extend(
            distance.cast_signed().checked_div(term.factor).map(|it| old.wrapping_add_signed(it)),
        );
        values.extend(
            inverse(term.factor.cast_unsigned())
                .map(|it| old.wrapping_add(distance.wrapping_mul(it))),
        );
    }
    values
}

/// Modulo 2⁶⁴, by Newton's method.
fn inverse(odd: u64) -> Option<u64> {
    let improve = |guess: u64, _| guess.wrapping_mul(2_u64.wrapping_sub(odd.wrapping_mul(guess)));
    (odd % 2 == 1).then(|| (0..5).fold(odd, improve))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flow::{Atom, Form};

    #[test]
    fn common_arithmetic_is_inverted() {
        type Arithmetic = fn(u64) -> u64;
        let functions: [(Arithmetic, i64); 5] = [
            (|x| x + 0x1234, 1),
            (|x| 9000 - x, 0),
            (|x| x ^ 0x5a5a_5a5a, 0),
            (|x| x >> 12 & 0xffff, 0),
            (|x| x.wrapping_mul(0x9e37_79b1), 0x9e37_79b1),
        ];
        for (index, (function, factor)) in functions.into_iter().enumerate() {
            let form = Form::of(Atom::Variable(0), 0x1007).times(factor);
            let side = Value { form, ..Value::constant(function(0x1007), 4) };
            let is_solution = |x: u64| function(x & mask(4)) & mask(4) == 0x0abc;
            let small =
                guesses(0x1007, &side, 0x0abc).into_iter().filter(|x| index != 1 || *x <= 9000);
            assert!(small.into_iter().any(is_solution), "{index}");
        }
    }
}
