// SPDX-License-Identifier: MIT OR Apache-2.0

//! Stops each fastcall before the dispatcher, for a tool that then runs the call itself.

use std::time::Duration;

use crate::fastcall::EntryPath;
use crate::fastcall::layout::ARGUMENT_REGISTERS;
use crate::solo::{Pace, Solo, SoloEnd};
use crate::{CallEnd, Control, Fastcall, Kernel, Registers, Result, Task, VirtAddr};

/// How long a call runs freely before the calls of other vCPUs are let through.
const SLICE: Duration = Duration::from_millis(50);
/// How many are, since they may come without end.
const PASSES_MAX: usize = 64;

/// A call whose vCPU waits before the dispatcher's first instruction.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CaughtCall {
    /// The vCPU.
    pub cpu: usize,
    /// Its state.
    pub registers: Registers,
    /// Who makes the call.
    pub task: Task,
    /// That task's `mm_struct`.
    pub mm: VirtAddr,
    /// What it calls.
    pub fastcall: Fastcall,
    /// Every register that could hold an argument.
    pub arguments: [u64; ARGUMENT_REGISTERS.len()],
}

/// Its breakpoints go with its [`Control`].
pub struct Catcher<'a> {
    kernel: &'a Kernel<'a>,
    control: &'a dyn Control,
    path: EntryPath,
}

impl<'a> Catcher<'a> {
    /// Sets the breakpoints.
    pub fn arm(kernel: &'a Kernel<'a>, control: &'a dyn Control) -> Result<Self> {
        let path = EntryPath::of(kernel)?;
        path.require_branch()?;
        // The second stops a step whose instruction faults.
        for address in [path.dispatcher.start, path.exception] {
            control.set_breakpoint(kernel.translate(address)?)?;
        }
        Ok(Self { kernel, control, path })
    }

    /// Takes the breakpoints away. A vCPU that has reached one already goes on at the next wait.
    pub fn disarm(&self) -> Result<()> {
        let clear = |address| Ok(self.control.clear_breakpoint(self.kernel.translate(address)?)?);
        [self.path.dispatcher.start, self.path.exception].into_iter().try_for_each(clear)
    }

    /// The next call of a registered fastcall, if one comes in time. The caller must release it.
    pub fn wait(&self, timeout: Duration) -> Result<Option<CaughtCall>> {
        let Some(trap) = self.control.wait(timeout)? else { return Ok(None) };
        let (cpu, registers) = (trap.cpu, trap.registers);
        if registers.pc() == self.path.dispatcher.start {
            let task = self.kernel.current_task(cpu)?;
            if let Some((mm, fastcall)) =
                task.mm.zip(self.kernel.called_fastcall(task.mm, &registers)?)
            {
                let arguments = ARGUMENT_REGISTERS.map(|register| registers.get(register));
                return Ok(Some(CaughtCall { cpu, registers, task, mm, fastcall, arguments }));
            }
        }
        Ok(self.control.release(cpu).map(|()| None)?)
    }

    /// The addresses of the instructions that return to user mode. They must not be stepped.
    pub fn exits(&self) -> Vec<u64> {
        self.path.exit_addresses()
    }

    /// How a call ends where a vCPU stands, if one does.
    pub fn end_at(&self, registers: &Registers) -> Option<CallEnd> {
        self.path.end_at(registers)
    }

    /// The instruction that raised the exception, for a vCPU at the end of a call that is killed.
    pub fn faulting_instruction(&self, registers: &Registers) -> Result<VirtAddr> {
        let mut saved = [0; 8];
        // The frame has an error code for every vector.
        self.kernel.read_as(registers, registers.sp().plus(8), &mut saved)?;
        Ok(VirtAddr(u64::from_le_bytes(saved)))
    }

    /// Lets a call that is stopped in its function run at full speed, for up to `time`, and gives
    /// the registers where it stops. It may wait for a call on another vCPU, so those pass unseen.
    pub fn run_on(&self, cpu: usize, time: Duration) -> Result<Registers> {
        let exits = self.path.exits.iter().map(|&exit| self.kernel.translate(exit));
        let exits = exits.collect::<Result<Vec<_>>>()?;
        exits.iter().try_for_each(|&exit| self.control.set_breakpoint(exit))?;
        let mut left = time;
        let registers = loop {
            let pace = Pace::Free(SLICE);
            let run = self.control.solo(Solo { cpu, writes: Vec::new(), start: None, pace })?;
            for _ in 0..PASSES_MAX {
                let Some(other) = self.control.wait(Duration::ZERO)? else { break };
                self.control.release(other.cpu)?;
            }
            left = left.saturating_sub(SLICE);
            if run.end == SoloEnd::Trapped || left.is_zero() {
                break run.registers;
            }
        };
        exits.iter().try_for_each(|&exit| self.control.clear_breakpoint(exit))?;
        Ok(registers)
    }
}
