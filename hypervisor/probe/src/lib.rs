// SPDX-License-Identifier: MIT OR Apache-2.0

//! The host's view of a guest: its page tables, its kernel's data and its fastcall space.
//!
//! Nothing here needs the guest's help, and nothing here trusts it. [`Kernel`] is the way in.

mod address;
mod bytes;
mod debug;
mod error;
mod kernel;
mod paging;
mod places;
mod rendezvous;
mod target;
mod trace;

pub use address::PAGE_SIZE;
pub use debug::{Blob, DebugFiles, DebugInfo, Field, ModuleFile, SourceLine};
pub use error::{Damage, Error, Result};
pub use kernel::{Caller, Fastcall, Kernel, Location, Module, Region, Role, Space, Task};
pub use paging::{Access, Page, PageTables};
pub use places::{Activity, Place, Point, places};
pub use rendezvous::Rendezvous;
pub use target::{Control, PhysAddr, Registers, Step, Target, TargetError, Trap, VirtAddr};
pub use trace::{Call, CallEnd, CallKind, Condition, Filter, Instruction, TraceOptions, Tracer};
