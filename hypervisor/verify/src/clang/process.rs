// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs clang within limits of memory, time and output.
//!
//! All of its files are in memory, and it dies with this process, so no signal leaves anything behind.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, thread};

use fclab_util::program::end_with_parent;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use crate::Error;
use crate::limits::{self, MEMORY_MAX};

/// The folder in which clang sees the headers.
pub const INCLUDE: &str = "/fclab/include";

pub struct Clang {
    program: OsString,
    timeout: Duration,
    /// The headers, and last the overlay that gives them their names.
    files: Arc<[File]>,
}

/// Why a run gave no output.
pub enum Failure {
    System(Error),
    Time(Duration),
    /// It wrote more than so many bytes.
    Output(usize),
    /// It ended by itself, with these messages.
    Status(ExitStatus, String),
}

impl Clang {
    /// Each header is a name and its text.
    pub fn new(headers: &[(&str, &str)]) -> Result<Self, Error> {
        Ok(Self {
            program: env::var_os("FCLAB_CLANG").unwrap_or_else(|| "clang".into()),
            timeout: limits::timeout()?,
            files: overlay(headers).map_err(Error::system("make clang's headers"))?.into(),
        })
    }

    /// What it writes to stdout.
    pub fn run(&self, arguments: &[&OsStr], most: usize) -> Result<Vec<u8>, Failure> {
        let attempt = || {
            let (stdout, stderr) = (in_memory(b"")?, in_memory(b"")?);
            let mut command = self.command(most as u64 + 1);
            command.args(arguments).stdin(in_memory(b"")?);
            let child = command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).spawn();
            let child = child.map_err(|cause| {
                let fix = "install Debian's package clang, or name one in FCLAB_CLANG";
                io::Error::other(format!("{cause}; {fix}"))
            })?;
            io::Result::Ok((wait(child, self.timeout)?, contents(stdout)?, contents(stderr)?))
        };
        match attempt().map_err(Error::system(format!("run {}", self.program.display()))) {
            Err(error) => Err(Failure::System(error)),
            Ok((_, stdout, stderr)) if stdout.len().max(stderr.len()) > most => {
                Err(Failure::Output(most))
            }
            Ok((None, ..)) => Err(Failure::Time(self.timeout)),
            Ok((Some(status), stdout, _)) if status.success() => Ok(stdout),
            Ok((Some(status), _, stderr)) => {
                Err(Failure::Status(status, String::from_utf8_lossy(&stderr).into()))
            }
        }
    }

    fn command(&self, file_size: u64) -> Command {
        let mut command = Command::new(&self.program);
        command.arg("-ivfsoverlay").args(self.files.last().map(path_of));
        // A crash would otherwise start a second program, to put names to its stack.
        command.env("LLVM_DISABLE_SYMBOLIZATION", "1");
        let limits = [
            (Resource::As, MEMORY_MAX),
            (Resource::Fsize, file_size),
            (Resource::Core, 0),
            // This one also ends a clang that a script in FCLAB_CLANG has started.
            (Resource::Cpu, self.timeout.as_secs().saturating_add(2)),
        ];
        let files = self.files.clone();
        let prepare = move || {
            for (resource, most) in limits {
                let most = Some(getrlimit(resource).current.map_or(most, |it| it.min(most)));
                setrlimit(resource, Rlimit { current: most, maximum: most })?;
            }
            files.iter().try_for_each(|file| Ok(fcntl_setfd(file, FdFlags::empty())?))
        };
        // SAFETY: `prepare` only makes system calls. It takes no lock and allocates nothing.
        unsafe { end_with_parent(&mut command, Signal::KILL).pre_exec(prepare) };
        command
    }
}

/// `None` if it had to be killed.
fn wait(mut child: Child, timeout: Duration) -> io::Result<Option<ExitStatus>> {
    let start = Instant::now();
    while start.elapsed() < timeout {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        thread::sleep(Duration::from_millis(2));
    }
    child.kill()?;
    child.wait().map(|_| None)
}

fn overlay(headers: &[(&str, &str)]) -> io::Result<Vec<File>> {
    let (mut files, mut entries) = (Vec::new(), String::new());
    for (name, text) in headers {
        let file = in_memory(text.as_bytes())?;
        let path = path_of(&file);
        entries += &format!("{{ type: file, name: {name}, external-contents: {path} }},");
        files.push(file);
    }
    let root = format!("{{ type: directory, name: {INCLUDE}, contents: [{entries}] }}");
    let overlay = format!("{{ version: 0, use-external-names: false, roots: [{root}] }}");
    files.push(in_memory(overlay.as_bytes())?);
    Ok(files)
}

fn in_memory(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("clang", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    file.rewind().map(|()| file)
}

fn contents(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes).map(|_| bytes)
}

fn path_of(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
