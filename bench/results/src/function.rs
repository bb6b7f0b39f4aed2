// SPDX-License-Identifier: MIT OR Apache-2.0
//! What `fclab bench function` finds out beyond the costs.

use serde::{Deserialize, Serialize};

/// A user's function. Its costs are the results `NAME/WAY` of the suite [`Self::SUITE`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Function {
    /// Starts the names of its results.
    pub name: String,
    /// The call that was measured, such as `add(2, 3)`.
    pub call: String,
    /// Whether it reads the clock, so that its ways may differ without any fault.
    pub reads_clock: bool,
    /// One for each way and engine that was tried.
    pub ways: Vec<Way>,
}

/// How one way of calling the function fared on one engine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Way {
    /// Such as `fastcall` or `virtine-cold`.
    pub way: String,
    /// One of [`engine`](crate::engine).
    pub engine: String,
    /// What its first call returned.
    pub result: Option<i64>,
    /// What it returned once it had been measured, if the way keeps the function's state.
    pub last_result: Option<i64>,
    /// How it differs from the first way that ran, if it does.
    pub difference: Option<String>,
    /// Why it has no cost, if it has none.
    pub left_out: Option<String>,
}

impl Function {
    /// The suite of its results.
    pub const SUITE: &str = "function";

    /// Whether some way gave another answer than the first, which the clock cannot explain.
    pub fn disagrees(&self) -> bool {
        !self.reads_clock && self.ways.iter().any(|way| way.difference.is_some())
    }

    /// Adds the ways of another boot. No later boot hides a difference.
    pub(crate) fn add_boots(&mut self, other: &Self) {
        for way in &other.ways {
            match self.ways.iter_mut().find(|it| it.way == way.way && it.engine == way.engine) {
                Some(known) if known.difference.is_none() && way.result.is_some() => {
                    known.clone_from(way);
                }
                Some(_) => {}
                None => self.ways.push(way.clone()),
            }
        }
    }
}
