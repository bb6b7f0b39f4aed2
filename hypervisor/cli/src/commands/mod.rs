// SPDX-License-Identifier: MIT OR Apache-2.0

//! One module for each command.

pub mod audit;
pub mod cc;
pub mod doctor;
pub mod dump;
pub mod gdb;
pub mod inspect;
pub mod kernel;
pub mod package;
pub mod provider;
pub mod run;
pub mod selftest;
pub mod vms;
