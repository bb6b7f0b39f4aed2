// SPDX-License-Identifier: MIT OR Apache-2.0

//! What is known about the local variables that are in memory.

use std::rc::Rc;

use super::contents::Place;
use super::form::{Form, Span};
use super::merge::stride;
use super::number::Number;
use super::state::{Slot, State, Value};
use crate::error::{Flaw, flaw};
use crate::memory::{Object, ObjectId};

/// Of numbers. Pointers are always kept.
const CELLS_MAX: usize = 32;

pub fn unset(object: &Object) -> Flaw {
    flaw!(
        Uninitialised,
        "it may read {} before that is set; initialise it where it is declared",
        object.title
    )
}

/// The bytes of the frame that an access can touch.
fn bytes(object: &Object, place: Place) -> std::ops::Range<usize> {
    (object.start + place.first) as usize..(object.start + place.last + place.size) as usize
}

impl State {
    fn cells(&self, object: &Object, place: Place) -> impl Iterator<Item = (Slot, &Value)> {
        let (start, end) = (object.start + place.first, object.start + place.last + place.size);
        let near = self.values.range(Slot::Cell(start.saturating_sub(7), 0)..Slot::Cell(end, 0));
        near.map(|(&slot, value)| (slot, value))
            .filter(move |it| matches!(it.0, Slot::Cell(at, size) if at + size > start))
    }

    fn clear_cells(&mut self, object: &Object, place: Place) {
        let slots: Vec<_> = self.cells(object, place).map(|it| it.0).collect();
        slots.iter().for_each(|it| _ = self.values.remove(it));
    }

    /// The end of the prefix that is set, and the start of the suffix.
    fn ends(&mut self, id: ObjectId) -> [Form; 2] {
        [Slot::Prefix(id), Slot::Suffix(id)].map(|slot| match self.values.get(&slot) {
            Some(Value::Number(number)) => self.system.read(number, 64, false),
            _ => self.system.any(64).form,
        })
    }

    fn set_ends(&mut self, id: ObjectId, ends: [Form; 2]) {
        let slots = [Slot::Prefix(id), Slot::Suffix(id)].into_iter();
        self.values.extend(slots.zip(ends.map(|it| Value::Number(Number::exact(it)))));
    }

    fn is_ordered(&self, lesser: &Form, greater: &Form) -> bool {
        let (excess, room) = (lesser.minus(greater), Span::new(Span::ALL.low, 0));
        room.covers(self.system.rough(&excess)) || room.covers(self.system.bounds(&excess))
    }

    fn greater(&mut self, first: Form, second: Form) -> Form {
        if self.is_ordered(&first, &second) {
            return second;
        } else if self.is_ordered(&second, &first) {
            return first;
        }
        let [one, other] = [&first, &second].map(|it| self.system.bounds(it));
        let (span, both) =
            (Span::new(one.low.max(other.low), one.high.max(other.high)), [first, second]);
        let greater = self.system.fresh_strided(span, stride(&both), both[0].constant);
        both.iter().for_each(|it| self.system.at_most(it, &greater));
        greater
    }

    pub fn forget(&mut self, id: ObjectId, object: &Object) {
        let whole = Place { object: id, first: 0, last: 0, stride: 0, size: object.size };
        Rc::make_mut(&mut self.is_set).remove_range(bytes(object, whole));
        self.clear_cells(object, whole);
        self.set_ends(id, [0.into(), i128::from(object.size).into()]);
    }

    /// `None` if all that is known is that the bytes are set.
    pub fn load_local(
        &mut self,
        object: &Object,
        place: Place,
        offset: &Form,
    ) -> Result<Option<Value>, Flaw> {
        if !self.is_set.contains_all_in_range(bytes(object, place)) {
            let [prefix, suffix] = self.ends(place.object);
            if !self.is_ordered(&offset.shifted(place.size.into()), &prefix)
                && !self.is_ordered(&suffix, offset)
            {
                return Err(unset(object));
            }
        }
        let exact = self.values.get(&Slot::Cell(object.start + place.first, place.size));
        if let Some(value) = exact.filter(|_| place.first == place.last) {
            return Ok(Some(value.clone()));
        } else if self.cells(object, place).any(|it| matches!(it.1, Value::Pointer(_))) {
            let what =
                format!("it may read the bytes of a pointer in {} as a number", object.title);
            return Err(flaw!(LeakedPointer, "{what}; keep indexes there instead"));
        }
        Ok(None)
    }

    pub fn store_local(&mut self, object: &Object, place: Place, offset: &Form, value: Value) {
        self.clear_cells(object, place);
        if place.first == place.last {
            Rc::make_mut(&mut self.is_set).insert_range(bytes(object, place));
            let has_room = self.values.range(Slot::Cell(0, 0)..).nth(CELLS_MAX).is_none();
            let value = match value {
                Value::Number(it) if has_room => {
                    Some(Value::Number(Number { bits: it.bits.min(8 * place.size), ..it }))
                }
                Value::Pointer(_) => Some(value),
                _ => None,
            };
            self.values
                .extend(value.map(|it| (Slot::Cell(object.start + place.first, place.size), it)));
        }
        let ([mut prefix, mut suffix], end) =
            (self.ends(place.object), offset.shifted(place.size.into()));
        if self.is_ordered(offset, &prefix) {
            prefix = self.greater(prefix, end.clone());
        }
        if self.is_ordered(offset, &suffix) && self.is_ordered(&suffix, &end) {
            suffix = offset.clone();
        }
        let is_set = |at: i128| {
            let at = u32::try_from(at).ok().filter(|&it| it < object.size);
            at.is_some_and(|it| self.is_set.contains((object.start + it) as usize))
        };
        while prefix.single().is_some_and(is_set) {
            prefix.constant += 1;
        }
        while suffix.single().is_some_and(|it| is_set(it - 1)) {
            suffix.constant -= 1;
        }
        self.set_ends(place.object, [prefix, suffix]);
    }
}
