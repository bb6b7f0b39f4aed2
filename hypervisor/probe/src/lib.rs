// SPDX-License-Identifier: MIT OR Apache-2.0

//! The host's view of a guest: its page tables, its kernel's data and its fastcall space.
//!
//! Nothing here needs the guest's help, and nothing here trusts it. [`Kernel`] is the way in.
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

mod address;
mod audit;
mod bytes;
mod code;
mod core_file;
mod debug;
mod error;
mod gdb;
mod inject;
mod inspect;
mod kernel;
mod paging;
mod places;
mod rendezvous;
mod stall;
mod survey;
mod target;
mod trace;

pub use address::PAGE_SIZE;
pub use audit::{Audit, Findings, Rule, Verdict, Violation, audit};
pub use core_file::{Core, Written, write_core};
pub use debug::{Blob, DebugFiles, DebugInfo, Field, ModuleFile, SourceLine};
pub use error::{Damage, Error, Result};
pub use gdb::{GdbFolder, GdbHost, GuestEnd, serve_gdb};
pub use inject::{
    Comparison, Delivery, Fault, Injector, Kind, Landing, Ledger, LedgerEntry, Rehearsal, SeenCall,
    SeenStep, SpecError, ending,
};
pub use inspect::{
    Decoded, Inspection, KernelFacts, PageContents, Process, Query, Repeats, Run, Slot, inspect,
};
pub use kernel::{Caller, Fastcall, Kernel, Location, Module, Region, Role, Space, Task};
pub use paging::{Access, Page, PageTables};
pub use places::{Activity, Place, Point, places};
pub use rendezvous::Rendezvous;
pub use stall::Stall;
pub use survey::{Half, Mapping};
pub use target::{
    Control, Interruption, PhysAddr, Registers, Step, Target, TargetError, Trap, VirtAddr,
};
pub use trace::{Call, CallEnd, CallKind, Condition, Filter, Instruction, TraceOptions, Tracer};
