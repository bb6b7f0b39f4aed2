// SPDX-License-Identifier: MIT OR Apache-2.0

//! A guest's addresses and registers, as the VMM and the probe share them.

mod address;
pub mod solo;
mod x86_64;

pub use address::{PAGE_BYTES, PAGE_SIZE, PhysAddr, VirtAddr};
pub use x86_64::{Register, Registers};
