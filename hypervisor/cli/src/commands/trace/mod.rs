// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab trace`.

mod counts;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use clap::builder::PossibleValue;
use fclab_lab::trace::format::{Format, Recorder};
use fclab_lab::trace::{self, Request};
use fclab_lab::{Connection, Exit, Failure, LabError, Vm};
use fclab_probe::Condition;
use fclab_util::output::Output;

use self::counts::Counter;
use super::run;
use crate::error::status_of;
use crate::interrupt;
use crate::log::{notice, try_stderr_line};
use crate::output::{self, status};
use crate::session::Session;
use crate::vm_args::VmArgs;

/// That of `--output`, and that of `--coverage`.
type Files<'a> = [Option<&'a Output>; 2];

#[derive(Clone, Copy, clap::ValueEnum)]
enum Then {
    /// Pause the VM at the end of that call, and stop tracing
    Pause,
}

#[derive(clap::Args)]
#[command(mut_arg("name", |name| name.long("vm-name")))]
pub struct Args {
    /// The program to run and trace, with its arguments
    #[arg(value_name = "CMD", trailing_var_arg = true, required_unless_present = "attach")]
    command: Vec<OsString>,
    /// Trace a running VM, until Ctrl-C or --timeout, and leave it running
    #[arg(long, value_name = "NAME", conflicts_with = "command")]
    #[arg(conflicts_with_all = VmArgs::boot_options(&["timeout"]))]
    attach: Option<String>,
    /// Also record every instruction, with its source line and the registers that it changed
    #[arg(long)]
    steps: bool,
    /// Also record this system call, with every instruction
    #[arg(long, value_name = "NAME")]
    syscall: Vec<String>,
    /// Record only the calls of this process
    #[arg(long, value_name = "N")]
    pid: Vec<u32>,
    /// Record only calls with this name, or PROVIDER/NAME
    #[arg(long = "name", value_name = "NAME")]
    function: Vec<String>,
    /// Record only calls that pass this test, as in 'arg0>5' or 'result==-22'
    #[arg(long, value_name = "TEST")]
    when: Vec<Condition>,
    /// Write only the last N calls, at the end
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    last: Option<u32>,
    /// Stop tracing after N calls [default: 1 with --then]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// What to do after the first recorded call, or after the Nth with --count N
    #[arg(long, value_name = "ACTION")]
    then: Option<Then>,
    /// Write which source lines and branches the calls have run to a file, for lcov
    #[arg(long, value_name = "FILE")]
    coverage: Option<PathBuf>,
    /// In place of the calls, write how many instructions each source line has run
    #[arg(long, conflicts_with = "steps")]
    profile: bool,
    /// How to write the records
    #[arg(long, default_value = "text", value_parser = [
        PossibleValue::new("text").help("A line for each call"),
        PossibleValue::new("jsonl").help("A JSON object for each call, one to a line"),
        PossibleValue::new("perfetto").help("The JSON trace format that the Perfetto UI opens"),
    ])]
    format: String,
    /// The same as --format jsonl
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Write the records to a file, not to stderr
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    vm: VmArgs,
}

pub fn main(args: &Args) -> u8 {
    let usage = if args.attach.is_some() { status::USAGE } else { status::FAILED };
    let refuse = |error: LabError| {
        notice(&error);
        status_of(&error, usage)
    };
    if args.profile && args.format == "perfetto" {
        notice("a profile is text or jsonl; leave --format perfetto out");
        return usage;
    }
    let claim = |path: &Option<PathBuf>| path.as_ref().map(Output::claim).transpose();
    let files = match claim(&args.output).and_then(|first| Ok([first, claim(&args.coverage)?])) {
        Ok(files) => files,
        Err(error) => return refuse(error.into()),
    };
    let files = files.each_ref().map(Option::as_ref);
    match &args.attach {
        Some(name) => Connection::open(name).map_or_else(refuse, |vm| args.attach(&vm, files)),
        None => {
            let mut session = Session::new(&args.vm, usage);
            (session.needs_vmm, session.output) = (Some("trace"), files[0]);
            session.run(|vm| args.run(vm, files)).status
        }
    }
}

impl Args {
    fn request(&self) -> Request {
        let mut request = Request::default();
        let options = &mut request.options;
        (options.steps, options.syscalls) = (self.steps, self.syscall.clone());
        options.paths = self.profile || self.coverage.is_some();
        let filter = &mut options.filter;
        (filter.pids, filter.names) = (self.pid.clone(), self.function.clone());
        filter.conditions = self.when.clone();
        (request.count, request.then_pause) =
            (self.count.or(self.then.map(|_| 1)), self.then.is_some());
        request.last = self.last.map(|last| last as usize);
        request
    }

    fn recorder<'a>(&self, [output, lcov]: Files<'a>) -> Result<Counter<'a>, Failure> {
        let format = match self.format.as_str() {
            "perfetto" => Format::Perfetto,
            "text" if !self.json => Format::Text,
            _ => Format::Jsonl,
        };
        lcov.into_iter().try_for_each(Output::set_aside).map_err(Failure::engine)?;
        match output.map(Output::stream).transpose().map_err(Failure::engine)? {
            Some(file) => {
                file.try_clone().and_then(|it| Recorder::new(format, BufWriter::new(it), file))
            }
            None => Recorder::new(format, Stderr::default(), io::stderr()),
        }
        .map(|recorder| Counter::new(recorder, self.profile, lcov))
        .map_err(Failure::engine)
    }

    fn attach(&self, machine: &Connection, files: Files) -> u8 {
        let is_over = Arc::<AtomicBool>::default();
        let flag = Arc::clone(&is_over);
        let _stoppable = interrupt::stop_with(move |_| flag.store(true, Ordering::Relaxed));
        interrupt::watch_signals_and_interrupt();
        let name = &machine.info().name;
        let begun = |_: &_| {
            notice(format_args!("tracing {name}; Ctrl-C leaves it running"));
            if let Some(limit) = self.vm.timeout.filter(|limit| !limit.is_zero()) {
                let flag = Arc::clone(&is_over);
                thread::spawn(move || {
                    thread::sleep(limit);
                    flag.store(true, Ordering::Relaxed);
                });
            }
        };
        let open = || self.recorder(files).inspect(begun);
        let traced = trace::record(machine, &self.request(), &is_over, open);
        traced.map_or_else(|failure| output::show(&failure), |_| status::OK)
    }

    fn run(&self, vm: &Vm, files: Files) -> Result<Exit, Failure> {
        let work = || run::execute(vm, &run::command(&self.command, &self.vm.env));
        vm.trace_during(&self.request(), || self.recorder(files), work).map(|(exit, _)| exit)
    }
}

/// Writes whole lines, so that they do not mix with the command's, and suit a raw terminal.
#[derive(Default)]
struct Stderr(Vec<u8>);

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend(bytes);
        if self.0.pop_if(|last| *last == b'\n').is_some() {
            try_stderr_line(String::from_utf8_lossy(&std::mem::take(&mut self.0)))?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
