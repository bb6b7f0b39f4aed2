// SPDX-License-Identifier: MIT OR Apache-2.0

//! The rules for memory.

use std::rc::Rc;

use num_integer::Integer;

use super::contents::Place;
use super::form::{Form, Span};
use super::number::Number;
use super::state::{Pointer, State, Value};
use super::{Explorer, Target};
use crate::error::{Flaw, flaw};
use crate::ir::{Access, Alu, Atomic, Operand, Var};
use crate::memory::Kind;
use crate::source::Line;
use crate::terms::Permission;

/// The most pointers that a load from a table is followed for.
const CHOICES_MAX: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Intent {
    Read,
    Write,
    Atomic,
}

/// An access that is in bounds.
struct Found {
    pointer: Rc<Pointer>,
    offset: Form,
    place: Place,
}

impl Explorer<'_> {
    /// Demands that `size` bytes at the pointer be within its object and its arrays. Gives its offset.
    /// `operand` is what it was computed from.
    fn bound(
        &self,
        state: &mut State,
        pointer: &Pointer,
        size: &Form,
        writes: bool,
        operand: Operand,
    ) -> Result<Form, Flaw> {
        let object = &self.memory.objects[pointer.object];
        if writes && !object.is_writable {
            return Err(flaw!(
                ReadOnly,
                "it writes to {}, which it may only read; write to a copy",
                object.title
            ));
        }
        let whole = (Form::default(), object.size);
        let mut offset = Form::default();
        for ((start, room), part) in
            pointer.arrays.iter().rev().map(|it| (it, "an array in ")).chain([(&whole, "")])
        {
            offset = state.system.read(&Number::exact(pointer.offset.minus(start)), 64, true);
            let (end, system) = (offset.plus(size), &state.system);
            let fits = |reach: Span| Span::new(0, (*room).into()).covers(reach);
            if fits(system.rough(&offset).hull(system.rough(&end))) {
                continue;
            }
            let reach = Span::new(system.bounds(&offset).low, system.bounds(&end).high);
            if !fits(reach) {
                let name = format!("{part}{}", object.title);
                return Err(self.out_of_bounds(
                    if writes { "write" } else { "read" },
                    &name,
                    *room,
                    reach,
                    operand,
                ));
            }
        }
        Ok(offset)
    }

    fn tested_reload(&self, operand: Operand) -> Option<Line> {
        self.survey.tested_reload(operand, &self.graph.order[..self.graph.place[self.label]])
    }

    fn out_of_bounds(
        &self,
        verb: &str,
        name: &str,
        size: u32,
        reach: Span,
        operand: Operand,
    ) -> Flaw {
        if let Some(line) = self.tested_reload(operand) {
            let line =
                self.lines.place(line).line.map(|it| format!(" on line {it}")).unwrap_or_default();
            return flaw!(
                SecondRead,
                "it may {verb} outside {name}: the index was read{line} and checked, but is read \
                 again, and may have changed; read it once, into a local variable"
            );
        }
        let bytes = match reach.width() {
            1 => format!("byte {} of", reach.low),
            ..0x4000_0000 => format!("bytes {} to {} of", reach.low, reach.high - 1),
            _ => "far outside".into(),
        };
        flaw!(
            Bounds,
            "it may {verb} {bytes} {name}, which has {size} bytes; check the index or the length first"
        )
    }

    pub(super) fn probe(
        &self,
        state: &mut State,
        pointer: Operand,
        size: Operand,
        writes: bool,
    ) -> Result<(), Flaw> {
        let length = state.number(size)?;
        let length = state.system.read(&length, 64, false);
        if state.system.rough(&length).high > 0 {
            let suspect = if self.tested_reload(size).is_some() { size } else { pointer };
            self.bound(state, &*state.pointer(pointer)?, &length, writes, suspect)?;
        }
        Ok(())
    }

    fn find(
        &mut self,
        state: &mut State,
        var: Var,
        access: &Access,
        intent: Intent,
    ) -> Result<Found, Flaw> {
        let mut pointer = match access.object {
            Some(object) => {
                let index = state.number(access.index)?;
                let index = state.system.read(&index, 64, true);
                Pointer::to(object, index.times(access.scale.into()).expect("it is tame"))
            }
            None => Rc::unwrap_or_clone(state.pointer(access.index)?),
        };
        pointer.offset = pointer.offset.shifted(access.offset.into());
        let size = access.size;
        let offset = self.bound(
            state,
            &pointer,
            &i128::from(size).into(),
            intent != Intent::Read,
            access.index,
        )?;
        let (object, offset) =
            (&self.memory.objects[pointer.object], state.system.simplified(&offset));
        // The compiled code takes the index to be as small as the offset makes it look.
        if access.object.is_some() && offset != state.system.simplified(&pointer.offset) {
            return Err(self.out_of_bounds(
                "reach",
                &object.title,
                object.size,
                Span::ALL,
                access.index,
            ));
        }
        let (stride, all) = (offset.stride().max(1), Span::new(0, (object.size - size).into()));
        let span = state.system.bounds(&offset).meet(all).unwrap_or(all);
        let steps = span.plus(Span::at(-offset.constant)).over(stride);
        let ends = steps
            .map_or([span.low; 2], |it| [it.low, it.high].map(|it| it * stride + offset.constant));
        let [first, last] = ends.map(|it| u32::try_from(it).expect("it is in the object"));
        let stride = if first == last { 0 } else { u32::try_from(stride).expect("so is a step") };
        let place = Place { object: pointer.object, first, last, stride, size };

        if self.memory.kind(place.object) == Kind::Mmio {
            self.check_register(place, intent)?;
        } else if intent == Intent::Atomic && !first.gcd(&stride).is_multiple_of(size) {
            // A locked access across cache lines stalls every CPU, or traps.
            return Err(flaw!(
                Atomic,
                "it may not be aligned to its {size} bytes; use a variable that is not packed"
            ));
        }
        let (id, region) = (place.object, object.region);
        let (first, last) = (object.start + first, object.start + last);
        let target = self.found.targets.entry(var).or_insert(Target { id, region, first, last });
        if target.region != region {
            self.found.mixed.insert(var, if region > target.region { id } else { target.id });
        }
        (target.first, target.last) = (target.first.min(first), target.last.max(last));
        Ok(Found { pointer: pointer.into(), offset, place })
    }

    fn check_register(&self, place: Place, intent: Intent) -> Result<(), Flaw> {
        let region = &self.memory.regions[self.memory.objects[place.object].region];
        let (name, Place { first: offset, size, .. }) = (&region.name, place);
        let (verb, needed) = match intent {
            Intent::Read => ("reads", Permission::Read),
            Intent::Write => ("writes", Permission::Write),
            Intent::Atomic => {
                return Err(flaw!(
                    Mmio,
                    "`{name}` is MMIO, which has no atomic operations; read and write it"
                ));
            }
        };
        let allows = |offset| {
            let mut registers =
                region.registers.iter().filter(|it| (it.offset, it.width) == (offset, size));
            registers.any(|it| it.access == needed || it.access == Permission::Both)
        };
        if (offset..=place.last).step_by(place.stride.max(1) as usize).all(allows) {
            Ok(())
        } else if offset != place.last {
            Err(flaw!(
                Mmio,
                "`{name}` is MMIO, so each access must be to a known register; check the index first"
            ))
        } else {
            let access = format!("it {verb} {size} bytes at {offset:#x} of `{name}`");
            Err(flaw!(Mmio, "{access}, and no register of the policy allows that; list it there"))
        }
    }

    /// The states after it, each with the value that it has given.
    pub(super) fn load(
        &mut self,
        mut state: State,
        var: Var,
        access: &Access,
    ) -> Result<Vec<(State, Value)>, Flaw> {
        let Found { offset, place, .. } = self.find(&mut state, var, access, Intent::Read)?;
        let (object, Place { first, last, stride, .. }) =
            (&self.memory.objects[place.object], place);
        let starts = (first..=last).step_by(stride.max(1) as usize);
        let parts = if starts.size_hint().0 <= CHOICES_MAX
            && starts.clone().any(|it| object.pointers.contains_key(&it))
        {
            starts.map(|it| [it, it]).collect()
        } else if self.is_thorough
            && first != last
            && self.survey.matters[var]
            && (object.is_constant() || object.is_local())
        {
            // The last element is often a sentinel, such as the 0 that ends a string.
            vec![[first, last - stride], [last, last]]
        } else {
            return Ok(vec![self.read(state, var, place, &offset)?]);
        };
        let parts = parts.into_iter().filter_map(|[first, last]| {
            let mut state = state.clone();
            state.system.assume(&offset, Span::new(first.into(), last.into()))?;
            Some(self.read(state, var, Place { first, last, ..place }, &offset))
        });
        parts.collect()
    }

    fn read(
        &mut self,
        mut state: State,
        var: Var,
        place: Place,
        offset: &Form,
    ) -> Result<(State, Value), Flaw> {
        let object = &self.memory.objects[place.object];
        let known = match object.pointers.get(&place.first) {
            Some(&(to, offset)) if (place.last, place.size) == (place.first, 8) => {
                Some(Pointer::to(to, i128::from(offset).into()).into())
            }
            _ if object.is_local() => state.load_local(object, place, offset)?,
            _ => None,
        };
        let value = known.unwrap_or_else(|| match self.survey.matters[var] {
            true => Value::Number(self.contents.load(self.memory, &mut state.system, place)),
            false => Value::Unknown,
        });
        Ok((state, value))
    }

    pub(super) fn store(
        &mut self,
        state: &mut State,
        var: Var,
        access: &Access,
        value: Operand,
    ) -> Result<(), Flaw> {
        let found = self.find(state, var, access, Intent::Write)?;
        let Place { object, first, last, size, .. } = found.place;
        if !self.memory.objects[object].is_local() || first != last || size < 8 {
            state.demand_number(value, "puts a pointer in memory")?;
        }
        let value = state.value(value)?;
        self.note_store(state, var, access, &found, value);
        Ok(())
    }

    fn note_store(
        &mut self,
        state: &mut State,
        var: Var,
        access: &Access,
        found: &Found,
        value: Value,
    ) {
        let (place, object) = (found.place, &self.memory.objects[found.place.object]);
        if self.contents.follows_stores && object.is_private() {
            let array = found.pointer.arrays.iter().find_map(|(start, size)| {
                let start = i64::try_from(start.single()?).ok()?;
                Some(start..start.saturating_add((*size).into()))
            });
            let extent = array.unwrap_or(access.extent.clone());
            let extent = extent.start.max(0)..extent.end.min(object.size.into());
            let number = if let Value::Number(it) = &value {
                Some(it).filter(|_| self.survey.matters[var])
            } else {
                None
            };
            self.contents.store(&state.system, var, place, extent, number);
        }
        if object.is_local() {
            let is_kept = self.survey.matters[var] || matches!(value, Value::Pointer(_));
            state.store_local(
                object,
                place,
                &found.offset,
                if is_kept { value } else { Value::Unknown },
            );
        }
    }

    pub(super) fn atomic(
        &mut self,
        state: &mut State,
        var: Var,
        atomic: Atomic,
        access: &Access,
        value: Operand,
    ) -> Result<Value, Flaw> {
        let found = self.find(state, var, access, Intent::Atomic)?;
        let object = &self.memory.objects[found.place.object];
        state.demand_number(value, "puts a pointer in memory")?;
        if object.is_local() {
            state.load_local(object, found.place, &found.offset)?;
        }
        let mut old = self.contents.load(self.memory, &mut state.system, found.place);
        let new = match atomic {
            Atomic::Apply(Alu::And | Alu::Or | Alu::Xor) if self.survey.uses[var] > 0 => {
                return Err(flaw!(
                    Atomic,
                    "x86 gives the old value of an atomic AND, OR or XOR only for one bit, as in \
                     `__sync_fetch_and_or(p, 1ul << n) & 1ul << n`; otherwise use a compare-and-swap"
                ));
            }
            Atomic::Apply(_) => Value::Unknown,
            Atomic::Bit(_) => {
                old = state.system.any(1);
                Value::Unknown
            }
            Atomic::ExchangeIf(expected) => state
                .demand_number(expected, "compares a pointer with memory")
                .map(|()| state.get(value))?,
            Atomic::Exchange => state.get(value),
        };
        // What a local variable holds now is one of two values.
        self.note_store(
            state,
            var,
            access,
            &found,
            if object.is_local() { Value::Unknown } else { new },
        );
        Ok(Value::Number(old))
    }
}
