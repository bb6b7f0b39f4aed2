// SPDX-License-Identifier: MIT OR Apache-2.0

//! Delivers one fault to a live guest, and says where it landed.
//!
//! A breakpoint catches the call, and single steps lead to the instruction. The guest runs its own
//! code throughout, and does not know that a fault is coming.

mod alloc;
mod call_log;
mod comparison;
mod corrupt;
mod dry_run;
mod event;
mod first_use;
mod kind;
mod profile;
mod report;
mod session;
mod spec;
mod trigger;

use std::time::{Duration, Instant};

pub use self::call_log::{CallLog, LoggedCall};
pub use self::comparison::Comparison;
use self::comparison::Flip;
use self::dry_run::DryRun;
pub use self::first_use::FirstUse;
pub use self::kind::Kind;
pub use self::profile::{ProfiledCall, ProfiledStep, Profiler};
pub use self::report::{FaultReport, FaultSite};
use self::session::{Session, StepEnd, Vcpu};
pub use self::spec::Fault;
use self::trigger::Trigger;
use crate::{CallEnd, Control, Damage, Kernel, Result, Trap, audit};

/// How long to wait for the end of a call. After a wild jump it may leave by no known way.
const FOLLOW_MAX: Duration = Duration::from_secs(30);

/// A fault that waits for its trigger. Its breakpoints go with its [`Control`].
pub struct Injector<'a> {
    session: Session<'a>,
    fault: &'a Fault,
    trigger: Trigger,
    count: Count,
    linger: Duration,
    flip: Option<Flip>,
    /// Whether the calls after the fault are being caught.
    is_logging: bool,
    report: FaultReport,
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
    /// Sets the trigger. Nothing lands in the `excluded` processes.
    ///
    /// For [`Kind::Alloc`], the guest must let `fail-nth` reach allocations that may sleep: see
    /// `ignore-gfp-wait` and `min-order` in Linux's fault-injection.rst.
    pub fn arm(
        kernel: &'a Kernel<'a>,
        control: &'a dyn Control,
        fault: &'a Fault,
        excluded: &'a [u32],
    ) -> Result<Self> {
        let mut session = Session::new(kernel, control, excluded)?;
        let trigger = Trigger::of(fault, &session)?;
        match trigger {
            Trigger::Kernel(address) | Trigger::Registration(address) => session.set(address)?,
            _ => session.catch_calls()?,
        }
        let count = Count { matches: 0, wanted: fault.number("call").unwrap_or(1) };
        let (linger, flip, is_logging, report) = Default::default();
        Ok(Self { session, fault, trigger, count, linger, flip, is_logging, report })
    }

    /// Records the next `size` calls. Those after the fault need [`Self::log_later_calls`].
    pub fn log_calls(&mut self, size: usize) -> Result<()> {
        self.session.call_log = CallLog::new(size);
        self.session.catch_calls()
    }

    /// Records the calls that follow the fault, unless that has left no trace.
    pub fn log_later_calls(&mut self, timeout: Duration, is_over: &dyn Fn() -> bool) {
        // The guest's death is for the caller to find.
        if self.is_logging && self.session.fill_log(&within(timeout, is_over)).is_err() {
            self.session.call_log.is_truncated = true;
        }
    }

    /// Has [`inject`](Self::inject) watch for so long after the call whether the process ends.
    pub fn linger(&mut self, time: Duration) {
        self.linger = time;
    }

    /// Serves traps until the fault has landed and its call has ended, or the trigger has passed.
    /// It says false if `is_over` or `timeout` comes first, and can then be used again.
    pub fn inject(&mut self, timeout: Duration, is_over: &dyn Fn() -> bool) -> bool {
        let is_late = within(timeout, is_over);
        self.catch_error(|this| {
            while let Some(trap) = this.session.next_trap(&is_late)? {
                if this.on_trap(trap, is_over)? {
                    return Ok(true);
                }
                this.session.release(trap.cpu)?;
            }
            Ok(false)
        })
    }

    /// Damages the memory of a fastcall that is not being called, and says whether there was one.
    /// That is only for a fault whose trigger is at most a name.
    pub fn inject_idle(&mut self) -> bool {
        let fault = self.fault;
        let is_timed = ["call", "cpu", "step", "at"].iter().any(|key| fault.has(key));
        fault.kind().corrupts_memory()
            && !is_timed
            && self.catch_error(|this| {
                let Session { kernel, control, .. } = this.session;
                control.pause()?;
                let registers = kernel.target().registers()?.first().copied().unwrap_or_default();
                for task in kernel.processes(&mut Damage::default())? {
                    let vcpu = Vcpu::new(Trap { cpu: 0, registers }, task);
                    if let Some(vcpu) = this.with_any_fastcall(vcpu)? {
                        this.corrupt(&vcpu)?;
                        this.audit()?;
                        break;
                    }
                }
                control.resume()?;
                Ok(this.report.site.is_some() || this.report.miss.is_some())
            })
    }

    /// What was seen.
    pub fn finish(mut self) -> FaultReport {
        if self.report.site.is_none() && self.report.miss.is_none() {
            let (what, wanted) = (self.trigger.counts(), self.count.wanted);
            self.report.miss = Some(match self.count.matches {
                0 => format!("no {what} matched the trigger"),
                count => format!("it waited for {what} {wanted}, and the last was {count}"),
            });
        }
        FaultReport { call_log: self.session.call_log, ..self.report }
    }

    fn catch_error(&mut self, work: impl FnOnce(&mut Self) -> Result<bool>) -> bool {
        work(self).unwrap_or_else(|error| {
            self.report.error = Some(error);
            true
        })
    }

    /// Says whether all is done. If not, the vCPU is still to be released.
    fn on_trap(&mut self, trap: Trap, is_over: &dyn Fn() -> bool) -> Result<bool> {
        let vcpu = match self.trigger {
            // This one is only for the call log.
            Trigger::Kernel(at) | Trigger::Registration(at) if trap.registers.pc() != at => {
                return self.session.call_at(trap).map(|_| false);
            }
            Trigger::Registration(_) => return self.on_registration(trap, is_over),
            Trigger::Kernel(_) => self.in_kernel(trap)?,
            _ => self.in_call(trap, is_over)?,
        };
        let Some(vcpu) = vcpu else {
            if self.report.miss.is_some() {
                self.session.clear_all()?;
                self.session.release(trap.cpu)?;
            }
            return Ok(self.report.miss.is_some());
        };
        self.report.faulted_call = vcpu.entry;
        self.report.earlier_calls = vcpu.entry.unwrap_or(self.session.call_log.entries.len());
        let can_go_unnoticed =
            matches!(self.fault.kind(), Kind::Register | Kind::Table | Kind::Text | Kind::Data);
        let dry_run = match vcpu.step {
            Some(_) if can_go_unnoticed => self.session.dry_run(&vcpu, is_over)?,
            _ => None,
        };
        self.session.clear_all()?;
        let is_over = &within(FOLLOW_MAX, is_over);
        match self.fault.kind() {
            Kind::Nmi | Kind::Exception => self.interrupt(&vcpu, is_over)?,
            _ => self.corrupt(&vcpu)?,
        }
        self.follow(&vcpu, dry_run.as_ref(), is_over).map(|()| true)
    }

    fn in_kernel(&mut self, trap: Trap) -> Result<Option<Vcpu>> {
        let vcpu = Vcpu::new(trap, self.session.kernel.current_task(trap.cpu)?);
        let vcpu = match self.fault.kind().corrupts_memory() || self.fault.has("name") {
            true => self.with_any_fastcall(vcpu)?,
            false => self.is_wanted(&vcpu)?.then_some(vcpu),
        };
        Ok(vcpu.filter(|_| self.count.is_due()))
    }

    fn with_any_fastcall(&self, mut vcpu: Vcpu) -> Result<Option<Vcpu>> {
        for fastcall in self.session.space(&vcpu)?.fastcalls {
            vcpu.fastcall = Some(fastcall);
            if self.is_wanted(&vcpu)? {
                return Ok(Some(vcpu));
            }
        }
        Ok(None)
    }

    fn is_wanted(&self, vcpu: &Vcpu) -> Result<bool> {
        Ok(!self.session.excluded.contains(&vcpu.task.pid)
            && self.session.matches(self.fault, vcpu)?)
    }

    fn in_call(&mut self, trap: Trap, is_over: &dyn Fn() -> bool) -> Result<Option<Vcpu>> {
        let Some(mut vcpu) = self.session.call_at(trap)? else { return Ok(None) };
        // With `at`, arrivals count in place of calls. One call may have many.
        let counts_arrivals = self.fault.has("at");
        if !self.is_wanted(&vcpu)? || !counts_arrivals && !self.count.is_due() {
            return Ok(None);
        }
        let Some(goal) = self.trigger.goal(&self.session, &vcpu) else { return Ok(None) };
        let mut has_arrived = false;
        let end = self.session.step_through(&mut vcpu, goal, |vcpu| {
            let is_there = vcpu.step == goal.step || Some(vcpu.pc()) == goal.address;
            has_arrived = is_there && (!counts_arrivals || self.count.is_due());
            has_arrived || is_over()
        })?;
        let step = vcpu.step.unwrap_or_default();
        let miss = match end {
            _ if has_arrived && self.fault.kind().needs_function() && !vcpu.is_in_function() => {
                format!("step {step} is in the dispatcher, and this kind needs the function")
            }
            _ if has_arrived => return Ok(Some(vcpu)),
            _ if counts_arrivals => return Ok(None),
            StepEnd::Returning => format!("the call ended with step {step}"),
            StepEnd::Stopped | StepEnd::Lost => {
                format!("the call could not be followed beyond step {step}")
            }
        };
        self.report.miss = Some(miss);
        Ok(None)
    }

    /// Lets the vCPU go, and sees its call to the end.
    fn follow(
        &mut self,
        vcpu: &Vcpu,
        dry_run: Option<&DryRun>,
        is_over: &dyn Fn() -> bool,
    ) -> Result<()> {
        let kind = self.fault.kind();
        // A breakpoint in damaged text would be decoded as a part of the damage.
        let is_in_call =
            vcpu.step.is_some() && self.report.site.is_some() && !self.report.is_permanent;
        let has_moved = matches!(kind, Kind::Nmi | Kind::Exception | Kind::Register);
        // Under SMAP or SMEP the process may not outlive the next instruction.
        if matches!(kind, Kind::PteUser | Kind::PteWrite) || !is_in_call && !has_moved {
            self.audit()?;
        }
        if is_in_call {
            let end = self.session.await_end(vcpu, is_over)?;
            self.report.end = Some(end);
            if let Some((dry_run, trap)) = dry_run.zip(self.session.stopped) {
                let mut comparison = self.session.compare(dry_run, &trap, self.flip)?;
                comparison.is_latent |= matches!(kind, Kind::Table | Kind::Text);
                self.report.comparison = Some(comparison);
            }
            match end {
                CallEnd::Returned(_) => self.audit()?,
                CallEnd::Killed(_) => {}
                CallEnd::Unknown => return Ok(()),
            }
        }
        self.leave(vcpu.cpu, vcpu.task.pid, is_over)
    }

    /// Releases the vCPU, and lingers.
    fn leave(&mut self, cpu: usize, pid: u32, is_over: &dyn Fn() -> bool) -> Result<()> {
        const SIGNAL_MASK: u8 = 0x7f;
        let FaultReport { site, comparison, is_permanent, .. } = &self.report;
        let has_left_trace =
            site.is_some() && !comparison.as_ref().is_some_and(Comparison::is_clean);
        self.is_logging = has_left_trace && !is_permanent && self.session.call_log.is_open();
        if self.is_logging {
            self.session.catch_calls()?;
        }
        if self.linger.is_zero() {
            return self.session.release(cpu);
        }
        let (kernel, is_late) = (self.session.kernel, within(self.linger, is_over));
        let exit = kernel.symbol("do_group_exit")?;
        self.session.set(exit).and_then(|()| self.session.release(cpu))?;
        while let Some(trap) = self.session.next_trap(&is_late)? {
            if trap.registers.pc() == exit && kernel.current_task(trap.cpu)?.pid == pid {
                let signal = trap.registers.arguments()[0].to_le_bytes()[0] & SIGNAL_MASK;
                self.report.signal = Some(signal).filter(|&signal| signal != 0);
                break;
            }
            self.session.release(trap.cpu)?;
        }
        Ok(())
    }

    /// Once is enough to find a violation.
    fn audit(&mut self) -> Result<()> {
        if self.report.violations.is_empty() {
            self.session.control.pause()?;
            let audit = audit(self.session.kernel, None, Damage::default());
            self.session.control.resume()?;
            self.report.violations = audit?.into_violations()?;
        }
        Ok(())
    }
}

fn within(limit: Duration, is_over: &dyn Fn() -> bool) -> impl Fn() -> bool {
    let started = Instant::now();
    move || is_over() || started.elapsed() >= limit
}
