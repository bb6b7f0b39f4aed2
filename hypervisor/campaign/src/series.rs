// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tries faults one after another, each on a guest that is reset to one checkpoint.
//!
//! The checkpoint comes after the runs without a fault, which leave the command's files in the
//! guest's caches, and if possible within a further run. A cold series has none. It keeps a guest for as long as that is provably healthy.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::thread;
use std::time::{Duration, Instant};

use fclab_lab::{Failure, GuestCommand, OnCrash, Outcome, Plan, Vm, VmOptions, VmState, tools};
use fclab_probe::DebugInfo;

use crate::cases::{Case, Cases};
use crate::guest::{CallSelection, TestGuest, Workload, check_cpu};
use crate::reference::{Reference, Run};
use crate::replay::{Replay, fix_addresses};
use crate::secrets::Secrets;
use crate::witness::{Stop, poll_until};
use crate::{Error, Injection, Mode, Report, Result, Shard};

/// No sound fastcall comes near it, and each hang costs this much.
const FASTCALL_TIMEOUT: Duration = Duration::from_secs(1);
const PAUSE_POLL: Duration = Duration::from_millis(50);

/// Follows a series as it runs.
pub trait Observer {
    /// The first guest has started. An error ends the series.
    fn started(&mut self, report: &Report) -> Result;
    /// The faults have been chosen, or one more has been tried.
    fn progress(&mut self, report: &Report);
    /// The guest has died and is kept, as [`OnCrash::Pause`] asks. It ends when this returns.
    fn kept(&mut self, report: &Report, vm: &Vm);
}

/// Faults that are ready to be tried.
pub struct Series {
    options: VmOptions,
    workload: Workload,
    cases: Cases,
    first_plan: Option<Plan>,
    /// The first run without a fault, for as long as no other has agreed with it.
    first_run: Option<Run>,
    reference: Option<Reference>,
    secrets: Secrets,
    replay: Replay,
    queue: VecDeque<Case>,
    report: Report,
}

impl Series {
    /// Checks the request, and builds the kernel if need be. Without a `command`, the built-in
    /// workload runs. The timeout in `options` is for all guests together. The values of `env` stay
    /// out of the report.
    pub fn new(
        mut options: VmOptions,
        command: Option<GuestCommand>,
        env: &[(OsString, OsString)],
        cases: Cases,
        shard: Option<Shard>,
    ) -> Result<Self> {
        cases.check(&options)?;
        let replay = Replay::new(&options, env, command.as_ref());
        options.programs.push(&tools::WORKLOAD);
        options.fastcall_timeout = FASTCALL_TIMEOUT;
        options.checkpoints = !options.cold && cases.mode() != Mode::Fault;
        fix_addresses(&mut options);
        let plan = Plan::new(&options)?;
        options.engine = Some(plan.info().engine);
        if let Some(fault) = cases.fault() {
            check_cpu(fault, plan.info().cpus)?;
            let files = plan.info().debug_files();
            let vmlinux = files.vmlinux.filter(|_| fault.has("at"));
            let debug = vmlinux.and_then(|vmlinux| DebugInfo::open(&vmlinux, &files.modules).ok());
            debug.iter().try_for_each(|debug| fault.check(debug))?;
        }
        let user = command.as_ref().and(options.user.clone());
        let command = command.unwrap_or_else(|| GuestCommand::tool(&tools::WORKLOAD));
        let workload =
            Workload { command: command.envs(env.to_vec()), user, needs_fresh_guests: false };
        let (mut report, secrets) =
            (Report::new(cases.mode(), plan.info().engine), Secrets::new(env));
        (report.seed, report.shard) = (cases.seed(), shard);
        report.notes.extend(secrets.note());
        Ok(Self {
            options,
            workload,
            cases,
            first_plan: Some(plan),
            first_run: None,
            reference: None,
            secrets,
            replay,
            queue: VecDeque::new(),
            report,
        })
    }

    /// The results so far.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Tries every fault, unless `stop` says otherwise. After an error, the results so far remain.
    pub fn run(&mut self, observer: &mut dyn Observer, stop: Stop) -> Result {
        let timeout = self.options.timeout;
        self.run_guests(observer, stop).map_err(|mut error| {
            // The last guest knows only what was left for it.
            if let (Error::Guest(failure), Some(limit)) = (&mut error, timeout)
                && failure.outcome == Outcome::TimedOut
            {
                failure.reason = format!("timed out after {limit:?}");
                failure.last_messages.clear();
            }
            error
        })
    }

    /// Boots one guest after another. Each gets what is left of the timeout.
    fn run_guests(&mut self, observer: &mut dyn Observer, stop: Stop) -> Result {
        let (timeout, started) = (self.options.timeout, Instant::now());
        while self.reference.is_none() || !self.queue.is_empty() {
            self.options.timeout = timeout.map(|limit| limit.saturating_sub(started.elapsed()));
            let vm = self.boot(observer, stop)?;
            let machine = vm.connect()?;
            let connect = || vm.connect();
            let stop_or_wait = || {
                while vm.is_paused_by_user() && !stop() && machine.failure().is_none() {
                    thread::sleep(PAUSE_POLL);
                }
                stop()
            };
            let used = TestGuest::new(&connect, &machine, &stop_or_wait)
                .and_then(|mut guest| self.use_guest(&vm, &mut guest, observer));
            // A request that was under way when the guest died knows less of the reason.
            match (used, machine.failure()) {
                (Err(Error::Guest(_)), Some(failure)) => return Err(failure.into()),
                (used, _) => used?,
            }
            if vm.is_kept() {
                observer.kept(&self.report, &vm);
            }
        }
        Ok(())
    }

    fn boot(&mut self, observer: &mut dyn Observer, stop: Stop) -> Result<Vm> {
        let plan = match self.first_plan.take() {
            Some(plan) => plan,
            None => Plan::new(&for_boot(&self.options, self.report.boot_times_ms.len() + 1))?,
        };
        let vm = Vm::start(plan)?;
        if self.report.boot_times_ms.is_empty() {
            observer.started(&self.report)?;
        }
        let machine = vm.connect()?;
        let is_done = || vm.info().state != VmState::Booting || machine.current_info().is_err();
        poll_until(Duration::MAX, stop, || is_done().then_some(()))?;
        let boot = vm.await_boot()?;
        self.report.start.get_or_insert(boot.start);
        self.report.boot_times_ms.push(boot.time.as_millis());
        Ok(vm)
    }

    /// Returns when the faults are done, or the guest is no longer fit for them.
    fn use_guest(&mut self, vm: &Vm, guest: &mut TestGuest, observer: &mut dyn Observer) -> Result {
        let has_checkpoint = self.options.checkpoints;
        if self.reference.is_none() {
            // Only now can an offset be checked against the kernel's patched text.
            self.cases.fault().map(|fault| guest.armed(fault, |_| Ok(()))).transpose()?;
            self.prepare(guest)?;
            observer.progress(&self.report);
            if self.workload.needs_fresh_guests {
                return Ok(());
            }
        } else if has_checkpoint && !self.workload.needs_fresh_guests {
            guest.run_without_fault(&self.workload, &CallSelection::default())?;
        }
        if has_checkpoint && !self.queue.is_empty() && !self.checkpoint(vm, guest)? {
            return Ok(());
        }
        let mut earlier_faults = 0;
        while let Some(case) = self.queue.pop_front() {
            let is_healthy = match self.try_case(guest, &case, earlier_faults) {
                Err(Error::Guest(failure)) if earlier_faults > 0 => {
                    self.blame_last(guest.failure().unwrap_or(failure))?;
                    self.queue.push_front(case);
                    return Ok(());
                }
                is_healthy => is_healthy?,
            };
            observer.progress(&self.report);
            if self.queue.is_empty() {
                break;
            } else if has_checkpoint && guest.reset(vm).is_ok() {
                self.report.resets += 1;
            } else if has_checkpoint || !is_healthy || self.workload.needs_fresh_guests {
                // A VM whose engine has failed, or that has left a core, cannot be reset.
                return Self::check_not_ended(guest);
            } else {
                earlier_faults += 1;
            }
        }
        Ok(())
    }

    /// If it says false, the series goes on without checkpoints, in a new guest.
    fn checkpoint(&mut self, vm: &Vm, guest: &mut TestGuest) -> Result<bool> {
        // A reset does not undo what a run has done outside the guest, so each must do all of that.
        let is_contained = self.options.writable.is_empty() && self.options.nets.is_empty();
        match guest.checkpoint(vm, is_contained.then_some(&self.workload)) {
            Err(Error::Guest(failure)) if guest.failure().is_none() => {
                self.report.notes.push(format!("faults share guests, as with --cold: {failure}"));
                self.options.checkpoints = false;
                Ok(false)
            }
            result => result.map(|()| true),
        }
    }

    /// The user's signal or time limit ends the series, and not only its guest.
    fn check_not_ended(guest: &TestGuest) -> Result {
        guest.failure().filter(Failure::is_timeout_or_signal).map_or(Ok(()), |it| Err(it.into()))
    }

    /// Adds the result to the report, and says whether the guest is fit for another fault.
    fn try_case(&mut self, guest: &TestGuest, case: &Case, earlier_faults: usize) -> Result<bool> {
        let started = Instant::now();
        let mut reference = self.reference.clone().expect("the cases are tried after `prepare`");
        reference.call_end = case.call_end;
        let evidence = guest.try_fault(&case.fault, &self.workload, &mut reference)?;
        let is_healthy = evidence.is_healthy();
        let mut injection =
            Injection::new(case.index, &case.fault, evidence, Some(&reference), started);
        if let Some(failure) = injection.failure.take_if(|it| it.is_timeout_or_signal()) {
            return Err(failure.into());
        }
        case.check_site(&mut injection);
        if injection.acceptable == Some(false) && earlier_faults > 0 {
            let history = format!("this guest had survived {earlier_faults} other faults");
            injection.evidence.push(history);
        }
        injection.boot = self.report.boot_times_ms.len();
        injection.replay = self.replay.of(&case.fault, self.report.engine);
        injection.output.take_if(|_| self.report.mode != Mode::Fault);
        self.secrets.hide(&mut injection);
        self.report.injections.push(injection);
        Ok(is_healthy)
    }

    /// The guest passed its check-up, and died before the next fault.
    fn blame_last(&mut self, failure: Failure) -> Result {
        let last = self.report.injections.last_mut().filter(|_| !failure.is_timeout_or_signal());
        let Some(last) = last else { return Err(failure.into()) };
        last.died_later(failure);
        self.secrets.hide(last);
        Ok(())
    }

    /// Finds out what the workload does without a fault, and chooses the faults.
    fn prepare(&mut self, guest: &TestGuest) -> Result {
        let first = match self.first_run.take() {
            Some(run) => run,
            None => {
                let (run, calls) =
                    guest.run_without_fault(&self.workload, &self.cases.selection())?;
                let may_quote = self.secrets.is_empty();
                let cases =
                    self.cases.choose(&calls, &run.output, may_quote, &mut self.report.notes)?;
                let is_mine = |case: &Case| self.report.shard.is_none_or(|it| it.has(case.index));
                self.queue = cases.into_iter().filter(is_mine).collect();
                self.report.planned = self.queue.len();
                run
            }
        };
        let (second, _) = guest.run_without_fault(&self.workload, &CallSelection::default())?;
        self.reference = Reference::of(&first, &second, self.secrets.is_empty());
        match &self.reference {
            Some(reference) => self.report.notes.extend(reference.blind_spots()),
            None if self.workload.needs_fresh_guests => return Err(Error::status_varies()),
            None => {
                (self.first_run, self.workload.needs_fresh_guests) = (Some(first), true);
                let note =
                    "the command ends differently a second time, so each run gets a new guest";
                self.report.notes.push(note.into());
            }
        }
        Ok(())
    }
}

/// Keeps a later guest from overwriting the files of an earlier one.
fn for_boot(options: &VmOptions, boot: usize) -> VmOptions {
    let mut options = options.clone();
    options.artifacts.iter_mut().for_each(|folder| folder.push(format!("boot-{boot}")));
    // A core is called after its VM.
    if options.on_crash == OnCrash::Dump && options.artifacts.is_none() {
        let name = options.name.unwrap_or_else(|| format!("fclab-{}", std::process::id()));
        options.name = Some(format!("{name}-{boot}"));
    }
    options.console_log.iter_mut().filter(|path| path.is_file()).for_each(|path| {
        path.as_mut_os_string().push(format!(".{boot}"));
    });
    options
}

impl Cases {
    fn check(&self, options: &VmOptions) -> Result {
        options.require_vmm("inject")?;
        let problem = match self {
            _ if options.wait_for_debugger || !options.break_at.is_empty() => {
                "inject needs the breakpoints for itself; leave --break and --wait-gdb out"
            }
            Self::Sweep(_) | Self::Campaign(_) if options.on_crash == OnCrash::Pause => {
                "--on-crash pause is for a single fault; add it to the replay of a case"
            }
            Self::Sweep(fault) if !fault.kind().triggers().contains(&"step") => {
                "this kind of fault does not fire at an instruction, so it cannot be swept; try --campaign with --kinds"
            }
            Self::Sweep(fault) if fault.has("step") || fault.has("at") => {
                "--sweep chooses the instruction itself; leave step and at out"
            }
            _ => return Ok(()),
        };
        Err(Error::Usage(problem.into()))
    }
}
