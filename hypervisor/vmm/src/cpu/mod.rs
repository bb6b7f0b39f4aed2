// SPDX-License-Identifier: MIT OR Apache-2.0

//! The threads that run vCPUs, and how they are paused and stepped.

mod recorder;
pub mod run_control;
mod solo;
mod step;
pub mod thread;
