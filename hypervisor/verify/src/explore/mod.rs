// SPDX-License-Identifier: MIT OR Apache-2.0

//! Follows every path through a function, and applies the rules.
//!
//! This is abstract interpretation without widening. Paths are merged where they meet, but each round
//! of a loop is followed by itself, until no path is left in it. So the visits to blocks form an
//! acyclic graph, whose longest path bounds a call.

mod access;
mod contents;
mod form;
mod frame;
mod merge;
mod number;
mod state;
mod step;
mod survey;
mod system;

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use smallvec::SmallVec;

use self::contents::Contents;
use self::merge::merge;
use self::state::{Slot, State, Value};
use self::survey::Survey;
use self::system::Counters;
use crate::error::{Flaw, Rule, flaw};
use crate::function::Function;
use crate::ir::arithmetic::word;
use crate::ir::graph::Graph;
use crate::ir::live::live_in;
use crate::ir::{Code, Edge, End, Label, Operand, Var};
use crate::memory::{Memory, ObjectId, STACK};
use crate::source::{Line, Lines, Result};

/// For each attempt. A million takes about 0.1 s.
const WORK_MAX: usize = 8_000_000;
/// If the work runs out, a loop of so many rounds gets the blame.
const MANY_ROUNDS: usize = 500;
/// The most states that a block is followed with.
const STATES_MAX: usize = 32;
/// So many are not merged at all in the last attempt.
const APART_MAX: usize = 8;

/// Where an access goes: the least and the greatest offset into its region at which it starts.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// One of the objects that it goes to.
    id: ObjectId,
    pub region: usize,
    pub first: u32,
    pub last: u32,
}

/// What holds in every call.
#[derive(Default)]
pub struct Findings {
    /// For each variable, the constant that it always is, and the operand that it always equals.
    values: Vec<Option<(Option<u64>, Option<Operand>)>>,
    /// For each block, which of its edges can be taken.
    pub taken: Vec<[bool; 2]>,
    pub targets: BTreeMap<Var, Target>,
    /// The accesses that go to several regions, each with an object in one that is not the first.
    pub mixed: BTreeMap<Var, ObjectId>,
    /// A block, and the earlier visits that lead to it.
    visits: Vec<(Label, SmallVec<[usize; 2]>)>,
    /// The most rounds of any one loop, and its line.
    pub longest_loop: (usize, Line),
}

struct Explorer<'a> {
    code: &'a Code,
    memory: &'a Memory,
    lines: &'a Lines,
    graph: Graph,
    live: Vec<Vec<Var>>,
    survey: Survey<'a>,
    /// Of instructions.
    limit: usize,
    /// Whether it keeps more paths apart than it must.
    is_thorough: bool,
    counters: Rc<Counters>,
    contents: Contents,
    /// The states that have got to each block.
    waiting: Vec<Vec<State>>,
    /// The block that is being followed.
    label: Label,
    found: Findings,
}

impl Findings {
    fn note(&mut self, var: Var, constant: Option<u64>, same: Option<Operand>) {
        let known = self.values[var].get_or_insert((constant, same));
        *known = (known.0.filter(|_| known.0 == constant), known.1.filter(|_| known.1 == same));
    }

    /// The variables that something simpler can stand for.
    pub fn equals(&self) -> impl Iterator<Item = (Var, Operand)> {
        let known = self.values.iter().enumerate();
        known.filter_map(|(var, it)| {
            Some((var, it.and_then(|it| it.0.map(Operand::Const).or(it.1))?))
        })
    }

    /// The greatest cost of any path. A block's cost depends on the block that follows it, if any.
    pub fn longest(&self, cost: impl Fn(Label, Option<Label>) -> usize) -> usize {
        let (mut before, mut most) = (Vec::<usize>::with_capacity(self.visits.len()), 0);
        for (label, from) in &self.visits {
            let costs = from.iter().map(|&it| before[it] + cost(self.visits[it].0, Some(*label)));
            before.push(costs.max().unwrap_or(0));
            if self.taken[*label] == [false; 2] {
                most = most.max(before[before.len() - 1] + cost(*label, None));
            }
        }
        most
    }
}

/// Most functions pass the first attempt. The second follows values through the function's own
/// memory, and the third also keeps paths apart. Any one is a proof.
pub fn explore(Function { code, memory, lines, .. }: &Function, limit: usize) -> Result<Findings> {
    let graph = Graph::new(code)?;
    let mut explorer = Explorer {
        live: live_in(code, &graph, |_| true),
        survey: Survey::new(code, memory),
        code,
        memory,
        lines,
        graph,
        limit,
        is_thorough: false,
        counters: Rc::default(),
        contents: Contents::default(),
        waiting: Vec::new(),
        label: 0,
        found: Findings::default(),
    };
    let mut outcome = explorer.attempt(false, false);
    let follows_stores = explorer.contents.is_wanted;
    for is_thorough in [false, true].into_iter().filter(|&it| it || follows_stores) {
        let Err(earlier) = outcome else { break };
        let prefer = |later: (Line, Flaw)| if later.1.0 == Rule::Size { earlier } else { later };
        outcome = explorer.attempt(is_thorough || follows_stores, is_thorough).map_err(prefer);
    }
    outcome.map(|()| explorer.found)
}

impl Explorer<'_> {
    fn attempt(&mut self, follows_stores: bool, is_thorough: bool) -> Result<()> {
        (self.contents, self.counters, self.is_thorough) =
            (Contents::default(), Rc::default(), is_thorough);
        self.contents.follows_stores = follows_stores;
        loop {
            let (values, taken) =
                (vec![None; self.code.vars], vec![[false; 2]; self.code.blocks.len()]);
            self.found = Findings { values, taken, ..Findings::default() };
            self.waiting = vec![Vec::new(); self.code.blocks.len()];
            self.waiting[0] = vec![self.start()];
            self.counters.spend(self.code.blocks.len() + self.code.vars / 8);
            self.follow(0..self.graph.order.len())?;
            if self.contents.settle(&self.survey) {
                return Ok(());
            }
        }
    }

    fn start(&self) -> State {
        let is_set = FixedBitSet::with_capacity(self.memory.regions[STACK].bytes.len()).into();
        let mut state = State { is_set, ..State::default() };
        state.system.counters = self.counters.clone();
        for id in self.code.objects().into_iter().filter(|&it| self.memory.objects[it].is_local()) {
            state.forget(id, &self.memory.objects[id]);
        }
        state
    }

    /// Follows a part of the order of the blocks.
    fn follow(&mut self, mut rest: Range<usize>) -> Result<()> {
        while let Some(place) = rest.next() {
            let label = self.graph.order[place];
            let Some(inner) = self.graph.heads[label].clone() else {
                self.block(label)?;
                continue;
            };
            let line = self.line_of_loop(&inner);
            for round in 1.. {
                self.found.longest_loop = self.found.longest_loop.max((round, line));
                self.waiting[label].iter_mut().for_each(|it| it.rounds += 1);
                if self.waiting[label].iter().any(|it| it.rounds > self.limit) {
                    return Err(self.give_up());
                }
                self.counters.spend(inner.len() / 8);
                self.block(label)?;
                self.follow(place + 1..inner.end)?;
                if self.waiting[label].is_empty() {
                    break;
                }
            }
            rest.start = inner.end;
        }
        Ok(())
    }

    fn give_up(&self) -> (Line, Flaw) {
        let (rounds, line) = self.found.longest_loop;
        if rounds < MANY_ROUNDS && self.counters.work.get() > WORK_MAX {
            return (
                line,
                flaw!(Size, "it is too intricate to check; shorten its loops, or split it"),
            );
        }
        let fix = "give it a constant limit, or check its count first";
        (line, flaw!(Termination, "this loop may still go on after {} rounds; {fix}", rounds - 1))
    }

    /// That of the test that decides whether it repeats.
    fn line_of_loop(&self, span: &Range<usize>) -> Line {
        let head = self.graph.order[span.start];
        let blocks = self.graph.order[span.clone()].iter().map(|&it| &self.code.blocks[it]);
        let tests = blocks.filter(|it| it.successors().any(|to| !self.graph.is_in(span, to)));
        let lines = tests.map(|it| it.line).min_by_key(|&it| self.lines.place(it).line);
        lines.unwrap_or(self.code.blocks[head].line)
    }

    fn block(&mut self, label: Label) -> Result<()> {
        if self.waiting[label].is_empty() {
            return Ok(());
        }
        self.label = label;
        let (block, states) = (&self.code.blocks[label], mem::take(&mut self.waiting[label]));
        for mut state in self.gather(states, self.graph.heads[label].is_some()) {
            if self.counters.work.get() > WORK_MAX {
                return Err(self.give_up());
            }
            let from = mem::replace(&mut state.from, [self.found.visits.len()][..].into());
            self.found.visits.push((label, from));
            for &var in &block.parameters {
                let constant = if let Value::Number(it) = state.get(Operand::Var(var)) {
                    state.system.constant(&it)
                } else {
                    None
                };
                self.found.note(var, constant, None);
            }
            let mut states = vec![state];
            for inst in &block.insts {
                self.counters.spend(2 * states.len());
                let next = states.into_iter().map(|it| self.step(it, inst)).flatten_ok();
                states = next
                    .collect::<std::result::Result<_, _>>()
                    .map_err(|flaw| (inst.line, flaw))?;
                if states.len() > 2 * STATES_MAX {
                    states = self.gather(states, false);
                }
            }
            states
                .into_iter()
                .try_for_each(|it| self.leave(label, it))
                .map_err(|flaw| (block.line, flaw))?;
        }
        Ok(())
    }

    fn leave(&mut self, label: Label, mut state: State) -> std::result::Result<(), Flaw> {
        match &self.code.blocks[label].end {
            End::Refuse(flaw) => return Err(flaw.clone()),
            End::Return(result) => state.demand_number(*result, "returns a pointer")?,
            End::Jump(edge) => self.take(label, 0, edge, state),
            End::Branch(condition, edges) => {
                let difference = self.difference(&mut state, *condition)?;
                let conditions = [*condition, condition.negated()];
                for (number, mut state) in itertools::repeat_n(state, 2).enumerate() {
                    if self.assume(&mut state, conditions[number], &difference).is_some() {
                        self.take(label, number, &edges[number], state);
                    }
                }
            }
        }
        Ok(())
    }

    fn take(
        &mut self,
        from: Label,
        number: usize,
        &Edge { to, ref arguments }: &Edge,
        mut state: State,
    ) {
        self.found.taken[from][number] = true;
        self.counters.spend(
            2 + (state.values.len() + state.system.spans.len() + state.system.relations.len()) / 4,
        );
        let values: Vec<_> = arguments.iter().map(|&it| state.get(it)).collect();
        state.values.retain(
            |slot, _| !matches!(slot, Slot::Var(var) if self.live[to].binary_search(var).is_err()),
        );
        for (&var, value) in self.code.blocks[to].parameters.iter().zip(values) {
            let is_dropped = matches!(value, Value::Number(_)) && !self.survey.matters[var];
            state.values.insert(Slot::Var(var), if is_dropped { Value::Unknown } else { value });
        }
        self.waiting[to].push(state);
        if self.waiting[to].len() > 2 * STATES_MAX {
            let states = mem::take(&mut self.waiting[to]);
            self.waiting[to] = self.gather(states, false);
        }
    }

    /// Merges the states that are alike. At the head of a loop even a single one is merged, which
    /// drops what it no longer needs.
    fn gather(&self, states: Vec<State>, is_head: bool) -> Vec<State> {
        let merged = |mut group: Vec<State>| {
            if group.len() > 1 || is_head { merge(group) } else { group.remove(0) }
        };
        if states.len() == 1 || self.is_thorough && states.len() <= APART_MAX {
            return states.into_iter().map(|it| merged(vec![it])).collect();
        }
        let keys = (0..=if self.is_thorough { 4 } else { 2 }).rev().find_map(|detail| {
            let keys = states.iter().map(|it| self.likeness(it, detail)).collect_vec();
            (keys.iter().unique().count() <= STATES_MAX).then_some(keys)
        });
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        keys.into_iter()
            .flatten()
            .zip(states)
            .for_each(|(key, state)| groups.entry(key).or_default().push(state));
        groups.into_values().map(merged).collect()
    }

    /// Is the same for states that may be merged. With more `detail`, it tells them apart by their
    /// pointers, then by what is unset, then by their flags, and last by the offsets of their
    /// pointers and how much of each array is set.
    fn likeness(&self, state: &State, detail: usize) -> Vec<(Slot, u64)> {
        let parts = state.values.iter().filter_map(|(&slot, value)| match (slot, value) {
            (_, Value::Pointer(it)) if detail > 3 && it.offset.terms.is_empty() => {
                Some((slot, (it.object as u64) << 32 ^ word(it.offset.constant)))
            }
            (_, Value::Pointer(it)) if detail > 0 => Some((
                slot,
                it.arrays
                    .iter()
                    .fold(it.object as u64, |all, it| all.rotate_left(19) ^ u64::from(it.1)),
            )),
            (_, Value::Unset) if detail > 1 => Some((slot, u64::MAX)),
            (Slot::Var(var), Value::Number(it)) if detail > 2 && self.survey.is_flag[var] => {
                Some((slot, state.system.constant(it)?))
            }
            (Slot::Prefix(_), Value::Number(it)) if detail > 3 => {
                Some((slot, state.system.constant(it)?))
            }
            (Slot::Prefix(_), Value::Number(it)) if detail > 2 => {
                Some((slot, (it.form.single() == Some(0)).into()))
            }
            _ => None,
        });
        parts.collect()
    }
}
