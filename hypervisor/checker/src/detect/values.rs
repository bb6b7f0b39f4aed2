// SPDX-License-Identifier: MIT OR Apache-2.0

//! Values that must not have an effect: stack that was not written, and addresses.

use itertools::Itertools;

use crate::flow::{RESULT, Source};
use crate::{Analysis, Defect, Kind};

impl Analysis<'_> {
    /// The compiler copies padding and pops what it never pushed, so only a value that matters counts.
    pub(super) fn uninitialised(&self) -> impl Iterator<Item = Defect> {
        let rip = |step: usize| self.trace.steps[step].rip;
        let uses = self.flow.undefined_uses.iter().unique_by(move |it| rip(it.step));
        let reads = uses.filter_map(|it| {
            let reads = self.flow.sources.of([it.sources]).filter_map(|source| match source {
                Source::Unwritten { step, address } => Some((step, address)),
                _ => None,
            });
            reads.min().map(|(step, address)| (step, address, it))
        });
        reads.unique_by(move |(step, ..)| rip(*step)).map(|(step, address, it)| {
            let what = self.variable_at(step, address).unwrap_or("its stack".into());
            Defect {
                kind: Kind::Uninitialised,
                message: format!(
                    "the call reads {what} before it has written there, and the value {}",
                    it.effect
                ),
                places: [self.places(step, "reads it here"), self.places(it.step, "uses it here")]
                    .concat(),
                step,
            }
        })
    }

    /// Such as "byte 4 of `reply` on its stack".
    fn variable_at(&self, step: usize, address: u64) -> Option<String> {
        let debug = self.function.debug.as_ref()?;
        self.flow.stack_at(step).find_map(|(frame, step)| {
            let variables =
                debug.variables.in_frame(self.function.offset(self.trace.steps[step].rip));
            variables.iter().find_map(|variable| {
                let offset =
                    address.wrapping_sub(frame.top).cast_signed().wrapping_sub(variable.offset);
                let is_inside = (0..debug.types.size(variable.of)).contains(&offset);
                is_inside.then(|| format!("byte {offset} of `{}` on its stack", variable.name))
            })
        })
    }

    pub(super) fn leaks(&self) -> impl Iterator<Item = Defect> {
        self.flow.leaks.iter().unique_by(|leak| self.trace.steps[leak.step].rip).map(|leak| {
            let part = if leak.is_whole { "an address" } else { "the lower half of an address" };
            let target = match self.surroundings.region(leak.address) {
                Some(region) => format!("a {} region of fastcall space", region.role),
                None => "the kernel".into(),
            };
            let mut places = match leak.sink {
                RESULT => [
                    self.function.return_places(self.trace, "returns it here"),
                    self.places(leak.step, "forms it here"),
                ]
                .concat(),
                _ => self.places(leak.step, "stores it here"),
            };
            // Before the first step, the dispatcher has put it in a register.
            places.extend(
                self.places(leak.from, "gets it here").into_iter().filter(|_| leak.from > 0),
            );
            let message = format!("{part} in {target} reaches {}", leak.sink);
            Defect { kind: Kind::LeakedPointer, message, places, step: leak.step }
        })
    }
}
