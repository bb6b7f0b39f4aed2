// SPDX-License-Identifier: MIT OR Apache-2.0
//! Reports, plots and cost models from benchmark results.
//!
//! [`report()`], [`comparison()`] and [`model::Model::document`] each give a [`Document`], which can
//! be shown as terminal text, Markdown, one HTML page or SVG files. A document holds plain text
//! only, and each format escapes all of it, so a user's names need no care on the way there.
//!
//! ```no_run
//! use fclab_report::{Run, report};
//! use fclab_results::Results;
//!
//! let results = Results::load("out".as_ref())?;
//! let document = report(&[Run::new("mine", &results)]);
//! print!("{}", document.text());
//! std::fs::write("report.html", document.html())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod break_even;
mod comparison;
mod document;
mod escape;
pub mod model;
mod number;
mod payoff;
mod plot;
mod published;
mod render;
mod report;
mod sections;
mod series;

pub use comparison::{comparison, comparison_json};
pub use document::Document;
pub use report::{function_json, function_report, report, report_json};
pub use series::Run;
