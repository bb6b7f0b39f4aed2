// SPDX-License-Identifier: MIT OR Apache-2.0

//! Virtines on this machine's KVM, and again on the emulated AMD-V of a guest.
#![allow(clippy::unwrap_used, reason = "the helpers of tests may panic as tests do")]

#[macro_use]
mod support;

mod backtraces;
mod calls;
mod faults;
mod hypercalls;
mod images;
mod instances;
mod isolation;
mod libraries;
mod mixed;
mod nested;
mod pools;
mod tasks;
mod values;
