// SPDX-License-Identifier: MIT OR Apache-2.0

//! The benchmarks. Each file has a part's steps, what its worker does, and its targets.

pub mod boot;
pub mod calls;
pub mod control;
pub mod devices;
pub mod exit;
pub mod faults;
pub mod files;
pub mod isolation;
pub mod kernel_loop;
pub mod probe;
mod providers;
pub mod start_up;
pub mod syscall_cost;
pub mod trace;
mod twins;
pub mod user;
pub mod verified;
pub mod virtines;
