// SPDX-License-Identifier: MIT OR Apache-2.0

//! What every command that boots or reaches a guest does around its own work.

use std::error::Error;
use std::path::Path;
use std::time::Instant;

use fclab_lab::record::{Record, ResultFiles};
use fclab_lab::tools::Program;
use fclab_lab::{Exit, Failure, KernelEventKind, Plan, Vm};
use fclab_util::output::Output;

use crate::error::status_of;
use crate::kernel_events::Reporter;
use crate::log::notice;
use crate::output::{show_with, status};
use crate::vm_args::VmArgs;
use crate::{bisect, interrupt};

/// One guest, from the check of its options to its result file.
pub struct Session<'a> {
    args: &'a VmArgs,
    usage: u8,
    /// The command's name, if it cannot work on the `qemu` engine.
    pub needs_vmm: Option<&'static str>,
    /// A file of the command's own, to set aside when the guest starts.
    pub output: Option<&'a Output>,
    /// Tools that the guest needs.
    pub programs: Vec<&'static Program>,
    /// A snapshot to go on from.
    pub from: Option<&'a Path>,
    /// Which of the kernel's events go to stderr. The result file has all.
    pub is_reported: fn(KernelEventKind) -> bool,
}

/// How a session ended.
pub struct End {
    pub status: u8,
    /// The same for `git bisect run`.
    pub bisect_status: u8,
}

impl<'a> Session<'a> {
    /// `usage` is the status for a request that makes no sense.
    pub fn new(args: &'a VmArgs, usage: u8) -> Self {
        Self {
            args,
            usage,
            needs_vmm: None,
            output: None,
            programs: Vec::new(),
            from: None,
            is_reported: |_| true,
        }
    }

    /// Does `work` once the guest has booted.
    pub fn run(self, work: impl FnOnce(&Vm) -> Result<Exit, Failure>) -> End {
        self.run_from_boot(|vm| vm.await_boot().and_then(|_| work(vm)), |_, _| {})
    }

    /// The same, but `work` starts with the boot. `on_kept` gets the name and the status of a guest
    /// that is kept after a crash, once that is reported.
    pub fn run_from_boot(
        self,
        work: impl FnOnce(&Vm) -> Result<Exit, Failure>,
        on_kept: impl FnOnce(&str, u8),
    ) -> End {
        let give_up = |error: &dyn Error, status| {
            notice(error);
            End { status, bisect_status: bisect::ABORT }
        };
        let files = match self.args.claim_results() {
            Ok(outputs) => ResultFiles::new(outputs),
            Err(error) => return give_up(&error, self.usage),
        };
        let files_at_exit = files.clone();
        interrupt::before_exit(move |failure| files_at_exit.write_failure(failure));
        interrupt::watch_signals();

        let (mut record, mut vm) = (Record::default(), None);
        let bisect_status = match self.plan() {
            Ok(plan) => {
                record = Record::of(plan.info());
                vm = self.start(plan, &files, &mut record, work);
                let verdict = |outcome| bisect::of_run(outcome, record.exit_status, record.signal);
                record.outcome.map_or(bisect::ABORT, verdict)
            }
            Err((reason, end)) => {
                notice(&reason);
                record.add_failure(Failure::engine(reason));
                record.exit_status = end.status;
                end.bisect_status
            }
        };
        if let Err(error) = files.write(&record) {
            return give_up(&error, status::FAILED);
        }
        if let Some((vm, _stoppable)) = vm.filter(|(vm, _)| vm.is_kept()) {
            announce_kept(&vm);
            on_kept(&vm.info().name, record.exit_status);
            vm.idle();
        } else if record.boot_time_ms.is_none() {
            interrupt::die_of_interrupt();
        }
        End { status: record.exit_status, bisect_status }
    }

    fn plan(&self) -> Result<Plan, (String, End)> {
        let usage = |reason| (reason, End { status: self.usage, bisect_status: bisect::ABORT });
        let mut options = self.args.options().map_err(usage)?;
        options.programs.extend(&self.programs);
        options.from = self.from.map(Into::into);
        let checked = self.needs_vmm.map_or(Ok(()), |command| options.require_vmm(command));
        let plan = checked.and_then(|()| Plan::new(&options));
        plan.map_err(|error| {
            let status = status_of(&error, self.usage);
            (error.to_string(), End { status, bisect_status: bisect::of_error(&error) })
        })
    }

    fn start(
        &self,
        plan: Plan,
        files: &ResultFiles,
        record: &mut Record,
        work: impl FnOnce(&Vm) -> Result<Exit, Failure>,
    ) -> Option<(Vm, interrupt::Stoppable)> {
        let started = Instant::now();
        let vm = Vm::start(plan).map_err(|failure| fail(record, failure, None)).ok()?;
        let stoppable = interrupt::stop_with(vm.stopper());
        let reporter = Reporter::start();
        vm.on_kernel_event(reporter.listener(self.is_reported));
        let cleared = files.start(record).and(self.output.map_or(Ok(()), Output::set_aside));
        let end = cleared.map_err(Failure::engine).and_then(|()| work(&vm));
        record.add_guest(&vm, started.elapsed());
        drop(reporter);
        match (end, interrupt::cause().cloned()) {
            (Ok(Exit::Code(_)), Some(failure)) | (Err(failure), _) => {
                let is_crash = failure.is_crash();
                let advice = "to look inside, run again with --on-crash pause and use `fclab gdb`";
                fail(record, failure, (is_crash && !vm.is_kept()).then_some(advice));
            }
            (Ok(exit), _) => record.add_exit(&exit),
        }
        Some((vm, stoppable))
    }
}

fn fail(record: &mut Record, failure: Failure, advice: Option<&str>) {
    show_with(&failure, advice);
    record.add_failure(failure);
}

pub fn announce_kept(vm: &Vm) {
    let name = vm.info().name;
    notice(format_args!(
        "{name} is kept for inspect, audit, dump and gdb; `fclab stop {name}` ends it"
    ));
}
