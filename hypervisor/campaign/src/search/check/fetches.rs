// SPDX-License-Identifier: MIT OR Apache-2.0

//! Changes a value between two fetches, and sees what that does.

use std::collections::BTreeMap;

use fclab_checker::{Analysis, Defect, DoubleFetch, End, Kind, Place, Surroundings, Trace, number};

use crate::Result;
use crate::search::sandbox::{Sandbox, Thread};
use crate::search::scene::Store;

/// What a call may run beyond its original length.
const MORE_STEPS: usize = 3000;

/// Prepares the call anew. `None` if it cannot be repeated.
pub type Stage<'a> = &'a mut dyn FnMut(&mut Sandbox) -> Result<Option<Thread>>;

/// What a change has done, the worst last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Gravity {
    OtherMemory,
    OtherResult,
    Harm,
}

struct Run {
    end: End,
    /// An access out of bounds, or an exception.
    harm: Option<Defect>,
    /// Without the changed value itself.
    memory: BTreeMap<u64, u8>,
}

struct Trial<'a, 'b, 'c> {
    sandbox: &'a mut Sandbox<'b>,
    stage: Stage<'c>,
    original: &'a Trace,
    fetch: &'a DoubleFetch,
}

/// `None` if the code expects the value to change, and no change does harm.
pub fn try_double_fetch(
    sandbox: &mut Sandbox,
    stage: Stage,
    original: &Trace,
    fetch: DoubleFetch,
) -> Result<Option<Defect>> {
    let worst = Trial { sandbox, stage, original, fetch: &fetch }.worst_effect()?;
    let DoubleFetch { description, mut places, second, is_deliberate, .. } = fetch;
    let effect = match worst {
        Some((Gravity::Harm, effect, more)) => {
            places.extend(more);
            effect
        }
        _ if is_deliberate => return Ok(None),
        Some((_, effect, _)) => effect,
        None => "none of the changes that were tried in between made a difference".into(),
    };
    Ok(Some(Defect {
        kind: Kind::DoubleFetch,
        message: format!("{description}; {effect}"),
        places,
        step: second.step,
    }))
}

impl Trial<'_, '_, '_> {
    fn worst_effect(&mut self) -> Result<Option<(Gravity, String, Vec<Place>)>> {
        let (old, step) = (self.fetch.second.value, self.fetch.second.step);
        let Some(plain) = self.run(step, old)? else {
            return Ok(Some((
                Gravity::OtherMemory,
                "the call could not be repeated with a change in between".into(),
                Vec::new(),
            )));
        };
        let mut worst: Option<(Gravity, String, Vec<Place>)> = None;
        for &new in &self.fetch.values {
            let Some(run) = self.run(step, new)? else { continue };
            let (gravity, effect, places) = match run.harm {
                // A value that does harm from the start shows another bug.
                Some(harm)
                    if plain.harm.is_none()
                        && self.run(0, new)?.is_none_or(|it| it.harm.is_none()) =>
                {
                    (
                        Gravity::Harm,
                        harm.message,
                        harm.places
                            .into_iter()
                            .filter(|it| !it.role.starts_with("tests"))
                            .collect(),
                    )
                }
                _ if run.end != plain.end => {
                    let end = if run.end == End::Unfinished {
                        format!("runs for over {MORE_STEPS} instructions more")
                    } else {
                        run.end.to_string()
                    };
                    (
                        Gravity::OtherResult,
                        format!("the call {end} where otherwise it {}", plain.end),
                        Vec::new(),
                    )
                }
                _ if run.memory != plain.memory => (
                    Gravity::OtherMemory,
                    "the call leaves other data in its regions".into(),
                    Vec::new(),
                ),
                _ => continue,
            };
            if worst.as_ref().is_none_or(|(known, ..)| *known < gravity) {
                let change =
                    format!("if it changes from {} to {} in between", number(old), number(new));
                worst = Some((gravity, format!("{change}, {effect}"), places));
            }
            if gravity == Gravity::Harm {
                break;
            }
        }
        Ok(worst)
    }

    /// Runs the call, and stores `value` before its step `at`. `None` if it does not get there.
    fn run(&mut self, at: usize, value: u64) -> Result<Option<Run>> {
        let Some(mut thread) = (self.stage)(self.sandbox)? else { return Ok(None) };
        self.sandbox.advance(&mut thread, at)?;
        if !thread
            .trace
            .steps
            .iter()
            .map(|it| it.rip)
            .eq(self.original.steps[..at].iter().map(|it| it.rip))
        {
            return Ok(None);
        }
        let (address, size) = (self.fetch.address, self.fetch.second.size);
        self.sandbox.store(Store { space: thread.call.space, address, size, value })?;
        self.sandbox.advance(&mut thread, self.original.steps.len() + MORE_STEPS)?;

        let (function, trace) = (&thread.call.instance.function, &thread.trace);
        let is_address = |value| thread.layout.role(value).is_some();
        let surroundings =
            Surroundings { regions: &thread.layout.regions, is_address: &is_address };
        let mut defects = Analysis::new(function, trace, surroundings).defects().into_iter();
        let harm = defects
            .find(|it| it.kind != Kind::LeakedPointer)
            .or_else(|| function.fault(trace, trace.end));
        let own = self.sandbox.place(&thread.layout, address).unwrap_or(0);
        let memory = self
            .sandbox
            .changed_bytes()
            .filter(|(place, _)| place.wrapping_sub(own) >= size.into());
        Ok(Some(Run { end: trace.end, harm, memory: memory.collect() }))
    }
}
