// SPDX-License-Identifier: MIT OR Apache-2.0

//! The embedded program that measures, and the places where it runs.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Output;

use fclab_lab::{Plan, Vm, VmOptions};
use fclab_protocol::bench::{Report, Request};
use fclab_util::program::Program;

use crate::cleanup::{self, TempDir};
use crate::error::{Error, IoContext, Result};
use crate::process;

pub static WORKER: Program = fclab_util::embedded!("fclab-bench-worker");

/// Boots a guest that has the worker.
pub fn boot(mut options: VmOptions) -> Result<Vm> {
    options.programs.push(&WORKER);
    boot_plain(&options)
}

/// Boots a guest without the worker. Either guest ends if the run is cancelled.
pub fn boot_plain(options: &VmOptions) -> Result<Vm> {
    let vm = cleanup::critical_section(|| {
        let vm = Vm::start(Plan::new(options)?)?;
        cleanup::track_guest(vm.info().name);
        Ok::<_, Error>(vm)
    })?;
    Ok(vm.await_boot().map(|_| vm)?)
}

pub fn run_on_host(request: &Request) -> Result<Output> {
    let mut worker = process::tied(WORKER.command().doing("load the worker")?);
    // A worker that a signal ends removes nothing itself.
    let (files, estimates) = (TempDir::new()?, TempDir::in_memory()?);
    // A container's runtime does not run as root, and must reach its own folder in this one.
    fs::set_permissions(&files.path, Permissions::from_mode(0o711)).doing("open a folder")?;
    worker.env("TMPDIR", &files.path).env("CRITERION_HOME", &estimates.path);
    process::output(worker.arg(argument(request)))
}

pub fn argument(request: &Request) -> String {
    serde_json::to_string(request).expect("a request has no map")
}

pub fn parse_report(stdout: &[u8]) -> Result<Report> {
    serde_json::from_slice(stdout).doing("read the worker's report")
}
