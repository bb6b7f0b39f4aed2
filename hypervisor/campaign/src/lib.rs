// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs commands under injected faults, and judges what comes of them.
//!
//! `fclab_probe` delivers a fault. This crate supplies the rest: a run without the fault to compare
//! with, a witness in the guest, the verdict, and a new guest when the old one is in doubt.
//!
//! The program that uses it is also the witness and the built-in workload, so it must pass the
//! subcommands [`guest::WITNESS`] and [`guest::WORKLOAD`] on.
//!
//! One fault for a VM that is running already needs neither:
//!
//! ```no_run
//! use std::time::Duration;
//!
//! let fault = "exception,vector=14".parse()?;
//! let patience = Duration::from_secs(10);
//! let report = fclab_campaign::attach("lab", &fault, patience, &mut |_| Ok(()), &|| false)?;
//! println!("{:?}", report.tally());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod attach;
mod cases;
mod draw;
mod error;
pub mod guest;
mod junit;
mod outcome;
mod reference;
mod report;
mod secrets;
mod series;
mod subject;
mod verdict;
mod witness;

pub use attach::attach;
pub use cases::Cases;
pub use draw::{CASES_MAX, Campaign, Shard};
pub use error::Error;
pub use outcome::Outcome;
pub use report::{DELIVERED_PERCENT_MIN, Injection, Mode, Report};
pub use series::{Observer, Series};
