// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs commands under injected faults, and judges what comes of them.
//!
//! `fclab_probe` delivers a fault. This crate supplies the rest: a run without the fault to compare
//! with, a witness in the guest, the verdict, and a fresh guest for each fault.
//!
//! [`inject`] tries one fault on a VM of the caller's, and [`attach`] on another process's. A
//! [`Series`] tries a sweep or a campaign, and resets its guest after each fault.
//! [`search`] looks for the bugs of the fastcalls themselves. docs/guides/library.md has an example.

/// Runs the examples of the guide.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/guides/library.md")]
struct Guide;

mod cases;
mod draw;
mod error;
mod guest;
mod junit;
mod outcome;
mod reference;
mod replay;
mod report;
pub mod search;
mod secrets;
mod series;
mod single;
mod verdict;
mod witness;

pub use cases::Cases;
pub use draw::{CASES_MAX, Campaign, Shard};
pub use error::Error;
use error::Result;
pub use fclab_probe::Fault;
pub use outcome::Outcome;
pub use report::{DELIVERED_PERCENT_MIN, Injection, Mode, Report};
pub use series::{Observer, Series};
pub use single::{attach, inject};
