// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab inject`.

mod list;
mod progress;
mod text;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use clap::ArgGroup;
use fclab_campaign::{
    CASES_MAX, Campaign, Cases, Error, Injection, Mode, Observer, Outcome, Report, Series, Shard,
};
use fclab_lab::{Failure, Vm, exit_status};
use fclab_probe::{Fault, Kind};
use fclab_util::text::printable;

use self::progress::Progress;
use crate::commands::run;
use crate::error::status_of;
use crate::log::{notice, stderr_line};
use crate::output::{self, status};
use crate::result_files::Files;
use crate::vm_args::VmArgs;
use crate::{interrupt, session};

/// How long `--attach` waits for the trigger, unless `--timeout` says otherwise.
const ATTACH_TIMEOUT: Duration = Duration::from_secs(30);
const GUEST_DIED: u8 = 123;

pub const EXAMPLES: &str = "\
Examples:
  fclab inject --list
  fclab inject --fault nmi,at=fastcall_dispatch_sysret -- ./my-test
  fclab inject --sweep --fault exception,vector=14,name=array
  fclab inject --attach lab --fault pte-write,page=table
  fclab inject --campaign 1000 --seed 1 --shard 1/4 --result out.json --junit out.xml";

#[derive(clap::Args)]
#[command(group = ArgGroup::new("what").args(["list", "fault", "sweep", "campaign"]).required(true).multiple(true))]
#[command(group = ArgGroup::new("many").args(["sweep", "campaign"]))]
#[command(mut_arg("result", |it| it.help("Write the results to a file, as JSON")))]
pub struct Args {
    /// The program to run under each fault [default: a built-in program that calls the example fastcalls]
    #[arg(value_name = "CMD", trailing_var_arg = true)]
    command: Vec<OsString>,
    /// Show the kinds of fault, their keys and their acceptable outcomes
    #[arg(long, conflicts_with_all = ["fault", "many", "attach", "command"])]
    list: bool,
    /// The fault and its trigger, as KIND[,key=value…]
    #[arg(long, value_name = "SPEC", conflicts_with = "campaign")]
    fault: Option<Fault>,
    /// Try the fault at each instruction of its call in turn [default fault: nmi]
    #[arg(long)]
    sweep: bool,
    /// Try N random faults
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(CASES_MAX)))]
    campaign: Option<u32>,
    /// The random seed that chooses a campaign's faults [default: 0]
    #[arg(long, value_name = "S", requires = "campaign")]
    seed: Option<u64>,
    /// Draw a campaign's faults from these kinds only
    #[arg(long, value_name = "KIND,…", value_delimiter = ',', requires = "campaign")]
    kinds: Vec<Kind>,
    /// Try only the Ith of N parts of a campaign or sweep; I counts from 1
    #[arg(long, value_name = "I/N", requires = "many")]
    shard: Option<Shard>,
    /// Deliver the fault to a running VM; --timeout limits the wait for its trigger [default: 30s]
    #[arg(long, value_name = "NAME", requires = "fault", conflicts_with_all = ["command", "many"])]
    #[arg(conflicts_with_all = VmArgs::boot_options(&["timeout", "result"]))]
    attach: Option<String>,
    /// Write the results to a file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    vm: VmArgs,
}

pub fn main(args: &Args) -> u8 {
    if args.list {
        output::line(if args.json { list::json() } else { list::text() });
        return status::OK;
    }
    let mut session = match Files::claim(&args.vm, args.junit.as_deref()) {
        Ok(files) => Session { args, files, progress: Progress::default(), is_shown: false },
        Err(error) => return args.refuse(error.into()),
    };
    session.run().unwrap_or_else(|error| match error {
        Error::Interrupted => interrupt::cause().map_or(status::FAILED, Failure::status),
        error => args.refuse(error),
    })
}

/// [`Args::passes_status_on`], for arguments that do not parse.
pub fn seems_to_pass_status_on(arguments: impl Iterator<Item = OsString>) -> bool {
    let options: Vec<_> = arguments.take_while(|argument| argument != "--").collect();
    let has =
        |name: &str| options.iter().any(|it| it.as_encoded_bytes().starts_with(name.as_bytes()));
    has("--fault") && !["--attach", "--sweep", "--campaign"].into_iter().any(has)
}

/// Shows why a command under test could not be run, and gives the status.
pub fn refuse(error: Error, command: &[OsString], usage: u8) -> u8 {
    let status = match &error {
        Error::Guest(failure) => return output::show(failure),
        Error::Command(exit) => {
            let exit = run::explain(&run::command(command, &[]), exit.clone());
            return exit.map_or_else(|failure| output::show(&failure), |it| exit_status(&it));
        }
        Error::Lab(error) => status_of(error, usage),
        _ => usage,
    };
    notice(printable(error.to_string()));
    status
}

impl Args {
    /// Whether the status is the guest command's, as that of `run` is.
    fn passes_status_on(&self) -> bool {
        self.attach.is_none() && !self.sweep && self.campaign.is_none()
    }

    fn refuse(&self, error: Error) -> u8 {
        let usage = if self.passes_status_on() { status::FAILED } else { status::USAGE };
        refuse(error, &self.command, usage)
    }

    fn cases(&self) -> Result<Cases, Error> {
        let fault = self.fault.clone().map_or_else(|| Kind::Nmi.name().parse(), Ok)?;
        Ok(match self.campaign {
            Some(count) => {
                let mut campaign = Campaign::new(count, self.seed.unwrap_or(0));
                campaign.kinds.retain(|kind| self.kinds.is_empty() || self.kinds.contains(kind));
                Cases::Campaign(campaign)
            }
            None if self.sweep => Cases::Sweep(fault),
            None => Cases::One(fault),
        })
    }
}

struct Session<'a> {
    args: &'a Args,
    files: Files,
    progress: Progress,
    is_shown: bool,
}

impl Session<'_> {
    fn run(&mut self) -> Result<u8, Error> {
        interrupt::watch_signals_and_interrupt();
        interrupt::watch_stdout();
        let stop = || interrupt::cause().is_some();
        let args = self.args;
        if let Some((name, fault)) = args.attach.as_ref().zip(args.fault.as_ref()) {
            let timeout = args.vm.timeout.unwrap_or(ATTACH_TIMEOUT);
            let timeout = if timeout.is_zero() { Duration::MAX } else { timeout };
            let _stoppable = interrupt::stop_with(drop);
            let mut started = |report: &Report| self.started(report);
            let report = fclab_campaign::attach(name, fault, timeout, &mut started, &stop)?;
            self.show(&report, true)?;
            return Ok(self.status(&report));
        }
        let command = (!args.command.is_empty()).then(|| run::command(&args.command, &[]));
        let options = args.vm.options().map_err(Error::Usage)?;
        let mut series = Series::new(options, command, &args.vm.env, args.cases()?, args.shard)?;
        let _stoppable = interrupt::stop_with(drop);
        let end = series.run(self, &stop);
        self.show(series.report(), end.is_ok())?;
        end.map(|()| self.status(series.report()))
    }

    fn show(&mut self, report: &Report, is_complete: bool) -> Result<(), Error> {
        self.progress.finish();
        if std::mem::replace(&mut self.is_shown, true) {
            return Ok(());
        }
        let saved = self.files.write(report, is_complete);
        let is_users = report.mode == Mode::Fault && !self.args.command.is_empty();
        if self.args.json {
            output::line(report.json(is_complete));
        } else if let (true, [injection]) = (is_users, report.injections.as_slice()) {
            // stdout is the command's, as in `run`.
            if let Some(output) = &injection.output {
                let _ = io::stdout().write_all(&output.stdout).and_then(|()| io::stdout().flush());
                let _ = io::stderr().write_all(&output.stderr);
            }
            text::render(report, is_complete).lines().for_each(stderr_line);
        } else if is_complete || !report.injections.is_empty() {
            output::line(text::render(report, is_complete));
        }
        saved.map_err(Failure::engine)?;
        match interrupt::cause() {
            Some(cause) if cause.signal.is_none() => Err(cause.clone().into()),
            Some(cause) if cause.signal == Some(fclab_lab::SIGPIPE) => Err(Error::Interrupted),
            _ => Ok(()),
        }
    }

    fn status(&self, report: &Report) -> u8 {
        use Outcome::{GuestCrashed, GuestHung, Masked};
        let single =
            report.injections.first().filter(|_| self.args.fault.is_some() && !self.args.sweep);
        match single {
            None => status::of_check(report.has_passed(true)),
            Some(Injection { outcome: GuestCrashed | GuestHung, .. }) => GUEST_DIED,
            Some(injection) if report.mode == Mode::Attach => {
                status::of_check(injection.acceptable == Some(true))
            }
            Some(Injection { exit_status: Some(status @ 1..), .. }) => *status,
            Some(injection) => {
                status::of_check(injection.outcome == Masked && injection.acceptable == Some(true))
            }
        }
    }
}

impl Observer for Session<'_> {
    fn started(&mut self, report: &Report) -> Result<(), Error> {
        Ok(self.files.start(report)?)
    }

    fn progress(&mut self, report: &Report) {
        if report.mode != Mode::Fault {
            self.progress.update(report);
            self.files.checkpoint(report);
        }
    }

    fn kept(&mut self, report: &Report, vm: &Vm) {
        self.show(report, true).unwrap_or_else(notice);
        session::announce_kept(vm);
        vm.idle();
    }
}
