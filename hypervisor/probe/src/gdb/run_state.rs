// SPDX-License-Identifier: MIT OR Apache-2.0

//! What gdb has asked for, and how far the server has got with it.

use std::collections::{BTreeSet, VecDeque};

use gdbstub::common::Signal;

/// What gdb is told. After `Libraries` it reads the list, and repeats its last request.
#[derive(Clone, Copy)]
pub enum Stop {
    Breakpoint(usize),
    Signal(usize, Signal),
    Libraries(usize),
    Ended { is_crash: bool, status: u8 },
}

/// What gdb has asked for.
#[derive(Clone, Copy, Default)]
pub struct Request {
    /// The vCPU that it named.
    pub cpu: Option<usize>,
    pub is_step: bool,
    /// Whether the others must not run.
    pub is_alone: bool,
}

#[derive(Default)]
pub struct RunState {
    pub request: Request,
    pub is_interrupted: bool,
    pub is_running: bool,
    pub trapped: BTreeSet<usize>,
    /// The vCPUs still to be examined before the VM runs again.
    pub queue: VecDeque<usize>,
    /// Those that have not come to the end of a call that must be stepped.
    pub unfinished: BTreeSet<usize>,
    /// Those whose fault gdb has heard of, until they move on.
    pub reported_faults: BTreeSet<usize>,
    /// A stop that waits until gdb has read the libraries.
    pub postponed: Option<Stop>,
    pub last_cpu: usize,
}
