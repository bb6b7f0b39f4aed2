// SPDX-License-Identifier: MIT OR Apache-2.0

//! Catches a call at its first instruction, steps through it, and waits for its end.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{CallLog, Fault, FaultSite};
use crate::arch::instruction;
use crate::fastcall::{EntryPath, Symbolizer, SyscallBranch};
use crate::solo::{Pace, Solo, SoloEnd, Watch};
use crate::{
    CallEnd, Control, Damage, Error, Fastcall, Kernel, PageTables, PhysAddr, Region, Registers,
    Result, Role, STEPS_MAX, Space, Task, Trap, VirtAddr,
};

/// How soon a wait notices that it should end.
const POLL: Duration = Duration::from_millis(5);

/// A vCPU that is stopped, and the call that it is in.
pub struct Vcpu {
    pub cpu: usize,
    pub registers: Registers,
    pub task: Task,
    pub fastcall: Option<Fastcall>,
    /// In a call, the number of the instruction that is next.
    pub step: Option<usize>,
    /// Whether an instruction of the function has run.
    pub has_entered: bool,
    /// The call's index in the call log.
    pub entry: Option<usize>,
}

impl Vcpu {
    pub fn new(trap: Trap, task: Task) -> Self {
        let Trap { cpu, registers } = trap;
        Self { cpu, registers, task, fastcall: None, step: None, has_entered: false, entry: None }
    }

    pub fn pc(&self) -> VirtAddr {
        self.registers.pc()
    }

    pub fn is_in_function(&self) -> bool {
        self.fastcall.as_ref().is_some_and(|it| it.contains(self.pc()))
    }

    /// As `provider/name`.
    pub fn name(&self) -> Option<String> {
        self.fastcall.as_ref().map(Fastcall::full_name)
    }
}

/// The only places at which steps need to be looked at. With neither, that is all of them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Goal {
    pub step: Option<usize>,
    pub address: Option<VirtAddr>,
}

/// Why the steps end.
pub enum StepEnd {
    /// The caller wanted that.
    Stopped,
    /// The next instruction is `sysretq`.
    Returning,
    /// The call raised an exception, or is too long.
    Lost,
}

/// The breakpoints and the call log of an injection or of a profile.
pub struct Session<'a> {
    pub kernel: &'a Kernel<'a>,
    pub control: &'a dyn Control,
    /// The processes whose calls do not count.
    pub excluded: &'a [u32],
    pub call_log: CallLog,
    pub path: EntryPath,
    branch: SyscallBranch,
    breakpoints: BTreeMap<VirtAddr, PhysAddr>,
    /// Where the vCPU that was last moved or caught stands.
    pub stopped: Option<Trap>,
}

impl<'a> Session<'a> {
    pub fn new(
        kernel: &'a Kernel<'a>,
        control: &'a dyn Control,
        excluded: &'a [u32],
    ) -> Result<Self> {
        let path = EntryPath::of(kernel)?;
        let branch = path.require_branch()?;
        let (call_log, breakpoints, stopped) = Default::default();
        Ok(Self { kernel, control, excluded, call_log, path, branch, breakpoints, stopped })
    }

    pub fn set(&mut self, address: VirtAddr) -> Result<()> {
        self.set_in(address, self.kernel.translate(address)?)
    }

    /// For an address that only a process's own page tables have.
    pub fn set_in(&mut self, address: VirtAddr, frame: PhysAddr) -> Result<()> {
        if self.breakpoints.insert(address, frame).is_none() {
            self.control.set_breakpoint(frame)?;
        }
        Ok(())
    }

    pub fn clear_all(&mut self) -> Result<()> {
        self.call_log.lose_track();
        while let Some((_, frame)) = self.breakpoints.pop_first() {
            self.control.clear_breakpoint(frame)?;
        }
        Ok(())
    }

    /// Where calls are caught.
    fn catch_points(&self) -> Vec<VirtAddr> {
        if self.branch.can_rewind {
            vec![self.path.dispatcher.start]
        } else {
            self.path.entries.clone()
        }
    }

    pub fn catch_calls(&mut self) -> Result<()> {
        self.catch_points().into_iter().try_for_each(|address| self.set(address))?;
        // The handler's breakpoint also stops a step whose instruction faults.
        if self.call_log.is_open() { self.catch_ends() } else { self.set(self.path.exception) }
    }

    pub fn catch_ends(&mut self) -> Result<()> {
        self.path.exits.clone().into_iter().try_for_each(|exit| self.set(exit))?;
        self.set(self.path.exception)
    }

    /// Lets the calls pass that are being caught, until the call log is full.
    pub fn fill_log(&mut self, is_over: &dyn Fn() -> bool) -> Result<()> {
        while self.call_log.is_open()
            && let Some(trap) = self.next_trap(is_over)?
        {
            self.call_at(trap)?;
            self.release(trap.cpu)?;
        }
        Ok(())
    }

    pub fn next_trap(&mut self, is_over: &dyn Fn() -> bool) -> Result<Option<Trap>> {
        while !is_over() {
            self.stopped = self.control.wait(POLL)?;
            if self.stopped.is_some() {
                return Ok(self.stopped);
            }
        }
        Ok(None)
    }

    /// Lets `cpu` go, and waits for its next trap. The others pass.
    pub fn run(&mut self, cpu: usize, is_over: &dyn Fn() -> bool) -> Result<Option<Trap>> {
        self.release(cpu)?;
        while let Some(trap) = self.next_trap(is_over)? {
            if trap.cpu == cpu {
                return Ok(Some(trap));
            }
            self.release(trap.cpu)?;
        }
        Ok(None)
    }

    /// Does nothing unless the vCPU waits.
    pub fn release(&mut self, cpu: usize) -> Result<()> {
        let Some(trap) = self.stopped.take() else { return Ok(()) };
        if let Some(end) = self.path.end_at(&trap.registers) {
            self.call_log.end(trap.cpu, end);
        }
        Ok(self.control.release(cpu)?)
    }

    pub fn set_registers(&mut self, cpu: usize, registers: Registers) -> Result<()> {
        self.stopped = Some(Trap { cpu, registers });
        Ok(self.control.set_registers(cpu, &registers)?)
    }

    /// The call that begins with `trap`, if one does and its process is not excluded.
    pub fn call_at(&mut self, trap: Trap) -> Result<Option<Vcpu>> {
        let is_fastcall = self.branch.can_rewind || self.path.is_fastcall(&trap.registers);
        if !self.catch_points().contains(&trap.registers.pc()) || !is_fastcall {
            return Ok(None);
        }
        let task = self.kernel.current_task(trap.cpu)?;
        if self.excluded.contains(&task.pid) {
            return Ok(None);
        }
        let fastcall = self.kernel.called_fastcall(task.mm, &trap.registers)?;
        let vcpu = Vcpu { fastcall, ..Vcpu::new(trap, task) };
        Ok(Some(Vcpu { entry: self.call_log.begin(&trap, vcpu.name()), ..vcpu }))
    }

    /// Steps through a call that has just been caught, from the system call entry on.
    pub fn step_through(
        &mut self,
        vcpu: &mut Vcpu,
        goal: Goal,
        mut stop: impl FnMut(&Vcpu) -> bool,
    ) -> Result<StepEnd> {
        if self.branch.can_rewind {
            self.path.rewind(vcpu.cpu, &mut vcpu.registers);
            self.set_registers(vcpu.cpu, vcpu.registers)?;
        }
        let mut step = 1;
        while step <= STEPS_MAX {
            vcpu.step = Some(step);
            if stop(vcpu) {
                return Ok(StepEnd::Stopped);
            } else if self.path.exits.contains(&vcpu.pc()) {
                return Ok(StepEnd::Returning);
            }
            // The way to the dispatcher has a breakpoint.
            let is_free = !self.path.is_in_entry(vcpu.pc()) && goal != Goal::default();
            let limit =
                if is_free { goal.step.unwrap_or(STEPS_MAX).saturating_sub(step) } else { 0 };
            let (passed, has_overrun) = match limit {
                0 | 1 => {
                    let (from, after) = (vcpu.pc(), self.control.step(vcpu.cpu)?);
                    vcpu.registers = after.registers;
                    (vec![from], after.overran)
                }
                _ => {
                    let until =
                        goal.address.iter().chain(&self.path.exits).map(|it| it.0).collect();
                    let pace = Pace::Steps(Watch { operands: Vec::new(), until, limit });
                    let run = self.control.solo(Solo {
                        cpu: vcpu.cpu,
                        writes: Vec::new(),
                        start: None,
                        pace,
                    })?;
                    vcpu.registers = run.registers;
                    (
                        run.steps.iter().map(|it| VirtAddr(it.rip)).collect(),
                        run.end == SoloEnd::Trapped,
                    )
                }
            };
            vcpu.has_entered |=
                vcpu.fastcall.iter().any(|it| passed.iter().any(|&at| it.contains(at)));
            self.stopped = Some(Trap { cpu: vcpu.cpu, registers: vcpu.registers });
            if has_overrun || passed.is_empty() {
                vcpu.step = Some(step + passed.len().saturating_sub(1));
                break;
            }
            step += passed.len();
        }
        Ok(StepEnd::Lost)
    }

    /// Runs the call of `vcpu` up to its last instruction, and leaves no breakpoint.
    pub fn await_end(&mut self, vcpu: &Vcpu, is_over: &dyn Fn() -> bool) -> Result<CallEnd> {
        let mut found = self.stopped.and_then(|trap| self.path.end_at(&trap.registers));
        if found.is_none() {
            self.catch_ends()?;
            found = self.run(vcpu.cpu, is_over)?.and_then(|trap| self.path.end_at(&trap.registers));
        }
        let end = found.unwrap_or(CallEnd::Unknown);
        if let Some(place) = vcpu.entry {
            self.call_log.entries[place].end = end;
        }
        self.clear_all().map(|()| end)
    }

    pub fn space(&self, vcpu: &Vcpu) -> Result<Space> {
        let space = vcpu.task.mm.map(|mm| self.kernel.space(mm, &mut Damage::default()));
        Ok(space.transpose()?.flatten().unwrap_or_default())
    }

    /// Whether `vcpu` passes the fault's filters, and has what the fault damages.
    pub fn matches(&self, fault: &Fault, vcpu: &Vcpu) -> Result<bool> {
        let kind = fault.kind();
        let needs_fastcall = kind.corrupts_memory() || kind.needs_function();
        Ok(is_selected(fault, vcpu.cpu, vcpu.name().as_deref())
            && (vcpu.fastcall.is_some() || !needs_fastcall)
            && (kind.pages().is_empty() || self.page(fault, vcpu)?.is_some()))
    }

    /// The page that `fault` is for, with its region.
    pub fn page(&self, fault: &Fault, vcpu: &Vcpu) -> Result<Option<(Region, VirtAddr)>> {
        let Some(fastcall) = &vcpu.fastcall else { return Ok(None) };
        let space = self.space(vcpu)?;
        let is_wanted = |role: &&Role| fault.word("page").is_none_or(|it| it == role.name());
        for role in fault.kind().pages().iter().filter(is_wanted) {
            let mut regions = space.with_role(role);
            let address = match role {
                Role::Text => Some(fastcall.function),
                Role::Table => Some(self.table_entry(vcpu)?),
                _ if role.is_per_cpu() => regions.nth(vcpu.cpu).map(|region| region.start),
                _ => regions.find(|it| it.index == Some(fastcall.index)).map(|it| it.start),
            };
            if let Some((region, address)) = address.and_then(|it| Some((space.region(it)?, it))) {
                return Ok(Some((region.clone(), address.page())));
            }
        }
        Ok(None)
    }

    pub fn tables(&self, vcpu: &Vcpu) -> Result<PageTables> {
        vcpu.task.mm.map_or(Ok(self.kernel.tables()), |mm| self.kernel.tables_of(mm))
    }

    pub fn table_entry(&self, vcpu: &Vcpu) -> Result<VirtAddr> {
        let fastcall = vcpu.fastcall.as_ref().ok_or_else(damaged)?;
        self.kernel.table_entry(&self.space(vcpu)?, fastcall)?.ok_or_else(damaged)
    }

    pub fn site(&self, vcpu: &Vcpu) -> FaultSite {
        let decoded = self.kernel.decode(&vcpu.registers);
        let symbols = Symbolizer::new(self.kernel, vcpu.task.mm, vcpu.fastcall.as_ref());
        FaultSite {
            cpu: vcpu.cpu,
            rip: vcpu.pc(),
            location: symbols.locate(vcpu.pc()),
            instruction: instruction::format(&decoded, |target| symbols.label(target)),
            step: vcpu.step,
            pid: vcpu.task.pid,
            comm: vcpu.task.comm.clone(),
            fastcall: vcpu.name(),
            effect: String::new(),
            unprivileged: false,
        }
    }
}

/// The filters `cpu` and `name`. `name` is `provider/name`.
pub fn is_selected(fault: &Fault, cpu: usize, name: Option<&str>) -> bool {
    let bare = name.and_then(|name| Some(name.split_once('/')?.1));
    fault.number("cpu").is_none_or(|wanted| wanted == cpu as u64)
        && fault.word("name").is_none_or(|wanted| [name, bare].contains(&Some(wanted)))
}

pub fn damaged() -> Error {
    Error::Damaged("the kernel's record of the fastcall is damaged".into())
}
