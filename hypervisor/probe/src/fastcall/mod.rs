// SPDX-License-Identifier: MIT OR Apache-2.0

//! Fastcall space, on top of the general view of Linux. The tools know it only through this module,
//! and this module takes the kernel's names and constants only from [`layout`].

mod call;
mod code;
mod entry;
pub mod layout;
mod mappings;
mod process;
mod snapshot;
mod space;
mod table;

pub use self::call::{Fastcall, Symbolizer};
pub use self::code::DispatcherCode;
pub use self::entry::{CallEnd, EntryPath, SyscallBranch, is_callers_input};
pub use self::process::{Mapping, Pgd, Process};
pub use self::snapshot::{KernelInfo, Snapshot};
pub use self::space::{Region, Role, Space};
pub use self::table::Table;
