// SPDX-License-Identifier: MIT OR Apache-2.0

//! The benchmark suites, and the harness that runs them on the host and in guests.
//!
//! A *suite* has *parts*. A part plans *steps*, most of which boot one guest. There, or on the host,
//! the step starts the *worker*, an embedded program that counts or times one task.
//!
//! To add a benchmark, write a part in `suites/` and list it in `suites/mod.rs`. The code to measure
//! goes into `guest-user/bench`.
//!
//! ```no_run
//! use fclab_bench::{Selection, Settings, run};
//!
//! let mut selection = Selection::default();
//! selection.add("calls".as_ref())?;
//! let results = run(&selection, &Settings::default(), "out".as_ref())?;
//! println!("{} results", results.results.len());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cleanup;
mod container;
mod context;
mod error;
pub mod gate;
mod gcc;
mod git;
mod host;
mod part;
mod process;
mod runner;
mod selection;
mod settings;
mod step;
mod suites;
mod targets;
mod unapplied;
mod variant;
mod worker;

pub use cleanup::cancel;
pub use error::Error;
pub use runner::{compare_kernels, run};
pub use selection::{Selection, list};
pub use settings::{Pin, Settings};
pub use suites::function::FunctionCall;
