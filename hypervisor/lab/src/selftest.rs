// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs the guest kernel's selftests in one guest, and nests their TAP as kselftest does.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use fclab_image::Cache;
use fclab_util::text::printable;
use serde::Serialize;

use crate::{Arch, Engine, Exit, Failure, GuestCommand, Outcome, Result, Vm, exit_status};

/// kselftest's status for a test that cannot run.
const SKIPPED: u8 = 4;
/// `timeout`'s status for one that took too long.
const TIMED_OUT: u8 = 124;
const OUTPUT_MAX: u64 = 4 << 20;

/// Takes each line of TAP as it comes.
pub type Tap<'a> = &'a (dyn Fn(&str) + Sync);

/// Selftests to run.
#[non_exhaustive]
pub struct Selftests {
    /// The programs, in order.
    pub programs: Vec<PathBuf>,
    /// Whether they use their full counts, which take much longer.
    pub is_full: bool,
    /// Fails a test that takes longer. Zero is never.
    pub timeout: Duration,
    /// More for their environment.
    pub env: Vec<(OsString, OsString)>,
}

/// How one test ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs, reason = "the names say it")]
pub enum Verdict {
    Passed,
    Failed,
    Skipped,
}

/// One test, with its output made safe to print.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct TestReport {
    pub name: String,
    pub output: Vec<String>,
    pub verdict: Verdict,
}

/// What `fclab selftest --json` prints.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// What ran the guest.
    pub engine: Engine,
    /// No test failed, and at least one passed: a run in which all skipped has shown nothing.
    pub ok: bool,
    /// Those that were started.
    pub tests: Vec<TestReport>,
    /// The guest's end, if that cut the run short.
    #[serde(skip)]
    pub failure: Option<Failure>,
}

/// The name of the test in `program`.
pub fn name(program: &Path) -> String {
    program.file_name().unwrap_or_default().to_string_lossy().into()
}

impl Selftests {
    /// All of them, built if need be, with no time limit. They are the kernel's own, if it is a tree
    /// with selftests.
    pub fn of(arch: Arch, kernel: Option<&Path>) -> Result<Self> {
        let programs = Cache::locate()?.selftests(arch, kernel)?;
        Ok(Self { programs, is_full: false, timeout: Duration::ZERO, env: Vec::new() })
    }

    /// Runs them one after another, until the last has ended or the guest has.
    pub fn run(&self, vm: &Vm, tap: Tap<'_>) -> Report {
        tap(&format!("TAP version 13\n1..{}", self.programs.len()));
        let mut tests = Vec::new();
        let failure = (1..).zip(&self.programs).find_map(|(number, program): (u32, _)| {
            let (name, mut output) = (name(program), Vec::new());
            tap(&format!("# selftests: fastcall: {name}"));
            let end = self.run_one(vm, program, tap, &mut output);
            let (verdict, remark) = match end.as_ref().map(exit_status) {
                Ok(0) => (Verdict::Passed, String::new()),
                Ok(SKIPPED) => (Verdict::Skipped, " # SKIP".into()),
                Ok(TIMED_OUT) => (Verdict::Failed, format!(" # TIMEOUT {:?}", self.timeout)),
                Ok(status) => (Verdict::Failed, format!(" # exit={status}")),
                Err(_) => (Verdict::Failed, String::new()),
            };
            let word = if verdict == Verdict::Failed { "not ok" } else { "ok" };
            tap(&format!("{word} {number} selftests: fastcall: {name}{remark}"));
            tests.push(TestReport { name, verdict, output });
            end.err()
        });
        let count = |verdict| tests.iter().filter(|test| test.verdict == verdict).count();
        let [passed, failed, skipped] =
            [Verdict::Passed, Verdict::Failed, Verdict::Skipped].map(count);
        tap(&match &failure {
            None => format!("# Totals: pass:{passed} fail:{failed} skip:{skipped}"),
            Some(failure) => format!("Bail out! {failure}"),
        });
        Report { ok: failed == 0 && passed > 0, engine: vm.info().engine, tests, failure }
    }

    fn run_one(
        &self,
        vm: &Vm,
        program: &Path,
        tap: Tap<'_>,
        output: &mut Vec<String>,
    ) -> Result<Exit, Failure> {
        let full = self.is_full.then(|| ("FCLAB_SELFTEST_FULL".into(), "1".into()));
        let command = GuestCommand::new([program]).envs(full).envs(self.env.clone());
        let (started, limit) = (Instant::now(), Some(self.timeout).filter(|it| !it.is_zero()));
        let command = limit.into_iter().fold(command, |it, limit| it.timeout_since(started, limit));
        let (reader, writer) = io::pipe().map_err(Failure::engine)?;
        thread::scope(|scope| {
            scope.spawn(|| {
                let lines = BufReader::new(reader.take(OUTPUT_MAX)).split(b'\n');
                for text in lines.map_while(Result::ok).map(printable) {
                    tap(&format!("# {text}"));
                    output.push(text);
                }
            });
            match vm.stream(&command, writer) {
                Err(end) if end.outcome == Outcome::TimedOut && vm.info().failure.is_none() => {
                    Ok(Exit::Code(TIMED_OUT))
                }
                other => other,
            }
        })
    }
}
