// SPDX-License-Identifier: MIT OR Apache-2.0

//! Reads a function from the LLVM IR that clang's front end makes, before any optimisation.
//!
//! That still shows what the source meant: which array an index is for, and which variable is read.

mod cursor;
mod debug;
mod lower;
mod module;
mod types;

pub use self::debug::bit_field_widths;
pub use self::lower::read;
