// SPDX-License-Identifier: MIT OR Apache-2.0

//! Steps the command's own calls, where they happen.

mod addresses;
mod spaces;

use std::rc::Rc;
use std::time::Duration;

use fclab_checker::{Defect, End, Trace};
use fclab_probe::solo::{Pace, Solo, SoloEnd};
use fclab_probe::{CallEnd, Catcher, CaughtCall, Control, Kernel, Register, Registers, Result};

pub use self::addresses::Addresses;
use self::spaces::Spaces;
use super::scene::{Instance, Layout, Scene};
use super::script::{Action, Name, plain};
use crate::witness::Stop;

/// The most instructions of one call that are stepped. The rest run unseen.
pub const STEPS_MAX: usize = 50_000;
/// A real call may wait for another thread, which an emulator runs only half of the time.
const HANG_TIME: Duration = Duration::from_secs(2);

/// A call whose vCPU waits at its end, or else in a loop.
pub struct Watched {
    pub caught: CaughtCall,
    pub layout: Rc<Layout>,
    pub instance: Instance,
    pub trace: Trace,
    /// It may lie beyond the trace.
    pub end: End,
}

impl Watched {
    pub fn input(&self) -> String {
        let name = Name { full: plain(&self.instance.name()), instance: 0 };
        let task = &self.caught.task;
        format!("{} from {}[{}]", Action::call(name, self.caught.arguments), task.comm, task.pid)
    }

    /// An exception or a hang.
    pub fn failure(&self) -> Option<Defect> {
        let function = &self.instance.function;
        let hang =
            (self.end == End::Unfinished).then(|| function.hang(&self.trace, Some(HANG_TIME)));
        hang.or_else(|| function.fault(&self.trace, self.end))
    }
}

pub struct Watcher<'a> {
    kernel: &'a Kernel<'a>,
    control: &'a dyn Control,
    pub catcher: Catcher<'a>,
    spaces: Spaces<'a>,
    pub addresses: Addresses,
}

impl<'a> Watcher<'a> {
    pub fn arm(kernel: &'a Kernel<'a>, control: &'a dyn Control) -> Result<Self> {
        let (catcher, spaces) = (Catcher::arm(kernel, control)?, Spaces::new(kernel));
        Ok(Self { kernel, control, catcher, spaces, addresses: Addresses::default() })
    }

    fn paused<T>(&mut self, work: impl FnOnce(&mut Spaces) -> Result<T>) -> Result<T> {
        self.control.pause()?;
        let result = work(&mut self.spaces);
        self.control.resume()?;
        result
    }

    fn read_layout(&mut self, call: &CaughtCall) -> Result<Rc<Layout>> {
        self.paused(|spaces| spaces.layout(call.mm, &call.fastcall.provider))
    }

    /// Runs a call up to its end. `None` if its fastcall was removed first.
    pub fn watch(&mut self, caught: CaughtCall, stop: Stop) -> Result<Option<Watched>> {
        let mut layout =
            self.spaces.known(&caught).map_or_else(|| self.read_layout(&caught), Ok)?;
        let Some(instance) = layout.instance(caught.fastcall.handle).cloned() else {
            return Ok(None);
        };
        let (function, cpu) = (&instance.function, caught.cpu);

        let mut steps = Vec::new();
        let mut registers = loop {
            let pace = Pace::Steps(function.watch(self.catcher.exits(), STEPS_MAX - steps.len()));
            let run = self.control.solo(Solo { cpu, writes: Vec::new(), start: None, pace })?;
            let has_moved = !run.steps.is_empty();
            steps.extend(run.steps);
            if run.end != SoloEnd::Limit || !has_moved || steps.len() >= STEPS_MAX || stop() {
                break run.registers;
            }
        };
        let first = steps.iter().position(|step| step.rip == function.fastcall.function.0);
        let Some(first) = first else { return Ok(None) };
        let mut trace = Trace {
            steps: steps.split_off(first),
            after: Some(registers.general),
            end: self.end_at(&registers)?,
        };
        match trace.end {
            End::Returned(_) => {
                // The dispatcher's last steps follow the function's.
                let own = trace
                    .steps
                    .iter()
                    .rposition(|it| function.fastcall.contains(fclab_probe::VirtAddr(it.rip)));
                let rest = trace.steps.split_off(own.map_or(0, |last| last + 1));
                trace.after = rest.first().map(|step| step.general).or(trace.after);
            }
            End::Faulted { .. } => trace.after = None,
            End::Unfinished => registers = self.catcher.run_on(cpu, HANG_TIME)?,
        }
        let mut accesses = trace.steps.iter().flat_map(|step| function.accesses(step));
        if accesses.any(|it| layout.role(it.address).is_none()) {
            // It may have been given a pointer to a younger fastcall's region.
            layout = self.read_layout(&caught)?;
        }
        drop(accesses);
        self.addresses.add_numbers(caught.arguments);
        self.addresses.learn(self.kernel, &layout, &trace);
        Ok(Some(Watched { end: self.end_at(&registers)?, caught, layout, instance, trace }))
    }

    fn end_at(&self, registers: &Registers) -> Result<End> {
        Ok(match self.catcher.end_at(registers) {
            Some(CallEnd::Returned(result)) => End::Returned(result),
            Some(CallEnd::Killed(vector)) => End::Faulted {
                vector,
                instruction: self.catcher.faulting_instruction(registers)?.0,
                address: registers.get(Register::Cr2),
            },
            _ => End::Unfinished,
        })
    }

    /// The state before `call`. `None` if that is too large, or the call has run on unseen.
    pub fn scene_before(&mut self, call: &Watched) -> Result<Option<Scene>> {
        let scene = self.paused(|spaces| spaces.scene(&call.caught))?;
        let is_whole = call.trace.end == call.end;
        let mut scene =
            scene.filter(|it| is_whole && it.spaces[0].instance(call.instance.handle).is_some());
        scene.iter_mut().for_each(|scene| scene.undo(&call.instance.function, &call.trace));
        Ok(scene)
    }
}
