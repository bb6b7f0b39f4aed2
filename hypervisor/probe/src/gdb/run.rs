// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs the guest until gdb has something to hear.
//!
//! A trap that may matter only says that it is time to look. The VM is then paused, and each vCPU
//! is examined by where it stands. So it does not matter which vCPU trapped first, or when its
//! trap is reported.

use std::time::{Duration, Instant};

use gdbstub::common::Signal;

use super::libraries::span;
use super::run_state::{Request, Stop};
use super::{Debugger, GuestEnd};
use crate::arch::BELOW_IMAGE;
use crate::{Error, Fastcall, Registers, Result, Trap};

/// How long gdb's Ctrl-C may go unheard while the guest runs.
const TICK: Duration = Duration::from_millis(20);
/// Steps of one vCPU, before gdb and the other vCPUs get their turn.
const SLICE: usize = 128;
/// A request to a dying VM fails a little before the reason is known.
const END_TIMEOUT: Duration = Duration::from_secs(2);

impl Debugger<'_> {
    /// Works on gdb's request for a moment.
    pub fn poll(&mut self) -> Option<Stop> {
        if let Some(stop) = self.run.postponed.take() {
            return Some(stop);
        }
        let stop = match std::mem::take(&mut self.run.is_interrupted) {
            true => self.halt_for_user().map(Some),
            false => self.advance(),
        };
        let stop = stop.unwrap_or_else(|error| Some(self.explain(&error)))?;
        Some(self.announce(stop))
    }

    fn halt_for_user(&mut self) -> Result<Stop> {
        self.halt()?;
        let in_fastcall = self.cpus.iter().position(|it| BELOW_IMAGE.contains(&it.pc()));
        let cpu = self.run.request.cpu.or(in_fastcall).unwrap_or(self.run.last_cpu);
        self.refresh(cpu)?;
        Ok(Stop::Signal(cpu, Signal::SIGINT))
    }

    fn announce(&mut self, stop: Stop) -> Stop {
        let (Stop::Breakpoint(cpu) | Stop::Signal(cpu, _)) = stop else { return stop };
        self.run.last_cpu = cpu;
        // The user may move any vCPU, or put a breakpoint in its way.
        self.queue_all();
        if self.libraries.take_change() {
            self.run.postponed = Some(stop);
            return Stop::Libraries(cpu);
        }
        stop
    }

    pub fn queue_all(&mut self) {
        let (first, count) = (self.run.last_cpu, self.cpus.len());
        self.run.queue = (first..count).chain(0..first).collect();
        self.run.unfinished.clear();
    }

    fn advance(&mut self) -> Result<Option<Stop>> {
        let Request { cpu, is_step, is_alone } = self.run.request;
        if let Some(reason) = &self.frozen {
            // Fails once the VM is gone.
            self.control.registers()?;
            self.host.tell(reason);
            return Ok(Some(Stop::Signal(cpu.unwrap_or(self.run.last_cpu), Signal::SIGZERO)));
        }
        if let Some(end) = self.host.end() {
            return Ok(Some(self.ended(end)));
        }
        match cpu {
            Some(cpu) if is_step => self.step_for_user(cpu).map(Some),
            // Only stepping can run one vCPU without the others.
            Some(cpu) if is_alone => self.examine(cpu, true),
            _ if self.run.is_running => self.wait().map(|()| None),
            _ => self.prepare_to_run(),
        }
    }

    fn wait(&mut self) -> Result<()> {
        match self.control.wait(TICK)? {
            None if self.run.unfinished.is_empty() => return Ok(()),
            None => {}
            Some(trap) if self.is_routine(&trap)? => return Ok(self.control.release(trap.cpu)?),
            Some(trap) => drop(self.run.trapped.insert(trap.cpu)),
        }
        self.halt()
    }

    /// Whether a trap is for a call that gdb has no interest in, which is not worth a pause.
    fn is_routine(&mut self, &Trap { cpu, registers }: &Trap) -> Result<bool> {
        let is_call =
            registers.pc() == self.dispatch.start && !self.breakpoints.is_at(registers.pc());
        if !is_call || !self.run.unfinished.is_empty() {
            return Ok(false);
        }
        self.cpus.get_mut(cpu).into_iter().for_each(|known| *known = registers);
        let call = self.refresh(cpu)?;
        Ok(!self.libraries.is_changed && !self.needs_steps(&registers, call.as_ref()))
    }

    fn halt(&mut self) -> Result<()> {
        self.control.pause()?;
        self.run.is_running = false;
        while let Some(trap) = self.control.wait(Duration::ZERO)? {
            self.run.trapped.insert(trap.cpu);
        }
        self.cpus = self.control.registers()?;
        self.queue_all();
        Ok(())
    }

    fn prepare_to_run(&mut self) -> Result<Option<Stop>> {
        while let Some(&cpu) = self.run.queue.front() {
            // gdb would not put the breakpoints of its `next` or `finish` there back.
            if self.run.unfinished.iter().any(|&other| self.would_evict(cpu, other)) {
                self.run.unfinished.insert(cpu);
            } else if let Some(stop) = self.examine(cpu, false)? {
                return Ok(Some(stop));
            }
            self.run.queue.pop_front();
        }
        // A call may be waiting for another vCPU, but only a trap can hold it while that one runs.
        if !self.run.unfinished.is_subset(&self.run.trapped) {
            self.queue_all();
            return Ok(None);
        }
        for cpu in &self.run.trapped - &self.run.unfinished {
            self.control.release(cpu)?;
            self.run.trapped.remove(&cpu);
            self.run.reported_faults.remove(&cpu);
        }
        // One that has stepped to its fault has no trap to be released from.
        let stepped_there: Vec<_> = self.run.reported_faults.iter().copied().collect();
        for cpu in stepped_there {
            self.step(cpu)?;
        }
        self.control.resume()?;
        self.run.is_running = true;
        Ok(None)
    }

    /// Looks for a reason to stop where `cpu` stands, and on its way through a call.
    fn examine(&mut self, cpu: usize, always_steps: bool) -> Result<Option<Stop>> {
        let mut call = self.refresh(cpu)?;
        for _ in 0..SLICE {
            let registers = self.registers(cpu)?;
            if self.libraries.take_change() {
                return Ok(Some(Stop::Libraries(cpu)));
            }
            if let Some(signal) = self.take_fault(cpu) {
                return Ok(Some(Stop::Signal(cpu, signal)));
            }
            if self.breakpoints.is_at(registers.pc()) {
                return Ok(Some(Stop::Breakpoint(cpu)));
            }
            if !always_steps && !self.needs_steps(&registers, call.as_ref()) {
                return Ok(None);
            }
            if self.step(cpu)? {
                call = self.refresh(cpu)?;
            }
        }
        self.run.unfinished.insert(cpu);
        Ok(None)
    }

    fn needs_steps(&self, registers: &Registers, call: Option<&Fastcall>) -> bool {
        let text = call.map_or(BELOW_IMAGE, |call| span(call.text, call.text_size));
        [&self.dispatch, &self.light_dispatch, &BELOW_IMAGE]
            .iter()
            .any(|it| it.contains(&registers.pc()))
            && self.breakpoints.needs_steps(text)
    }

    /// Says whether the step has led to where the libraries may be others.
    fn step(&mut self, cpu: usize) -> Result<bool> {
        let before = self.registers(cpu)?.pc();
        let step = self.control.step(cpu)?;
        self.run.reported_faults.remove(&cpu);
        self.cpus.get_mut(cpu).into_iter().for_each(|registers| *registers = step.registers);
        let after = step.registers.pc();
        let has_entered = BELOW_IMAGE.contains(&after) && !BELOW_IMAGE.contains(&before);
        Ok(step.overran || has_entered || self.breakpoints.is_hook(after))
    }

    fn step_for_user(&mut self, cpu: usize) -> Result<Stop> {
        // gdb may have turned to a vCPU of another process, or one that nobody has examined yet.
        if cpu != self.run.last_cpu {
            self.refresh(cpu)?;
        }
        if self.step(cpu)? {
            self.refresh(cpu)?;
        }
        Ok(Stop::Signal(cpu, self.take_fault(cpu).unwrap_or(Signal::SIGTRAP)))
    }

    fn explain(&mut self, error: &Error) -> Stop {
        let deadline = Instant::now() + END_TIMEOUT;
        while self.host.end().is_none() && Instant::now() < deadline {
            std::thread::sleep(TICK);
        }
        if let Some(end) = self.host.end() {
            return self.ended(end);
        }
        self.host.tell(&error.to_string());
        let cpu = self.run.request.cpu.unwrap_or(self.run.last_cpu);
        self.halt().map_or(Stop::Ended { is_crash: true, status: 0 }, |()| {
            Stop::Signal(cpu, Signal::SIGZERO)
        })
    }

    fn ended(&mut self, GuestEnd { reason, is_crash, status }: GuestEnd) -> Stop {
        self.host.tell(&reason);
        if self.frozen.replace(reason).is_none() && is_crash && self.halt().is_ok() {
            let cpu = self.panicked_cpu().unwrap_or(self.run.last_cpu);
            if self.refresh_all(cpu).is_ok() {
                return Stop::Signal(cpu, Signal::SIGABRT);
            }
        }
        Stop::Ended { is_crash, status }
    }
}
