// SPDX-License-Identifier: MIT OR Apache-2.0

//! The process that counts or times one benchmark, in a guest or on the host.
//!
//! `fclab-bench` embeds it, and starts it once for each task of a suite.

// What only the benchmarks for x86-64 use is left over on arm64.
#![cfg_attr(target_arch = "aarch64", allow(dead_code))]

mod call;
mod clock;
#[cfg(target_arch = "x86_64")]
mod container;
mod error;
mod meter;
mod providers;
mod spawn;
mod subjects;
mod system;
mod twins;

use std::env;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;

use fclab_protocol::bench::{Report, Request};

use crate::call::Call;
use crate::error::{Doing, Result, checked};
use crate::meter::Meter;

fn main() -> ExitCode {
    run().map_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> Result {
    let request = env::args().nth(1).and_then(|it| serde_json::from_str::<Request>(&it).ok());
    let request = request.ok_or("this program takes a request from `fclab bench run`")?;
    let mut stdout = take_stdout().doing("set stdout aside")?;
    let mut meter = Meter::new(&request)?;
    let outcome = subjects::measure(&mut meter, request.task);
    // Only now, since the interrupts that answer a write come whenever the host is ready.
    let report = serde_json::to_vec(&Report { system: system::describe(), ..meter.report })?;
    outcome.and(stdout.write_all(&report).doing("report the results"))
}

/// Keeps stdout for the report. Criterion and the subjects get /dev/null.
fn take_stdout() -> io::Result<File> {
    let report = io::stdout().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdout(File::options().write(true).open("/dev/null")?)?;
    Ok(report.into())
}
