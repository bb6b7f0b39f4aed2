// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a VM's server and its clients say to each other.

use std::ffi::OsString;
use std::path::PathBuf;

use fclab_probe::DebugFiles;
use fclab_protocol::agent::{FromJob, JobId};
use fclab_vmm::{DebugReply, DebugRequest, Extent, Registers};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::error::require_vmm;
use crate::kernel::{LoadedModule, ModuleSources};
use crate::sinks::Piece;
use crate::{Arch, Engine, Failure, KernelEvent, KernelEvents, LabError, SnapshotSummary};

/// The server's first message, as a bare `u32`. A detached VM can outlive the binary that started
/// it, so raise this with any change here or in the agent's and the VMM's messages.
pub const VERSION: u32 = 10;

/// What a VM is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum VmState {
    /// It cannot take commands yet.
    Booting,
    /// It runs.
    Running,
    /// The user or a debugger has stopped it.
    Paused,
    /// Its kernel has died, and it is kept for inspection.
    Crashed,
}

/// Facts about a running VM.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct VmInfo {
    /// Its name.
    pub name: String,
    /// The process that owns it.
    pub pid: u32,
    /// Its architecture.
    pub arch: Arch,
    /// What runs it.
    pub engine: Engine,
    /// What it was doing when it was asked.
    pub state: VmState,
    /// Whether it stays paused until the user resumes it. Any other pause ends with its client.
    pub is_paused_by_user: bool,
    /// The number of its vCPUs.
    pub cpus: u8,
    /// The size of its RAM.
    pub memory_bytes: u64,
    /// The first command that it was given, safe to print.
    pub command: Vec<String>,
    /// The vCPU that last reached a breakpoint.
    pub trapped_cpu: Option<usize>,
    /// The kernel's ELF file, if it is known.
    pub vmlinux: Option<PathBuf>,
    /// Linux's scripts for gdb, if the kernel has them.
    pub gdb_script: Option<PathBuf>,
    /// The modules that fclab has loaded, with their debug information.
    pub modules: Vec<PathBuf>,
    /// The folders that each of its commands gets at the end of `PATH`.
    pub path: Vec<OsString>,
    /// The tree that is its root, if that is not the host's.
    pub root: Option<OsString>,
    /// Whether it has the default kernel, which lacks ftrace and BPF.
    pub has_lean_kernel: bool,
    /// Why it takes no more commands, if it has crashed.
    pub failure: Option<Failure>,
    pub(crate) module_sources: ModuleSources,
}

impl VmInfo {
    /// Refuses `what`, which steers a guest through our own VMM, unless that runs this one.
    pub fn require_vmm(&self, what: &'static str) -> Result<(), LabError> {
        require_vmm(what, self.arch, self.engine == Engine::Qemu)
    }

    /// Where its debug information is.
    pub fn debug_files(&self) -> DebugFiles {
        DebugFiles { vmlinux: self.vmlinux.clone(), modules: self.modules.clone() }
    }
}

/// What a running VM keeps the last 16 MiB of.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Log {
    /// The stdout and the stderr of its detached command.
    Output,
    /// Its kernel's console, safe to print.
    Console,
}

#[derive(Serialize, Deserialize)]
pub enum ToServer {
    Info,
    /// Sets or lifts the user's pause.
    KeepPaused(bool),
    /// `Pause` and `Resume` set and lift this client's own pause, and do not nest.
    Debug(DebugRequest),
    /// A framed `ToGuest` for this client's one command. It gets no answer. If the first is
    /// `Adopt`, its id is the VM's own.
    Guest(ByteBuf),
    /// Asks for the id that this command has in the VM.
    JobId,
    /// Saves the guest at this absolute path.
    Snapshot(OsString),
    /// Asks for a log from a position on. The end of the VM waits a moment for a client that follows.
    Log {
        log: Log,
        position: u64,
        follows: bool,
    },
    /// The user's modules have been replaced by these.
    Modules(Vec<LoadedModule>),
    /// Asks where the RAM of the paused guest is. The engine's memory may come along as a descriptor.
    Locate,
    /// Has QEMU listen for gdb at this socket, until the client leaves.
    ServeGdb(String),
    KernelEvents,
    /// Gets no answer but the end of the VM.
    Stop,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Info(Box<VmInfo>),
    Debug(DebugReply),
    Log(Piece),
    Locate(Vec<Extent>),
    Done,
    KernelEvents(KernelEvents),
    JobId(JobId),
    Snapshot(SnapshotSummary),
}

#[derive(Serialize, Deserialize)]
pub enum FromServer {
    Answer(Result<Answer, String>),
    /// For the client that has the breakpoints.
    Trapped(usize, Box<Registers>),
    Job(FromJob),
    Kernel(KernelEvent),
    /// The guest takes no more commands. It may still be kept for inspection.
    Lost(Failure),
    /// The guest that was lost has been reset, and takes commands again.
    Revived,
    /// What [`ToServer::Locate`] has said is about to be untrue.
    Relocated,
}
