// SPDX-License-Identifier: MIT OR Apache-2.0

//! Delivers one fault to a live guest, and says where it landed.
//!
//! A breakpoint catches the call, and single steps lead to the instruction. The guest runs its own
//! code throughout, and does not know that a fault is coming.

mod aim;
mod alloc;
mod comparison;
mod dry_run;
mod event;
mod harm;
mod kind;
mod ledger;
mod rehearsal;
mod scene;
mod spec;

use std::time::{Duration, Instant};

use serde::Serialize;

use self::aim::Aim;
use self::comparison::Flip;
pub use self::comparison::{Comparison, ending};
use self::dry_run::DryRun;
pub use self::kind::Kind;
pub use self::ledger::{Ledger, LedgerEntry};
pub use self::rehearsal::{Rehearsal, SeenCall, SeenStep};
use self::scene::{Scene, Site, Walk};
pub use self::spec::{Fault, SpecError};
use crate::{
    CallEnd, Control, Damage, Error, Kernel, Location, Result, Trap, Violation, VirtAddr, audit,
};

/// How far into a call a fault can land. That takes about a minute under emulation.
const STEPS_MAX: usize = 20_000;
/// How long to wait for the end of a call. After a wild jump it may leave by no known way.
const FOLLOW_MAX: Duration = Duration::from_secs(30);

/// Where a fault really landed. Its names are as the guest has them.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Landing {
    /// The vCPU.
    pub cpu: usize,
    /// The instruction that had yet to run. For an NMI or an exception, as the CPU saved it.
    pub rip: VirtAddr,
    /// Its symbol and source line.
    pub location: Option<Location>,
    /// Its disassembly, from before the fault.
    pub instruction: String,
    /// Its number within the call, from 1.
    pub step: Option<usize>,
    /// The process that was running.
    pub pid: u32,
    /// Its name.
    pub comm: String,
    /// The fastcall, as `provider/name`.
    pub fastcall: Option<String>,
    /// What was done.
    pub effect: String,
    /// Whether any process can do the same, by a write to its shared page or by its arguments.
    pub unprivileged: bool,
}

/// What the host saw of one fault.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Delivery {
    /// `None` if the fault never fired.
    pub landing: Option<Landing>,
    /// Why it did not.
    pub miss: Option<String>,
    /// How the call or registration ended, if the fault landed in one.
    pub end: Option<CallEnd>,
    /// What the fault changed, if the host could tell how things would be without it.
    pub comparison: Option<Comparison>,
    /// The calls of the run, if [`Injector::keep_ledger`] asked for them.
    pub ledger: Ledger,
    /// The place there of the call in which the fault landed.
    pub struck_call: Option<usize>,
    /// How many calls there came before the fault.
    pub earlier_calls: usize,
    /// The signal that ended the process, if that was seen while lingering.
    pub signal: Option<u8>,
    /// What audits found while the process was still there.
    pub violations: Vec<Violation>,
    /// Whether it changed the kernel's own text, which outlives the process.
    pub is_lasting: bool,
    /// Why the watch ended early, as it does when the guest dies.
    pub error: Option<Error>,
}

/// A fault that waits for its trigger. Its breakpoints go with its [`Control`].
pub struct Injector<'a> {
    scene: Scene<'a>,
    fault: &'a Fault,
    aim: Aim,
    count: Count,
    linger: Duration,
    flip: Option<Flip>,
    /// Whether the calls after the fault are being caught.
    is_watching: bool,
    seen: Delivery,
}

/// How often the trigger has matched, and how often it must.
struct Count {
    matches: u64,
    wanted: u64,
}

impl Count {
    /// Counts a match, and says whether it is the one.
    fn is_due(&mut self) -> bool {
        self.matches += 1;
        self.matches == self.wanted
    }
}

impl<'a> Injector<'a> {
    /// Sets the trigger. Nothing lands in the `spared` processes.
    ///
    /// For [`Kind::Alloc`], the guest must let `fail-nth` reach allocations that may sleep: see
    /// `ignore-gfp-wait` and `min-order` in Linux's fault-injection.rst.
    pub fn arm(
        kernel: &'a Kernel<'a>,
        control: &'a dyn Control,
        fault: &'a Fault,
        spared: &'a [u32],
    ) -> Result<Self> {
        let mut scene = Scene::new(kernel, control, spared)?;
        let aim = Aim::of(fault, &scene)?;
        match aim {
            Aim::Kernel(address) | Aim::Registration(address) => scene.set(address)?,
            _ => scene.catch_calls()?,
        }
        let count = Count { matches: 0, wanted: fault.number("call").unwrap_or(1) };
        let (linger, flip, is_watching, seen) = Default::default();
        Ok(Self { scene, fault, aim, count, linger, flip, is_watching, seen })
    }

    /// Records the first `size` calls from now on. Those after the fault need [`Self::watch`].
    pub fn keep_ledger(&mut self, size: usize) -> Result<()> {
        self.scene.ledger = Ledger::new(size);
        self.scene.catch_calls()
    }

    /// Records the calls that follow the fault, unless that has left no trace.
    pub fn watch(&mut self, patience: Duration, is_over: &dyn Fn() -> bool) {
        // The guest's death is for the caller to find.
        if self.is_watching && self.scene.fill_ledger(&within(patience, is_over)).is_err() {
            self.scene.ledger.is_cut = true;
        }
    }

    /// Has [`strike`](Self::strike) watch for so long after the call whether the process ends.
    pub fn linger(&mut self, time: Duration) {
        self.linger = time;
    }

    /// Serves traps until the fault has landed and its call has ended, or the trigger has passed.
    /// It says false if `is_over` or `patience` comes first, and can then be used again.
    pub fn strike(&mut self, patience: Duration, is_over: &dyn Fn() -> bool) -> bool {
        let is_late = within(patience, is_over);
        self.note(|this| {
            while let Some(trap) = this.scene.next_trap(&is_late)? {
                if this.on_trap(trap, is_over)? {
                    return Ok(true);
                }
                this.scene.release(trap.cpu)?;
            }
            Ok(false)
        })
    }

    /// Damages the memory of a fastcall that is not being called, and says whether there was one.
    /// That is only for a fault whose trigger is at most a name.
    pub fn strike_idle(&mut self) -> bool {
        let fault = self.fault;
        let is_timed = ["call", "cpu", "step", "at"].iter().any(|key| fault.has(key));
        fault.kind().is_of_memory()
            && !is_timed
            && self.note(|this| {
                let Scene { kernel, control, .. } = this.scene;
                control.pause()?;
                let registers = kernel.target().registers()?.first().copied().unwrap_or_default();
                for task in kernel.processes(&mut Damage::default())? {
                    let site = Site::new(Trap { cpu: 0, registers }, task);
                    if let Some(site) = this.with_any_fastcall(site)? {
                        this.harm(&site)?;
                        this.audit()?;
                        break;
                    }
                }
                control.resume()?;
                Ok(this.seen.landing.is_some() || this.seen.miss.is_some())
            })
    }

    /// What was seen.
    pub fn finish(mut self) -> Delivery {
        if self.seen.landing.is_none() && self.seen.miss.is_none() {
            let (what, wanted) = (self.aim.counts(), self.count.wanted);
            self.seen.miss = Some(match self.count.matches {
                0 => format!("no {what} matched the trigger"),
                count => format!("it waited for {what} {wanted}, and the last was {count}"),
            });
        }
        Delivery { ledger: self.scene.ledger, ..self.seen }
    }

    fn note(&mut self, work: impl FnOnce(&mut Self) -> Result<bool>) -> bool {
        work(self).unwrap_or_else(|error| {
            self.seen.error = Some(error);
            true
        })
    }

    /// Says whether all is done. If not, the vCPU is still to be released.
    fn on_trap(&mut self, trap: Trap, is_over: &dyn Fn() -> bool) -> Result<bool> {
        let site = match self.aim {
            // This one is only for the ledger.
            Aim::Kernel(at) | Aim::Registration(at) if trap.registers.rip != at.0 => {
                return self.scene.call_at(trap).map(|_| false);
            }
            Aim::Registration(_) => return self.on_registration(trap, is_over),
            Aim::Kernel(_) => self.in_kernel(trap)?,
            _ => self.in_call(trap, is_over)?,
        };
        let Some(site) = site else {
            if self.seen.miss.is_some() {
                self.scene.clear_all()?;
                self.scene.release(trap.cpu)?;
            }
            return Ok(self.seen.miss.is_some());
        };
        self.seen.struck_call = site.entry;
        self.seen.earlier_calls = site.entry.unwrap_or(self.scene.ledger.entries.len());
        let can_go_unnoticed =
            matches!(self.fault.kind(), Kind::Register | Kind::Table | Kind::Text | Kind::Data);
        let dry_run = match site.step {
            Some(_) if can_go_unnoticed => self.scene.dry_run(&site, is_over)?,
            _ => None,
        };
        self.scene.clear_all()?;
        let is_over = &within(FOLLOW_MAX, is_over);
        match self.fault.kind() {
            Kind::Nmi | Kind::Exception => self.interrupt(&site, is_over)?,
            _ => self.harm(&site)?,
        }
        self.follow(&site, dry_run.as_ref(), is_over).map(|()| true)
    }

    fn in_kernel(&mut self, trap: Trap) -> Result<Option<Site>> {
        let site = Site::new(trap, self.scene.kernel.current_task(trap.cpu)?);
        let site = match self.fault.kind().is_of_memory() || self.fault.has("name") {
            true => self.with_any_fastcall(site)?,
            false => self.is_wanted(&site)?.then_some(site),
        };
        Ok(site.filter(|_| self.count.is_due()))
    }

    fn with_any_fastcall(&self, mut site: Site) -> Result<Option<Site>> {
        for fastcall in self.scene.space(&site)?.fastcalls {
            site.fastcall = Some(fastcall);
            if self.is_wanted(&site)? {
                return Ok(Some(site));
            }
        }
        Ok(None)
    }

    fn is_wanted(&self, site: &Site) -> Result<bool> {
        Ok(!self.scene.spared.contains(&site.task.pid) && self.scene.matches(self.fault, site)?)
    }

    fn in_call(&mut self, trap: Trap, is_over: &dyn Fn() -> bool) -> Result<Option<Site>> {
        let Some(mut site) = self.scene.call_at(trap)? else { return Ok(None) };
        // With `at`, arrivals count in place of calls. One call may have many.
        let counts_arrivals = self.fault.has("at");
        if !self.is_wanted(&site)? || !counts_arrivals && !self.count.is_due() {
            return Ok(None);
        }
        let Some(is_there) = self.aim.test(&self.scene, &site) else { return Ok(None) };
        let mut has_arrived = false;
        let walk = self.scene.walk(&mut site, |site| {
            has_arrived = is_there(site) && (!counts_arrivals || self.count.is_due());
            has_arrived || is_over()
        })?;
        let step = site.step.unwrap_or_default();
        let miss = match walk {
            _ if has_arrived && self.fault.kind().needs_function() && !site.is_in_function() => {
                format!("step {step} is in the dispatcher, and this kind needs the function")
            }
            _ if has_arrived => return Ok(Some(site)),
            _ if counts_arrivals => return Ok(None),
            Walk::Returning => format!("the call ended with step {step}"),
            Walk::Stopped | Walk::Lost => {
                format!("the call could not be followed beyond step {step}")
            }
        };
        self.seen.miss = Some(miss);
        Ok(None)
    }

    /// Lets the vCPU go, and sees its call to the end.
    fn follow(
        &mut self,
        site: &Site,
        dry_run: Option<&DryRun>,
        is_over: &dyn Fn() -> bool,
    ) -> Result<()> {
        let kind = self.fault.kind();
        // A breakpoint in damaged text would be decoded as a part of the damage.
        let is_in_call =
            site.step.is_some() && self.seen.landing.is_some() && !self.seen.is_lasting;
        let has_moved = matches!(kind, Kind::Nmi | Kind::Exception | Kind::Register);
        // Under SMAP or SMEP the process may not outlive the next instruction.
        if matches!(kind, Kind::PteUser | Kind::PteWrite) || !is_in_call && !has_moved {
            self.audit()?;
        }
        if is_in_call {
            let end = self.scene.await_end(site, is_over)?;
            self.seen.end = Some(end);
            if let Some((dry_run, trap)) = dry_run.zip(self.scene.standing) {
                let mut comparison = self.scene.compare(dry_run, &trap, self.flip)?;
                comparison.is_latent |= matches!(kind, Kind::Table | Kind::Text);
                self.seen.comparison = Some(comparison);
            }
            match end {
                CallEnd::Returned(_) => self.audit()?,
                CallEnd::Killed(_) => {}
                CallEnd::Unknown => return Ok(()),
            }
        }
        self.leave(site.cpu, site.task.pid, is_over)
    }

    /// Releases the vCPU, and lingers.
    fn leave(&mut self, cpu: usize, pid: u32, is_over: &dyn Fn() -> bool) -> Result<()> {
        const SIGNAL_MASK: u8 = 0x7f;
        let Delivery { landing, comparison, is_lasting, .. } = &self.seen;
        let has_left_trace =
            landing.is_some() && !comparison.as_ref().is_some_and(Comparison::is_clean);
        self.is_watching = has_left_trace && !is_lasting && self.scene.ledger.is_open();
        if self.is_watching {
            self.scene.catch_calls()?;
        }
        if self.linger.is_zero() {
            return self.scene.release(cpu);
        }
        let (kernel, is_late) = (self.scene.kernel, within(self.linger, is_over));
        let exit = kernel.symbol("do_group_exit")?;
        self.scene.set(exit).and_then(|()| self.scene.release(cpu))?;
        while let Some(trap) = self.scene.next_trap(&is_late)? {
            if trap.registers.rip == exit.0 && kernel.current_task(trap.cpu)?.pid == pid {
                let signal = trap.registers.get("rdi").to_le_bytes()[0] & SIGNAL_MASK;
                self.seen.signal = Some(signal).filter(|&signal| signal != 0);
                break;
            }
            self.scene.release(trap.cpu)?;
        }
        Ok(())
    }

    /// Once is enough to find a violation.
    fn audit(&mut self) -> Result<()> {
        if self.seen.violations.is_empty() {
            self.scene.control.pause()?;
            let audit = audit(self.scene.kernel, None, Damage::default());
            self.scene.control.resume()?;
            self.seen.violations = audit?.into_violations()?;
        }
        Ok(())
    }
}

fn within(limit: Duration, is_over: &dyn Fn() -> bool) -> impl Fn() -> bool {
    let started = Instant::now();
    move || is_over() || started.elapsed() >= limit
}
