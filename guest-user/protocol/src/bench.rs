// SPDX-License-Identifier: MIT OR Apache-2.0

//! The benchmark worker takes a [`Request`] as its argument and prints a [`Report`], both as JSON.

#![allow(missing_docs, reason = "the worker's `subjects` and `fclab-results` describe them")]

use std::collections::BTreeMap;
use std::path::PathBuf;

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
    Signal,
    Network,
    Verified,
    Isolation { mechanism: String },
    IsolationInContainer { container: Container, is_cold: bool },
    Function { function: Box<Function>, way: Way },
    VirtineCalls,
    VirtineModes,
    VirtineRatios,
    VirtineApps,
    HttpMilestones,
    VmExit,
    MakeFastcalls { count: u32 },
    SpawnHolders { count: u32 },
    Command { name: String, setup: String, argv: Vec<String>, iterations: Option<Iterations> },
}

/// What both sides of [`Task::Network`] must agree on.
pub mod network {
    pub const WAYS: [&str; 6] = ["fastcall", "syscall", "mmsg", "io_uring", "sqpoll", "af_xdp"];
    /// Of whole frames.
    pub const SIZES: [usize; 5] = [64, 256, 512, 1024, 1514];
    pub const BATCH: usize = 32;
    /// The frames of a stream that is timed. They all fit in every queue on their way.
    pub const STREAM: usize = 2 * BATCH;
    /// In place of a number of copies, asks for one answer to each whole stream.
    pub const STREAMING: u8 = u8::MAX;
    pub const GRANT_PORT: u16 = 4000;
    /// Names and terms. The first is measured: every check is on, with a rate that no CPU
    /// reaches. The second asks for frames.
    pub const GRANTS: [(&str, &str); 2] = [
        (
            "measured",
            "net,source=10.0.0.2,source-ports=4000,to=10.0.0.0/24,ports=5000-5999,\
             via=02:00:00:00:00:01,rate=1000000000,burst=1000",
        ),
        ("trigger", "net,source=10.0.0.2,to=10.0.0.1,send-only"),
    ];
}

/// How often a command repeats what it measures.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Iterations {
    /// That of the result for one iteration.
    pub name: String,
    pub count: u64,
    /// The command that makes twice as many, if it can be told to.
    pub doubled: Option<Vec<String>>,
}

/// A program that answers calls of a function, and what can run it in a container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Container {
    pub program: PathBuf,
    /// The first of these that works is used.
    pub runtimes: Vec<PathBuf>,
}

/// One call of a user's function, and gcc's builds of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Function {
    /// What the daemon of verified fastcalls calls it.
    pub name: String,
    /// Starts the names of its results.
    pub label: String,
    pub arguments: [u64; 4],
    /// The variables that the caller writes, and the file that has their contents, one after another.
    pub inputs: Vec<Variable>,
    pub contents: PathBuf,
    /// The variables that the function writes and the caller reads.
    pub outputs: Vec<Variable>,
    pub library: PathBuf,
    /// Its program is also the image of a virtine.
    pub container: Container,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    pub size: usize,
}

/// How a function is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Way {
    Native,
    Fastcall,
    Ioctl,
    VirtinePooled,
    VirtineCold,
    Thread,
    Process,
    ContainerReused,
    ContainerCold,
}

impl Way {
    pub const ALL: [Self; 9] = [
        Self::Native,
        Self::Fastcall,
        Self::Ioctl,
        Self::VirtinePooled,
        Self::VirtineCold,
        Self::Thread,
        Self::Process,
        Self::ContainerReused,
        Self::ContainerCold,
    ];

    /// As in the names of results.
    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Fastcall => "fastcall",
            Self::Ioctl => "ioctl",
            Self::VirtinePooled => "virtine-pooled",
            Self::VirtineCold => "virtine-cold",
            Self::Thread => "thread",
            Self::Process => "process",
            Self::ContainerReused => "container-reused",
            Self::ContainerCold => "container-cold",
        }
    }
}

/// What a call of a function gave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    pub result: i64,
    /// A hash of its outputs afterwards.
    pub outputs: u64,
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
    /// Those of the first calls of a user's function: one, if its way keeps no state.
    pub answers: Vec<Answer>,
    /// What it returned once it had been measured, if its way keeps state.
    pub last_result: Option<i64>,
    /// The name of the runtime that ran a container.
    pub container_runtime: Option<String>,
}

/// The machine that the worker runs on, as its kernel describes it.
#[derive(Default, Serialize, Deserialize)]
pub struct System {
    pub kernel_release: String,
    pub kernel_arguments: String,
    pub mitigations: BTreeMap<String, String>,
    pub cpu_model: String,
    pub cpu_flags: Vec<String>,
    pub has_kpti: Option<bool>,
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
