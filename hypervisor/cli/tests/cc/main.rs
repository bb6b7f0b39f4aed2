// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab cc`, and the programs that it builds.

#![allow(clippy::unwrap_used)]

mod driver;
mod libraries;
mod programs;
mod projects;
mod refusals;
mod support;
