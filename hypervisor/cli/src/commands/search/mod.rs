// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab check`, `fclab race` and `fclab fuzz`.

mod progress;
mod text;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use fclab_campaign::search::{Recipe, Search, SearchObserver, SearchOptions, SearchReport, Tool};
use fclab_campaign::{Error, Shard};
use fclab_lab::{Failure, Vm};
use fclab_util::text::printable;
use fclab_util::units;

use self::progress::Progress;
use crate::commands::{inject, run};
use crate::interrupt;
use crate::log::notice;
use crate::output::{self, status};
use crate::result_files::Files;
use crate::vm_args::VmArgs;

pub const CHECK_EXAMPLES: &str = "\
Examples:
  fclab check --module . -- ./test
  fclab check --result check.json --junit check.xml --module . -- ./test

The status is 0 if nothing was found, and 1 if something was.";

pub const RACE_EXAMPLES: &str = "\
Examples:
  fclab race --module . -- ./test
  fclab race --time 10m --seed 7 --shard 2/4 --junit race.xml --module . -- ./test

The command need not make its calls at the same time. It runs once more for each fastcall's removal.
The status is 0 if nothing was found, and 1 if something was.";

pub const FUZZ_EXAMPLES: &str = "\
Examples:
  fclab fuzz --module . -- ./test
  fclab fuzz --time 10m --corpus corpus --shard 2/4 --junit fuzz.xml --module . -- ./test

The status is 0 if nothing was found, and 1 if something was.";

#[derive(Clone, Copy, clap::ValueEnum)]
enum Then {
    /// Pause the VM at the finding, for `fclab gdb`
    Pause,
}

#[derive(clap::Args)]
#[command(mut_arg("result", |it| it.help("Write the results to a file, as JSON")))]
pub struct Args {
    /// The program that calls the fastcalls, with its arguments
    #[arg(value_name = "CMD", trailing_var_arg = true, required = true)]
    command: Vec<OsString>,
    /// How long to search from the first fastcall on, as in 30s or 5m; 0 means no limit [default: 1m]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    time: Option<Duration>,
    /// Look only for one finding; its report gives the whole command
    #[arg(long, value_name = "FINDING")]
    replay: Option<Recipe>,
    /// What to do when a replay reaches its finding
    #[arg(long, value_name = "ACTION", requires = "replay")]
    then: Option<Then>,
    /// Write the results to a file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    vm: VmArgs,
}

#[derive(clap::Args)]
pub struct RaceArgs {
    /// The seed of the random choices
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Be the Ith of N runs that share the search; I counts from 1
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    #[command(flatten)]
    common: Args,
}

#[derive(clap::Args)]
pub struct FuzzArgs {
    /// Start from the inputs in this directory too, and keep new ones there
    #[arg(long, value_name = "DIR")]
    corpus: Option<PathBuf>,
    #[command(flatten)]
    seeded: RaceArgs,
}

pub fn check(args: &Args) -> u8 {
    args.main(SearchOptions::new(Tool::Check))
}

pub fn race(args: &RaceArgs) -> u8 {
    args.common.main(args.options(Tool::Race))
}

pub fn fuzz(args: &FuzzArgs) -> u8 {
    let mut options = args.seeded.options(Tool::Fuzz);
    options.corpus.clone_from(&args.corpus);
    args.seeded.common.main(options)
}

impl RaceArgs {
    fn options(&self, tool: Tool) -> SearchOptions {
        let mut options = SearchOptions::new(tool);
        (options.seed, options.shard) = (self.seed, self.shard);
        options
    }
}

impl Args {
    fn main(&self, mut options: SearchOptions) -> u8 {
        options.time = self.time.map(|time| if time.is_zero() { Duration::MAX } else { time });
        (options.replay, options.pauses) = (self.replay.clone(), self.then.is_some());
        self.search(options).unwrap_or_else(|error| match error {
            Error::Interrupted => interrupt::cause().map_or(status::FAILED, Failure::status),
            error => inject::refuse(error, &self.command, status::USAGE),
        })
    }

    fn search(&self, options: SearchOptions) -> Result<u8, Error> {
        let files = Files::claim(&self.vm, self.junit.as_deref())?;
        interrupt::watch_signals_and_interrupt();
        interrupt::watch_stdout();
        let guest = self.vm.options().map_err(Error::Usage)?;
        let mut search =
            Search::new(guest, run::command(&self.command, &[]), &self.vm.env, options)?;
        let _stoppable = interrupt::stop_with(drop);
        let mut shown =
            Shown { args: self, files, progress: Progress::default(), is_finished: false };
        let end = search.run(&mut shown, &|| interrupt::cause().is_some());
        let report = search.report();
        shown.finish(report, end.is_ok())?;
        match (end, interrupt::cause()) {
            (_, Some(cause)) if cause.signal.is_none() => Err(cause.clone().into()),
            (_, Some(cause)) if cause.signal == Some(fclab_lab::SIGPIPE) => Err(Error::Interrupted),
            // The bug that was found may well be what has killed the guest.
            (Err(Error::Guest(failure)), _)
                if failure.is_crash() && !report.findings.is_empty() =>
            {
                output::show(&failure);
                Ok(status::CHECK_FAILED)
            }
            (end, _) => end.map(|()| status::of_check(report.findings.is_empty())),
        }
    }
}

/// What the user sees of a search.
struct Shown<'a> {
    args: &'a Args,
    files: Files,
    progress: Progress,
    is_finished: bool,
}

impl Shown<'_> {
    fn finish(&mut self, report: &SearchReport, is_complete: bool) -> Result<(), Error> {
        self.progress.finish();
        if std::mem::replace(&mut self.is_finished, true) {
            return Ok(());
        }
        let saved = self.files.write(report, is_complete);
        if self.args.json {
            output::line(report.json(is_complete));
        } else if report.calls > 0 {
            text::summary(report, is_complete, self.args.replay.is_some())
                .into_iter()
                .map(printable)
                .for_each(output::line);
        }
        Ok(saved.map_err(Failure::engine)?)
    }
}

impl SearchObserver for Shown<'_> {
    fn started(&mut self, report: &SearchReport) -> Result<(), Error> {
        Ok(self.files.start(report)?)
    }

    fn progress(&mut self, report: &SearchReport) {
        self.progress.update(report);
        self.files.checkpoint(report);
    }

    fn found(&mut self, report: &SearchReport) {
        let Some(finding) = report.findings.last() else { return };
        self.progress.beside(|| match self.args.json {
            true => {
                notice(format_args!("found: {} in {}", finding.kind, printable(&finding.fastcall)))
            }
            false => finding
                .lines()
                .into_iter()
                .chain([String::new()])
                .map(printable)
                .for_each(output::line),
        });
    }

    fn output(&mut self, bytes: &[u8]) {
        self.progress.beside(|| _ = io::stderr().write_all(bytes));
    }

    fn paused(&mut self, report: &SearchReport, vm: &Vm) {
        self.finish(report, true).unwrap_or_else(notice);
        let name = vm.info().name;
        notice(format_args!(
            "{name} is paused at the finding; `fclab gdb {name}` attaches, and `fclab stop {name}` ends it"
        ));
    }
}
