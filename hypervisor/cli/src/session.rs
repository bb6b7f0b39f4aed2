// SPDX-License-Identifier: MIT OR Apache-2.0

//! What every command that boots or reaches a guest does around its own work.

use std::error::Error;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use fclab_lab::text::{notice, printable, stderr_line};
use fclab_lab::{Connection, Engine, Exit, Failure, LabError, Outcome, Plan, Vm, exit_status};
use serde::Serialize;

use crate::bisect;
use crate::output::{self, status};
use crate::vm_args::VmArgs;

/// The contents of `--result`. What is not known is null.
#[derive(Default, Serialize)]
struct Record {
    outcome: Option<Outcome>,
    exit_status: u8,
    signal: Option<u8>,
    reason: Option<String>,
    last_messages: Vec<String>,
    places: Vec<String>,
    name: Option<String>,
    engine: Option<Engine>,
    emulated: Option<bool>,
    boot_retries: Option<u32>,
    boot_time_ms: Option<u64>,
    total_time_ms: Option<u64>,
    /// The status under `--bisect`, where that is not to give up.
    #[serde(skip)]
    verdict: Option<u8>,
}

/// Boots the guest, does `work`, reports any failure, and returns fclab's exit status.
///
/// `usage` is the status for a request that makes no sense.
pub fn with_guest(
    args: &VmArgs,
    usage: u8,
    work: impl FnOnce(&Vm, Engine) -> Result<Exit, Failure>,
) -> u8 {
    let work = |vm: &Vm| vm.await_boot().and_then(|_| work(vm, vm.info().engine));
    with_booting_guest(args, usage, work, |_, _| {})
}

/// The same, but `work` starts with the boot. `on_kept` gets the name and the status of a guest that
/// is kept after a crash, once that is reported.
pub fn with_booting_guest(
    args: &VmArgs,
    usage: u8,
    work: impl FnOnce(&Vm) -> Result<Exit, Failure>,
    on_kept: impl FnOnce(&str, u8),
) -> u8 {
    session(args, usage, work, on_kept).exit_status
}

/// As [`with_guest`], with the statuses of `git bisect run`.
pub fn for_bisect(args: &VmArgs, work: impl FnOnce(&Vm) -> Result<Exit, Failure>) -> u8 {
    let work = |vm: &Vm| vm.await_boot().and_then(|_| work(vm));
    session(args, status::FAILED, work, |_, _| {}).verdict.unwrap_or(bisect::ABORT)
}

fn session(
    args: &VmArgs,
    usage: u8,
    work: impl FnOnce(&Vm) -> Result<Exit, Failure>,
    on_kept: impl FnOnce(&str, u8),
) -> Record {
    let ending = |exit_status| Record { exit_status, ..Record::default() };
    // Created first: a bad path is refused before the boot, and no old result survives a kill.
    let files = match result_files(args) {
        Ok(files) => files,
        Err(error) => {
            notice(error);
            return ending(usage);
        }
    };
    let mut record = Record::default();
    let vm = match args.options().map(|options| Plan::new(&options)) {
        Ok(Ok(plan)) => {
            let vm = record.run(plan, work);
            let verdict = |outcome| bisect::of_run(outcome, record.exit_status, record.signal);
            record.verdict = record.outcome.map(verdict);
            vm
        }
        Ok(Err(error)) => {
            let (status, verdict) = (status_of(&error, usage), bisect::of_error(&error));
            record.fail(error.into());
            (record.exit_status, record.verdict) = (status, Some(verdict));
            None
        }
        Err(reason) => {
            record.fail(Failure::engine(reason));
            record.exit_status = usage;
            None
        }
    };
    for (path, mut file) in files {
        if let Err(cause) = writeln!(file, "{}", output::json("run", &record)) {
            notice(LabError::output(&path)(cause));
            return ending(status::FAILED);
        }
    }
    if let Some(vm) = vm.filter(Vm::is_kept) {
        announce_kept(&vm);
        on_kept(&vm.info().name, record.exit_status);
        vm.idle();
    }
    record
}

pub fn announce_kept(vm: &Vm) {
    let name = vm.info().name;
    notice(format_args!(
        "{name} is kept for inspect, audit, dump and gdb; `fclab stop {name}` ends it"
    ));
}

/// Does `work` on the running VM called `name`, reports any failure, and returns fclab's exit status.
pub fn with_running_vm(
    name: &str,
    work: impl FnOnce(Connection) -> Result<u8, Box<dyn Error>>,
) -> u8 {
    let (error, status) = match Connection::open(name).map(work) {
        Ok(Ok(status)) => return status,
        Ok(Err(error)) => (error.to_string(), status::FAILED),
        Err(error) => (error.to_string(), status_of(&error, status::USAGE)),
    };
    notice(printable(error));
    status
}

/// `usage` if the request is at fault.
pub fn status_of(error: &LabError, usage: u8) -> u8 {
    if error.is_usage() { usage } else { status::FAILED }
}

/// Reports a failure, and gives its status.
pub fn show(failure: &Failure) -> u8 {
    show_with(failure, None)
}

fn show_with(failure: &Failure, advice: Option<&str>) -> u8 {
    failure.last_messages.iter().for_each(stderr_line);
    failure.places.iter().for_each(notice);
    advice.into_iter().for_each(notice);
    notice(failure);
    failure.status()
}

pub fn result_files(args: &VmArgs) -> Result<Vec<(PathBuf, File)>, LabError> {
    if let Some(folder) = &args.artifacts {
        fs::create_dir_all(folder).map_err(LabError::output(folder))?;
    }
    let artifact = args.artifacts.as_ref().map(|folder| folder.join("result.json"));
    (artifact.into_iter().chain(args.result.clone()))
        .map(|path| Ok((path.clone(), File::create(&path).map_err(LabError::output(&path))?)))
        .collect()
}

impl Record {
    fn run(&mut self, plan: Plan, work: impl FnOnce(&Vm) -> Result<Exit, Failure>) -> Option<Vm> {
        let engine = plan.engine();
        self.name = Some(plan.name().into());
        (self.engine, self.emulated) = (Some(engine), Some(engine.is_emulated()));
        let started = Instant::now();
        let vm = Vm::start(plan).map_err(|failure| self.fail(failure)).ok()?;
        let end = work(&vm);
        self.total_time_ms = milliseconds(started.elapsed());
        if let Ok(boot) = vm.await_boot() {
            (self.boot_retries, self.boot_time_ms) = (Some(boot.retries), milliseconds(boot.time));
        }
        match end {
            Ok(exit) => {
                (self.outcome, self.exit_status) = (Some((&exit).into()), exit_status(&exit));
                self.signal = if let Exit::Signal(signal) = exit { Some(signal) } else { None };
            }
            Err(failure) => {
                let is_crash =
                    matches!(failure.outcome, Outcome::GuestCrashed | Outcome::GuestHung);
                let advice = "to look inside, run again with --on-crash pause and use `fclab gdb`";
                self.fail_with(failure, (is_crash && !vm.is_kept()).then_some(advice));
            }
        }
        Some(vm)
    }

    fn fail(&mut self, failure: Failure) {
        self.fail_with(failure, None);
    }

    fn fail_with(&mut self, failure: Failure, advice: Option<&str>) {
        (self.outcome, self.exit_status, self.signal) =
            (Some(failure.outcome), show_with(&failure, advice), failure.signal);
        (self.reason, self.last_messages) = (Some(failure.reason), failure.last_messages);
        self.places = failure.places;
    }
}

fn milliseconds(time: Duration) -> Option<u64> {
    time.as_millis().try_into().ok()
}
