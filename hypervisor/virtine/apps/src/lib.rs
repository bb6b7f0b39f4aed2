// SPDX-License-Identifier: MIT OR Apache-2.0

//! The applications of the virtines paper, and the subjects of the virtine benchmarks.
//!
//! The programs in `examples/` are their front ends.
//!
//! ```no_run
//! assert_eq!(virtine_apps::fib(20)?, 6765);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod aes;
mod bare;
pub mod dataflow;
pub mod http;
pub mod measure;

use virtine::virtine;

/// The result of an application.
pub type Result<T = (), E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

/// Where an application runs its function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In the caller's process.
    Native,
    /// In a pooled virtine.
    Virtine,
}

/// The paper's measure of work.
#[virtine]
#[inline(never)]
pub fn fib(n: u32) -> u64 {
    if n < 2 { n.into() } else { fib(n - 1) + fib(n - 2) }
}
