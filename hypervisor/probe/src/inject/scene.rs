// SPDX-License-Identifier: MIT OR Apache-2.0

//! Catches a call at its first instruction, steps through it, and waits for its end.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use iced_x86::{Code, Mnemonic};

use super::{Fault, Landing, Ledger, STEPS_MAX};
use crate::code::{self, decode_all};
use crate::{
    CallEnd, Control, Damage, Error, Fastcall, Kernel, Location, PhysAddr, Registers, Result,
    Space, Task, Trap, VirtAddr,
};

/// How soon a wait notices that it should end.
const POLL: Duration = Duration::from_millis(5);
/// The branch to the dispatcher is within this many bytes of the system call entry.
const ENTRY_SIZE_MAX: usize = 256;
/// `syscall` clears all the flags that the entry branch can set.
const FLAGS_ARITHMETIC: u64 = 0x8d5;

/// A vCPU that stands still.
pub struct Site {
    pub cpu: usize,
    pub registers: Registers,
    pub task: Task,
    pub fastcall: Option<Fastcall>,
    /// In a call, the number of the instruction that is next.
    pub step: Option<usize>,
    /// Whether an instruction of the function has run.
    pub has_entered: bool,
    /// The call's place in the ledger.
    pub entry: Option<usize>,
}

impl Site {
    pub fn new(trap: Trap, task: Task) -> Self {
        let Trap { cpu, registers } = trap;
        Self { cpu, registers, task, fastcall: None, step: None, has_entered: false, entry: None }
    }

    pub fn rip(&self) -> VirtAddr {
        VirtAddr(self.registers.rip)
    }

    pub fn is_in_function(&self) -> bool {
        self.fastcall
            .as_ref()
            .is_some_and(|it| self.rip().offset_in(it.text, it.text_size).is_some())
    }

    /// As `provider/name`.
    pub fn name(&self) -> Option<String> {
        self.fastcall.as_ref().map(|it| format!("{}/{}", it.provider, it.name))
    }
}

/// Why the steps end.
pub enum Walk {
    /// The caller wanted that.
    Stopped,
    /// The next instruction is `sysretq`.
    Returning,
    /// The call raised an exception, or is too long.
    Lost,
}

pub struct Scene<'a> {
    pub kernel: &'a Kernel<'a>,
    pub control: &'a dyn Control,
    /// The processes whose calls do not count.
    pub spared: &'a [u32],
    pub ledger: Ledger,
    /// From `entry_SYSCALL_64` to the end of the branch to the dispatcher.
    pub entry: Range<VirtAddr>,
    pub dispatcher: Range<VirtAddr>,
    /// Whether the entry changes nothing but flags. A call can then be caught in the dispatcher and
    /// sent back, so that other system calls need not trap.
    can_rewind: bool,
    number: u64,
    sysret: VirtAddr,
    exception: VirtAddr,
    breakpoints: BTreeMap<VirtAddr, PhysAddr>,
    /// Where the vCPU that was last moved or caught stands.
    pub standing: Option<Trap>,
}

impl<'a> Scene<'a> {
    pub fn new(
        kernel: &'a Kernel<'a>,
        control: &'a dyn Control,
        spared: &'a [u32],
    ) -> Result<Self> {
        if !kernel.has_fastcalls() {
            return Err(Error::NoFastcalls);
        }
        let start = kernel.symbol("entry_SYSCALL_64")?;
        let dispatcher = kernel.dispatcher()?;
        let mut bytes = [0; ENTRY_SIZE_MAX];
        kernel.read(start, &mut bytes)?;
        let code: Vec<_> = decode_all(&bytes, start).collect();
        let branch = code.iter().position(|it| it.near_branch_target() == dispatcher.start.0);
        let branch = branch.ok_or_else(|| {
            Error::NotFound("fastcalls are off in this guest; boot it with fastcall=on".into())
        })?;
        let before = &code[..branch];
        let is_pure =
            |it: Mnemonic| matches!(it, Mnemonic::Endbr64 | Mnemonic::Nop | Mnemonic::Cmp);
        let test = before.iter().rfind(|it| it.code() == Code::Cmp_EAX_imm32);
        Ok(Self {
            kernel,
            control,
            spared,
            ledger: Ledger::default(),
            entry: start..VirtAddr(code[branch].next_ip()),
            dispatcher,
            can_rewind: before.iter().all(|it| is_pure(it.mnemonic())),
            number: test.map_or(0, |test| test.immediate32().into()),
            sysret: kernel.symbol("fastcall_dispatch_sysret")?,
            exception: kernel.symbol("fastcall_exception")?,
            breakpoints: BTreeMap::new(),
            standing: None,
        })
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
        self.ledger.lose_track();
        while let Some((_, frame)) = self.breakpoints.pop_first() {
            self.control.clear_breakpoint(frame)?;
        }
        Ok(())
    }

    fn gate(&self) -> VirtAddr {
        if self.can_rewind { self.dispatcher.start } else { self.entry.start }
    }

    pub fn catch_calls(&mut self) -> Result<()> {
        // The second stops a step whose instruction faults.
        self.set(self.gate()).and_then(|()| self.set(self.exception))?;
        if self.ledger.is_open() { self.set(self.sysret) } else { Ok(()) }
    }

    pub fn catch_ends(&mut self) -> Result<()> {
        self.set(self.sysret).and_then(|()| self.set(self.exception))
    }

    /// Lets the calls pass that are being caught, until the ledger is full.
    pub fn fill_ledger(&mut self, is_over: &dyn Fn() -> bool) -> Result<()> {
        while self.ledger.is_open()
            && let Some(trap) = self.next_trap(is_over)?
        {
            self.call_at(trap)?;
            self.release(trap.cpu)?;
        }
        Ok(())
    }

    pub fn next_trap(&mut self, is_over: &dyn Fn() -> bool) -> Result<Option<Trap>> {
        while !is_over() {
            self.standing = self.control.wait(POLL)?;
            if self.standing.is_some() {
                return Ok(self.standing);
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
        let Some(trap) = self.standing.take() else { return Ok(()) };
        if let Some(end) = self.end_at(&trap) {
            self.ledger.end(trap.cpu, end);
        }
        Ok(self.control.release(cpu)?)
    }

    pub fn set_registers(&mut self, cpu: usize, registers: Registers) -> Result<()> {
        self.standing = Some(Trap { cpu, registers });
        Ok(self.control.set_registers(cpu, &registers)?)
    }

    /// The call that begins with `trap`, if one does and its process is not spared.
    pub fn call_at(&mut self, trap: Trap) -> Result<Option<Site>> {
        let number = trap.registers.get("rax") & u64::from(u32::MAX);
        if trap.registers.rip != self.gate().0 || !self.can_rewind && number != self.number {
            return Ok(None);
        }
        let task = self.kernel.current_task(trap.cpu)?;
        if self.spared.contains(&task.pid) {
            return Ok(None);
        }
        let index = trap.registers.get("rdi");
        let fastcall = task.mm.map_or(Ok(None), |mm| self.kernel.fastcall(mm, index))?;
        let site = Site { fastcall, ..Site::new(trap, task) };
        Ok(Some(Site { entry: self.ledger.begin(&site), ..site }))
    }

    /// How a call ends at `trap`, if one does.
    pub fn end_at(&self, trap: &Trap) -> Option<CallEnd> {
        match VirtAddr(trap.registers.rip) {
            rip if rip == self.sysret => Some(CallEnd::Returned(trap.registers.get("rax"))),
            rip if rip == self.exception => Some(CallEnd::Killed(trap.registers.get("rdi"))),
            _ => None,
        }
    }

    /// Steps through a call that has just been caught, from the system call entry on.
    pub fn walk(&mut self, site: &mut Site, mut stop: impl FnMut(&Site) -> bool) -> Result<Walk> {
        if self.can_rewind {
            site.registers.rip = self.entry.start.0;
            site.registers.rflags &= !FLAGS_ARITHMETIC;
            self.set_registers(site.cpu, site.registers)?;
        }
        for step in 1..=STEPS_MAX {
            site.step = Some(step);
            if stop(site) {
                return Ok(Walk::Stopped);
            } else if site.rip() == self.sysret {
                return Ok(Walk::Returning);
            }
            site.has_entered |= site.is_in_function();
            let after = self.control.step(site.cpu)?;
            site.registers = after.registers;
            self.standing = Some(Trap { cpu: site.cpu, registers: after.registers });
            if after.overran {
                break;
            }
        }
        Ok(Walk::Lost)
    }

    /// Runs the call of `site` up to its last instruction, and leaves no breakpoint.
    pub fn await_end(&mut self, site: &Site, is_over: &dyn Fn() -> bool) -> Result<CallEnd> {
        let mut found = self.standing.and_then(|trap| self.end_at(&trap));
        if found.is_none() {
            self.catch_ends()?;
            found = self.run(site.cpu, is_over)?.and_then(|trap| self.end_at(&trap));
        }
        let end = found.unwrap_or(CallEnd::Unknown);
        if let Some(place) = site.entry {
            self.ledger.entries[place].end = end;
        }
        self.clear_all().map(|()| end)
    }

    pub fn space(&self, site: &Site) -> Result<Space> {
        let space = site.task.mm.map(|mm| self.kernel.space(mm, &mut Damage::default()));
        Ok(space.transpose()?.flatten().unwrap_or_default())
    }

    /// Whether `site` passes the fault's filters, and has what the fault damages.
    pub fn matches(&self, fault: &Fault, site: &Site) -> Result<bool> {
        let kind = fault.kind();
        let needs_fastcall = kind.is_of_memory() || kind.needs_function();
        Ok(is_selected(fault, site.cpu, site.name().as_deref())
            && (site.fastcall.is_some() || !needs_fastcall)
            && (kind.pages().is_empty() || self.page(fault, site)?.is_some()))
    }

    pub fn locate(&self, site: &Site, address: VirtAddr) -> Option<Location> {
        let kernel = self.kernel;
        let in_text = || kernel.locate_in_fastcall(address, site.task.mm?, site.fastcall.as_ref()?);
        let in_module = || kernel.locate(address, &kernel.modules(&mut Damage::default()).ok()?);
        kernel.locate(address, &[]).or_else(in_text).or_else(in_module)
    }

    pub fn landing(&self, site: &Site) -> Landing {
        let instruction = self.kernel.decode(&site.registers);
        Landing {
            cpu: site.cpu,
            rip: site.rip(),
            location: self.locate(site, site.rip()),
            instruction: code::format(&instruction, |target| self.locate(site, target)),
            step: site.step,
            pid: site.task.pid,
            comm: site.task.comm.clone(),
            fastcall: site.name(),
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
