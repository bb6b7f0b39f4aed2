// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the tests share.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

pub const FCLAB: &str = env!("CARGO_BIN_EXE_fclab");
/// Only there so that a bug fails a test and does not hang it.
pub const PATIENCE: Duration = Duration::from_secs(300);

/// The engine for tests that need our VMM.
pub fn vmm_engine() -> String {
    std::env::var("FCLAB_TEST_ENGINE").unwrap_or("emulated-kvm".into())
}

/// Makes each function, which takes an engine's name, a test on both engines.
macro_rules! on_both_engines {
    ($($(#[$attribute:meta])* $test:ident),* $(,)?) => {
        mod emulated_kvm {
            $(#[test] $(#[$attribute])* fn $test() {
                super::$test(&crate::support::vmm_engine());
            })*
        }
        mod qemu {
            $(#[test] $(#[$attribute])* fn $test() { super::$test("qemu"); })*
        }
    };
}

/// The bundled kernel, built once so that no test sees the build's progress on stderr.
pub static KERNEL: LazyLock<PathBuf> = LazyLock::new(|| {
    let output = Command::new(FCLAB).args(["kernel", "build"]).stderr(Stdio::inherit()).output();
    output.unwrap().expect(0).trim_end().into()
});

/// `fclab` with arguments that hold no spaces, and no input.
pub fn fclab(arguments: &str) -> Command {
    LazyLock::force(&KERNEL);
    let mut command = Command::new(FCLAB);
    command.args(arguments.split_whitespace()).env_remove("FCLAB_ENGINE").stdin(Stdio::null());
    command
}

/// `fclab run` up to its options. A later `--timeout` overrules this one.
pub fn run(engine: &str, options: &str) -> Command {
    fclab(&format!("run --engine {engine} --timeout {} {options}", PATIENCE.as_secs()))
}

pub trait CommandExt {
    /// Ends the options, and has the guest run `script`. Further arguments are its `$1` and so on.
    fn sh(&mut self, script: &str) -> &mut Self;
    fn finish(&mut self) -> Output;
    /// Starts it, and waits for the line `ready` on its stdout.
    fn start(&mut self) -> Started;
}

impl CommandExt for Command {
    fn sh(&mut self, script: &str) -> &mut Self {
        self.args(["--", "sh", "-c", script, "sh"])
    }

    fn finish(&mut self) -> Output {
        self.output().unwrap()
    }

    fn start(&mut self) -> Started {
        let mut child = self.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let mut started = Started { child, stdout };
        assert_eq!(started.line(), "ready");
        started
    }
}

pub struct Started {
    pub child: Child,
    pub stdout: BufReader<ChildStdout>,
}

impl Started {
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn finish(self) -> Output {
        self.child.wait_with_output().unwrap()
    }
}

pub trait OutputExt {
    /// Checks the exit status, and gives stdout.
    fn expect(&self, status: i32) -> String;
    fn stderr(&self) -> String;
    fn json(&self, status: i32) -> Value;
}

impl OutputExt for Output {
    #[track_caller]
    fn expect(&self, status: i32) -> String {
        let stdout = String::from_utf8_lossy(&self.stdout);
        assert_eq!(self.status.code(), Some(status), "{stdout:.20000}\n{:.20000}", self.stderr());
        stdout.into()
    }

    fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.stderr).into()
    }

    #[track_caller]
    fn json(&self, status: i32) -> Value {
        serde_json::from_str(&self.expect(status)).unwrap()
    }
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

pub fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "still waiting for {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// A path in the checkout.
pub fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// A program of the venv that `scripts/test` makes.
pub fn python_tool(name: &str) -> PathBuf {
    let tool = Path::new(FCLAB).ancestors().nth(2).unwrap().join("python-tools/bin").join(name);
    assert!(tool.exists(), "there is no {tool:?}; scripts/test installs it");
    tool
}

pub fn fixture(name: &str) -> PathBuf {
    checkout("hypervisor/cli/tests/guest/fixtures").join(name)
}

/// Compiles a C program for the guest into `folder`.
pub fn compile(source: &Path, folder: &Path) -> PathBuf {
    compile_with(Command::new("gcc"), source, folder)
}

pub fn compile_with(mut gcc: Command, source: &Path, folder: &Path) -> PathBuf {
    let program = folder.join(source.file_stem().unwrap());
    gcc.args(["-O2", "-Wall", "-Wextra", "-Werror", "-o"].map(OsStr::new))
        .arg(&program)
        .arg(source);
    for headers in ["guest-user/include", "guest-kernel/overlay/include/uapi"] {
        gcc.arg("-I").arg(checkout(headers));
    }
    gcc.finish().expect(0);
    program
}
