// SPDX-License-Identifier: MIT OR Apache-2.0
//! Runs build tools: in a fixed environment, logged, and never for longer than fclab lives.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, thread};

use tracing::dispatcher;

use crate::error::Context;
use crate::progress::Progress;
use crate::workdir::WorkDir;
use crate::{Error, files};

pub(crate) fn search_path() -> OsString {
    env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into())
}

/// A command that sees none of the user's variables but PATH, and HOME for compiler caches.
pub(crate) fn tool(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", search_path()).env("LC_ALL", "C");
    command.envs(env::var_os("HOME").map(|home| ("HOME", home)));
    command
}

/// Runs the commands of one build in a locked work folder.
pub(crate) struct Runner<'a> {
    dir: &'a WorkDir,
    log: File,
    log_path: PathBuf,
}

impl<'a> Runner<'a> {
    /// Starts a new log.
    pub(crate) fn new(dir: &'a WorkDir) -> Result<Self, Error> {
        // Killed compilers leave their temporary files behind. Here they do not pile up.
        files::fresh_dir(&dir.join("tmp"))?;
        let log_path = dir.join("build.log");
        let log = File::create(&log_path).context("create", &log_path)?;
        Ok(Self { dir, log, log_path })
    }

    /// Runs `command` to its end. Its stderr is reported; its stdout drives `progress`.
    pub(crate) fn run(&self, progress: &Progress, command: &mut Command) -> Result<(), Error> {
        self.run_with(progress, command, progress.on_output())
    }

    /// As [`Self::run`], with each line of stdout given to `on_output`.
    pub(crate) fn run_with(
        &self,
        progress: &Progress,
        command: &mut Command,
        on_output: impl FnMut(&[u8]),
    ) -> Result<(), Error> {
        command.env("TMPDIR", self.dir.join("tmp")).stdin(self.dir.lock.share_with_child()?);
        writeln!(&self.log, "$ {command:?}").context("write", &self.log_path)?;
        let watchdog = Watchdog::start(self.dir.lock.share_with_child()?)?;
        command.process_group(watchdog.0.id().cast_signed());
        let status = self.supervise(command, progress, on_output);
        let status = status.context("run", Path::new(command.get_program()))?;
        if status.success() {
            return Ok(());
        }
        let (step, log) = (progress.title.clone(), self.log_path.clone());
        Err(Error::Step { step, status, log, unreported: progress.unreported() })
    }

    fn supervise(
        &self,
        command: &mut Command,
        progress: &Progress,
        on_output: impl FnMut(&[u8]),
    ) -> io::Result<ExitStatus> {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        if let (Some(stdout), Some(stderr)) = (child.stdout.take(), child.stderr.take()) {
            // The subscriber may be this thread's alone.
            let subscriber = dispatcher::get_default(Clone::clone);
            let report = || self.drain(stderr, |line| progress.diagnostic(line));
            thread::scope(|scope| {
                scope.spawn(|| dispatcher::with_default(&subscriber, report));
                self.drain(stdout, on_output);
            });
        }
        child.wait()
    }

    fn drain(&self, stream: impl Read, mut on_line: impl FnMut(&[u8])) {
        for mut line in BufReader::new(stream).split(b'\n').map_while(Result::ok) {
            line.push(b'\n');
            // On a full disk the tool's own complaint matters more than the log's.
            let _ = (&self.log).write_all(&line);
            on_line(&line);
        }
    }
}

/// The leader of a process group, which kills the group when its stdin closes: on drop, or when
/// fclab dies in any way. A parent-death signal would reach make, but not make's compilers.
struct Watchdog(Child);

impl Watchdog {
    /// The watchdog keeps `lock` open, so the next build cannot start ahead of the kill.
    fn start(lock: Stdio) -> Result<Self, Error> {
        let mut shell = tool("/bin/sh");
        // A group that is orphaned while one member is stopped gets SIGHUP.
        shell.args(["-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0"]).process_group(0);
        let child = shell.stdin(Stdio::piped()).stdout(lock).stderr(Stdio::null()).spawn();
        child.map(Self).context("run", Path::new("/bin/sh"))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // `wait` closes stdin first.
        let _ = self.0.wait();
    }
}
