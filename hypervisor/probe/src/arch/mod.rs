// SPDX-License-Identifier: MIT OR Apache-2.0

//! All that depends on the CPU's architecture.
//!
//! The tools that read a guest work on both. Those that steer it need our VMM, and so x86-64, whose
//! names therefore need no prefix.

mod access;
pub mod arm64;
pub mod paging;
mod x86_64;

pub use self::x86_64::*;
