// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab selftest`.

use std::time::Duration;

use fclab_lab::selftest::{Selftests, name};
use fclab_lab::{Exit, Failure, KernelEventKind};
use fclab_util::{json, units};

use crate::error::{Error, Result};
use crate::interrupt;
use crate::output::{line, status};
use crate::session::Session;
use crate::vm_args::VmArgs;

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose name contains this
    filter: Option<String>,
    /// Use the full iteration counts, which take much longer
    #[arg(long)]
    full: bool,
    /// Fail a test that takes longer than this; 0 means no limit
    #[arg(long, value_name = "TIME", default_value = "20m", value_parser = units::duration)]
    test_timeout: Duration,
    /// Only list the tests
    #[arg(long, conflicts_with = "json")]
    list: bool,
    /// Print JSON in place of TAP
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    vm: VmArgs,
}

pub fn main(args: &Args) -> Result {
    let mut tests =
        Selftests::of(args.vm.arch, args.vm.kernel.as_deref()).map_err(Failure::from)?;
    let filter = args.filter.as_deref().unwrap_or_default();
    let names: Vec<_> = tests.programs.iter().map(|path| name(path)).collect();
    tests.programs.retain(|path| name(path).contains(filter));
    if tests.programs.is_empty() {
        let message = format!("no selftest matches {filter:?}; there are {}", names.join(", "));
        return Err(Error::new(message, status::USAGE));
    }
    if args.list {
        tests.programs.iter().for_each(|path| line(name(path)));
        return Ok(status::OK);
    }
    interrupt::watch_stdout();
    let mut session = Session::new(&args.vm, status::USAGE);
    // The tests have processes killed on purpose.
    session.is_reported =
        |kind| !matches!(kind, KernelEventKind::FastcallFault | KernelEventKind::OutOfMemory);
    (tests.is_full, tests.timeout, tests.env) = (args.full, args.test_timeout, args.vm.env.clone());
    let end = session.run(|vm| {
        let report = tests.run(vm, if args.json { &|_| {} } else { &|text| line(text) });
        if args.json {
            line(json::document("selftest", &report));
        }
        report.failure.map_or(Ok(Exit::Code(status::of_check(report.ok))), Err)
    });
    Ok(end.status)
}
