// SPDX-License-Identifier: MIT OR Apache-2.0

//! The host's view of a guest: its page tables, its kernel's data and its fastcall space.
//!
//! Nothing here needs the guest's help, and nothing here trusts it. [`Kernel`] is the way in.
//!
//! | layer | knows |
//! | --- | --- |
//! | `arch` | registers, page tables, instructions and exceptions |
//! | `debug` | symbols, types and source lines |
//! | `linux` | tasks, lists and modules |
//! | `fastcall` | fastcall space, with all of the kernel's names and sizes in `layout.rs` |
//! | the tools | `inspect`, `audit`, `trace`, `inject`, `catcher`, `removal`, `gdb` and `core_file` |
//!
//! Each layer uses only those above it in this table.
//!
//! ```no_run
//! use fclab_probe::{Core, Kernel, Query, inspect};
//!
//! let core = Core::open("lab.core".as_ref())?;
//! let kernel = Kernel::open(&core, core.files())?;
//! for process in inspect(&kernel, &Query::default(), core.damage().clone())?.processes {
//!     for slot in process.fastcalls {
//!         println!("{} has {} at index {}", process.pid, slot.fastcall.name, slot.fastcall.index);
//!     }
//! }
//! # Ok::<(), fclab_probe::Error>(())
//! ```

mod arch;
mod audit;
mod bytes;
mod catcher;
mod core_file;
mod cpu_status;
mod debug;
mod debugger_folder;
mod error;
mod fastcall;
mod gdb;
mod inject;
mod inspect;
mod linux;
mod memory;
mod named_breakpoints;
mod removal;
mod stall;
mod target;
#[cfg(test)]
mod tests;
mod trace;
mod working_set;

pub use arch::exception::Interruption;
pub use arch::paging::{Access, Page, PageTables};
pub use audit::{Audit, Findings, Rule, Verdict, Violation, audit};
pub use catcher::{Catcher, CaughtCall};
pub use core_file::{Core, CoreSummary, write_core};
pub use cpu_status::{Activity, CpuStatus, Frame, cpu_statuses};
pub use debug::{Blob, DebugFiles, DebugInfo, Field, ModuleFile, SourceLine};
pub use debugger_folder::DebuggerFolder;
pub use error::{Damage, Error, Result, SpecError, TargetError};
pub use fastcall::{
    CallEnd, DispatcherCode, Fastcall, KernelInfo, Mapping, Pgd, Region, Role, Space,
};
pub use fclab_arch::{
    Arch, Arm64Registers, Cpus, PAGE_BYTES, PAGE_SIZE, PhysAddr, Register, Registers, VirtAddr,
    solo,
};
pub use gdb::{
    GdbHost, GuestEnd, STUB_SOCKET, arm64_gdb_script, gdb_script, serve_gdb, serve_symbols,
};
pub use inject::{
    CallLog, Comparison, Fault, FaultReport, FaultSite, FirstUse, Injector, Kind, LoggedCall,
    ProfiledCall, ProfiledStep, Profiler,
};
pub use inspect::{Decoded, Inspection, PageContents, Process, Query, Repeats, Run, Slot, inspect};
pub use linux::{Kernel, Location, Module, Task};
pub use memory::PhysicalMemory;
pub use named_breakpoints::NamedBreakpoints;
pub use removal::{Removal, RemovalTrial};
pub use stall::Stall;
pub use target::{Control, STEPS_MAX, Step, Target, Trap};
pub use trace::{Call, CallKind, CodePath, Condition, Filter, Instruction, TraceOptions, Tracer};
