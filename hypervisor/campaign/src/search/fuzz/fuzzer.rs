// SPDX-License-Identifier: MIT OR Apache-2.0

//! The fuzzer's outer loop: batches in the harness, and between them the stepping of what they keep.
//!
//! Its choices depend on the seed and on counts of work, never on the clock.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use fclab_checker::{Defect, Kind, Origin, Place};
use fclab_harness::{Dice, OPS_MAX, Op, Settings};
use itertools::Itertools;

use super::corpus::{Corpus, Stored};
use super::examine::{Examiner, LOOP_STEPS, changed};
use super::harness::{CANDIDATES_MAX, Hints, Kept, Ops, span};
use super::shrink::shrink;
use crate::Result;
use crate::search::journal::{Journal, sites};
use crate::search::recipe::Method;
use crate::search::samples::{Sample, Samples};
use crate::search::sandbox::Thread;
use crate::search::scene::Scene;
use crate::search::watch::STEPS_MAX;

/// The fuel of a batch doubles between these, while it finds nothing.
const WORK: [u64; 2] = [1 << 12, 1 << 19];
const STATES_MAX: usize = 32;
/// An input that needs no more fuel is stepped at once. A longer one waits for credit.
const SHORT_COST: u64 = 64;
/// The steps that such an input gets at first, and in the end. Each depth has its own credit, so that
/// one very long input does not hold up the beginnings of all others.
const DEPTHS: [usize; 2] = [2 * LOOP_STEPS, STEPS_MAX];
/// In steps: each credit at the start, and the fuel that earns one more.
const FIRST_CREDIT: i64 = 40_000;
const FUEL_PER_STEP: u64 = 700;
/// What a round may step before the next batch, and what one finding's shrinking may.
const ROUND_EFFORT: u64 = 4000;
const SHRINK_EFFORT: u64 = 25_000;
/// The share of the time budget by which shrinking ends.
const SHRINK_PERCENT: u32 = 115;
/// Of the guesses from one input: all that are run, and those that get their checksum repaired.
const GUESSES_MAX: usize = 512;
const REPAIRS_MAX: usize = 48;
const WAITING_MAX: usize = 8 * CANDIDATES_MAX;
const REMEMBERED_MAX: usize = 1 << 16;
const SAVE_INTERVAL: Duration = Duration::from_secs(5);

struct Start {
    /// Among the command's states.
    number: usize,
    scene: Rc<Scene>,
    seeds: Vec<Ops>,
    candidates: VecDeque<Ops>,
}

pub struct Fuzzer<'a, 'b> {
    examiner: Examiner<'a, 'b>,
    starts: Vec<Start>,
    hints: Hints,
    /// The harness's corpus, by slot. A state is an index of `starts` here.
    slots: BTreeMap<usize, Kept>,
    /// The slots whose inputs have not been stepped to their end, each with its next depth.
    pending: BTreeMap<usize, usize>,
    stepped: HashSet<u64>,
    /// The paths on which repairs have been tried.
    repaired: HashSet<u64>,
    credits: [i64; DEPTHS.len()],
    corpus: Option<Corpus>,
    /// The shrunk input of each finding.
    faulty: Vec<Stored>,
}

fn hash(of: impl std::hash::Hash) -> u64 {
    std::hash::BuildHasher::hash_one(&xxhash_rust::xxh3::Xxh3DefaultBuilder, of)
}

impl<'a, 'b> Fuzzer<'a, 'b> {
    pub fn new(
        mut examiner: Examiner<'a, 'b>,
        journal: &mut Journal,
        samples: &Samples,
    ) -> Result<Self> {
        let chosen =
            samples.states.iter().enumerate().sorted_by_key(|(_, it)| it.rank).take(STATES_MAX);
        let chosen = chosen.sorted_by_key(|(number, _)| *number).collect_vec();
        let Examiner { sandbox, harness, .. } = &mut examiner;
        for (_, state) in &chosen {
            let called = [&state.call].into_iter().chain(&samples.calls);
            for sample in
                called.filter(|it| state.scene.spaces[0].instance(it.instance.handle).is_some())
            {
                harness.load(sandbox, journal, &state.scene, &sample.instance.function)?;
            }
        }
        let mut starts = Vec::new();
        for (number, state) in chosen {
            let scene = Rc::clone(&state.scene);
            let ops =
                |it: &Rc<Sample>| Some(harness.ops(&scene, &it.script(&scene, it.arguments, &[])?));
            let calls =
                [&state.call].into_iter().chain(samples.calls.iter().sorted_by_key(|it| it.rank));
            let mut seeds = calls
                .filter_map(ops)
                .filter(|it| it.last().is_some_and(|op| op.is_call()))
                .unique()
                .collect_vec();
            let sequel = samples.states[number..]
                .iter()
                .filter_map(|it| ops(&it.call))
                .flatten()
                .take(OPS_MAX / 2)
                .collect_vec();
            let end = sequel.iter().rposition(|op| op.is_call()).map_or(0, |last| last + 1);
            if end > 1 && !seeds.is_empty() {
                seeds.insert(1, sequel[..end].into());
            }
            starts.extend((!seeds.is_empty()).then_some(Start {
                number,
                scene,
                seeds,
                candidates: VecDeque::new(),
            }));
        }
        let corpus = journal.options.corpus.as_deref().map(Corpus::open).transpose()?;
        for (state, script) in corpus.iter().flat_map(|it| &it.inputs) {
            let fits = |it: &&mut Start| harness.ops(&it.scene, script).len() == script.0.len();
            let start = starts.iter_mut().filter(fits).min_by_key(|it| it.number.abs_diff(*state));
            start
                .into_iter()
                .for_each(|it| it.candidates.push_back(harness.ops(&it.scene, script)));
        }
        let (hints, slots, pending, stepped, repaired, faulty) = Default::default();
        Ok(Self {
            examiner,
            starts,
            hints,
            slots,
            pending,
            stepped,
            repaired,
            credits: [FIRST_CREDIT; DEPTHS.len()],
            corpus,
            faulty,
        })
    }

    /// Until the time is up. The corpus is saved even after an error.
    pub fn run(mut self, journal: &mut Journal) -> Result {
        let end = self.run_batches(journal);
        self.save().and(end)
    }

    fn run_batches(&mut self, journal: &mut Journal) -> Result {
        let mut dice =
            Dice::new(hash((journal.options.seed, journal.options.shard.map(|it| it.to_string()))));
        let (started, mut last_save, mut work) = (Instant::now(), Instant::now(), WORK[0]);
        for turn in (0..self.starts.len()).cycle() {
            if !journal.has_time(100) {
                break;
            }
            let has_candidates = |it: &Start| !it.candidates.is_empty();
            let state = self
                .starts
                .iter()
                .position(has_candidates)
                .filter(|_| dice.below(4) > 0)
                .unwrap_or(turn);
            let Start { scene, seeds, candidates, .. } = &mut self.starts[state];
            let now = candidates.iter().take(CANDIDATES_MAX).cloned().collect_vec();
            let settings =
                Settings { state: state as u64, seed: dice.number(), work, ..Settings::default() };
            let batch = self.examiner.harness.fuzz(
                self.examiner.sandbox,
                scene,
                settings,
                [seeds, &now],
                &self.hints,
            )?;
            candidates.drain(..batch.candidates);
            self.credits.iter_mut().for_each(|it| *it += (work / FUEL_PER_STEP).cast_signed());

            let has_new_probe = batch.kept.iter().any(|(slot, _)| !self.slots.contains_key(slot));
            for (slot, kept) in
                batch.kept.into_iter().filter(|(_, it)| it.state < self.starts.len())
            {
                self.pending.insert(slot, usize::from(kept.cost <= SHORT_COST));
                self.slots.insert(slot, kept);
            }
            self.step_pending(journal)?;
            // Some defects change nothing that a probe sees.
            self.examine(journal, &batch.sample, LOOP_STEPS)?;
            let is_busy = has_new_probe || self.starts.iter().any(has_candidates);
            work = if is_busy { work / 2 } else { 2 * work }.clamp(WORK[0], WORK[1]);

            let counts = journal.report.fuzz.get_or_insert_default();
            (counts.inputs, counts.fuzzed_calls) = (
                counts.inputs.saturating_add(batch.inputs),
                counts.fuzzed_calls.saturating_add(batch.calls),
            );
            let rate =
                u128::from(counts.fuzzed_calls) * 1_000_000 / started.elapsed().as_micros().max(1);
            counts.calls_per_second = rate.try_into().unwrap_or(u64::MAX);
            self.count(journal);
            if last_save.elapsed() > SAVE_INTERVAL {
                self.save()?;
                last_save = Instant::now();
            }
            journal.tick()?;
        }
        Ok(())
    }

    fn inputs(&self) -> impl Iterator<Item = &Kept> {
        self.slots
            .iter()
            .filter(|(slot, _)| !self.examiner.harness.is_for_hangs(**slot))
            .map(|(_, it)| it)
            .unique()
    }

    fn count(&self, journal: &mut Journal) {
        let (counts, harness) =
            (journal.report.fuzz.get_or_insert_default(), &self.examiner.harness);
        counts.corpus = self.inputs().count();
        counts.probes = harness.code_probes();
        counts.probes_reached = self
            .slots
            .keys()
            .filter(|&&slot| slot % 2 == 0 && harness.is_in_code(slot / 2))
            .count();
    }

    fn stored(&self, state: usize, ops: &[Op]) -> Stored {
        let Start { number, scene, .. } = &self.starts[state];
        (*number, self.examiner.harness.script(scene, ops))
    }

    fn save(&mut self) -> Result {
        let inputs = self
            .inputs()
            .map(|it| self.stored(it.state, &it.ops))
            .filter(|(_, it)| !it.0.is_empty())
            .collect_vec();
        self.corpus.iter_mut().try_for_each(|corpus| corpus.save(inputs.iter().chain(&self.faulty)))
    }

    /// The cheapest first.
    fn step_pending(&mut self, journal: &mut Journal) -> Result {
        let limit = self.examiner.sandbox.effort + ROUND_EFFORT;
        while self.examiner.sandbox.effort < limit && journal.has_time(100) {
            let cost = |slot: usize| self.slots[&slot].cost;
            let pending = self.pending.iter().map(|(&slot, &depth)| (slot, depth));
            let cheapest = pending
                .filter(|&(slot, depth)| cost(slot) <= SHORT_COST || self.credits[depth] > 0)
                .min_by_key(|&(slot, _)| cost(slot));
            let Some((slot, depth)) = cheapest else { break };
            self.pending.remove(&slot);
            let (kept, before) = (self.slots[&slot].clone(), self.examiner.sandbox.effort);
            let is_hang = self.examiner.harness.is_for_hangs(slot);
            let is_cut =
                self.examine(journal, &kept, if is_hang { LOOP_STEPS } else { DEPTHS[depth] })?;
            if is_cut && !is_hang && depth + 1 < DEPTHS.len() {
                self.pending.insert(slot, depth + 1);
            }
            if kept.cost > SHORT_COST {
                self.credits[depth] -= (self.examiner.sandbox.effort - before).cast_signed();
            }
            journal.tick()?;
        }
        Ok(())
    }

    /// Says whether `limit` has cut the call short.
    fn examine(
        &mut self,
        journal: &mut Journal,
        Kept { state, ops, .. }: &Kept,
        limit: usize,
    ) -> Result<bool> {
        if self.stepped.len() >= REMEMBERED_MAX {
            self.stepped.clear();
        }
        let scene = Rc::clone(&self.starts[*state].scene);
        let is_new = self.stepped.insert(hash((state, ops, limit)));
        let Some(mut thread) =
            is_new.then(|| self.examiner.step(&scene, ops, limit)).transpose()?.flatten()
        else {
            return Ok(false);
        };
        journal.report.fuzz.get_or_insert_default().stepped_inputs += 1;
        let is_wanted = |name: &str, kind, places: &[Place]| journal.is_new(name, kind, places);
        for defect in self.examiner.defects(&scene, ops, &mut thread, &is_wanted)? {
            if journal.is_new(&thread.call.instance.name(), defect.kind, &defect.places) {
                self.report(journal, *state, ops, &thread, defect)?;
            }
        }
        self.guess(*state, ops, &thread)?;
        Ok(!thread.has_ended() && !thread.is_spinning)
    }

    fn report(
        &mut self,
        journal: &mut Journal,
        state: usize,
        ops: &Ops,
        thread: &Thread,
        mut defect: Defect,
    ) -> Result {
        let (scene, examiner) = (Rc::clone(&self.starts[state].scene), &mut self.examiner);
        let (name, kind, place) =
            (thread.call.instance.name(), defect.kind, sites(&defect.places).next());
        let is_same =
            |_: &str, other: Kind, places: &[Place]| other == kind && sites(places).next() == place;
        let (limit, budget) =
            (Examiner::limit_for(&defect, thread), examiner.sandbox.effort + SHRINK_EFFORT);
        let mut test = |ops: &[Op]| {
            if examiner.sandbox.effort > budget
                || (journal.stop)()
                || !journal.has_time(SHRINK_PERCENT)
            {
                return Ok(None);
            }
            let Some(mut thread) = examiner.step(&scene, ops, limit)? else {
                return Ok(Some(false));
            };
            let again = examiner.defects(&scene, ops, &mut thread, &is_same)?.into_iter().next();
            Ok(Some(again.map(|again| defect = again).is_some()))
        };
        let ops = shrink(ops.clone(), &mut test)?;
        let (state, script) = self.stored(state, &ops);
        self.faulty.push((state, script.clone()));
        journal.add(&name, defect, script.to_string(), Method::Run { state, script });
        Ok(())
    }

    /// Tells the harness what a call reads and compares, and which inputs might turn its comparisons.
    fn guess(&mut self, state: usize, ops: &Ops, thread: &Thread) -> Result {
        let (mut guesses, has_checksum) = self.examiner.analyse(thread, ops, |analysis| {
            let fields = analysis.fields().iter().filter_map(|it| match it.origin {
                Origin::Shared(address) => Some(span(address, it.size.into())),
                Origin::Argument(_) => None,
            });
            self.hints.add(fields.take(64), analysis.operands().unique().take(16));
            (
                analysis.changes().take(GUESSES_MAX).map(|it| changed(ops, &it)).collect_vec(),
                analysis.has_checksum(),
            )
        });
        let scene = Rc::clone(&self.starts[state].scene);
        if has_checksum
            && self.repaired.len() < REMEMBERED_MAX
            && self.repaired.insert(thread.trace.path())
        {
            for guess in guesses.iter_mut().take(REPAIRS_MAX) {
                let Some(broken) = self.examiner.step(&scene, guess, thread.trace.steps.len())?
                else {
                    continue;
                };
                let examiner = &self.examiner;
                let repair = examiner.analyse(thread, ops, |model| {
                    examiner.analyse(&broken, guess, |it| it.repair(model))
                });
                repair.into_iter().for_each(|change| *guess = changed(guess, &change));
            }
        }
        let candidates = &mut self.starts[state].candidates;
        candidates.extend(guesses.into_iter().take(WAITING_MAX.saturating_sub(candidates.len())));
        Ok(())
    }
}
