// SPDX-License-Identifier: MIT OR Apache-2.0

//! The host's view of a guest: its page tables, its kernel's data and its fastcall space.
//!
//! Nothing here needs the guest's help, and nothing here trusts it.

mod target;

pub use target::{Control, PhysAddr, Registers, Step, Target, TargetError, Trap, VirtAddr};
