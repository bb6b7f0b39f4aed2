// SPDX-License-Identifier: MIT OR Apache-2.0

//! Other processes on the host.

use std::os::unix::process::CommandExt;
use std::process::{Command, Output, Stdio};
use std::time::Instant;
use std::{env, fs};

use rustix::process::{Signal, set_parent_process_death_signal};

use crate::context::failed;
use crate::error::{Doing, Error, Result};
use crate::leftovers;

/// This very program, even if a build has replaced its file since.
pub fn fclab() -> Result<Command> {
    let mut command = bound("/proc/self/exe");
    command.arg0(env::current_exe().doing("find this program")?);
    Ok(command)
}

/// A command without input that does not outlive this thread.
pub fn bound(program: &str) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::null());
    // SAFETY: the closure makes one system call. It takes no lock and allocates nothing.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    command
}

/// Runs a command, which ends if the run is abandoned.
pub fn output(command: &mut Command) -> Result<Output> {
    let what = format!("run {:?}", command.get_program());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = leftovers::undisturbed(|| command.spawn().inspect(leftovers::note_child));
    child.and_then(|child| child.wait_with_output()).doing(&what)
}

/// Runs a command that must succeed. Gives its stdout and its time in nanoseconds.
pub fn timed(command: &mut Command) -> Result<(Vec<u8>, f64)> {
    let started = Instant::now();
    let output = output(command)?;
    if !output.status.success() {
        return Err(failed(&output.status.to_string(), &output.stderr));
    }
    Ok((output.stdout, started.elapsed().as_nanos() as f64))
}

/// The bytes in a line of /proc such as `VmHWM:  12 kB`, if it starts with `key`.
pub fn bytes_in(line: &str, key: &str) -> Option<f64> {
    let kib: f64 = line.strip_prefix(key)?.strip_suffix("kB")?.trim().parse().ok()?;
    Some(kib * 1024.0)
}

/// The most memory that a process has had.
pub fn peak_bytes(pid: u32) -> Result<f64> {
    let status =
        fs::read_to_string(format!("/proc/{pid}/status")).doing("read a process's status")?;
    let peak = status.lines().find_map(|line| bytes_in(line, "VmHWM:"));
    peak.ok_or_else(|| Error::Measure(format!("process {pid} has ended")))
}
