// SPDX-License-Identifier: MIT OR Apache-2.0

//! The host's end of the witness.

use std::thread;
use std::time::Duration;

use fclab_lab::{Connection, Failure, GuestCommand, Process, tools};
use fclab_protocol::witness::HealthReport;

use crate::{Error, Result};

/// How long a guest gets for what should take a moment.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(2);
/// The taints that a kernel bug leaves, by their bits.
const BUG_TAINTS: [(u32, &str); 5] = [
    (4, "a machine check"),
    (5, "a bad page"),
    (7, "an oops"),
    (9, "a warning"),
    (14, "a lock-up"),
];

/// Whether the caller wants everything to end.
pub type Stop<'a> = &'a dyn Fn() -> bool;

/// Polls until `look` has something. Only its own naps count towards `limit`, so time in which this
/// process is stopped, or `stop` blocks, does not.
pub fn poll_until<T>(
    limit: Duration,
    stop: Stop,
    mut look: impl FnMut() -> Option<T>,
) -> Result<Option<T>> {
    let mut waited = Duration::ZERO;
    loop {
        match look() {
            None if stop() => return Err(Error::Interrupted),
            None if waited < limit => {
                thread::sleep(POLL);
                waited += POLL;
            }
            found => return Ok(found),
        }
    }
}

/// What is wrong with a guest.
#[derive(Clone, Debug)]
pub enum GuestProblem {
    /// It has ended.
    Dead(Failure),
    Silent(&'static str),
    Broken(String),
}

pub struct Witness {
    process: Process,
    pub pid: u32,
    taint: u64,
}

impl Witness {
    pub fn start(machine: Connection, stop: Stop) -> Result<Self> {
        let process = machine.spawn(&GuestCommand::tool(&tools::WITNESS), None)?;
        let mut witness = Self { process, pid: 0, taint: 0 };
        let problem = match witness.ask(stop)? {
            Ok(HealthReport { pid, taint, problem: None, .. }) => {
                (witness.pid, witness.taint) = (pid, taint);
                return Ok(witness);
            }
            Err(GuestProblem::Dead(failure)) => return Err(failure.into()),
            Err(GuestProblem::Silent(problem)) => problem.into(),
            Ok(HealthReport { problem: Some(problem), .. })
            | Err(GuestProblem::Broken(problem)) => problem,
        };
        Err(Error::Usage(format!(
            "even without a fault, {problem}; check the guest with `fclab selftest`"
        )))
    }

    /// For a guest that has been reset to a checkpoint from this witness's time.
    pub fn rejoin(&mut self, machine: Connection) -> Result {
        self.process = machine.rejoin(&self.process)?;
        Ok(())
    }

    fn ask(&self, stop: Stop) -> Result<Result<HealthReport, GuestProblem>> {
        self.process.send(b"\n");
        let answer = || self.process.line().map(Ok).or_else(|| self.process.output().map(Err));
        Ok(match poll_until(RESPONSE_TIMEOUT, stop, answer)? {
            Some(Ok(line)) => serde_json::from_slice(&line)
                .map_err(|_| GuestProblem::Broken("a bystander's output is garbled".into())),
            Some(Err(Err(failure))) => Err(GuestProblem::Dead(failure)),
            Some(Err(Ok(output))) => Err(GuestProblem::Broken(format!(
                "a bystander ended with status {} {}",
                fclab_lab::exit_status(&output.exit),
                String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or_default()
            ))),
            None => Err(GuestProblem::Silent("a new process hangs before it can make a fastcall")),
        })
    }

    /// The kernel's new messages, and what is wrong.
    pub fn examine(&self, stop: Stop) -> Result<(Vec<String>, Option<GuestProblem>)> {
        Ok(match self.ask(stop)? {
            Ok(HealthReport { taint, log, problem, .. }) => {
                let bug = BUG_TAINTS.iter().find(|(bit, _)| (taint & !self.taint) >> bit & 1 != 0);
                let bug = bug.map(|(_, what)| format!("the kernel reported {what}"));
                (log, bug.or(problem).map(GuestProblem::Broken))
            }
            Err(guest_problem) => (Vec::new(), Some(guest_problem)),
        })
    }
}
