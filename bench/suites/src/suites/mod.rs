// SPDX-License-Identifier: MIT OR Apache-2.0

//! The benchmarks. Each file has the steps and the targets of a part.

mod boot;
mod calls;
mod containers;
mod control;
mod devices;
mod dispatcher;
mod exit;
mod faults;
mod files;
pub mod function;
mod fuzz;
mod isolation;
mod kernel_loop;
mod network;
mod probe;
mod provider_loop;
mod reset;
mod start_up;
mod syscall_cost;
mod trace;
pub mod user;
mod verified;

// What a part is written with.
use crate::context::Context;
use crate::error::{Error, IoContext, Result};
use crate::part::Part;
use crate::settings::{Boot, DEFAULT_KPTI, Mode, STOCK, Settings};
use crate::step::Step;
use crate::targets::Targets;

/// In the order in which they run.
pub const PARTS: &[&Part] = &[
    &calls::PART,
    &dispatcher::PART,
    &control::PART,
    &syscall_cost::PART,
    &devices::PART,
    &network::PART,
    &verified::PART,
    &isolation::WORK,
    &containers::PART,
    &isolation::VIRTINE,
    &isolation::APPS,
    &boot::PART,
    &exit::PART,
    &start_up::START_UP,
    &start_up::SOAK,
    &start_up::WARM_SOAK,
    &reset::PART,
    &fuzz::PART,
    &files::PART,
    &trace::PART,
    &probe::PART,
    &provider_loop::PART,
    &faults::PART,
    &kernel_loop::PART,
];
