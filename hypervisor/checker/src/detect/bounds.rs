// SPDX-License-Identifier: MIT OR Apache-2.0

//! Accesses outside the region or the array that they were meant for.

use std::collections::HashSet;

use fclab_probe::{Region, Role};
use iced_x86::{FlowControl, OpAccess};

use super::arrays::{Index, Subject};
use super::bytes;
use crate::code::{is_read, is_written};
use crate::flow::{Atom, Pointee, TrackedAccess};
use crate::{Analysis, Defect, Function, Kind};

/// `FASTCALL_CONSTANTS_SIZE`.
const CONSTANTS_SIZE: u64 = 120;

impl Analysis<'_> {
    pub(super) fn out_of_bounds(&self) -> Vec<Defect> {
        let (mut defects, mut reported) = (Vec::new(), HashSet::new());
        for tracked in &self.flow.accesses {
            let TrackedAccess { step, access, .. } = *tracked;
            let rip = self.trace.steps[step].rip;
            if !reported.contains(&rip)
                && let Some(place) =
                    self.outside_array(tracked).or_else(|| self.outside_region(tracked))
            {
                reported.insert(rip);
                let mut places = self.places(step, &format!("{} here", access.verb()));
                let test =
                    self.last_test(tracked).map(|step| self.places(step, "tests the index here"));
                places.extend(test.into_iter().flatten());
                // The compiler may have merged the access with a sound one from another line.
                let made =
                    self.index_step(tracked).map(|step| self.places(step, "gets the index here"));
                places.extend(made.into_iter().flatten());
                let message =
                    format!("the call {} {} at {place}", access.verb(), bytes(access.size));
                defects.push(Defect { kind: Kind::OutOfBounds, message, places, step });
            }
        }
        defects
    }

    /// The last step of another line that has had a part in the index register of an access, with no
    /// fork since.
    fn index_step(&self, tracked: &TrackedAccess) -> Option<usize> {
        let decoded = |step: usize| self.function.code.get(&self.trace.steps[step].rip);
        let lines = |step: usize| {
            let lines = self.function.lines(self.trace.steps[step].rip);
            Vec::from_iter(lines.into_iter().map(|line| (line.file, line.number)))
        };
        let mut wanted = vec![decoded(tracked.step)?.instruction.memory_index().full_register()];
        // A branch that skips a few instructions joins the other way again.
        let is_join = |rip| {
            self.function.code.range(..rip).next_back().is_some_and(|(_, it)| it.falls_through())
        };
        let is_straight = |&step: &usize| {
            let next = self.trace.steps[step + 1].rip;
            decoded(step).is_some_and(|it| {
                it.instruction.flow_control() != FlowControl::ConditionalBranch
                    || next > it.instruction.next_ip() && is_join(next)
            })
        };
        for step in (0..tracked.step).rev().take_while(is_straight) {
            let used = |is_meant: fn(OpAccess) -> bool| {
                let all = decoded(step).into_iter().flat_map(|it| &it.registers);
                all.filter(move |it| is_meant(it.access())).map(|it| it.register().full_register())
            };
            if used(is_written).any(|it| wanted.contains(&it)) {
                if lines(step) != lines(tracked.step) {
                    return Some(step);
                }
                wanted.retain(|it| !used(is_written).any(|written| written == *it));
                wanted.extend(
                    used(is_read).filter(|_| decoded(step).is_some_and(|it| it.memory.is_empty())),
                );
            }
        }
        None
    }

    /// The last comparison before an access that has looked at what its address is made of.
    fn last_test(&self, tracked: &TrackedAccess) -> Option<usize> {
        let inputs: HashSet<_> = self.flow.sources.fields([tracked.sources]).collect();
        let earlier = self.flow.comparisons.iter().rev().filter(|it| it.step < tracked.step);
        let is_index = |atom| !matches!(atom, Atom::Pointer { .. });
        let test = earlier.take(64).find(|comparison| {
            comparison.sides.iter().any(|side| {
                let mut terms = side.form.terms.iter().filter(|it| is_index(it.atom));
                terms.any(|term| tracked.form.terms.iter().any(|it| it.atom == term.atom))
                    || self.flow.sources.fields(side.sources).any(|field| inputs.contains(&field))
            })
        });
        test.map(|comparison| comparison.step)
    }

    fn outside_region(&self, tracked: &TrackedAccess) -> Option<String> {
        let access = tracked.access;
        let meant = tracked.form.base().map(|base| {
            let own = &self.surroundings.regions[base.region];
            // Verified code finds each of its regions at a fixed distance from itself.
            let fixed = self.surroundings.region(base.address.wrapping_add(tracked.form.constant));
            fixed.filter(|_| own.role == Role::Text).unwrap_or(own)
        });
        let Some(region) = meant.or_else(|| self.surroundings.region(access.address)) else {
            return Some(format!("address {:#x}, which is in none of its regions", access.address));
        };
        let (start, size, name) = self.extent(region);
        let offset = access.address.wrapping_sub(start);
        if offset < size && access.size <= size - offset {
            return None;
        }
        Some(match (&region.role, offset.cast_signed()) {
            (Role::Stack, ..0) => {
                format!("{} below the end of its stack", bytes(offset.wrapping_neg()))
            }
            (Role::Stack, _) => {
                format!("offset {} above the top of its stack", offset.wrapping_sub(size))
            }
            (_, offset) => format!("offset {offset} of {name}, which has {}", bytes(size)),
        })
    }

    /// The part of `region` that the function may use, and its name.
    fn extent(&self, region: &Region) -> (u64, u64, String) {
        let first = &self.trace.steps[0];
        match &region.role {
            Role::Table => (Function::constants(first), CONSTANTS_SIZE, "its table entry".into()),
            Role::Text => (region.start.0, region.length, "its blob".into()),
            role => (region.start.0, region.length, format!("a {role} region")),
        }
    }

    fn outside_array(&self, tracked: &TrackedAccess) -> Option<String> {
        let (debug, base) = (self.function.debug.as_ref()?, tracked.form.base()?);
        let (mut offset, mut indexes) = (tracked.form.constant, Vec::new());
        for term in &tracked.form.terms {
            match term.atom {
                Atom::Pointer { .. } => {}
                Atom::Increment(at) if !self.flow.inductions.contains(&at) => {
                    offset = offset.wrapping_add(term.product());
                }
                atom => indexes.push(Index {
                    stride: term.factor.into(),
                    bytes: term.product().cast_signed().into(),
                    is_walk: matches!(atom, Atom::Increment(_)),
                }),
            }
        }
        if indexes.is_empty() {
            return None;
        }
        let is_named = |name: &str| {
            let mut lines = self.call_chain(tracked.step).flat_map(|at| self.function.lines(at));
            !name.is_empty() && lines.any(|line| debug.files.names(&line, name))
        };
        let (offset, size) = (offset.cast_signed(), tracked.access.size.into());
        let mut subject = Subject::new(&debug.types, size, &is_named);
        match base.pointee {
            Pointee::Unknown => {}
            Pointee::Declared(id) => subject.behind_pointer(id, offset.into(), &indexes, true),
            Pointee::Cast(id) => subject.behind_pointer(id, offset.into(), &indexes, false),
            Pointee::Blob => subject.among(&debug.variables.constants, offset.into(), &indexes),
            Pointee::Stack => {
                for (frame, step) in self.flow.stack_at(tracked.step) {
                    let variables =
                        debug.variables.in_frame(self.function.offset(self.trace.steps[step].rip));
                    let offset =
                        offset.wrapping_add(base.address.wrapping_sub(frame.top).cast_signed());
                    subject.among(variables, offset.into(), &indexes);
                }
            }
        }
        subject.verdict()
    }
}
