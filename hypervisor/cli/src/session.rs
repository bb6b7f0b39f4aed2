// SPDX-License-Identifier: MIT OR Apache-2.0

//! What every command that boots a guest does around its own work.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use fclab_lab::text::{notice, stderr_line};
use fclab_lab::{Engine, Exit, Failure, LabError, Outcome, Plan, Vm, exit_status};
use serde::Serialize;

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
    name: Option<String>,
    engine: Option<Engine>,
    emulated: Option<bool>,
    boot_retries: Option<u32>,
    boot_time_ms: Option<u64>,
    total_time_ms: Option<u64>,
}

/// Boots the guest, does `work`, reports any failure, and returns fclab's exit status.
///
/// `usage` is the status for a request that makes no sense.
pub fn with_guest(
    args: &VmArgs,
    usage: u8,
    work: impl FnOnce(&Vm, Engine) -> Result<Exit, Failure>,
) -> u8 {
    // Created first: a bad path is refused before the boot, and no old result survives a kill.
    let files = match result_files(args) {
        Ok(files) => files,
        Err(error) => {
            notice(error);
            return usage;
        }
    };
    let mut record = Record::default();
    match plan(args, usage) {
        Ok(plan) => record.run(plan, work),
        Err((failure, status)) => {
            record.fail(failure);
            record.exit_status = status;
        }
    }
    for (path, mut file) in files {
        if let Err(cause) = writeln!(file, "{}", output::json("run", &record)) {
            notice(LabError::output(&path)(cause));
            return status::FAILED;
        }
    }
    record.exit_status
}

fn plan(args: &VmArgs, usage: u8) -> Result<Plan, (Failure, u8)> {
    let options = args.options().map_err(|reason| (Failure::engine(reason), usage))?;
    Plan::new(&options).map_err(|error| {
        let status = if error.is_usage() { usage } else { status::FAILED };
        (error.into(), status)
    })
}

fn result_files(args: &VmArgs) -> Result<Vec<(PathBuf, File)>, LabError> {
    if let Some(folder) = &args.artifacts {
        fs::create_dir_all(folder).map_err(LabError::output(folder))?;
    }
    let artifact = args.artifacts.as_ref().map(|folder| folder.join("result.json"));
    (artifact.into_iter().chain(args.result.clone()))
        .map(|path| Ok((path.clone(), File::create(&path).map_err(LabError::output(&path))?)))
        .collect()
}

impl Record {
    fn run(&mut self, plan: Plan, work: impl FnOnce(&Vm, Engine) -> Result<Exit, Failure>) {
        let engine = plan.engine();
        self.name = Some(plan.name().into());
        (self.engine, self.emulated) = (Some(engine), Some(engine.is_emulated()));
        let started = Instant::now();
        let end = Vm::boot(plan).and_then(|vm| {
            self.boot_retries = Some(vm.boot_record().retries);
            self.boot_time_ms = milliseconds(vm.boot_record().time);
            work(&vm, engine)
        });
        self.total_time_ms = milliseconds(started.elapsed());
        match end {
            Ok(exit) => {
                (self.outcome, self.exit_status) = (Some((&exit).into()), exit_status(&exit));
                self.signal = if let Exit::Signal(signal) = exit { Some(signal) } else { None };
            }
            Err(failure) => self.fail(failure),
        }
    }

    fn fail(&mut self, failure: Failure) {
        failure.last_messages.iter().for_each(stderr_line);
        notice(&failure);
        (self.outcome, self.exit_status) = (Some(failure.outcome), failure.status());
        (self.reason, self.last_messages) = (Some(failure.reason), failure.last_messages);
    }
}

fn milliseconds(time: Duration) -> Option<u64> {
    time.as_millis().try_into().ok()
}
