// SPDX-License-Identifier: MIT OR Apache-2.0

//! The host's end of the harness: instrumented functions, plans, and what a batch reports.

use std::collections::{BTreeSet, HashMap};
use std::mem::offset_of;
use std::rc::Rc;

use fclab_checker::{Function, Instrumented};
use fclab_harness::{
    self as harness, CODE, Command, Entry, FIRST_CODE_PROBE, HANG_PROBE, Input, OPS_MAX, Op,
    PROBES_MAX, Plan, Report, Settings, Span, WORKSPACE, Workspace,
};
use fclab_probe::{Region, Role};
use zerocopy::{Immutable, IntoBytes};

use crate::Result;
use crate::search::journal::Journal;
use crate::search::sandbox::{Sandbox, Thread, is_writable};
use crate::search::scene::{Call, Instance, Scene, Store};
use crate::search::script::{Action, Effect, Script};

/// The vCPU that fuzzes.
const CPU: usize = 0;
const FUNCTIONS_MAX: usize = 256;
const SEEDS_MAX: usize = 32;
pub const CANDIDATES_MAX: usize = 256;
const HINTS_MAX: usize = 256;

pub type Ops = Vec<Op>;

struct Loaded {
    function: Rc<Function>,
    entry: u64,
    first_probe: usize,
    probe_count: usize,
    code_probes: usize,
}

/// What the harness is told of the functions. Each list keeps what it has got first.
#[derive(Default)]
pub struct Hints {
    pub fields: BTreeSet<Span>,
    pub dictionary: BTreeSet<u64>,
}

/// An input that a batch has kept.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Kept {
    pub cost: u64,
    pub state: usize,
    pub ops: Ops,
}

pub struct Batch {
    pub calls: u64,
    pub inputs: u64,
    /// How many of the candidates have run.
    pub candidates: usize,
    /// By slot.
    pub kept: Vec<(usize, Kept)>,
    pub sample: Kept,
}

#[derive(Default)]
pub struct Harness {
    loaded: Vec<Loaded>,
    /// By the address of the function's `Rc`. `None` if it could not be instrumented.
    numbers: HashMap<usize, Option<u16>>,
    code_size: u64,
    pub probes: usize,
    /// The scene that the plan describes.
    scene: Option<Rc<Scene>>,
    /// Whether the memory has the effects of an input.
    is_prepared: bool,
}

impl Hints {
    pub fn add(&mut self, fields: impl Iterator<Item = Span>, numbers: impl Iterator<Item = u64>) {
        fields.for_each(|it| _ = self.fields.len() < HINTS_MAX && self.fields.insert(it));
        numbers.for_each(|it| _ = self.dictionary.len() < HINTS_MAX && self.dictionary.insert(it));
    }
}

/// The low half of an address is its offset in fastcall space.
pub fn span(address: u64, size: u64) -> Span {
    let low = |value: u64| u32::try_from(value & u64::from(u32::MAX)).unwrap_or_default();
    Span { offset: low(address), size: low(size) }
}

fn write_list<T: IntoBytes + Immutable>(sandbox: &mut Sandbox, offset: usize, items: &[T]) {
    sandbox.write(WORKSPACE + offset as u64, [items.len().as_bytes(), items.as_bytes()].concat());
}

fn write_inputs(sandbox: &mut Sandbox, offset: usize, inputs: &[Ops]) {
    sandbox.write(WORKSPACE + offset as u64, inputs.len().as_bytes());
    for (index, ops) in inputs.iter().enumerate() {
        let entry = offset + size_of::<usize>() + index * size_of::<Entry>();
        write_list(
            sandbox,
            entry + offset_of!(Entry, input),
            &ops[ops.len().saturating_sub(OPS_MAX)..],
        );
    }
}

fn read_entry(sandbox: &Sandbox, offset: usize) -> Result<Kept> {
    let bytes: Vec<u8> = sandbox.read(offset, size_of::<Entry>())?;
    let word =
        |offset: usize| bytes[offset..].first_chunk().map_or(0, |it| u64::from_le_bytes(*it));
    let count = usize::try_from(word(offset_of!(Entry, input))).unwrap_or(0).min(OPS_MAX);
    let items =
        bytes[offset_of!(Entry, input) + Input::ITEMS_OFFSET..].chunks_exact(size_of::<Op>());
    let ops =
        items.take(count).filter_map(|it| zerocopy::FromBytes::read_from_bytes(it).ok()).collect();
    let state = usize::try_from(word(offset_of!(Entry, state))).unwrap_or(usize::MAX);
    Ok(Kept { cost: word(offset_of!(Entry, cost)), state, ops })
}

macro_rules! in_plan {
    ($field:ident) => {
        offset_of!(Workspace, plan) + offset_of!(Plan, $field)
    };
}

impl Harness {
    /// Instruments a function, unless that is done already.
    pub fn load(
        &mut self,
        sandbox: &mut Sandbox,
        journal: &mut Journal,
        scene: &Rc<Scene>,
        function: &Rc<Function>,
    ) -> Result {
        if self.numbers.contains_key(&Rc::as_ptr(function).addr()) {
            return Ok(());
        }
        self.open(sandbox, scene)?;
        let (entry, first_probe, name) =
            (CODE + self.code_size, self.probes, function.fastcall.full_name());
        let has_room =
            self.loaded.len() < FUNCTIONS_MAX && first_probe + FIRST_CODE_PROBE <= PROBES_MAX;
        let copy =
            has_room.then(|| Instrumented::of(function, entry, first_probe, sandbox.out_of_fuel));
        let number = match copy {
            Some(Ok(copy)) if entry + copy.code.len() as u64 <= WORKSPACE => {
                if !copy.has_all_probes {
                    journal.note(format!("only a part of {name} gives feedback, since all functions together get {PROBES_MAX} probes"));
                }
                (self.code_size, self.probes) =
                    (self.code_size + copy.code.len() as u64, first_probe + copy.probe_count);
                self.loaded.push(Loaded {
                    function: Rc::clone(function),
                    entry,
                    first_probe,
                    probe_count: copy.probe_count,
                    code_probes: copy.code_probes,
                });
                sandbox.write(entry, copy.code);
                self.scene = None;
                u16::try_from(self.loaded.len() - 1).ok()
            }
            other => {
                let reason = other
                    .and_then(Result::err)
                    .unwrap_or("the command calls too much other code".into());
                journal.note(format!("{name} was not fuzzed: {reason}"));
                None
            }
        };
        self.numbers.insert(Rc::as_ptr(function).addr(), number);
        Ok(())
    }

    pub fn code_probes(&self) -> usize {
        self.loaded.iter().map(|it| it.code_probes).sum()
    }

    /// The probes that are in code, and not the harness's own.
    pub fn is_in_code(&self, probe: usize) -> bool {
        self.owner(probe).is_some_and(|it| probe - it.first_probe >= FIRST_CODE_PROBE)
    }

    pub fn is_for_hangs(&self, slot: usize) -> bool {
        self.owner(slot / 2).is_some_and(|it| slot / 2 == it.first_probe + HANG_PROBE)
    }

    fn owner(&self, probe: usize) -> Option<&Loaded> {
        self.loaded.iter().rfind(|it| it.first_probe <= probe)
    }

    fn instance<'a>(&self, scene: &'a Scene, number: usize) -> Option<&'a Instance> {
        let function = &self.loaded.get(number)?.function;
        scene.spaces[0].instances.iter().find(|it| Rc::ptr_eq(&it.function, function))
    }

    /// Leaves out what cannot be done in `scene`.
    pub fn ops(&self, scene: &Scene, script: &Script) -> Ops {
        let op = |action: &Action| match action.effect {
            Effect::Call { arguments, counting } => {
                let call = scene.call(action).filter(|it| it.space == 0)?;
                let function = (*self.numbers.get(&Rc::as_ptr(&call.instance.function).addr())?)?;
                Some(Op { counting, repeat: action.repeat, ..Op::call(function, arguments) })
            }
            Effect::Store { .. } => {
                let Store { address, size, value, .. } =
                    scene.store(action).filter(|it| it.space == 0)?;
                Some(Op {
                    repeat: action.repeat,
                    ..Op::store(span(address, 0).offset.into(), size, value)
                })
            }
        };
        script.0.iter().filter_map(op).collect()
    }

    /// The reverse of [`ops`](Self::ops).
    pub fn script(&self, scene: &Scene, ops: &[Op]) -> Script {
        let action = |op: &Op| match op.size {
            0 => {
                let fastcall = scene.name_of(self.instance(scene, op.function.into())?.handle)?;
                let counting = if op.repeat > 1 { op.counting & 15 } else { 0 };
                Some(Action {
                    fastcall,
                    effect: Effect::Call { arguments: op.values, counting },
                    repeat: op.repeat.max(1),
                })
            }
            1 | 2 | 4 | 8 => {
                let address = scene.spaces[0].base().wrapping_add(op.values[1]);
                let value = op.values[0] & u64::MAX >> (64 - 8 * op.size);
                scene.action(Store { space: 0, address, size: op.size, value }, op.repeat.max(1))
            }
            _ => None,
        };
        Script(ops.iter().filter_map(action).collect())
    }

    /// Makes the sandbox and the plan those of `scene`.
    fn open(&mut self, sandbox: &mut Sandbox, scene: &Rc<Scene>) -> Result {
        let is_same = self.scene.as_ref().is_some_and(|old| Rc::ptr_eq(old, scene));
        if !is_same {
            self.leave(sandbox)?;
        }
        sandbox.open(scene, true)?;
        sandbox.enter(CPU, 0)?;
        if is_same {
            return Ok(());
        }
        let layout = &scene.spaces[0];
        let function = |(number, it): (usize, &Loaded)| {
            let Loaded { entry, first_probe, probe_count, .. } = *it;
            let instance = self.instance(scene, number);
            instance
                .map(|it| harness::Function {
                    entry,
                    constants: it.constants,
                    first_probe,
                    probe_count,
                })
                .unwrap_or_default()
        };
        write_list(
            sandbox,
            in_plan!(functions),
            &Vec::from_iter(self.loaded.iter().enumerate().map(function)),
        );
        let spans = |is_wanted: fn(&Role) -> bool, size: fn(&Region) -> u64, most: usize| {
            let regions = layout.regions.iter().filter(|it| is_wanted(&it.role));
            Vec::from_iter(regions.map(|it| span(it.start.0, size(it))).take(most))
        };
        write_list(sandbox, in_plan!(writable), &spans(is_writable, |it| it.size, 1024));
        write_list(
            sandbox,
            in_plan!(shared),
            &spans(|role| *role == Role::Shared, |it| it.size, 256),
        );
        self.write_settings(sandbox, scene, Settings::default());
        self.scene = Some(Rc::clone(scene));
        Ok(())
    }

    fn write_settings(&self, sandbox: &mut Sandbox, scene: &Scene, settings: Settings) {
        let (space, stack_top) =
            (scene.spaces[0].base(), scene.spaces[0].stack_top(CPU).unwrap_or(0));
        sandbox.write(
            WORKSPACE + in_plan!(settings) as u64,
            Settings { space, stack_top, ..settings }.as_bytes(),
        );
    }

    /// Undoes what the harness has done to its scene. The sandbox does not know of that.
    pub fn leave(&mut self, sandbox: &mut Sandbox) -> Result {
        match self.scene.clone().filter(|_| self.is_prepared) {
            Some(scene) => self.prepare(sandbox, &scene, &[]).map(drop),
            None => Ok(()),
        }
    }

    /// Says whether all its calls have returned.
    fn prepare(&mut self, sandbox: &mut Sandbox, scene: &Rc<Scene>, ops: &[Op]) -> Result<bool> {
        self.open(sandbox, scene)?;
        if !std::mem::replace(&mut self.is_prepared, !ops.is_empty()) && ops.is_empty() {
            return Ok(true);
        }
        write_inputs(sandbox, in_plan!(candidates), &[ops.into()]);
        Ok(sandbox.command(CPU, Command::Prepare)? == 1)
    }

    /// Runs all of an input but its last call, and prepares that. `None` if it does not get there.
    pub fn stage(
        &mut self,
        sandbox: &mut Sandbox,
        scene: &Rc<Scene>,
        ops: &[Op],
    ) -> Result<Option<Thread>> {
        let Some((last, before)) = ops.split_last().filter(|(last, _)| last.is_call()) else {
            return Ok(None);
        };
        let Some(instance) = self.instance(scene, last.function.into()).cloned() else {
            return Ok(None);
        };
        let repeat = last.repeat.saturating_sub(1);
        let earlier = Vec::from_iter(
            before.iter().copied().chain((repeat > 0).then_some(Op { repeat, ..*last })),
        );
        let call = Call { space: 0, instance, arguments: last.arguments(repeat) };
        self.prepare(sandbox, scene, &earlier)?.then(|| sandbox.start(CPU, &call)).transpose()
    }

    /// Runs `candidates`, and then mutants of the corpus and of `seeds`, of which there must be one.
    pub fn fuzz(
        &mut self,
        sandbox: &mut Sandbox,
        scene: &Rc<Scene>,
        settings: Settings,
        [seeds, candidates]: [&[Ops]; 2],
        hints: &Hints,
    ) -> Result<Batch> {
        self.open(sandbox, scene)?;
        self.write_settings(sandbox, scene, settings);
        write_list(sandbox, in_plan!(fields), &Vec::from_iter(hints.fields.iter().copied()));
        write_list(
            sandbox,
            in_plan!(dictionary),
            &Vec::from_iter(hints.dictionary.iter().copied()),
        );
        write_inputs(sandbox, in_plan!(seeds), &seeds[..seeds.len().min(SEEDS_MAX)]);
        write_inputs(
            sandbox,
            in_plan!(candidates),
            &candidates[..candidates.len().min(CANDIDATES_MAX)],
        );
        sandbox.command(CPU, Command::Fuzz)?;
        self.is_prepared = false;

        let report = offset_of!(Workspace, report);
        let numbers: Vec<u64> = sandbox.read(report, 4)?;
        let at_most = |number: u64, most: usize| usize::try_from(number).unwrap_or(0).min(most);
        let (candidates, count) =
            (at_most(numbers[2], candidates.len()), at_most(numbers[3], 2 * PROBES_MAX));
        let slots: Vec<u16> =
            sandbox.read(report + offset_of!(Report, changed) + size_of::<usize>(), count)?;
        let slots = slots.into_iter().map(usize::from).filter(|&slot| slot < 2 * PROBES_MAX);
        let entry = |slot| {
            Ok((
                slot,
                read_entry(sandbox, offset_of!(Workspace, corpus) + slot * size_of::<Entry>())?,
            ))
        };
        let kept = slots.map(entry).collect::<Result<_>>()?;
        let sample = Kept {
            state: usize::try_from(settings.state).unwrap_or(0),
            ..read_entry(sandbox, offset_of!(Workspace, sample))?
        };
        Ok(Batch { calls: numbers[0], inputs: numbers[1], candidates, kept, sample })
    }
}
