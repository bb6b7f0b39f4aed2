// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab exec` and `fclab reload`, which both run a command in a running VM.

use std::ffi::OsString;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use clap::builder::{OsStringValueParser, TypedValueParser};
use fclab_lab::record::{Record, ResultFiles};
use fclab_lab::{Connection, Exit, Failure, LabError, User, VmState};
use fclab_util::output::Output;
use fclab_util::units;
use serde_json::json;

use super::run;
use crate::error::{Error, Result};
use crate::kernel_events::Reporter;
use crate::log::notice;
use crate::output::{self, status};
use crate::{interrupt, values};

const STATE_POLL: Duration = Duration::from_millis(20);
const USER_PAUSE_LIMIT: Duration = Duration::from_secs(1);
const SILENT_WAIT: Duration = Duration::from_secs(10);

pub const EXAMPLES: &str = "\
Examples:
  fclab exec lab -- dmesg
  fclab exec lab --timeout 30s -- ./my-test
  fclab exec lab";

pub const RELOAD_EXAMPLES: &str = "\
Examples:
  fclab run --detach --name lab --module counter
  fclab reload lab && fclab exec lab -- counter/test";

#[derive(clap::Args)]
pub struct Args {
    /// The VM's name
    name: String,
    /// An environment variable for the command; K alone copies the host's value
    #[arg(long, value_name = "K=V", value_parser = OsStringValueParser::new().try_map(values::variable))]
    env: Vec<(OsString, OsString)>,
    /// The user who runs the command, by name or UID [default: root]
    #[arg(long, value_name = "NAME", value_parser = User::find)]
    user: Option<User>,
    /// Kill the command after this time, as in 30, 30s or 2m, and leave the VM running; 0 means no limit
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    timeout: Option<Duration>,
    /// Write the command's outcome to a file, as JSON
    #[arg(long, value_name = "FILE")]
    result: Option<PathBuf>,
    /// The program and its arguments, passed without shell expansion [default: a shell]
    #[arg(value_name = "CMD", trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct ReloadArgs {
    /// The VM's name
    name: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn main(args: &Args) -> Result {
    let claim = args.result.iter().map(Output::claim).collect::<std::result::Result<_, _>>();
    let files = ResultFiles::new(claim.map_err(Failure::engine)?);
    let files_at_exit = files.clone();
    interrupt::before_exit(move |failure| files_at_exit.write_failure(failure));
    let mut record = Record::default();
    match exec(args, &files, &mut record) {
        Ok(exit) => record.add_exit(&exit),
        Err(failure) => {
            output::show(&failure);
            record.add_failure(failure);
        }
    }
    files.write(&record).map_err(Failure::engine)?;
    Ok(record.exit_status)
}

fn exec(
    args: &Args,
    files: &ResultFiles,
    record: &mut Record,
) -> std::result::Result<Exit, Failure> {
    let (vm, started) = (Connection::open(&args.name)?, Instant::now());
    *record = Record::of(vm.info());
    files.start(record).map_err(Failure::engine)?;
    let limit = args.timeout.filter(|limit| !limit.is_zero());
    wait_for_turn(&vm, limit)?;
    let _stoppable = interrupt::stop_with(drop);
    interrupt::watch_signals();
    let (reporter, info, events) = (Reporter::start(), vm.info().clone(), vm.new_kernel_events());
    vm.on_kernel_event(reporter.listener(|_| true));
    let mut command = run::command(&args.command, &args.env);
    if let Some(limit) = limit {
        command = command.timeout_since(started, limit);
    }
    let exit = vm.run(&command, args.user.as_ref());
    drop(reporter);
    record.add_events(events(), started.elapsed());
    run::explain(&command, exit?).inspect(|exit| run::advise(&command, exit, &info))
}

pub fn reload(args: &ReloadArgs) -> Result {
    let vm = Connection::open(&args.name)?;
    let modules = vm.rebuild_modules().map_err(|error| match error {
        LabError::Build(_) => Error::new(error, status::FAILED),
        error => error.into(),
    })?;
    wait_for_turn(&vm, None)?;
    let reporter = Reporter::start();
    vm.on_kernel_event(reporter.listener(|_| true));
    let names = vm.reload(modules);
    drop(reporter);
    output::line(match (args.json, names?) {
        (true, names) => fclab_util::json::document("reload", json!({ "modules": names })),
        (false, names) => format!("reloaded {}", names.join(", ")),
    });
    Ok(status::OK)
}

/// Waits out the boot, and another client's pause. Only the user can end the user's own pause, but
/// a debugger that has just attached is about to.
fn wait_for_turn(vm: &Connection, limit: Option<Duration>) -> std::result::Result<(), Failure> {
    let (mut info, started) = (vm.info().clone(), Instant::now());
    let (name, mut has_told) = (&vm.info().name, false);
    while matches!(info.state, VmState::Paused | VmState::Booting) {
        if info.is_paused_by_user && started.elapsed() >= USER_PAUSE_LIMIT {
            let reason = format!("{name} is paused; `fclab resume {name}` lets it go on");
            return Err(Failure::engine(reason));
        }
        if let Some(limit) = limit.filter(|&limit| started.elapsed() >= limit) {
            return Err(Failure::timed_out(format!(
                "timed out after {limit:?}, before {name} could take the command"
            )));
        }
        if info.state == VmState::Paused && started.elapsed() >= SILENT_WAIT && !has_told {
            notice(format_args!("waiting for {name}, which gdb or another command has paused"));
            has_told = true;
        }
        thread::sleep(STATE_POLL);
        info = vm.current_info().map_err(|error| vm.failure().unwrap_or(Failure::engine(error)))?;
    }
    Ok(())
}
