// SPDX-License-Identifier: MIT OR Apache-2.0

//! How a run can end, and the exit status of each end.

use serde::{Deserialize, Serialize};

use crate::signals::SIGPIPE;
use crate::{Exit, LabError};

/// How a run ended, as result files spell it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Outcome {
    /// The command ended with a status, or could not be executed.
    Exited,
    /// A signal ended the command.
    Signalled,
    /// The kernel panicked, reset or powered off.
    GuestCrashed,
    /// The kernel stopped answering.
    GuestHung,
    /// The timeout ran out.
    TimedOut,
    /// fclab or the engine failed.
    EngineFailed,
}

/// The end of a guest before its command was done.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
#[error("{reason}")]
#[non_exhaustive]
pub struct Failure {
    /// The kind of end.
    pub outcome: Outcome,
    /// One line that says what happened.
    pub reason: String,
    /// The last lines of the log that explains it, safe to print.
    pub last_messages: Vec<String>,
    /// For a crash or a hang, where each vCPU was, safe to print.
    pub places: Vec<String>,
    /// The signal that stands for the end of a VM that was stopped.
    pub signal: Option<u8>,
}

impl Failure {
    pub(crate) fn new(outcome: Outcome, reason: impl ToString) -> Self {
        Self {
            outcome,
            reason: reason.to_string(),
            last_messages: Vec::new(),
            places: Vec::new(),
            signal: None,
        }
    }

    /// A failure of fclab or the engine.
    pub fn engine(reason: impl ToString) -> Self {
        Self::new(Outcome::EngineFailed, reason)
    }

    /// The user's time limit has run out.
    pub fn timed_out(reason: impl ToString) -> Self {
        Self::new(Outcome::TimedOut, reason)
    }

    /// The guest broke the agent's protocol, which only a damaged kernel or a rogue root can do.
    pub(crate) fn garbled(how: impl std::fmt::Display) -> Self {
        Self::new(Outcome::GuestCrashed, format!("the guest garbled the agent's stream: {how}"))
    }

    /// The VM has ended, for no reason that is known here.
    pub(crate) fn ended() -> Self {
        Self::engine("the VM has ended")
    }

    /// For an error in writing `what`. A reader that has left ends a run as `SIGPIPE` would.
    pub fn unwritable(what: &str, error: &std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::BrokenPipe => Self::stopped(SIGPIPE),
            _ => Self::engine(format!("cannot write {what}: {error}")),
        }
    }

    /// Whether the guest's kernel crashed or hung.
    pub fn is_crash(&self) -> bool {
        matches!(self.outcome, Outcome::GuestCrashed | Outcome::GuestHung)
    }

    /// Whether the user's time limit or signal has ended the VM.
    pub fn is_timeout_or_signal(&self) -> bool {
        matches!(self.outcome, Outcome::TimedOut | Outcome::Signalled)
    }

    /// The user has ended the VM, as if by `signal`.
    pub fn stopped(signal: u8) -> Self {
        Self { signal: Some(signal), ..Self::new(Outcome::Signalled, "the VM was stopped") }
    }

    /// The exit status that stands for it.
    pub fn status(&self) -> u8 {
        match self.outcome {
            Outcome::GuestCrashed | Outcome::GuestHung => 123,
            Outcome::TimedOut => 124,
            _ => self.signal.map_or(125, |signal| exit_status(&Exit::Signal(signal))),
        }
    }
}

impl From<LabError> for Failure {
    fn from(error: LabError) -> Self {
        Self::engine(error)
    }
}

impl From<&Exit> for Outcome {
    fn from(exit: &Exit) -> Self {
        match exit {
            Exit::Code(_) | Exit::CannotExecute(_) => Self::Exited,
            Exit::Signal(_) => Self::Signalled,
            Exit::CannotStart(_) => Self::EngineFailed,
        }
    }
}

/// The status that a shell would give for `exit`.
pub fn exit_status(exit: &Exit) -> u8 {
    match *exit {
        Exit::Code(code) => code,
        Exit::Signal(signal) => signal.saturating_add(128),
        Exit::CannotExecute(libc::ENOENT) => 127,
        Exit::CannotExecute(_) => 126,
        Exit::CannotStart(_) => 125,
    }
}
