// SPDX-License-Identifier: MIT OR Apache-2.0

//! Judges an interleaving by the two serial orders.

use std::collections::{BTreeSet, HashSet};

use fclab_checker::{Defect, End, Kind, Place, number};
use itertools::Itertools;

use super::pair::{Changes, Ending, Run, Touch, is_refusal};
use crate::search::sandbox::Thread;

const PLACES_MAX: usize = 4;

/// What the calls may do.
pub struct Oracle {
    /// The first call first, and the second call first.
    pub serial: [Run; 2],
    /// Where the process has given both calls one buffer to write their answers to.
    outputs: HashSet<u64>,
    /// All that the serial orders write.
    written: HashSet<u64>,
}

fn bytes(touches: &[Touch], is_wanted: impl Fn(&Touch) -> bool) -> HashSet<u64> {
    touches.iter().filter(|it| is_wanted(it)).flat_map(|it| it.access.bytes()).collect()
}

fn differences<'a>(first: &'a Changes, second: &'a Changes) -> impl Iterator<Item = u64> + 'a {
    first.keys().chain(second.keys()).copied().filter(|place| first.get(place) != second.get(place))
}

impl Oracle {
    pub fn new(serial: [Run; 2]) -> Self {
        let all =
            [0, 1].map(|call| [&serial[0].touches[call][..], &serial[1].touches[call]].concat());
        let [first, second] =
            all.each_ref().map(|touches| bytes(touches, |it| it.is_shared && it.access.writes));
        let all = all.concat();
        let outputs = &(&first & &second) - &bytes(&all, |it| it.access.reads);
        Self { outputs, written: bytes(&all, |it| it.access.writes), serial }
    }

    /// The results and the memory of each serial order. A call that refuses counts as not made.
    fn outcomes(&self, run: &Run) -> Vec<([End; 2], &Changes)> {
        let (ends, [first, second]) = (run.ends(), &self.serial);
        let mut outcomes =
            vec![(first.ends(), &first.changes[2]), (second.ends(), &second.changes[2])];
        let refuses = ends.map(is_refusal);
        outcomes.extend(refuses[1].then(|| ([first.ends()[0], ends[1]], &first.changes[1])));
        outcomes.extend(refuses[0].then(|| ([ends[0], second.ends()[1]], &second.changes[1])));
        outcomes.extend((refuses == [true; 2]).then_some((ends, &first.changes[0])));
        outcomes
    }

    /// Also gives the call that is most to blame.
    pub fn judge(&self, run: &Run) -> Option<(usize, Defect)> {
        let ends = run.ends();
        let preempted = run.switches.last().map_or(0, |(call, _)| *call);
        if run.ending != Ending::Ended {
            return deadlock(run);
        }
        let defect = |what: String, wrong: &BTreeSet<u64>| {
            let message = format!("{} {what}", describe_schedule(run));
            (preempted, Defect { kind: Kind::Race, message, places: places(run, wrong), step: 0 })
        };
        if let Some(thread) =
            run.threads.iter().find(|it| matches!(it.trace.end, End::Faulted { .. }))
        {
            let (call, mut defect) = defect(
                format!("a call {}, as in no serial order", thread.trace.end),
                &BTreeSet::new(),
            );
            let fault = thread.call.instance.function.fault(&thread.trace, thread.trace.end);
            defect.places.extend(fault.into_iter().flat_map(|it| it.places));
            return Some((call, defect));
        }
        // A call may count how often it has refused.
        let has_refused = ends.into_iter().any(is_refusal) || run.threads.iter().any(is_repeated);
        let matters = |place: &u64| {
            !self.outputs.contains(place) && (!has_refused || self.written.contains(place))
        };
        let outcomes = self.outcomes(run);
        let wrong = outcomes.iter().map(|(expected, changes)| {
            (
                *expected != ends,
                differences(changes, &run.changes[2]).filter(matters).collect::<BTreeSet<_>>(),
            )
        });
        let shown = |ends: [End; 2]| {
            ends.map(|end| if let End::Returned(it) = end { number(it) } else { "?".into() })
                .join(" and ")
        };
        Some(match wrong.min_by_key(|(is_other, bytes)| (*is_other, bytes.len()))? {
            (false, wrong) if wrong.is_empty() => return None,
            (false, wrong) => defect(
                "they leave data in their regions that no serial order leaves".into(),
                &wrong,
            ),
            (true, wrong) => {
                let serial = self.serial.iter().map(|it| shown(it.ends())).dedup().join(", or ");
                defect(
                    format!(
                        "they return {}, but one after the other they return {serial}",
                        shown(ends)
                    ),
                    &wrong,
                )
            }
        })
    }
}

fn is_repeated(thread: &Thread) -> bool {
    let entry = thread.call.instance.function.fastcall.function.0;
    thread.trace.steps.iter().filter(|step| step.rip == entry).count() > 1
}

fn describe_schedule(run: &Run) -> &'static str {
    match run.switches.as_slice() {
        [(_, point)] if point.is_split => {
            "if one call runs between the read and the write of an instruction of the other that has no lock prefix,"
        }
        [_] => "if one call runs in the middle of the other,",
        _ => "if two calls take turns,",
    }
}

pub fn deadlock(run: &Run) -> Option<(usize, Defect)> {
    let stuck = run.threads.iter().positions(|it| !it.has_ended()).collect_vec();
    let first = *stuck.first().filter(|_| run.ending == Ending::Stuck)?;
    let message = match stuck.len() {
        2 => "each of two calls waits for the other for ever, with interrupts off",
        _ => "a call waits for ever, with interrupts off, although the other has returned",
    };
    let loops = stuck
        .iter()
        .map(|&call| &run.threads[call])
        .flat_map(|it| it.call.instance.function.loop_places(&it.trace));
    let mut places = loops.map(|it| it.with_role("waits here")).collect_vec();
    // What each call has last changed of that which the other waits for.
    for &call in &stuck {
        let (awaited, other) = (run.touches[call].last(), &run.threads[1 - call]);
        let taken = run.touches[1 - call]
            .iter()
            .filter(|it| has_changed(run, 1 - call, it))
            .rfind(|it| awaited.is_some_and(|own| own.overlaps(it)));
        places.extend(
            taken
                .into_iter()
                .flat_map(|it| lines(run, 1 - call, it.step, "the other call has taken it here")),
        );
        if other.has_ended() {
            places.extend(
                other
                    .call
                    .instance
                    .function
                    .return_places(&other.trace, "the other call has returned here"),
            );
        }
    }
    Some((first, Defect { kind: Kind::Deadlock, message: message.into(), places, step: 0 }))
}

fn has_changed(run: &Run, call: usize, touch: &Touch) -> bool {
    run.threads[call].trace.steps[touch.step].words.iter().any(|word| word.before != word.after)
}

fn lines(run: &Run, call: usize, step: usize, role: &str) -> Vec<Place> {
    let thread = &run.threads[call];
    thread.call.instance.function.places_in(&thread.trace, step, role)
}

/// The accesses on both sides of each preemption, what the other call does to the same bytes, and the
/// stores to the bytes that end up `wrong`.
fn places(run: &Run, wrong: &BTreeSet<u64>) -> Vec<Place> {
    let (mut first, mut rest) = (Vec::new(), Vec::new());
    for &(call, point) in run.switches.iter().rev() {
        let (own, others) = (&run.touches[call], &run.touches[1 - call]);
        let contested = own.iter().filter(|it| others.iter().any(|other| it.conflicts_with(other)));
        let (before, after): (Vec<&Touch>, Vec<_>) =
            contested.partition(|it| it.step < point.steps);
        let sides = [
            (before.last().filter(|_| !point.is_split), "before the other runs"),
            (after.first(), "after the other has run"),
        ];
        for (touch, when) in sides.into_iter().filter_map(|(touch, when)| Some((*touch?, when))) {
            let when = if point.is_split { "while the other runs" } else { when };
            first.extend(lines(
                run,
                call,
                touch.step,
                &format!("one call {} here {when}", touch.access.verb()),
            ));
            let rivals = others
                .iter()
                .filter(|it| it.conflicts_with(touch))
                .unique_by(|it| run.threads[1 - call].trace.steps[it.step].rip);
            rest.extend(rivals.flat_map(|it| {
                lines(run, 1 - call, it.step, &format!("the other {} here", it.access.verb()))
            }));
        }
    }
    // Such as the release of a lock that the preempted call has taken.
    for &(call, point) in &run.switches {
        let earlier = run.touches[call]
            .iter()
            .filter(|it| it.step < point.steps && it.access.writes)
            .collect_vec();
        let rivals = run.touches[1 - call].iter().filter(|it| {
            has_changed(run, 1 - call, it) && earlier.iter().any(|own| own.overlaps(it))
        });
        rest.extend(rivals.take(PLACES_MAX).flat_map(|it| {
            lines(run, 1 - call, it.step, "the other changes what the one has written, here")
        }));
    }
    for (call, touches) in run.touches.iter().enumerate() {
        let stores = touches
            .iter()
            .filter(|it| it.access.writes && it.access.bytes().any(|place| wrong.contains(&place)));
        let stores = stores.unique_by(|it| run.threads[call].trace.steps[it.step].rip);
        rest.extend(
            stores
                .flat_map(|it| lines(run, call, it.step, "the data that differs is written here")),
        );
    }
    [first, rest].concat()
}
