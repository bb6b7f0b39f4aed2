// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the function's own memory can hold, whenever any thread reads it.
//!
//! A private variable holds its initial value or one that some store has put there. So a pass over
//! the function that finds no new value for any store has proved those ranges, for any number of
//! calls and in any interleaving. That is how an index that is kept between calls stays in bounds.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use num_integer::Integer;

use super::form::Span;
use super::number::Number;
use super::survey::Survey;
use super::system::System;
use crate::ir::arithmetic::{signed, word};
use crate::ir::{Var, mask};
use crate::memory::{Memory, ObjectId};

const GROWTHS_MAX: usize = 16;

/// Where an access can start: from `first` to `last`, in steps.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    pub object: ObjectId,
    pub first: u32,
    pub last: u32,
    pub stride: u32,
    pub size: u32,
}

/// The range of a value as an unsigned integer, and as a signed one.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Values([Span; 2]);

#[derive(Clone, PartialEq)]
struct Store {
    place: Place,
    values: Values,
    /// The bytes of its object that it is meant for.
    extent: Range<i64>,
}

#[derive(Default)]
pub struct Contents {
    /// Otherwise all but constants may hold anything.
    pub follows_stores: bool,
    /// Whether that could have made a difference.
    pub is_wanted: bool,
    stores: BTreeMap<(ObjectId, Var), Store>,
    /// The same as the last pass left them.
    before: BTreeMap<(ObjectId, Var), Store>,
    /// In how many passes the range of each store has grown.
    growths: HashMap<Var, usize>,
    initial: HashMap<Place, Values>,
}

impl Values {
    fn any(size: u32) -> Self {
        Self([false, true].map(|is_signed| Span::of_type(8 * size, is_signed)))
    }

    fn only(value: u64, size: u32) -> Self {
        Self([Span::at((value & mask(8 * size)).into()), Span::at(signed(value, 8 * size).into())])
    }

    fn hull(self, other: Self) -> Self {
        Self([0, 1].map(|it| self.0[it].hull(other.0[it])))
    }
}

impl Store {
    /// What a load can see of it. `None` if the two never meet.
    fn seen_by(&self, load: Place) -> Option<Values> {
        let (own, step) = (self.place, i64::from(self.place.stride.gcd(&load.stride)));
        let nearest = i64::from(load.first) - i64::from(own.last);
        let farthest = i64::from(load.last) - i64::from(own.first);
        let first = i64::from(load.first) - i64::from(own.first);
        // How far into the store the load can start.
        let starts =
            (1 - i64::from(load.size)).max(nearest)..=(i64::from(own.size) - 1).min(farthest);
        let seen = starts
            .filter(|it| (it - first).checked_rem(step).unwrap_or(it - first) == 0)
            .map(|start| {
                let is_within = start >= 0 && start + i64::from(load.size) <= own.size.into();
                match self.values.0[0].single() {
                    Some(value) if is_within => Values::only(word(value >> (8 * start)), load.size),
                    _ if is_within && load.size == own.size => self.values,
                    _ => Values::any(load.size),
                }
            });
        seen.reduce(Values::hull)
    }
}

impl Contents {
    pub fn load(&mut self, memory: &Memory, system: &mut System, place: Place) -> Number {
        let (object, Place { first, last, stride, size, .. }) =
            (&memory.objects[place.object], place);
        // An access that crosses a cache line may see parts of two values.
        let is_whole = object.is_local() || (first | stride).is_multiple_of(size);
        self.is_wanted |= object.is_private() && !object.is_constant();
        if !(object.is_constant() || object.is_private() && self.follows_stores && is_whole) {
            return system.any(8 * size);
        }
        let initial = (!object.is_local()).then(|| {
            *self.initial.entry(place).or_insert_with(|| {
                let starts = (first..=last).step_by(stride.max(1) as usize);
                system.counters.spend(starts.size_hint().0 / 16);
                let values = starts.filter_map(|it| memory.initial(place.object, it.into(), size));
                values
                    .map(|it| Values::only(it, size))
                    .reduce(Values::hull)
                    .unwrap_or(Values::any(size))
            })
        });
        let stores = self.stores.range((place.object, 0)..(place.object + 1, 0));
        let all = stores.filter_map(|it| it.1.seen_by(place)).chain(initial).reduce(Values::hull);
        let Values([unsigned, signed]) = all.unwrap_or(Values::any(size));
        let span = if signed.width() < unsigned.width() { signed } else { unsigned };
        Number { form: system.fresh(span), bits: 8 * size }
    }

    /// `var` names the instruction. `value` is `None` if it can be anything.
    pub fn store(
        &mut self,
        system: &System,
        var: Var,
        place: Place,
        extent: Range<i64>,
        value: Option<&Number>,
    ) {
        let range = |is_signed| {
            let all = Span::of_type(8 * place.size, is_signed);
            let form = value.and_then(|it| system.try_read(it, 8 * place.size, is_signed));
            form.and_then(|it| system.bounds(&it).meet(all)).unwrap_or(all)
        };
        let values = Values([false, true].map(range));
        let it = self.stores.entry((place.object, var)).or_insert(Store {
            place,
            values,
            extent: extent.clone(),
        });
        it.place.stride =
            it.place.stride.gcd(&place.stride).gcd(&it.place.first.abs_diff(place.first));
        (it.place.first, it.place.last) =
            (it.place.first.min(place.first), it.place.last.max(place.last));
        it.extent = it.extent.start.min(extent.start)..it.extent.end.max(extent.end);
        it.values = it.values.hull(values);
    }

    /// Ends a pass, and says whether it found nothing new. A range that feeds itself, or keeps
    /// growing, is taken to grow up to the next number that the function mentions.
    pub fn settle(&mut self, survey: &Survey<'_>) -> bool {
        let limits = &survey.limits;
        let is_settled = self.stores == self.before;
        for (key, Store { place, values, extent }) in &mut self.stores {
            let Some(old) = self.before.get(key) else { continue };
            let stride = i64::from(place.stride.max(1));
            let steps = |room: i64| u32::try_from(room / stride * stride).unwrap_or(0);
            if (place.first, place.last) != (old.place.first, old.place.last) {
                place.first -= steps(i64::from(place.first) - extent.start);
                place.last += steps(extent.end - i64::from(place.last + place.size));
            }
            let growths = self.growths.entry(key.1).or_default();
            *growths += usize::from(*values != old.values);
            if *values == old.values || *growths <= GROWTHS_MAX && !survey.feeds_itself(key.1) {
                continue;
            }
            for ((span, old), all) in
                values.0.iter_mut().zip(old.values.0).zip(Values::any(place.size).0)
            {
                if span.high > old.high {
                    span.high =
                        limits.range(span.high..).next().map_or(all.high, |&it| it.min(all.high));
                }
                if span.low < old.low {
                    span.low = limits
                        .range(..=span.low)
                        .next_back()
                        .map_or(all.low, |&it| it.max(all.low));
                }
            }
        }
        self.before.clone_from(&self.stores);
        is_settled
    }
}
