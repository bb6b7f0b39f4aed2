// SPDX-License-Identifier: MIT OR Apache-2.0

//! Ends prevail's analysis when it has used up its steps, its time or its memory.

use std::cell::Cell;
use std::time::Duration;
use std::{fs, panic};

use prevail::cfg::graph::Cfg;
use prevail::cfg::label::Label;
use prevail::fwd_analyzer;
use prevail::ir::program::Program as Graph;
use prevail::ir::syntax::{Assertion, Instruction};
use rustix::time::{ClockId, clock_gettime};

use crate::error::flaw;
use crate::limits::{self, MEMORY_MAX};
use crate::x86::PAGE_SIZE;

/// How many steps lie between two looks at the time and the memory.
const INTERVAL: usize = 64;

/// The time and the memory that all attempts at one proof have between them.
#[derive(Clone, Copy)]
pub struct Budget {
    timeout: Duration,
    memory: u64,
    /// What was used before.
    start: (Duration, u64),
}

impl Budget {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, memory: MEMORY_MAX, start: (cpu_time(), resident_bytes()) }
    }

    pub(super) fn half(self) -> Self {
        Self { timeout: self.timeout / 2, memory: self.memory / 2, ..self }
    }

    fn excess(&self) -> Option<String> {
        if cpu_time().saturating_sub(self.start.0) > self.timeout {
            return Some(limits::too_slow(self.timeout));
        }
        (resident_bytes().saturating_sub(self.start.1) > self.memory).then(limits::too_large)
    }
}

/// A program that unwinds when prevail reads it once too often. The payload is a `Flaw` if time or
/// memory ran out.
pub struct Metered<'a> {
    pub graph: &'a Graph,
    pub steps: Cell<usize>,
    pub budget: Budget,
}

impl fwd_analyzer::Program for Metered<'_> {
    fn cfg(&self) -> &Cfg {
        self.graph.cfg()
    }

    fn instruction_at(&self, label: &Label) -> &Instruction {
        // There is no other way out. Unlike a panic, this prints nothing.
        let Some(left) = self.steps.get().checked_sub(1) else {
            panic::resume_unwind(Box::new(()))
        };
        self.steps.set(left);
        if let Some(excess) = left.is_multiple_of(INTERVAL).then(|| self.budget.excess()).flatten()
        {
            let flaw = flaw!(Size, "on this function prevail {excess}; simplify it");
            panic::resume_unwind(Box::new(flaw));
        }
        self.graph.instruction_at(label)
    }

    fn assertions_at(&self, label: &Label) -> &[Assertion] {
        self.graph.assertions_at(label)
    }
}

/// Of this thread, so that a busy host changes no verdict.
fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

fn resident_bytes() -> u64 {
    let fields = fs::read_to_string("/proc/self/statm").unwrap_or_default();
    fields.split(' ').nth(1).and_then(|it| it.parse().ok()).unwrap_or(0) * PAGE_SIZE
}
