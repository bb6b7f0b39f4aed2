// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs functions on lent vCPUs, in a copy of a scene.

mod image;
mod memory;
mod tables;

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::rc::Rc;
use std::time::Duration;

use fclab_checker::{End, Function, Trace};
use fclab_harness::{
    Command, IMAGE, NO_EXCEPTION, RETURN_ADDRESS, STACK_TOP, WORKSPACE, Workspace,
};
use fclab_probe::solo::{Pace, RecordedStep, Recording, SCRATCH, Solo, SoloEnd};
use fclab_probe::{Control, PhysAddr, Register, Registers, Role};
use zerocopy::FromBytes;

use self::memory::Memory;
pub use self::memory::is_writable;
use super::scene::{Call, Layout, Scene, Store};
use crate::{Error, Result};

/// No function that is meant to run with interrupts off comes near it, even under emulation.
pub const HANG_TIME: Duration = Duration::from_secs(1);
/// Of one command to the harness. Its fuel lasts for a small part of this.
const HARNESS_TIME: Duration = Duration::from_secs(5);
const HARNESS_ATTEMPTS: usize = 12;
/// The most bytes that go with one run.
const WRITES_MAX: usize = 1 << 20;
/// How far the clock moves between two readings by one call.
const TICKS_PER_READING: u64 = 1000;
const RFLAGS_FIXED: u64 = 2;

/// A call under way.
pub struct Thread {
    pub cpu: usize,
    pub call: Call,
    pub layout: Rc<Layout>,
    pub trace: Trace,
    /// Whether its last steps were a loop that changes nothing.
    pub is_spinning: bool,
    registers: Registers,
    clock_readings: u64,
}

impl Thread {
    pub fn has_ended(&self) -> bool {
        self.trace.end != End::Unfinished
    }

    /// A sandbox has no device, so a call that has used one may wait for it in vain.
    pub fn has_used_device(&self) -> bool {
        let mut words = self.trace.steps.iter().flat_map(|step| &step.words);
        words.any(|word| self.layout.role(word.virtual_address) == Some(&Role::Mmio))
    }
}

pub struct Sandbox<'a> {
    control: &'a dyn Control,
    levels: u32,
    memory: Memory,
    scene: Option<(Rc<Scene>, bool)>,
    /// The page tables of each vCPU that is lent. `None` if they have changed under it.
    lent: BTreeMap<usize, Option<u64>>,
    is_open: bool,
    entry: u64,
    /// Where instrumented code jumps when its fuel is gone.
    pub out_of_fuel: u64,
    /// What every call reads from the clock, so that runs can be compared.
    clock: Option<u64>,
    /// Instructions that were stepped, with each millisecond of a free run as ten.
    pub effort: u64,
}

fn damaged(what: &str) -> Error {
    fclab_probe::Error::Damaged(format!("the sandbox {what}; the guest may have overwritten it"))
        .into()
}

impl<'a> Sandbox<'a> {
    /// `levels` is that of the guest's paging.
    pub fn new(control: &'a dyn Control, levels: u32) -> Self {
        let (bytes, entry) = image::load();
        let mut sandbox = Self {
            control,
            levels,
            memory: Memory::default(),
            scene: None,
            lent: BTreeMap::new(),
            is_open: false,
            entry,
            out_of_fuel: 0,
            clock: None,
            effort: 0,
        };
        sandbox.write(IMAGE, bytes);
        sandbox
    }

    /// Pauses the guest, and makes the memory that of `scene`. The harness needs a baseline.
    pub fn open(&mut self, scene: &Rc<Scene>, has_baseline: bool) -> Result {
        if !std::mem::replace(&mut self.is_open, true) {
            self.control.pause()?;
        }
        self.memory.undo();
        if !self
            .scene
            .as_ref()
            .is_some_and(|(old, had)| Rc::ptr_eq(old, scene) && *had == has_baseline)
        {
            if self.memory.load(scene, self.levels, has_baseline) {
                self.lent.values_mut().for_each(|root| *root = None);
            }
            self.clock = scene.clock.or(self.clock);
            self.scene = Some((Rc::clone(scene), has_baseline));
        }
        Ok(())
    }

    /// Gives the guest its vCPUs back, and lets it go on.
    pub fn close(&mut self) -> Result {
        std::mem::take(&mut self.lent)
            .into_keys()
            .try_for_each(|cpu| self.control.give_back(cpu))?;
        if std::mem::take(&mut self.is_open) {
            self.control.resume()?;
        }
        Ok(())
    }

    fn scene(&self) -> Result<Rc<Scene>> {
        self.scene.as_ref().map(|(scene, _)| Rc::clone(scene)).ok_or_else(|| damaged("is not open"))
    }

    /// To the harness's own memory, before the next run.
    pub fn write(&mut self, address: u64, bytes: impl Into<Vec<u8>>) {
        self.memory.writes.push((address - IMAGE + SCRATCH.start, bytes.into()));
    }

    /// From the harness's workspace.
    pub fn read<T: FromBytes + zerocopy::IntoBytes + Clone>(
        &self,
        offset: usize,
        count: usize,
    ) -> Result<Vec<T>> {
        let mut items = vec![T::new_zeroed(); count];
        let address = PhysAddr(WORKSPACE - IMAGE + SCRATCH.start + offset as u64);
        self.control.read(address, zerocopy::IntoBytes::as_mut_bytes(items.as_mut_slice()))?;
        Ok(items)
    }

    /// Where an address of a space is in the sandbox, which is the same for all spaces that share it.
    pub fn place(&self, layout: &Layout, address: u64) -> Option<u64> {
        self.memory.place(layout.locate(address)?.1)
    }

    pub fn changed_bytes(&self) -> impl Iterator<Item = (u64, u8)> {
        self.memory.changed_bytes()
    }

    pub fn store(&mut self, store: Store) -> Result {
        let scene = self.scene()?;
        if let Some((_, physical)) = scene.spaces[store.space].locate(store.address) {
            let original = |at: u64| {
                u64::from_le_bytes([0, 1, 2, 3, 4, 5, 6, 7].map(|it| scene.byte(at + it)))
            };
            self.memory.store(physical, &store.bytes(), original);
        }
        Ok(())
    }

    fn solo(&mut self, cpu: usize, start: Option<Registers>, pace: Pace) -> Result<Recording> {
        let mut batches = vec![(0, Vec::new())];
        for (address, bytes) in std::mem::take(&mut self.memory.writes) {
            for (index, piece) in bytes.chunks(WRITES_MAX).enumerate() {
                if batches.last().is_some_and(|(size, _)| *size >= WRITES_MAX) {
                    batches.push((0, Vec::new()));
                }
                batches.last_mut().into_iter().for_each(|(size, writes)| {
                    *size += 16 + piece.len();
                    writes.push((address + (index * WRITES_MAX) as u64, piece.to_vec().into()));
                });
            }
        }
        let (_, writes) = batches.pop().unwrap_or_default();
        for (_, writes) in batches {
            self.control.solo(Solo {
                cpu,
                writes,
                start: None,
                pace: Pace::Steps(Default::default()),
            })?;
        }
        Ok(self.control.solo(Solo { cpu, writes, start, pace })?)
    }

    /// Puts a vCPU on the page tables of a space.
    pub fn enter(&mut self, cpu: usize, space: usize) -> Result {
        let root = self.memory.roots[space];
        if self.lent.insert(cpu, Some(root)) != Some(Some(root)) {
            self.control.lend(cpu, PhysAddr(root))?;
            self.command(cpu, Command::Enter)?;
            if self.out_of_fuel == 0 {
                self.out_of_fuel = self.read(offset_of!(Workspace, out_of_fuel), 1)?[0];
            }
        }
        Ok(())
    }

    /// Runs the harness on a vCPU that has entered a space, and gives its result.
    pub fn command(&mut self, cpu: usize, command: Command) -> Result<u64> {
        let general = Function::registers(command as u64, [0; 4], STACK_TOP);
        let mut start = Some(Registers {
            general,
            rip: self.entry,
            rflags: RFLAGS_FIXED,
            ..Registers::default()
        });
        for _ in 0..HARNESS_ATTEMPTS {
            let Recording { registers, end, .. } =
                self.solo(cpu, start.take(), Pace::Free(HARNESS_TIME))?;
            match (end, registers.arguments()) {
                (SoloEnd::Trapped, [NO_EXCEPTION, _]) => return Ok(registers.get(Register::RESULT)),
                (SoloEnd::Trapped, [vector, at]) => {
                    return Err(damaged(&format!("has raised exception {vector} at {at:#x}")));
                }
                _ => {}
            }
        }
        Err(damaged("does not answer"))
    }

    /// Prepares a call as the dispatcher would, and runs none of it.
    pub fn start(&mut self, cpu: usize, call: &Call) -> Result<Thread> {
        self.enter(cpu, call.space)?;
        let layout = Rc::clone(&self.scene()?.spaces[call.space]);
        let top =
            layout.stack_top(cpu).and_then(|top| Some((top - 8, self.place(&layout, top - 8)?)));
        let (stack_pointer, place) = top.ok_or_else(|| damaged("has no stack"))?;
        self.memory.writes.push((place, RETURN_ADDRESS.to_le_bytes().into()));
        let general = Function::registers(call.instance.constants, call.arguments, stack_pointer);
        let rip = call.instance.function.fastcall.function.0;
        let registers = Registers { general, rip, rflags: RFLAGS_FIXED, ..Registers::default() };
        let trace = Trace { after: Some(general), ..Trace::empty() };
        Ok(Thread {
            cpu,
            call: call.clone(),
            layout,
            trace,
            is_spinning: false,
            registers,
            clock_readings: 0,
        })
    }

    /// Makes a call that has returned once more. Its trace goes on.
    pub fn restart(&mut self, thread: &mut Thread) -> Result {
        thread.registers = self.start(thread.cpu, &thread.call)?.registers;
        thread.trace.end = End::Unfinished;
        Ok(())
    }

    /// If the next instruction of a call reads and writes without a lock: a store of what it would read.
    pub fn next_update(&self, thread: &Thread) -> Option<Store> {
        let Registers { rip, general, .. } = thread.registers;
        let next = RecordedStep { rip, general, words: Vec::new() };
        let mut accesses = thread.call.instance.function.accesses(&next);
        let access = accesses.find(|it| it.reads && it.writes && !it.is_atomic && it.size <= 8)?;
        let (scene, (_, physical)) = (self.scene().ok()?, thread.layout.locate(access.address)?);
        let byte = |at: u64| self.memory.changed_byte(at).unwrap_or_else(|| scene.byte(at));
        let value = (physical..physical + access.size)
            .rfold(0, |value, at| value << 8 | u64::from(byte(at)));
        Some(Store {
            space: thread.call.space,
            address: access.address,
            size: access.size.try_into().ok()?,
            value,
        })
    }

    /// Steps until the call has run `total` instructions, ends or spins. Its vCPU then stands there.
    pub fn advance(&mut self, thread: &mut Thread, total: usize) -> Result {
        let function = Rc::clone(&thread.call.instance.function);
        let until: Vec<_> = function.after_unrepeatable().chain([RETURN_ADDRESS]).collect();
        thread.is_spinning = false;
        while !thread.has_ended() && !thread.is_spinning {
            let limit = total.saturating_sub(thread.trace.steps.len());
            let pace = Pace::Steps(function.watch(until.clone(), limit));
            let Recording { steps, mut registers, end } =
                self.solo(thread.cpu, Some(thread.registers), pace)?;
            self.effort += 10 + steps.len() as u64;
            for word in steps.iter().flat_map(|step| &step.words) {
                let place = thread
                    .layout
                    .locate(word.virtual_address)
                    .filter(|(it, _)| !it.role.is_per_cpu());
                place.into_iter().for_each(|(_, physical)| self.memory.note(physical, *word));
            }
            if let Some(last) = steps.last().filter(|_| end == SoloEnd::Arrived)
                && let Some(real) = function.unrepeatable_value(last, &registers.general)
            {
                let ticks = TICKS_PER_READING * thread.clock_readings + thread.cpu as u64;
                function.set_unrepeatable_value(
                    last,
                    &mut registers.general,
                    self.clock.get_or_insert(real).wrapping_add(ticks),
                );
                thread.clock_readings += 1;
            }
            let has_moved = !steps.is_empty();
            thread.trace.steps.extend(steps);
            (thread.registers, thread.is_spinning) = (registers, end == SoloEnd::Spinning);
            thread.trace.end = Self::end_of(&registers, end);
            thread.trace.after = (end != SoloEnd::Trapped).then_some(registers.general);
            if !has_moved || thread.trace.steps.len() >= total {
                break;
            }
        }
        Ok(())
    }

    fn end_of(registers: &Registers, end: SoloEnd) -> End {
        let returned = End::Returned(registers.get(Register::RESULT));
        match (end, registers.arguments()) {
            (SoloEnd::Trapped, [_, RETURN_ADDRESS]) => returned,
            (SoloEnd::Trapped, [vector, instruction]) => {
                End::Faulted { vector, instruction, address: registers.cr2 }
            }
            _ if registers.rip == RETURN_ADDRESS => returned,
            _ => End::Unfinished,
        }
    }

    /// Lets a call run on at full speed and unrecorded. The next [`open`](Self::open) loads all anew.
    pub fn run_on(&mut self, thread: &mut Thread, time: Duration) -> Result<End> {
        let started = std::time::Instant::now();
        let run = self.solo(thread.cpu, Some(thread.registers), Pace::Free(time))?;
        self.effort += 10 * u64::try_from(started.elapsed().as_millis()).unwrap_or(0);
        self.memory.forget();
        self.scene.iter_mut().for_each(|(scene, _)| *scene = Rc::new(Scene::clone(scene)));
        thread.registers = run.registers;
        Ok(Self::end_of(&run.registers, run.end))
    }
}
