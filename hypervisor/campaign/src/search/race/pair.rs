// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs two calls on two vCPUs, under a schedule.
//!
//! Only one vCPU runs at any moment, so it does not matter whether the host could run both.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use fclab_checker::{Access, End};
use fclab_probe::Role;

use crate::Result;
use crate::search::recipe::{Point, Schedule};
use crate::search::sandbox::{Sandbox, Thread, is_writable};
use crate::search::scene::{Call, Scene, Store};
use crate::search::script::Script;

/// The most instructions of a call that is interleaved.
pub const STEPS_MAX: usize = 4000;
/// How long each of two calls may go on at full speed, in each of some rounds, before they are stuck.
const FREE_RUN: Duration = Duration::from_millis(250);
const FREE_ROUNDS: usize = 2;
const EBUSY: u64 = 16_u64.wrapping_neg();
const EAGAIN: u64 = 11_u64.wrapping_neg();

/// Two calls in a scene. The first runs on vCPU 0, and the second on vCPU 1.
pub struct Pair {
    pub state: usize,
    pub script: Script,
    scene: Rc<Scene>,
    stores: Vec<Store>,
    pub calls: [Call; 2],
    /// Once the serial orders have run: the most instructions that a call took there.
    pub usual_steps: Option<usize>,
    /// Whether each call can say EBUSY only because of the other.
    pub retries: [bool; 2],
}

/// An access to memory that the other call could reach too.
#[derive(Clone, Copy)]
pub struct Touch {
    pub step: usize,
    /// Its address is a place in the sandbox.
    pub access: Access,
    /// Whether the process can write there.
    pub is_shared: bool,
}

impl Touch {
    pub fn overlaps(&self, other: &Self) -> bool {
        let (first, second) = (self.access, other.access);
        first.address < second.address + second.size && second.address < first.address + first.size
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.overlaps(other) && (self.access.writes || other.access.writes)
    }

    /// Whether another CPU can come between its read and its write.
    pub fn can_split(&self) -> bool {
        self.access.reads && self.access.writes && !self.access.is_atomic
    }
}

/// The bytes that differ from the scene's, by their places in the sandbox.
pub type Changes = BTreeMap<u64, u8>;

/// How a run has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// Both calls have returned, or one has raised an exception.
    Ended,
    /// Those that have not ended never will.
    Stuck,
    /// A call was too long to follow, or waits for a device or for the process.
    Unknown,
}

pub struct Run {
    pub threads: [Thread; 2],
    pub ending: Ending,
    pub touches: [Vec<Touch>; 2],
    /// Before either call, when the first of them had ended, and at the end.
    pub changes: [Changes; 3],
    /// Each preemption: the call, and where it stood.
    pub switches: Vec<(usize, Point)>,
}

impl Run {
    pub fn ends(&self) -> [End; 2] {
        self.threads.each_ref().map(|thread| thread.trace.end)
    }
}

/// Whether a call says that it has done nothing, and should be made again.
pub fn is_refusal(end: End) -> bool {
    matches!(end, End::Returned(EBUSY | EAGAIN))
}

pub fn is_busy(end: End) -> bool {
    end == End::Returned(EBUSY)
}

impl Pair {
    /// `None` if the scene lacks one of the fastcalls.
    pub fn new(state: usize, scene: &Rc<Scene>, script: Script) -> Option<Self> {
        let calls: Vec<_> = script.0.iter().filter_map(|action| scene.call(action)).collect();
        let stores = script.0.iter().filter_map(|action| scene.store(action)).collect();
        let calls = calls.try_into().ok()?;
        Some(Self {
            state,
            script,
            scene: Rc::clone(scene),
            stores,
            calls,
            usual_steps: None,
            retries: [false; 2],
        })
    }

    pub fn scene(&self) -> Rc<Scene> {
        Rc::clone(&self.scene)
    }

    pub fn run(&self, sandbox: &mut Sandbox, schedule: &Schedule) -> Result<Run> {
        let mut running = self.begin(sandbox)?;
        let turn = running.follow(schedule)?;
        running.run.ending = running.finish(turn)?;
        let Running { sandbox, mut run, .. } = running;
        run.changes[2] = sandbox.changed_bytes().collect();
        run.touches = run.threads.each_ref().map(|thread| touches(sandbox, thread));
        Ok(run)
    }

    /// Leaves the vCPUs where the call that was preempted last is about to go on.
    pub fn stage(&self, sandbox: &mut Sandbox, schedule: &Schedule) -> Result {
        let mut running = self.begin(sandbox)?;
        let turn = running.follow(schedule)?;
        running.take_turn(turn, running.slice())?;
        running.resume(1 - turn)?;
        // This sets its registers, and makes it the vCPU that a debugger starts with.
        running.sandbox.advance(&mut running.run.threads[1 - turn], 0)
    }

    fn begin<'a, 'b>(&'a self, sandbox: &'a mut Sandbox<'b>) -> Result<Running<'a, 'b>> {
        sandbox.open(&self.scene, false)?;
        self.stores.iter().try_for_each(|&store| sandbox.store(store))?;
        let threads = [sandbox.start(0, &self.calls[0])?, sandbox.start(1, &self.calls[1])?];
        let changes = [sandbox.changed_bytes().collect(), Changes::new(), Changes::new()];
        let run = Run {
            threads,
            ending: Ending::Ended,
            touches: Default::default(),
            changes,
            switches: Vec::new(),
        };
        Ok(Running { pair: self, sandbox, run, stale_reads: [None; 2] })
    }
}

struct Running<'a, 'b> {
    pair: &'a Pair,
    sandbox: &'a mut Sandbox<'b>,
    run: Run,
    /// What a call has read with the first half of its next instruction.
    stale_reads: [Option<Store>; 2],
}

impl Running<'_, '_> {
    /// What a call may run before the other gets a turn, in case it waits for that.
    fn slice(&self) -> usize {
        self.pair.usual_steps.map_or(STEPS_MAX, |steps| 2 * steps + 100)
    }

    /// Gives the call whose turn it is then.
    fn follow(&mut self, schedule: &Schedule) -> Result<usize> {
        for (turn, point) in
            [0, 1].into_iter().cycle().zip(schedule).filter(|(_, it)| it.steps > 0 || it.is_split)
        {
            let steps =
                point.steps.min(STEPS_MAX).saturating_sub(self.run.threads[turn].trace.steps.len());
            self.take_turn(turn, steps)?;
            let thread = &self.run.threads[turn];
            if !thread.has_ended() {
                let read = self.sandbox.next_update(thread).filter(|_| point.is_split);
                self.run.switches.push((
                    turn,
                    Point { steps: thread.trace.steps.len(), is_split: read.is_some() },
                ));
                self.stale_reads[turn] = read;
            }
        }
        Ok(schedule.len() % 2)
    }

    /// An instruction cannot be stopped between its read and its write. But if it finds the old value
    /// when it runs later, it writes just what it would have written.
    fn resume(&mut self, turn: usize) -> Result {
        self.stale_reads[turn].take().into_iter().try_for_each(|store| self.sandbox.store(store))
    }

    fn take_turn(&mut self, turn: usize, steps: usize) -> Result {
        if self.run.threads[turn].has_ended() || steps == 0 {
            return Ok(());
        }
        self.resume(turn)?;
        let thread = &mut self.run.threads[turn];
        self.sandbox.advance(thread, thread.trace.steps.len() + steps)?;
        if thread.has_ended() && !self.run.threads[1 - turn].has_ended() {
            self.run.changes[1] = self.sandbox.changed_bytes().collect();
        }
        Ok(())
    }

    fn finish(&mut self, mut turn: usize) -> Result<Ending> {
        let (mut idle_turns, mut retries) = (0, self.pair.retries);
        for _ in 0..if self.pair.usual_steps.is_some() { 8 } else { 2 } {
            let before = self.run.threads[turn].trace.steps.len();
            self.take_turn(turn, self.slice())?;
            // As its caller would. That shows whether the refusal has harmed the other call's lock.
            let (own, other) = (&self.run.threads[turn], &self.run.threads[1 - turn]);
            if is_busy(own.trace.end) && !other.has_ended() && std::mem::take(&mut retries[turn]) {
                self.sandbox.restart(&mut self.run.threads[turn])?;
                self.take_turn(turn, self.slice())?;
            }
            let ends = self.run.ends();
            if ends.iter().any(|it| matches!(it, End::Faulted { .. }))
                || !ends.contains(&End::Unfinished)
            {
                return Ok(Ending::Ended);
            }
            let thread = &self.run.threads[turn];
            let mut words = thread.trace.steps[before..].iter().flat_map(|step| &step.words);
            let has_written = words.any(|it| {
                it.before != it.after
                    && thread.layout.role(it.virtual_address) != Some(&Role::Stack)
            });
            let is_idle = (thread.has_ended() || thread.is_spinning) && !has_written;
            idle_turns = if is_idle { idle_turns + 1 } else { 0 };
            if idle_turns == 2 {
                return Ok(if self.waits_for_outside() { Ending::Unknown } else { Ending::Stuck });
            }
            turn = 1 - turn;
        }
        self.run_freely()
    }

    /// A loop that counts its rounds may end by itself.
    fn run_freely(&mut self) -> Result<Ending> {
        if self.waits_for_outside() {
            return Ok(Ending::Unknown);
        }
        for turn in [0, 1].repeat(FREE_ROUNDS) {
            let thread = &mut self.run.threads[turn];
            if !thread.has_ended() && self.sandbox.run_on(thread, FREE_RUN)? != End::Unfinished {
                return Ok(Ending::Unknown);
            }
        }
        Ok(Ending::Stuck)
    }

    fn waits_for_outside(&self) -> bool {
        self.run.threads.iter().filter(|it| !it.has_ended()).any(|thread| {
            let last = thread.trace.steps.last().map(|step| step.rip);
            let round =
                thread.trace.steps.iter().rev().skip(1).take_while(|step| Some(step.rip) != last);
            let words =
                thread.trace.steps.last().into_iter().chain(round).flat_map(|step| &step.words);
            let roles: Vec<_> =
                words.filter_map(|word| thread.layout.role(word.virtual_address)).collect();
            thread.has_used_device()
                || roles.contains(&&Role::Shared)
                    && !roles.iter().any(|it| matches!(it, Role::Private | Role::Device))
        })
    }
}

fn touches(sandbox: &Sandbox, thread: &Thread) -> Vec<Touch> {
    let function = &thread.call.instance.function;
    let steps = thread.trace.steps.iter().enumerate();
    let accesses =
        steps.flat_map(|(step, recorded)| function.accesses(recorded).map(move |it| (step, it)));
    let touch = |(step, access): (usize, Access)| {
        let role = thread
            .layout
            .role(access.address)
            .filter(|it| is_writable(it) && !it.is_per_cpu() && **it != Role::Mmio)?;
        let access = Access { address: sandbox.place(&thread.layout, access.address)?, ..access };
        Some(Touch { step, access, is_shared: *role == Role::Shared })
    };
    accesses.filter_map(touch).collect()
}
