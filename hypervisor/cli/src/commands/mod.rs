// SPDX-License-Identifier: MIT OR Apache-2.0

//! One module for each command.

pub mod audit;
pub mod cc;
pub mod demo;
pub mod doctor;
pub mod drgn;
pub mod dump;
pub mod exec;
pub mod gdb;
pub mod inject;
pub mod inspect;
pub mod kernel;
pub mod logs;
pub mod package;
pub mod provider;
pub mod run;
pub mod search;
pub mod selftest;
pub mod snapshot;
pub mod trace;
pub mod verified_guest;
pub mod verify;
pub mod vms;
