// SPDX-License-Identifier: MIT OR Apache-2.0

//! The benchmark worker takes a [`Request`] as its argument and prints a [`Report`], both as JSON.

#![allow(missing_docs, reason = "the worker's `subjects` and `fclab-results` describe them")]

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub task: Task,
    /// Count instructions, in a guest whose TSC counts them. Otherwise take times.
    pub is_counting: bool,
    pub is_quick: bool,
}

/// What one worker process measures.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Task {
    DescribeSystem,
    Calls { with_fastcalls: bool },
    Dispatcher(Dispatcher),
    Register,
    Fork { case: String, fastcalls: usize },
    Getppid { name: String },
    SyscallCost,
    Net,
    Pmem,
    Block,
    Wake,
    Verified,
    Isolation { mechanism: String },
    VirtineCalls,
    VirtineModes,
    VirtineRatios,
    VirtineApps,
    HttpMilestones,
    VmExit,
    MakeFastcalls { count: u32 },
    SpawnHolders { count: u32 },
    Command { name: String, setup: String, argv: Vec<String> },
}

/// A kernel's dispatcher, with jumps in place of `sysretq`. The fields are those of the probe's
/// `DispatcherCode`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dispatcher {
    pub bytes: Vec<u8>,
    /// Where in its page the kernel has the first byte.
    pub page_offset: u64,
    pub number: u32,
    pub stack_top_at: usize,
    pub limit: i64,
    pub constants: i64,
    pub full_limits: i64,
}

/// A worker that fails still reports what it has measured.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub system: System,
    pub results: Vec<Samples>,
    /// What the worker had to leave out, and why.
    pub omissions: Vec<String>,
}

/// The machine that the worker runs on, as its kernel describes it.
#[derive(Default, Serialize, Deserialize)]
pub struct System {
    pub kernel_release: String,
    pub kernel_arguments: String,
    pub mitigations: BTreeMap<String, String>,
    pub cpu_model: String,
    pub cpu_flags: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Samples {
    pub name: String,
    pub unit: String,
    pub samples: Vec<f64>,
    pub is_exact: bool,
    pub higher_is_better: bool,
    /// Whether the host's load changes the result, if the worker knows.
    pub has_host_noise: Option<bool>,
}
