// SPDX-License-Identifier: MIT OR Apache-2.0

//! A guest's addresses and registers, as the VMM and the probe share them.

mod address;
mod architecture;
mod arm64;
pub mod solo;
mod x86_64;

pub use address::{PAGE_BYTES, PAGE_SIZE, PhysAddr, VirtAddr};
pub use architecture::{Arch, Cpus};
pub use arm64::Arm64Registers;
pub use x86_64::{Register, Registers};
