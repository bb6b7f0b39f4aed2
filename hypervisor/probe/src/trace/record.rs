// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a trace consists of.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::{CallEnd, Fastcall, Location, Register, Task, VirtAddr};

/// The way into the kernel that a call took.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the names say it")]
pub enum CallKind {
    Fastcall,
    Syscall,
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
    pub changed: Vec<(Register, u64)>,
}

/// The instructions that a call ran in its fastcall's code.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CodePath {
    /// The [ELF file](crate::Blob::elf) of that code. Generated code has none.
    pub elf: Option<Arc<[u8]>>,
    /// Each instruction in turn, by its offset in the code.
    pub offsets: Vec<u64>,
    /// Whether they go as far as the end of the call.
    pub is_complete: bool,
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
    /// The way that it took through its fastcall's code, if that was asked for.
    pub path: Option<CodePath>,
}

impl Call {
    /// What it returned, if it did.
    pub fn result(&self) -> Option<u64> {
        if let CallEnd::Returned(result) = self.end { Some(result) } else { None }
    }
}
