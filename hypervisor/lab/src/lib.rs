// SPDX-License-Identifier: MIT OR Apache-2.0

//! Boots a Linux with fastcall space, runs commands in it, inspects it and traces it.
//!
//! The guest sees the host's files, so it runs the host's programs. Everything that the guest needs
//! is embedded here, and its kernel is built on first use. Any program or `#[test]` can do this:
//!
//! ```
//! use fclab_lab::{Exit, GuestCommand, TraceOptions, Vm, VmOptions, tools};
//!
//! let mut options = VmOptions::from_env()?;
//! options.programs.push(&tools::WORKLOAD);
//! let vm = Vm::boot(&options)?;
//! assert_eq!(vm.output(&GuestCommand::new(["uname"]))?.stdout, b"Linux\n");
//!
//! let (output, calls) = vm.trace(&GuestCommand::tool(&tools::WORKLOAD), TraceOptions::default())?;
//! assert_eq!(output.exit, Exit::Code(0));
//! let call = calls.iter().find(|call| call.name.as_deref() == Some("private")).unwrap();
//! assert_eq!((call.args[0], call.result()), (41, Some(42)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | to | use |
//! | --- | --- |
//! | boot | [`VmOptions`], [`Vm::boot`] |
//! | run a command | [`Vm::output`], [`Vm::spawn`], [`Vm::run`] |
//! | look at fastcall space | [`Vm::inspect`], [`Vm::audit`], [`Vm::with_kernel`] |
//! | trace | [`Vm::trace`], or [`trace::record`] for a stream of calls |
//! | go back to an earlier state | [`Vm::checkpoint`] and [`Vm::reset`], or [`Connection::snapshot`] |
//! | inject a fault | `fclab_campaign::inject` |
//! | reach another process's VM | [`Connection::open`] |
//!
//! Nothing here prints. Warnings and the progress of builds are `tracing` events. Only [`Vm::run`],
//! [`Vm::run_detached`], [`Vm::idle`], [`Connection::run`] and [`on_termination`] catch signals.

mod arguments;
mod artifacts;
mod cmdline;
mod command;
mod console;
mod control;
mod crash;
pub mod doctor;
mod early_stop;
mod error;
mod event;
mod files;
mod inspect;
mod job;
mod kernel;
mod kernel_events;
mod options;
mod outcome;
mod plan;
pub mod record;
pub mod selftest;
mod signals;
mod sinks;
mod snapshot;
mod stdio;
mod supervisor;
pub mod tools;
pub mod trace;
mod user;
mod vm;
mod watchdog;

pub use cmdline::{kernel_arguments, unknown_arguments};
pub use command::{GuestCommand, Output};
pub use control::protocol::{Log, VmInfo, VmState};
pub use control::registry::release_names;
pub use control::{Connection, Process, RebuiltModules, running_vms};
use error::Result;
pub use error::{LabError, RestoreError};
pub use event::SnapshotSummary;
pub use fastcall::devices::Terms;
pub use fclab_engine::{DeviceError, Disk, Engine, Forward, Net, NetPeer, Pmem, QemuCpu, UserNet};
pub use fclab_image::Arch;
pub use fclab_probe::{self as probe, TraceOptions};
pub use fclab_protocol::agent::Exit;
pub use fclab_vmm::{CpuFeatures, MAX_CPUS};
pub use kernel_events::{
    KERNEL_EVENTS_MAX, KernelEvent, KernelEventKind, KernelEvents, SourcePlace,
};
pub use options::{ConsoleEcho, OnCrash, VmOptions};
pub use outcome::{Failure, Outcome, exit_status};
pub use plan::Plan;
pub use signals::{SIGPIPE, on_termination};
pub use supervisor::{BootRecord, StartKind};
pub use user::User;
pub use vm::Vm;
