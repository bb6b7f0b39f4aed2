// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a trace consists of.

use std::time::Duration;

use serde::Serialize;

use crate::{Fastcall, Location, Task, VirtAddr};

/// The way into the kernel that a call took.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the names say it")]
pub enum CallKind {
    Fastcall,
    Syscall,
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallEnd {
    /// With this in RAX.
    Returned(u64),
    /// It raised the exception with this vector, which kills its process.
    Killed(u64),
    /// The trace ended first, or the system call went to sleep.
    Unknown,
}

/// One instruction that ran.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Instruction {
    /// Where it is.
    pub address: VirtAddr,
    /// Its symbol and source line.
    pub location: Option<Location>,
    /// Its disassembly.
    pub text: String,
    /// The registers that it changed, with their new values.
    pub changed: Vec<(&'static str, u64)>,
}

/// One call. Its names are as the guest has them: clean them before they reach a terminal.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call {
    /// Its kind.
    pub kind: CallKind,
    /// The vCPU that it began on.
    pub cpu: usize,
    /// Who made it.
    pub task: Task,
    /// The slot, or the system call's number.
    pub index: u64,
    /// The function's name. An empty slot has none.
    pub name: Option<String>,
    /// What was in the slot.
    pub fastcall: Option<Fastcall>,
    /// Every register that could hold an argument.
    pub args: Vec<u64>,
    /// How it ended.
    pub end: CallEnd,
    /// The host's time from the start of the trace.
    pub start: Duration,
    /// The host's time that it took, nearly all of which is the tracer's.
    pub duration: Duration,
    /// Its instructions in ring 0, if they were asked for.
    pub steps: Vec<Instruction>,
    /// Whether `steps` has all of them.
    pub steps_complete: bool,
}

impl Call {
    pub(super) fn new(cpu: usize, task: Task, start: Duration) -> Self {
        Self {
            kind: CallKind::Fastcall,
            cpu,
            task,
            index: 0,
            name: None,
            fastcall: None,
            args: Vec::new(),
            end: CallEnd::Unknown,
            start,
            duration: Duration::ZERO,
            steps: Vec::new(),
            steps_complete: false,
        }
    }

    /// What it returned, if it did.
    pub fn result(&self) -> Option<u64> {
        if let CallEnd::Returned(result) = self.end { Some(result) } else { None }
    }
}
