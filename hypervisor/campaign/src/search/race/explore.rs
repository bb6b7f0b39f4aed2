// SPDX-License-Identifier: MIT OR Apache-2.0

//! The schedules of one pair of calls.
//!
//! A preemption matters only before an access that conflicts with one of the other call's, or within
//! an instruction that updates memory without a lock. What the other call touches can depend on the
//! schedule, so each run may add points.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use fclab_checker::{Defect, End};
use fclab_harness::Dice;

use super::oracle::{Oracle, deadlock};
use super::pair::{Ending, Pair, Run, STEPS_MAX, Touch, is_busy};
use crate::Result;
use crate::search::journal::Journal;
use crate::search::recipe::{Method, Point, Schedule};
use crate::search::sandbox::Sandbox;

/// The second call runs first if the first stops here.
const START: Point = Point { steps: 0, is_split: false };
const PREEMPTIONS_MAX: usize = 4;
/// A pair has no new schedule if so many draws in a row give old ones.
const DRAWS_MAX: usize = 50;
const REMEMBERED_MAX: usize = 1 << 14;

pub struct Exploration {
    pub pair: Pair,
    oracle: Oracle,
    /// For each call: every byte that it has touched in some run, and whether it has written that.
    footprints: [HashMap<u64, bool>; 2],
    /// For each call: its points in any run.
    points: [BTreeSet<Point>; 2],
    tried: HashSet<Schedule>,
    /// Whether it has given a finding. Other schedules would give the same.
    pub is_faulty: bool,
}

fn hash(of: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    of.hash(&mut hasher);
    hasher.finish()
}

/// Says whether it is what a replay was looking for.
fn report(
    journal: &mut Journal,
    pair: &Pair,
    schedule: &Schedule,
    (call, defect): (usize, Defect),
) -> bool {
    let method = Method::Interleave {
        state: pair.state,
        script: pair.script.clone(),
        schedule: schedule.clone(),
    };
    journal.add(&pair.calls[call].instance.name(), defect, pair.script.to_string(), method)
}

impl Exploration {
    /// Runs both serial orders. `None` if one of them does not end with two results.
    pub fn new(
        sandbox: &mut Sandbox,
        journal: &mut Journal,
        mut pair: Pair,
    ) -> Result<Option<Self>> {
        let mut serial = Vec::new();
        for schedule in [vec![], vec![START]] {
            let run = pair.run(sandbox, &schedule)?;
            if !run.ends().iter().all(|end| matches!(end, End::Returned(_))) {
                // A call that faults or spins by itself is the fuzzer's business.
                let has_run_second = run.ends().iter().any(|end| matches!(end, End::Returned(_)));
                let is_second_stuck =
                    has_run_second && !run.threads[1 - schedule.len()].has_ended();
                deadlock(&run)
                    .filter(|_| is_second_stuck)
                    .map(|it| report(journal, &pair, &schedule, it));
                if run.ending == Ending::Unknown {
                    journal.note(format!("some calls were not interleaved, since they wait for a device or take over {STEPS_MAX} instructions"));
                }
                return Ok(None);
            }
            serial.push(run);
        }
        let Ok(serial) = <[Run; 2]>::try_from(serial) else { return Ok(None) };
        pair.usual_steps =
            serial.iter().flat_map(|run| &run.threads).map(|it| it.trace.steps.len()).max();
        pair.retries = [0, 1].map(|call| !serial.iter().any(|run| is_busy(run.ends()[call])));
        let (footprints, points, tried) = Default::default();
        let mut new =
            Self { pair, oracle: Oracle::new(serial), footprints, points, tried, is_faulty: false };
        for order in [0, 1, 0] {
            let touches = new.oracle.serial[order].touches.clone();
            new.learn(&touches);
        }
        Ok(Some(new))
    }

    fn learn(&mut self, touches: &[Vec<Touch>; 2]) {
        for (footprint, touches) in self.footprints.iter_mut().zip(touches) {
            for Touch { access, .. } in touches {
                access
                    .bytes()
                    .for_each(|place| *footprint.entry(place).or_default() |= access.writes);
            }
        }
        for (call, touches) in touches.iter().enumerate() {
            let points = self.points_among(call, touches);
            self.points[call].extend(points);
        }
    }

    fn points_among(&self, call: usize, touches: &[Touch]) -> Vec<Point> {
        let conflicts = |touch: &&Touch| {
            let mut others =
                touch.access.bytes().filter_map(|place| self.footprints[1 - call].get(&place));
            others.any(|&is_written| is_written || touch.access.writes)
        };
        let points = touches.iter().filter(conflicts).flat_map(|touch| {
            let halves =
                [false, true].into_iter().filter(|&is_split| !is_split || touch.can_split());
            halves.map(|is_split| Point { steps: touch.step, is_split })
        });
        points.collect()
    }

    /// The same for pairs that would be explored alike. `None` if the calls have nothing in common.
    pub fn signature(&self) -> Option<u64> {
        let (serial, calls) = (&self.oracle.serial, &self.pair.calls);
        let paths = serial.each_ref().map(|run| run.threads.each_ref().map(|it| it.trace.path()));
        let contested = [0, 1].map(|call| {
            let points = self.points_among(call, &serial[call].touches[call]).into_iter();
            points
                .map(|it| serial[call].threads[call].trace.steps[it.steps].rip)
                .collect::<BTreeSet<_>>()
        });
        let relations = (
            calls[0].arguments == calls[1].arguments,
            serial[0].changes[2] == serial[1].changes[2],
        );
        self.points.iter().any(|it| !it.is_empty()).then(|| hash((paths, contested, relations)))
    }

    /// A schedule with one preemption that has not been tried.
    pub fn next_single(&self) -> Option<Schedule> {
        [0, 1].into_iter().find_map(|call| {
            // Before its first conflict, a call may as well not have begun.
            let points = self
                .points_among(call, &self.oracle.serial[call].touches[call])
                .into_iter()
                .skip(1);
            points
                .map(|point| [START, point][1 - call..].to_vec())
                .find(|it| !self.tried.contains(it))
        })
    }

    /// One with more.
    pub fn next_seeded(&self, dice: &mut Dice) -> Option<Schedule> {
        let draw = |_| {
            let (first, count) = (
                dice.below(2),
                2 + dice.below(PREEMPTIONS_MAX - 1).min(dice.below(PREEMPTIONS_MAX)),
            );
            let mut points = [0, 1].map(|call| {
                let all = Vec::from_iter(self.points[call].iter().copied());
                let own = (count + usize::from(call == first)) / 2;
                (0..own).filter_map(|_| dice.pick(&all).copied()).collect::<BTreeSet<_>>()
            });
            let turns =
                [0, 1].into_iter().cycle().skip(first).map_while(|call| points[call].pop_first());
            let schedule: Schedule = [START].into_iter().take(first).chain(turns).collect();
            (schedule.len() >= first + 2 && !self.tried.contains(&schedule)).then_some(schedule)
        };
        (0..DRAWS_MAX).find_map(draw)
    }

    /// Says whether the schedule is one of this shard's, and marks it as tried in any case.
    pub fn claim(&mut self, journal: &Journal, schedule: &Schedule) -> bool {
        if self.tried.len() >= REMEMBERED_MAX {
            self.tried.retain(|it| it.len() <= 2);
        }
        self.tried.insert(schedule.clone());
        let number = usize::try_from(hash((&self.pair.script, schedule)) >> 32).unwrap_or_default();
        journal.options.shard.is_none_or(|shard| shard.has(number))
    }

    /// Says whether it has given what a replay was looking for.
    pub fn try_schedule(
        &mut self,
        sandbox: &mut Sandbox,
        journal: &mut Journal,
        schedule: &Schedule,
    ) -> Result<bool> {
        let run = self.pair.run(sandbox, schedule)?;
        if run.ending == Ending::Ended {
            self.learn(&run.touches);
        }
        let found = self.oracle.judge(&run);
        self.is_faulty |= found.is_some();
        let is_replayed = found.is_some_and(|it| report(journal, &self.pair, schedule, it));
        journal.tick().map(|()| is_replayed)
    }

    pub fn try_all_single(
        &mut self,
        sandbox: &mut Sandbox,
        journal: &mut Journal,
        percent: u32,
    ) -> Result {
        while let Some(schedule) =
            self.next_single().filter(|_| !self.is_faulty && journal.has_time(percent))
        {
            if self.claim(journal, &schedule) {
                journal.report.race.get_or_insert_default().schedules += 1;
                self.try_schedule(sandbox, journal, &schedule)?;
            }
        }
        Ok(())
    }
}
