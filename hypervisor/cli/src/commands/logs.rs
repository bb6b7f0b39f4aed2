// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab logs`.

use std::io::{self, Write};

use fclab_lab::{Connection, Failure, Log};
use serde_json::json;

use crate::error::Result;
use crate::interrupt;
use crate::kernel_events::{self, Reporter};
use crate::output::{self, status};

pub const EXAMPLES: &str = "\
Examples:
  fclab logs lab
  fclab logs --console --follow lab";

#[derive(clap::Args)]
pub struct Args {
    /// The VM's name
    name: String,
    /// Print the kernel's console, and not the command's output
    #[arg(long)]
    console: bool,
    /// Go on printing until the VM ends
    #[arg(short, long)]
    follow: bool,
    /// Print both as JSON, with the kernel's events and the cause of a crash
    #[arg(long, conflicts_with_all = ["console", "follow"])]
    json: bool,
}

pub fn main(args: &Args) -> Result {
    let vm = Connection::open(&args.name)?;
    if args.json {
        return print_json(&vm);
    }
    interrupt::watch_stdout();
    // The console has the kernel's reports anyway.
    let reporter = (args.follow && !args.console).then(Reporter::start);
    if let Some(reporter) = &reporter {
        kernel_events::show_all(&vm.kernel_events()?);
        vm.on_kernel_event(reporter.listener(|_| true));
    }
    let (mut stdout, mut written) = (io::stdout(), Ok(()));
    let log = if args.console { Log::Console } else { Log::Output };
    let read = vm.read_log(log, args.follow, |bytes| {
        written = stdout.write_all(bytes).and_then(|()| stdout.flush());
        written.is_ok()
    });
    match written {
        Ok(()) if args.follow || args.console => {}
        Ok(()) => kernel_events::show_all(&vm.kernel_events()?),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        Err(error) => return Err(Failure::unwritable("to stdout", &error).into()),
    }
    Ok(read.map(|()| status::OK)?)
}

fn print_json(vm: &Connection) -> Result {
    let text = |log| {
        let mut all = Vec::new();
        let read = vm.read_log(log, false, |bytes| {
            all.extend(bytes);
            true
        });
        read.map(|()| String::from_utf8_lossy(&all).into_owned())
    };
    let (info, events) = (vm.info(), vm.kernel_events()?);
    let report = json!({
        "name": info.name,
        "state": info.state,
        "reason": info.failure.as_ref().map(|failure| &failure.reason),
        "output": text(Log::Output).ok(),
        "console": text(Log::Console)?,
        "kernel_events": events.first,
        "kernel_event_count": events.count,
    });
    output::line(fclab_util::json::ascii(&fclab_util::json::document("logs", report)));
    Ok(status::OK)
}
