// SPDX-License-Identifier: MIT OR Apache-2.0

//! Values that are fetched twice from memory that the process can write.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::bytes;
use crate::flow::mask;
use crate::{Analysis, Field, Origin, Place};

/// Of the comparisons that have seen the value, so many suggest new ones.
const COMPARISONS_MAX: usize = 3;

/// Two fetches with bytes in common, both of which have an effect.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DoubleFetch {
    /// The addresses of the two instructions.
    pub instructions: [u64; 2],
    /// The second fetch.
    pub second: Field,
    /// Where that is from.
    pub address: u64,
    /// Whether the code seems to expect a change: it polls, compares the two values, uses an atomic
    /// instruction, or reads what it has written. That is a defect only if a change does harm.
    pub is_deliberate: bool,
    /// What the process might put there in between.
    pub values: Vec<u64>,
    /// The start of a sentence.
    pub description: String,
    /// The second fetch, and then the first.
    pub places: Vec<Place>,
}

impl Analysis<'_> {
    /// One for each pair of instructions.
    pub fn double_fetches(&self) -> Vec<DoubleFetch> {
        let fields = &self.flow.fields;
        let bytes_of = |field: &Field| match field.origin {
            Origin::Shared(address) => address..address.saturating_add(field.size.into()),
            Origin::Argument(_) => 0..0,
        };
        if fields.iter().flat_map(bytes_of).all_unique() && !fields.iter().any(|it| it.is_read_back)
        {
            return Vec::new();
        }
        let sources = self.flow.sources.of(self.flow.used.iter().copied());
        let used = sources.filter_map(|source| match source {
            crate::flow::Source::Input { field, byte } => {
                Some((field, bytes_of(&fields[field]).nth(byte)?))
            }
            _ => None,
        });
        let (mut first_fetch, mut pairs) = (HashMap::new(), Vec::new());
        for (second, address) in used.sorted() {
            match *first_fetch.entry(address).or_insert(second) {
                first if first != second || fields[second].is_read_back => {
                    pairs.push([first, second])
                }
                _ => {}
            }
        }
        let instructions =
            |pair: &[usize; 2]| pair.map(|field| self.trace.steps[fields[field].step].rip);
        let pairs = pairs.into_iter().unique_by(instructions);
        pairs.filter_map(|pair| self.double_fetch(pair, instructions(&pair))).collect()
    }

    fn double_fetch(&self, pair: [usize; 2], instructions: [u64; 2]) -> Option<DoubleFetch> {
        let [first, second] = pair.map(|field| self.flow.fields[field]);
        let Origin::Shared(address) = second.origin else { return None };
        let offset = address - self.surroundings.region(address)?.start.0;
        let what = format!("{} at offset {offset} of a shared region", bytes(second.size.into()));
        let mut places = self.places(second.step, "fetches it again here");
        let description = if pair[0] == pair[1] {
            format!("the call writes {what} and reads the value back")
        } else {
            places.extend(self.places(first.step, "fetches it first here"));
            format!("the call fetches {what} twice")
        };

        let seen_by = |side: &crate::flow::Value| {
            let fields: HashSet<_> = self.flow.sources.fields(side.sources).collect();
            pair.map(|field| fields.contains(&field))
        };
        let later = self.flow.comparisons.iter().filter(|it| it.step >= first.step).take(256);
        let later = later.map(|it| (&it.sides, it.sides.each_ref().map(seen_by))).collect_vec();
        let are_compared = later.iter().any(|(_, seen)| {
            matches!(seen, [[true, false], [false, true]] | [[false, true], [true, false]])
        });
        let limits = later.iter().filter_map(|(sides, seen)| {
            let side = seen.iter().position(|it| it.contains(&true))?;
            Some(sides[1 - side].number)
        });
        let limits = limits.unique().take(COMPARISONS_MAX).flat_map(|it| [it.wrapping_add(1), it]);
        let (old, all) = (second.value, mask(second.size.into()));
        let others =
            [old.wrapping_add(1), 0, all, all >> 1, old ^ 0xff, 0x1000, old.wrapping_sub(1)];
        let values =
            limits.chain(others).map(|it| it & all).filter(|&it| it != old).unique().collect();

        let decoded = |step: usize| &self.function.code[&self.trace.steps[step].rip];
        let position = |step| {
            self.call_chain(step)
                .map(|at| (self.function.lines(at), self.function.debug.is_none().then_some(at)))
                .collect_vec()
        };
        let is_deliberate = are_compared
            || second.is_read_back
            || decoded(second.step).is_atomic()
            || position(first.step) == position(second.step)
            || (first.step..second.step).any(|step| decoded(step).is_wait());
        Some(DoubleFetch {
            instructions,
            second,
            address,
            is_deliberate,
            values,
            description,
            places,
        })
    }
}
