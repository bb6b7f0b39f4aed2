// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a search is asked for.

use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use strum::IntoStaticStr;

use super::Recipe;
use super::recipe::Method;
use crate::Shard;

/// What `race` and `fuzz` take if no time is given, and how long `check` then watches.
pub const DEFAULT_TIME: Duration = Duration::from_secs(60);

/// The three commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[allow(missing_docs, reason = "they are the commands' names")]
pub enum Tool {
    Check,
    Race,
    Fuzz,
}

impl Tool {
    /// As on the command line.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Recipe {
    /// The command that replays it.
    pub fn tool(&self) -> Tool {
        match self.method {
            Method::Watch => Tool::Check,
            Method::Audit | Method::Run { .. } => Tool::Fuzz,
            Method::Interleave { .. } | Method::Remove { .. } => Tool::Race,
        }
    }
}

/// The options of `fclab check`, `race` and `fuzz`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SearchOptions {
    /// Which of them.
    pub tool: Tool,
    /// The budget, from the command's first fastcall on. [`Duration::MAX`] is for ever.
    pub time: Option<Duration>,
    /// Decides the schedules with several preemptions, and the mutations.
    pub seed: u64,
    /// A part of the schedules, or a stream of mutations of its own.
    pub shard: Option<Shard>,
    /// The folder in which the fuzzer keeps its inputs.
    pub corpus: Option<PathBuf>,
    /// Looks only for this finding.
    pub replay: Option<Recipe>,
    /// Whether a replay pauses the VM at the finding.
    pub pauses: bool,
}

impl SearchOptions {
    /// The defaults.
    pub fn new(tool: Tool) -> Self {
        Self { tool, time: None, seed: 0, shard: None, corpus: None, replay: None, pauses: false }
    }
}
