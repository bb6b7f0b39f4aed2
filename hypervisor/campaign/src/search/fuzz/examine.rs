// SPDX-License-Identifier: MIT OR Apache-2.0

//! Steps the last call of an input, in the function's own code, and judges it.

use std::rc::Rc;

use fclab_checker::{Analysis, Change, Defect, End, Kind, Origin, Place, Surroundings};
use fclab_harness::{OPS_MAX, Op};
use fclab_probe::{Kernel, Role};

use super::harness::{Harness, Ops, span};
use crate::Result;
use crate::search::check::try_double_fetch;
use crate::search::sandbox::{HANG_TIME, Sandbox, Thread};
use crate::search::scene::Scene;
use crate::search::watch::Addresses;

/// Enough to show the loop of a call that hangs.
pub const LOOP_STEPS: usize = 1000;

pub struct Examiner<'a, 'b> {
    pub kernel: &'a Kernel<'a>,
    pub sandbox: &'a mut Sandbox<'b>,
    pub harness: &'a mut Harness,
    pub addresses: &'a mut Addresses,
}

/// Says whether a defect of some fastcall is of interest.
pub type Wanted<'a> = &'a dyn Fn(&str, Kind, &[Place]) -> bool;

impl Examiner<'_, '_> {
    /// Steps up to `limit` instructions. `None` if the input does not get as far as its last call.
    pub fn step(&mut self, scene: &Rc<Scene>, ops: &[Op], limit: usize) -> Result<Option<Thread>> {
        let Some(mut thread) = self.harness.stage(self.sandbox, scene, ops)? else {
            return Ok(None);
        };
        self.sandbox.advance(&mut thread, limit)?;
        for word in thread.trace.steps.iter().flat_map(|step| &step.words) {
            let is_providers = thread
                .layout
                .role(word.virtual_address)
                .is_some_and(|it| *it != Role::Shared && !it.is_per_cpu());
            if is_providers && scene.read(0, word.virtual_address, 8) == Some(word.before) {
                self.addresses.find(self.kernel, &thread.layout, word.before);
            }
        }
        Ok(Some(thread))
    }

    pub fn analyse<T>(&self, thread: &Thread, ops: &[Op], look: impl FnOnce(&Analysis) -> T) -> T {
        let is_given = |value| ops.iter().any(|op| op.values.contains(&value));
        let is_address =
            |value| self.addresses.is_address(&thread.layout, value) && !is_given(value);
        let surroundings =
            Surroundings { regions: &thread.layout.regions, is_address: &is_address };
        look(&Analysis::new(&thread.call.instance.function, &thread.trace, surroundings))
    }

    /// `thread` has just been stepped.
    pub fn defects(
        &mut self,
        scene: &Rc<Scene>,
        ops: &[Op],
        thread: &mut Thread,
        is_wanted: Wanted,
    ) -> Result<Vec<Defect>> {
        let (function, name) =
            (Rc::clone(&thread.call.instance.function), thread.call.instance.name());
        let (mut defects, fetches) =
            self.analyse(thread, ops, |it| (it.defects(), it.double_fetches()));
        let hang = |thread: &Thread, time| {
            (!thread.has_used_device()).then(|| function.hang(&thread.trace, time))
        };
        let might_hang =
            || hang(thread, None).is_some_and(|it| is_wanted(&name, Kind::Hang, &it.places));
        defects.extend(match thread.trace.end {
            End::Unfinished if thread.is_spinning => hang(thread, None),
            End::Unfinished if might_hang() => match self.sandbox.run_on(thread, HANG_TIME)? {
                End::Unfinished => hang(thread, Some(HANG_TIME)),
                end => function.fault(&thread.trace, end),
            },
            end => function.fault(&thread.trace, end),
        });
        for fetch in
            fetches.into_iter().filter(|it| is_wanted(&name, Kind::DoubleFetch, &it.places))
        {
            let harness = &mut *self.harness;
            let mut stage = |sandbox: &mut Sandbox| harness.stage(sandbox, scene, ops);
            defects.extend(try_double_fetch(self.sandbox, &mut stage, &thread.trace, fetch)?);
        }
        defects.retain(|it| is_wanted(&name, it.kind, &it.places));
        Ok(defects)
    }

    /// The most steps that it takes to see a defect again.
    pub fn limit_for(defect: &Defect, thread: &Thread) -> usize {
        match defect.kind {
            Kind::Hang => LOOP_STEPS,
            Kind::OutOfBounds => defect.step + LOOP_STEPS,
            _ => thread.trace.steps.len() + LOOP_STEPS,
        }
    }
}

/// The input whose last call gets other values.
pub fn changed(ops: &[Op], change: &Change) -> Ops {
    let Some((&last, before)) = ops.split_last() else { return Ops::new() };
    let repeat = last.repeat.saturating_sub(1);
    let mut ops =
        Ops::from_iter(before.iter().copied().chain((repeat > 0).then_some(Op { repeat, ..last })));
    let mut call = Op::call(last.function, last.arguments(repeat));
    for field in change {
        match field.origin {
            Origin::Argument(index) => call.values[index] = field.value,
            Origin::Shared(address) => {
                let store = Op::store(span(address, 0).offset.into(), field.size, field.value);
                let own = ops.iter().rposition(Op::is_call).map_or(0, |call| call + 1);
                let is_replaced = |old: &Op| {
                    (old.values[1], old.repeat) == (store.values[1], 1) && old.size <= store.size
                };
                let kept = ops.split_off(own).into_iter().filter(|old| !is_replaced(old));
                ops.extend(kept.chain([store]));
            }
        }
    }
    ops.push(call);
    ops.split_off(ops.len().saturating_sub(OPS_MAX))
}
