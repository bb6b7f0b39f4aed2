// SPDX-License-Identifier: MIT OR Apache-2.0

//! A command for the guest, and the environment that it takes from the caller.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use fclab_protocol::agent::{Command, Exit, TOOLS};
use fclab_util::program::Program;

use crate::{LabError, Result, User};

/// For a guest with another root, in which the caller's means nothing.
const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// What a command did.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it")]
pub struct Output {
    pub exit: Exit,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// What all commands of one guest start with.
#[derive(Clone)]
pub struct Environment {
    env: BTreeMap<OsString, OsString>,
    cwd: PathBuf,
    pub user: Option<User>,
    umask: u32,
    root: Option<PathBuf>,
}

impl Environment {
    /// `root` is the guest's, if it is not the host's. `path` has more folders to search.
    pub fn of_caller(
        user: Option<&User>,
        cache: &Path,
        root: Option<&OsStr>,
        path: &[OsString],
    ) -> Result<Self> {
        let root = root.map(PathBuf::from);
        let mut search_path =
            if root.is_some() { USUAL_PATH.into() } else { fclab_util::search_path() };
        path.iter().for_each(|folder| search_path.extend([":".as_ref(), folder.as_os_str()]));
        let cwd = env::current_dir().map_err(LabError::WorkingDirectory)?;
        // The caller's files appear as root's, so root gets the caller's home, and with it the
        // toolchains that PATH leads to.
        let callers_home =
            || env::var_os("HOME").filter(|_| root.is_none()).unwrap_or_else(|| "/root".into());
        let name = user.map_or("root", |user| &user.name);
        let env: [(&str, OsString); 6] = [
            ("PATH", search_path),
            ("HOME", user.map_or_else(callers_home, |user| user.home.clone().into())),
            ("USER", name.into()),
            ("LOGNAME", name.into()),
            ("PWD", cwd.clone().into()),
            // An fclab in the guest then finds the kernel built.
            ("FCLAB_CACHE", cwd.join(cache).into()),
        ];
        Ok(Self {
            env: env.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            cwd,
            user: user.cloned(),
            umask: umask(),
            root,
        })
    }
}

fn shell_in(root: &Path) -> PathBuf {
    let mut shells =
        env::var_os("SHELL").map(PathBuf::from).into_iter().chain(["/bin/bash".into()]);
    let is_there = |shell: &PathBuf| root.join(shell.strip_prefix("/").unwrap_or(shell)).is_file();
    shells.find(is_there).unwrap_or_else(|| "/bin/sh".into())
}

/// The system call cannot read the mask without changing it.
fn umask() -> u32 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("Umask:"));
    mask.and_then(|mask| u32::from_str_radix(mask.trim(), 8).ok()).unwrap_or(0o022)
}

/// A program with its arguments. Neither passes through a shell.
#[derive(Clone, Debug)]
pub struct GuestCommand {
    argv: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    is_shell: bool,
    /// When its time began, and how much it has.
    pub(crate) limit: Option<(Instant, Duration)>,
}

impl GuestCommand {
    /// The program, which is looked up in the caller's `PATH`, and then its arguments.
    pub fn new(argv: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            argv: argv.into_iter().map(Into::into).collect(),
            env: Vec::new(),
            is_shell: false,
            limit: None,
        }
    }

    /// One of the guest's [tools](crate::tools), or another of [`VmOptions::programs`](crate::VmOptions).
    pub fn program(
        program: &Program,
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        let mut command = Self::tool(program);
        command.argv.extend(arguments.into_iter().map(Into::into));
        command
    }

    /// The same with no arguments.
    pub fn tool(program: &Program) -> Self {
        Self::new([format!("{TOOLS}/{}", program.name)])
    }

    /// The caller's shell, if the guest has it.
    pub fn shell() -> Self {
        Self { is_shell: true, ..Self::new([shell_in("/".as_ref())]) }
    }

    /// Has whatever waits for it, such as [`Vm::run`](crate::Vm::run), kill its process group once
    /// `limit` has passed since `start`. That then fails, and the VM goes on.
    #[must_use]
    pub fn timeout_since(self, start: Instant, limit: Duration) -> Self {
        Self { limit: Some((start, limit)), ..self }
    }

    /// Adds to the environment.
    #[must_use]
    pub fn envs(mut self, variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        self.env.extend(variables);
        self
    }

    /// The program and its arguments, as they were given.
    pub fn argv(&self) -> &[OsString] {
        &self.argv
    }

    /// The program and its arguments, safe to print.
    pub(crate) fn words(&self) -> Vec<String> {
        self.argv.iter().map(|word| fclab_util::text::printable(word.as_encoded_bytes())).collect()
    }

    /// `inherited` names more of the caller's variables to pass on.
    pub(crate) fn message(&self, environment: &Environment, inherited: &[&str]) -> Command {
        let Environment { mut env, cwd, user, umask, root } = environment.clone();
        let mut argv = self.argv.clone();
        if self.is_shell {
            argv = root.map_or(argv, |root| vec![shell_in(&root).into()]);
            env.extend(argv.first().map(|shell| ("SHELL".into(), shell.clone())));
        }
        env.extend(inherited.iter().filter_map(|name| Some((name.into(), env::var_os(name)?))));
        env.extend(self.env.iter().cloned());
        Command {
            argv,
            env: env.into_iter().collect(),
            cwd: cwd.into(),
            user: user.map(|user| user.identity).unwrap_or_default(),
            umask,
            terminal: None,
            merge_stderr: false,
            acknowledge_reads: false,
        }
    }
}
