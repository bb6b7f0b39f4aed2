// SPDX-License-Identifier: MIT OR Apache-2.0

//! Makes a new input from an old one.

use rand_pcg::Pcg64Mcg;
use rand_pcg::rand_core::Rng;

use crate::{FUEL_MAX, Input, Op, Span};

/// Seeded chance.
pub struct Dice(Pcg64Mcg);

impl Dice {
    /// The same seed gives the same throws.
    pub fn new(seed: u64) -> Self {
        Self(Pcg64Mcg::new(u128::from(seed) << 64 | u128::from(!seed) << 1))
    }

    /// Any number.
    pub fn number(&mut self) -> u64 {
        self.0.next_u64()
    }

    /// A number below `limit`, or else 0.
    pub fn below(&mut self, limit: usize) -> usize {
        ((u128::from(self.number()) * limit as u128) >> 64).try_into().unwrap_or_default()
    }

    /// One of `items`, if there are any.
    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> Option<&'a T> {
        items.get(self.below(items.len()))
    }

    /// A number of up to `bits` bits, with each length as likely as any other.
    fn magnitude(&mut self, bits: usize) -> u64 {
        self.number() >> (63 - self.below(bits))
    }

    /// A position in an input: the last as often as all others, since that is what is new in it.
    fn position(&mut self, length: usize) -> usize {
        self.below(2 * length).min(length.saturating_sub(1))
    }
}

/// What is known of the functions.
pub struct Hints<'a> {
    /// Memory that the process can write.
    pub shared: &'a [Span],
    /// The places there that functions read.
    pub fields: &'a [Span],
    /// Numbers that they compare with.
    pub dictionary: &'a [u64],
    /// Another input, to take operations from.
    pub donor: &'a [Op],
}

/// Changes `input` in one to four ways. `contents` gives what a field holds in the baseline.
pub fn mutate(input: &mut Input, dice: &mut Dice, hints: &Hints, contents: impl Fn(Span) -> u64) {
    for _ in 0..1 << dice.below(3) {
        let (at, anywhere) = (dice.position(input.len()), dice.below(input.len()));
        let Some(op) = input.get_mut(at) else { return };
        match dice.below(16) {
            0..=4 if !hints.shared.is_empty() => {
                if let Some(field) = field(dice, hints) {
                    let (size, value) = (field.size.to_le_bytes()[0], contents(field));
                    input.insert(
                        at,
                        Op::store(field.offset.into(), size, tweak(value, dice, hints)),
                    );
                }
            }
            5 => {
                op.repeat = repeat(op.repeat, dice, hints);
                op.counting = (dice.number() & dice.number() & 15).to_le_bytes()[0];
            }
            6 => {
                let copy = *op;
                input.insert(anywhere, copy);
            }
            7 if at != anywhere => input.remove(at.min(anywhere)),
            8 => hints.donor.iter().rev().for_each(|&op| input.insert(0, op)),
            9 => hints.donor.last().into_iter().for_each(|&op| input.push(op)),
            _ => {
                // Most functions take fewer than four arguments.
                let index = if op.is_call() { dice.below(4).min(dice.below(4)) } else { 0 };
                op.values[index] = tweak(op.values[index], dice, hints);
            }
        }
    }
}

/// Mostly a known field, and now and then any word or byte.
fn field(dice: &mut Dice, hints: &Hints) -> Option<Span> {
    let known = dice.pick(hints.fields).filter(|_| dice.below(8) > 0).copied();
    let field = known.or_else(|| {
        let (region, size) = (dice.pick(hints.shared)?, 1 << dice.below(4));
        let offset = u32::try_from(dice.magnitude(24)).ok()? % region.size.max(1) / size * size;
        Some(Span { offset: region.offset + offset, size })
    });
    field.filter(|&field| hints.shared.iter().any(|region| region.covers(field)))
}

fn tweak(value: u64, dice: &mut Dice, hints: &Hints) -> u64 {
    let nudge =
        |dice: &mut Dice, value: u64| value.wrapping_add(dice.below(3) as u64).wrapping_sub(1);
    match dice.below(10) {
        0 => value ^ 1 << dice.below(64).min(dice.below(64)),
        1 => value.wrapping_add(1 + dice.magnitude(5)),
        2 => value.wrapping_sub(1 + dice.magnitude(5)),
        3 => value ^ (dice.number() & 0xff) << (8 * dice.below(8)),
        4 => dice.magnitude(12),
        5 => dice.magnitude(64),
        6 => !dice.magnitude(16) >> (32 * dice.below(2)),
        7 => {
            let power = 1 << dice.below(64);
            nudge(dice, power)
        }
        _ => {
            let known = dice.pick(hints.dictionary).copied().unwrap_or_default();
            nudge(dice, known)
        }
    }
}

fn repeat(count: u32, dice: &mut Dice, hints: &Hints) -> u32 {
    let count = match dice.below(4) {
        0 => u64::from(count) + 1,
        1 => u64::from(count) * 2,
        2 => dice.magnitude(6),
        _ => tweak(count.into(), dice, hints),
    };
    u32::try_from(count % (FUEL_MAX / 2)).unwrap_or_default().max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mutants_end_with_a_call_and_store_only_where_the_process_can() {
        let (shared, stale) = (Span { offset: 0x2000, size: 20 }, Span { offset: 0x5000, size: 4 });
        let donor = [Op::store(0x2000, 4, 7), Op::call(1, [0; 4])];
        let hints = Hints { shared: &[shared], fields: &[stale], dictionary: &[77], donor: &donor };
        let (mut input, mut dice) = (Input::new(Op::default()), Dice::new(1));
        let mut has_reached = [false; 3];
        for round in 0..20_000 {
            if round % 100 == 0 {
                input.assign(&[Op::call(0, [1, 2, 3, 4])]);
            }
            mutate(&mut input, &mut dice, &hints, |_| 0);
            assert!(input.last().unwrap().is_call() && input.iter().all(|op| op.repeat > 0));
            for store in input.iter().filter(|op| !op.is_call()) {
                let offset = store.values[1].try_into().unwrap();
                assert!(shared.covers(Span { offset, size: store.size.into() }));
            }
            has_reached[0] |= input.len() == crate::OPS_MAX;
            has_reached[1] |= input.iter().any(|op| op.values[3] == 78);
            has_reached[2] |= input.iter().any(|op| op.values[1] == 0x2013);
        }
        assert_eq!(has_reached, [true; 3]);
    }
}
