// SPDX-License-Identifier: MIT OR Apache-2.0

//! A running guest that faults are tried on, and the gathering of evidence from it.

use std::time::{Duration, Instant};

use fclab_lab::{Connection, Exit, Failure, GuestCommand, LabError, Process, User, Vm};
use fclab_probe::{
    CallLog, Control, Damage, Fault, FaultReport, FirstUse, Injector, Kernel, ProfiledCall,
    Profiler, Violation, audit,
};

use crate::error::is_usage;
use crate::reference::{Reference, Run};
use crate::verdict::Evidence;
use crate::witness::{GuestProblem, RESPONSE_TIMEOUT, Stop, Witness, poll_until};
use crate::{Error, Outcome, Result};

/// The agent. Its death would be that of the guest.
const INIT: u32 = 1;
/// How much slower than without a fault a command may be, before it counts as endless.
const SLOWDOWN_MAX: u32 = 10;
/// Of the calls whose results are compared between runs. Each costs two traps in every run.
const CALLS_COMPARED: usize = 1000;
/// How often a difference between runs must stay away without the fault, before it is blamed on it.
const CONTROL_RUNS: usize = 3;

pub type Connect<'a> = &'a dyn Fn() -> Result<Connection, LabError>;

type RecordedCalls = fclab_probe::Result<(Vec<ProfiledCall>, CallLog)>;

/// What runs under the faults.
pub struct Workload {
    pub command: GuestCommand,
    pub user: Option<User>,
    /// Whether a second run in one guest ends differently, so that each must be the first.
    pub needs_fresh_guests: bool,
}

/// The calls to record in a run without a fault. See [`Profiler::run`].
#[derive(Default)]
pub struct CallSelection<'a> {
    pub fault: Option<&'a Fault>,
    pub calls: usize,
    pub steps: usize,
}

pub struct TestGuest<'a> {
    connect: Connect<'a>,
    machine: &'a Connection,
    kernel: Kernel<'a>,
    witness: Witness,
    exempt_pids: [u32; 2],
    stop: Stop<'a>,
    begun: Option<BegunRun>,
}

/// A run of the workload that is part of the checkpoint.
struct BegunRun {
    process: Process,
    /// Its stdout and stderr until then.
    output: [Vec<u8>; 2],
}

impl<'a> TestGuest<'a> {
    pub fn new(connect: Connect<'a>, machine: &'a Connection, stop: Stop<'a>) -> Result<Self> {
        machine.pause()?;
        let kernel = Kernel::open(machine, &machine.info().debug_files())?;
        // This names the cause if the kernel has no fastcalls.
        let trial = connect()?;
        Profiler::arm(&kernel.through(&trial), &trial, &[], 0)?;
        drop(trial);
        machine.resume()?;
        let witness = Witness::start(connect()?, stop)?;
        let exempt_pids = [INIT, witness.pid];
        Ok(Self { connect, machine, kernel, exempt_pids, witness, stop, begun: None })
    }

    /// Why the guest is gone, if it is.
    pub fn failure(&self) -> Option<Failure> {
        self.machine.failure()
    }

    /// Takes the checkpoint from which each fault starts. With a `workload`, that is as late in its
    /// run as can be, so that no fault pays for its start.
    pub fn checkpoint(&mut self, vm: &Vm, workload: Option<&Workload>) -> Result {
        let begun = workload.map(|it| self.pause_at_first_use(it)).transpose()?.flatten();
        vm.checkpoint().inspect_err(|_| _ = self.machine.resume())?;
        // The first fault starts as all the others do. This also ends the run on the host.
        self.reset(vm)?;
        self.begun = begun.map(|process| {
            let _ = process.wait();
            BegunRun { output: process.take_output(), process }
        });
        Ok(())
    }

    /// `None` if the workload ends without a fastcall.
    fn pause_at_first_use(&self, workload: &Workload) -> Result<Option<Process>> {
        let control = (self.connect)()?;
        let kernel = self.kernel.through(&control);
        let first_use = FirstUse::arm(&kernel, &control, &self.exempt_pids)?;
        let process = self.start(workload)?;
        let is_there = first_use.wait(&|| process.has_ended() || (self.stop)())?;
        self.machine.pause()?;
        Ok(is_there.then_some(process))
    }

    /// Takes the guest back to its checkpoint. It stays paused until the next fault is armed.
    pub fn reset(&mut self, vm: &Vm) -> Result {
        self.machine.pause()?;
        vm.reset()?;
        self.witness.rejoin((self.connect)()?)
    }

    /// Lets the run go that is to take a fault.
    fn start_or_go_on(&self, workload: &Workload) -> Result<Process> {
        let process = match &self.begun {
            Some(begun) => (self.connect)()?.rejoin(&begun.process)?,
            None => self.start(workload)?,
        };
        Ok(self.machine.resume().map(|()| process)?)
    }

    fn start(&self, workload: &Workload) -> Result<Process> {
        let process = (self.connect)()?.spawn(&workload.command, workload.user.as_ref())?;
        process.end_input();
        Ok(process)
    }

    /// Starts the workload without a fault, and records its calls for up to `timeout`.
    fn start_recorded(
        &self,
        workload: &Workload,
        selection: &CallSelection,
        timeout: Duration,
    ) -> Result<(Process, RecordedCalls)> {
        let (started, control) = (Instant::now(), (self.connect)()?);
        let kernel = self.kernel.through(&control);
        let profiler = Profiler::arm(&kernel, &control, &self.exempt_pids, CALLS_COMPARED)?;
        let process = self.start(workload)?;
        let is_over = || process.has_ended() || (self.stop)() || started.elapsed() > timeout;
        let recorded = profiler.run(selection.fault, selection.calls, selection.steps, &is_over);
        Ok((process, recorded))
    }

    /// Runs the workload without a fault.
    pub fn run_without_fault(
        &self,
        workload: &Workload,
        selection: &CallSelection,
    ) -> Result<(Run, Vec<ProfiledCall>)> {
        let started = Instant::now();
        let (process, recorded) = self.start_recorded(workload, selection, Duration::MAX)?;
        let output = poll_until(Duration::MAX, self.stop, || process.output())?;
        let (output, time) = (output.ok_or(Error::Interrupted)??, started.elapsed());
        if let Exit::CannotExecute(_) | Exit::CannotStart(_) = output.exit {
            return Err(Error::Command(output.exit));
        }
        let mut evidence = Evidence::default();
        self.examine(&mut evidence)?;
        let Evidence { guest_problem, final_violations, host_error, log, .. } = evidence;
        let problem = match (guest_problem, final_violations.first(), host_error) {
            (Some(GuestProblem::Dead(failure)), ..) => return Err(failure.into()),
            (Some(GuestProblem::Silent(problem)), ..) => problem.into(),
            (Some(GuestProblem::Broken(problem)), ..) | (_, _, Some(problem)) => problem,
            (_, Some(violation), _) => format!("the audit fails: {}", violation.detail),
            (None, None, None) => {
                let (calls, call_log) = recorded?;
                return Ok((Run { output, call_log, log, time }, calls));
            }
        };
        Err(Error::Usage(format!("even without a fault, {problem}; fix that first")))
    }

    /// Arms `fault` for as long as `work` takes.
    pub fn armed<T>(
        &self,
        fault: &Fault,
        work: impl FnOnce(&mut Injector) -> Result<T>,
    ) -> Result<(FaultReport, T)> {
        // Its end takes away whatever breakpoints and traps are left.
        let control = (self.connect)()?;
        let kernel = self.kernel.through(&control);
        let mut injector = Injector::arm(&kernel, &control, fault, &self.exempt_pids)?;
        let result = work(&mut injector)?;
        let delivery = injector.finish();
        match delivery.error.clone().filter(is_usage) {
            Some(error) => Err(error.into()),
            None => Ok((delivery, result)),
        }
    }

    /// Runs the workload under `fault`. What then turns out to vary is taken out of `reference`.
    pub fn try_fault(
        &self,
        fault: &Fault,
        workload: &Workload,
        reference: &mut Reference,
    ) -> Result<Evidence> {
        let timeout = RESPONSE_TIMEOUT + SLOWDOWN_MAX * reference.time;
        let (delivery, process) = self.armed(fault, |injector| {
            injector.log_calls(CALLS_COMPARED)?;
            let process = self.start_or_go_on(workload)?;
            let is_over = || process.has_ended() || (self.stop)();
            injector.inject(Duration::MAX, &is_over);
            injector.log_later_calls(timeout, &is_over);
            Ok(process)
        })?;
        let mut evidence = Evidence { delivery, ..Default::default() };
        self.conclude(&process, timeout, &mut evidence)?;
        if let Some((output, begun)) = evidence.output.as_mut().zip(self.begun.as_ref()) {
            for (rest, start) in
                [&mut output.stdout, &mut output.stderr].into_iter().zip(&begun.output)
            {
                rest.splice(..0, start.iter().copied());
            }
        }
        if !workload.needs_fresh_guests && evidence.proven_differences().is_empty() {
            self.confirm_differences(workload, timeout, reference, &mut evidence)?;
        }
        Ok(evidence)
    }

    /// Waits for the command, kills it after `timeout`, and then examines the guest.
    fn conclude(&self, process: &Process, timeout: Duration, evidence: &mut Evidence) -> Result {
        let wait = |limit| poll_until(limit, self.stop, || process.output());
        let mut end = wait(timeout)?;
        let is_killed = end.is_none();
        if is_killed {
            process.kill();
            end = wait(RESPONSE_TIMEOUT)?;
        }
        evidence.guest_problem = Some(match end {
            Some(Ok(output)) => {
                evidence.output = (!is_killed).then_some(output);
                return self.examine(evidence);
            }
            Some(Err(failure)) => GuestProblem::Dead(failure),
            None => GuestProblem::Silent("the command neither ends nor can be killed"),
        });
        Ok(())
    }

    /// Two runs can agree on a clock that counts seconds. So a difference from them stands only if
    /// further runs without the fault still agree.
    fn confirm_differences(
        &self,
        workload: &Workload,
        timeout: Duration,
        reference: &mut Reference,
        evidence: &mut Evidence,
    ) -> Result {
        for _ in 0..CONTROL_RUNS {
            let (outcome, reasons) = evidence.judge(Some(reference));
            let differs = matches!(outcome, Outcome::Refused | Outcome::WrongResult);
            if !differs || !evidence.is_healthy() {
                break;
            }
            let (process, recorded) =
                self.start_recorded(workload, &CallSelection::default(), timeout)?;
            let mut after = Evidence::default();
            self.conclude(&process, timeout, &mut after)?;
            (evidence.guest_problem, evidence.final_violations) =
                (after.guest_problem, after.final_violations);
            let (Some(output), Ok((_, call_log))) = (after.output, recorded) else { break };
            reference.narrow(&Run { output, call_log, log: after.log, time: reference.time });
            evidence.retracted = reasons;
        }
        Ok(())
    }

    /// Adds what the witness and one more audit find.
    pub fn examine(&self, evidence: &mut Evidence) -> Result {
        (evidence.log, evidence.guest_problem) = self.witness.examine(self.stop)?;
        if evidence.guest_problem.is_none() {
            let audit = self.audit();
            let error = evidence.delivery.error.as_ref().or(audit.as_ref().err());
            evidence.host_error = error.map(ToString::to_string);
            evidence.final_violations = audit.unwrap_or_default();
        }
        Ok(())
    }

    fn audit(&self) -> fclab_probe::Result<Vec<Violation>> {
        self.machine.pause()?;
        let audit = audit(&self.kernel, None, Damage::default());
        self.machine.resume()?;
        audit?.into_violations()
    }
}

pub fn check_cpu(fault: &Fault, cpus: u8) -> Result {
    match fault.number("cpu") {
        Some(cpu) if cpu >= cpus.into() => Err(Error::Usage(format!(
            "cpu cannot be {cpu}; give a number from 0 to {}, or more --cpus",
            cpus - 1
        ))),
        _ => Ok(()),
    }
}
