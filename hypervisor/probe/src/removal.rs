// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs a call against its own removal, in the real kernel.
//!
//! The process need not have a second thread. A task that is stopped at the system call entry makes
//! whichever system call the host puts in its registers, and if it is sent back to its `syscall`
//! instruction, it stops at the entry again. So the host has the process start a thread and pin both.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::fastcall::EntryPath;
use crate::fastcall::layout::{ARGUMENT_REGISTERS, HANDLE_LENGTH, INDEX_REGISTER};
use crate::solo::{Pace, Recording, Solo, SoloEnd, Watch};
use crate::{
    CallEnd, CaughtCall, Control, Error, Kernel, Register, Registers, Result, Trap, VirtAddr,
};

const CALLER_CPU: usize = 0;
const REMOVER_CPU: usize = 1;
const SYSCALL_SIZE: u64 = 2;
const MUNMAP: u64 = 11;
const SCHED_YIELD: u64 = 24;
const PAUSE: u64 = 34;
const CLONE: u64 = 56;
const SCHED_SETAFFINITY: u64 = 203;
const EXIT_GROUP: u64 = 231;
/// `CLONE_VM`, `CLONE_FS`, `CLONE_FILES`, `CLONE_SIGHAND` and `CLONE_THREAD`.
const THREAD_FLAGS: u64 = 0x1_0f00;
/// Where Linux waits until other CPUs have taken an IPI.
const IPI_WAITS: [&str; 2] = ["smp_call_function_many_cond", "smp_call_function_single"];
const SLICE: Duration = Duration::from_millis(5);
/// A removal that is neither done nor in one of [`IPI_WAITS`] after these waits in some other way.
const SLICES_MAX: usize = 60;
const PATIENCE: Duration = Duration::from_secs(10);

/// A process whose one thread is about to make a call, while another is about to remove it.
pub struct Removal {
    path: EntryPath,
    pid: u32,
    /// What RCX holds whenever one of the two threads is at the entry.
    return_address: u64,
    remover: u32,
}

/// What came of one call and its removal.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RemovalTrial {
    /// The instructions of the call, from the system call entry on.
    pub path: Vec<VirtAddr>,
    /// How the call ended.
    pub end: CallEnd,
    /// Whether `munmap` returned while the call stood still.
    pub has_overtaken: bool,
}

fn syscall(at_entry: &Registers, number: u64, arguments: &[u64]) -> Registers {
    let mut registers = *at_entry;
    let again = (Register::Rcx, at_entry.get(Register::Rcx).wrapping_sub(SYSCALL_SIZE));
    let arguments = Register::SYSCALL_ARGUMENTS.into_iter().zip(arguments.iter().copied());
    for (register, value) in arguments.chain([(Register::Rax, number), again]) {
        registers.general[register as usize] = value;
    }
    registers
}

impl Removal {
    /// Leaves the VM paused, with a thread at the entry on each of its first two vCPUs. The process
    /// cannot go on with its own work afterwards. `control` must have no other breakpoints.
    pub fn prepare(kernel: &Kernel, control: &dyn Control, call: &CaughtCall) -> Result<Self> {
        let path = EntryPath::of(kernel)?;
        let Some(number) = path.require_branch().map(|it| it.number.filter(|_| it.can_rewind))?
        else {
            return Err(Error::NotFound("this kernel's system call entry cannot be redone".into()));
        };
        let mut registers = call.registers;
        path.rewind(call.cpu, &mut registers);
        let masks = VirtAddr(registers.sp().0 & !15);
        let frame = kernel.tables_of(call.mm)?.translate(kernel.target(), masks)?;
        let both = [CALLER_CPU, REMOVER_CPU].map(|cpu| (1_u64 << cpu).to_le_bytes());
        control.write(frame, both.as_flattened())?;
        catch_syscalls(kernel, control, &path)?;

        let (pid, return_address) = (call.task.pid, registers.get(Register::Rcx));
        let mut removal = Self { path, pid, return_address, remover: 0 };
        let first = Trap { cpu: call.cpu, registers };
        let [caller, remover] = removal.gather(kernel, control, call.task.tid, first, masks)?;
        control.pause()?;
        let arguments = [call.fastcall.index].into_iter().chain(call.arguments);
        let mut fastcall = syscall(&caller, number, &[]);
        let registers = [INDEX_REGISTER].into_iter().chain(ARGUMENT_REGISTERS);
        registers.zip(arguments).for_each(|(it, value)| fastcall.general[it as usize] = value);
        control.set_registers(CALLER_CPU, &fastcall)?;
        let munmap = syscall(&remover, MUNMAP, &[call.fastcall.handle.0, HANDLE_LENGTH]);
        control.set_registers(REMOVER_CPU, &munmap)?;
        for &entry in &removal.path.entries {
            control.clear_breakpoint(kernel.translate(entry)?)?;
        }
        Ok(removal)
    }

    /// The ID of the thread, if it is one of the two.
    fn thread_at(&self, kernel: &Kernel, Trap { cpu, registers }: &Trap) -> Result<Option<u32>> {
        let is_ours = self.path.entries.contains(&registers.pc())
            && registers.get(Register::Rcx) == self.return_address;
        let task = is_ours.then(|| kernel.current_task(*cpu)).transpose()?;
        Ok(task.filter(|task| task.pid == self.pid).map(|task| task.tid))
    }

    /// Starts the second thread, and holds each on its vCPU.
    fn gather(
        &mut self,
        kernel: &Kernel,
        control: &dyn Control,
        caller: u32,
        first: Trap,
        masks: VirtAddr,
    ) -> Result<[Registers; 2]> {
        let pin = |cpu: usize| (SCHED_SETAFFINITY, vec![0, 8, masks.0 + 8 * cpu as u64]);
        let mut chores = [
            VecDeque::from([
                (CLONE, vec![THREAD_FLAGS, 0]),
                pin(CALLER_CPU),
                (SCHED_YIELD, vec![]),
            ]),
            VecDeque::from([pin(REMOVER_CPU), (SCHED_YIELD, vec![])]),
        ];
        let (mut next, mut held, started) = (Some(first), None::<Trap>, Instant::now());
        let mut is_cloning = false;
        while started.elapsed() < PATIENCE {
            let Some(trap) =
                next.take().map_or_else(|| control.wait(SLICE * 20), |it| Ok(Some(it)))?
            else {
                // The other thread may be waiting for this vCPU.
                held.take().map(|it| resume(control, &it, SCHED_YIELD, &[])).transpose()?;
                continue;
            };
            let tid = self.thread_at(kernel, &trap)?;
            // Other threads can come by the same instruction. Only the new one has no result.
            if is_cloning && tid == Some(caller) {
                self.remover = u32::try_from(trap.registers.get(Register::RESULT))
                    .map_err(|_| Error::NotFound("the process cannot start a thread".into()))?;
                is_cloning = false;
            } else if is_cloning && trap.registers.get(Register::RESULT) == 0 {
                self.remover = tid.unwrap_or(self.remover);
            }
            let Some(role) = [caller, self.remover].iter().position(|&it| Some(it) == tid) else {
                control.release(trap.cpu)?;
                continue;
            };
            if chores.iter().all(VecDeque::is_empty) && trap.cpu == role {
                match held.replace(trap) {
                    Some(other) if role == CALLER_CPU => {
                        return Ok([trap.registers, other.registers]);
                    }
                    Some(other) => return Ok([other.registers, trap.registers]),
                    None => continue,
                }
            }
            let (number, arguments) = chores[role].pop_front().unwrap_or((SCHED_YIELD, vec![]));
            is_cloning |= number == CLONE;
            resume(control, &trap, number, &arguments)?;
        }
        Err(Error::NotFound("the process cannot have a thread on each of vCPUs 0 and 1".into()))
    }

    /// In the VM as [`prepare`](Self::prepare) left it, but without breakpoints: makes the call, and
    /// lets the removal go as far as it can after `steps` of its instructions. The call then goes on
    /// for up to `more` instructions.
    pub fn try_after(
        &self,
        kernel: &Kernel,
        control: &dyn Control,
        steps: usize,
        more: usize,
    ) -> Result<RemovalTrial> {
        control.set_breakpoint(kernel.translate(self.path.exception)?)?;
        let mut trial =
            RemovalTrial { path: Vec::new(), end: CallEnd::Unknown, has_overtaken: false };
        self.advance(control, steps, &mut trial)?;
        if trial.end == CallEnd::Unknown {
            trial.has_overtaken = self.remove(kernel, control)?;
            self.advance(control, more, &mut trial)?;
        }
        Ok(trial)
    }

    fn advance(&self, control: &dyn Control, limit: usize, trial: &mut RemovalTrial) -> Result<()> {
        let total = trial.path.len() + limit;
        loop {
            let (until, limit) =
                (self.path.exit_addresses(), total.saturating_sub(trial.path.len()));
            let run = solo(
                control,
                CALLER_CPU,
                Pace::Steps(Watch { operands: Vec::new(), until, limit }),
            )?;
            trial.path.extend(run.steps.iter().map(|step| VirtAddr(step.rip)));
            trial.end = self.path.end_at(&run.registers).unwrap_or(CallEnd::Unknown);
            // On a slow host, the VMM's time for one run ends first.
            if run.end != SoloEnd::Limit || run.steps.is_empty() || run.steps.len() >= limit {
                return Ok(());
            }
        }
    }

    /// Runs only the removal's vCPU, and says whether `munmap` has returned.
    fn remove(&self, kernel: &Kernel, control: &dyn Control) -> Result<bool> {
        catch_syscalls(kernel, control, &self.path)?;
        control.step(REMOVER_CPU)?;
        let mut waits = 0;
        for _ in 0..SLICES_MAX {
            let Recording { registers, end, .. } = solo(control, REMOVER_CPU, Pace::Free(SLICE))?;
            if self.thread_at(kernel, &Trap { cpu: REMOVER_CPU, registers })? == Some(self.remover)
            {
                return Ok(true);
            } else if end == SoloEnd::Trapped {
                control.step(REMOVER_CPU)?;
            }
            let place = kernel.label(registers.pc()).unwrap_or_default();
            waits += usize::from(IPI_WAITS.iter().any(|name| place.starts_with(name)));
            if waits == 2 {
                break;
            }
        }
        Ok(false)
    }

    /// In the VM as [`prepare`](Self::prepare) left it: makes the process exit when the VM goes on.
    pub fn end(&self, control: &dyn Control) -> Result<()> {
        let states = control.registers()?;
        let exit =
            |cpu: usize| control.set_registers(cpu, &syscall(&states[cpu], EXIT_GROUP, &[0]));
        Ok([CALLER_CPU, REMOVER_CPU].into_iter().try_for_each(exit)?)
    }

    /// In a VM that goes on after a trial whose call has returned: says whether `munmap` returns too.
    pub fn finish(&self, kernel: &Kernel, control: &dyn Control) -> Result<bool> {
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            let Some(trap) = control.wait(SLICE)? else { continue };
            match self.thread_at(kernel, &trap)? {
                Some(tid) if tid == self.remover => return Ok(true),
                Some(_) if trap.cpu == CALLER_CPU => resume(control, &trap, PAUSE, &[])?,
                _ => control.release(trap.cpu)?,
            }
        }
        Ok(false)
    }
}

fn catch_syscalls(kernel: &Kernel, control: &dyn Control, path: &EntryPath) -> Result<()> {
    path.entries.iter().try_for_each(|&entry| Ok(control.set_breakpoint(kernel.translate(entry)?)?))
}

fn solo(control: &dyn Control, cpu: usize, pace: Pace) -> Result<Recording> {
    Ok(control.solo(Solo { cpu, writes: Vec::new(), start: None, pace })?)
}

fn resume(control: &dyn Control, trap: &Trap, number: u64, arguments: &[u64]) -> Result<()> {
    control.set_registers(trap.cpu, &syscall(&trap.registers, number, arguments))?;
    Ok(control.release(trap.cpu)?)
}
