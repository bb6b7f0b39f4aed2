// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tests of the `fclab` binary as a user runs it, with real guests.
//!
//! `emulated-kvm` and `qemu` need no hardware, and a test that still cannot run says so. With
//! `FCLAB_TEST_ENGINE=kvm`, the tests for `emulated-kvm` run on `kvm` instead. Tests named `full_*`
//! are for `scripts/test --full`.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[macro_use]
mod support;

mod arm64;
mod audit;
mod bench;
mod bench_function;
mod campaigns;
mod cores;
mod crashes;
mod detached;
mod devices;
mod endings;
mod errors;
mod eventfd;
mod fastcalls;
mod files;
mod fred;
mod gate;
mod gdb;
mod grants;
mod holders;
mod ibt;
mod inject;
mod inspect;
mod kernel_events;
mod kernels;
mod light;
mod machine;
mod manual;
mod network;
mod other_root;
mod outputs;
mod packages;
mod provider;
mod python;
mod ram;
mod reload;
mod reports;
mod resets;
mod search;
mod selftests;
mod signals;
mod snapshots;
mod streams;
mod stuck;
mod terminal;
mod trace;
mod tutorial;
mod verdicts;
mod verified;
mod vms;
mod warm;
