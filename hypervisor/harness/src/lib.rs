// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the host and the harness share.
//!
//! The harness is a small program that runs in ring 0, on a vCPU that the guest has lent. Its page
//! tables hold only itself and a copy of one fastcall space. It catches exceptions there, and it is
//! the fuzzer's inner loop: it mutates inputs, runs them and keeps those that do something new,
//! without a VM exit. `src/program/` has its code.

#![no_std]

mod input;
mod list;
mod mutate;
mod workspace;

pub use input::{Input, OPS_MAX, Op};
pub use list::List;
pub use mutate::{Dice, Hints, mutate};
pub use workspace::*;
