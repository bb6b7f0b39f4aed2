// SPDX-License-Identifier: MIT OR Apache-2.0

//! The results of a search.

use std::collections::BTreeSet;
use std::io;

use fclab_checker::{Kind, Place};
use fclab_lab::{Engine, StartKind};
use fclab_util::json;
use serde::Serialize;

use super::{SearchOptions, Tool};
use crate::Shard;
use crate::junit::{self, Case};

/// One bug. Its text may come from the guest.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// Its kind.
    pub kind: Kind,
    /// As `provider/name`.
    pub fastcall: String,
    /// The most telling comes first.
    pub places: Vec<Place>,
    /// What has gone wrong, in one sentence.
    pub message: String,
    /// The calls and stores that have led to it.
    pub input: String,
    /// The command that repeats it.
    pub replay: String,
    /// When it was found, from the command's first fastcall on.
    pub time_ms: u128,
}

impl Finding {
    /// For people, and not yet safe to print.
    pub fn lines(&self) -> Vec<String> {
        let width = self.places.iter().map(|it| it.to_string().len()).max().unwrap_or(0);
        let place = |it: &Place| {
            let source = it.source.as_ref().map(|text| format!(": {text}")).unwrap_or_default();
            format!("  {:width$}  {}{source}", it.to_string(), it.role)
        };
        let title = format!("{} in {}: {}", self.kind, self.fastcall, self.message);
        let rest = [format!("  input: {}", self.input), format!("  replay: {}", self.replay)];
        [title].into_iter().chain(self.places.iter().map(place)).chain(rest).collect()
    }
}

/// What `race` has done.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct RaceCounts {
    /// Pairs of calls that have run in both serial orders.
    pub pairs: u64,
    /// Those of them that were then interleaved.
    pub interleaved_pairs: u64,
    /// Interleavings with one preemption.
    pub schedules: u64,
    /// Interleavings with more.
    pub seeded_schedules: u64,
    /// Runs of a call against its removal.
    pub removals: u64,
}

/// What `fuzz` has done.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct FuzzCounts {
    /// Inputs that have run.
    pub inputs: u64,
    /// The calls in them.
    pub fuzzed_calls: u64,
    /// The same over all the time since the first batch, that for stepping included.
    pub calls_per_second: u64,
    /// Inputs that were stepped and checked.
    pub stepped_inputs: u64,
    /// Different inputs in the corpus.
    pub corpus: usize,
    /// The places in the code that yield feedback.
    pub probes: usize,
    /// Those that some input has reached.
    pub probes_reached: usize,
}

/// The results so far.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct SearchReport {
    /// Which command's they are.
    #[serde(skip)]
    pub tool: Tool,
    /// What ran the guest.
    pub engine: Engine,
    /// Whether the times are emulated.
    pub emulated: bool,
    /// How the guest started.
    pub start: Option<StartKind>,
    /// `check` has none.
    pub seed: Option<u64>,
    /// The part of the search that this is.
    pub shard: Option<Shard>,
    /// From the command's first fastcall on.
    pub time_ms: u128,
    /// The command's status, if it has ended by itself.
    pub exit_status: Option<u8>,
    /// The command's own calls that were stepped.
    pub calls: u64,
    /// What it has called, as `provider/name`.
    pub fastcalls: BTreeSet<String>,
    /// Only `race` has these.
    #[serde(flatten)]
    pub race: Option<RaceCounts>,
    /// Only `fuzz` has these.
    #[serde(flatten)]
    pub fuzz: Option<FuzzCounts>,
    /// What limits the results.
    pub notes: Vec<String>,
    /// In the order in which they were found.
    pub findings: Vec<Finding>,
}

impl SearchReport {
    pub(super) fn new(options: &SearchOptions, engine: Engine) -> Self {
        let tool = options.tool;
        Self {
            tool,
            engine,
            emulated: engine.is_emulated(),
            start: None,
            seed: (tool != Tool::Check).then_some(options.seed),
            shard: options.shard,
            time_ms: 0,
            exit_status: None,
            calls: 0,
            fastcalls: BTreeSet::new(),
            race: (tool == Tool::Race).then(Default::default),
            fuzz: (tool == Tool::Fuzz).then(Default::default),
            notes: Vec::new(),
            findings: Vec::new(),
        }
    }

    /// The contents of `--result`.
    pub fn json(&self, is_complete: bool) -> String {
        #[derive(Serialize)]
        struct Body<'a> {
            complete: bool,
            passed: bool,
            #[serde(flatten)]
            report: &'a SearchReport,
        }
        let passed = is_complete && self.findings.is_empty();
        json::ascii(&json::document(
            self.tool.name(),
            Body { complete: is_complete, passed, report: self },
        ))
    }

    /// A test that fails for each finding, and one that passes for each fastcall without any. Unless
    /// `is_complete`, one more test fails.
    pub fn junit(&self, is_complete: bool) -> io::Result<Vec<u8>> {
        let tool = self.tool.name();
        let notes = || self.notes.iter().map(|note| format!("note: {note}"));
        let case = |name: &str, mark| Case {
            class: tool.into(),
            name: name.into(),
            time_ms: 0,
            mark,
            lines: notes().collect(),
        };
        let failed = self.findings.iter().map(|it| Case {
            class: format!("{tool}.{}", it.kind),
            name: format!(
                "{} at {}",
                it.fastcall,
                it.places.first().map(Place::to_string).unwrap_or_default()
            ),
            time_ms: 0,
            mark: Some(("failure", it.message.clone())),
            lines: it.lines().into_iter().chain(notes()).collect(),
        });
        let clean = self
            .fastcalls
            .iter()
            .filter(|name| !self.findings.iter().any(|it| it.fastcall == **name));
        let unfinished =
            (!is_complete).then(|| case("complete", Some(("failure", "it ended early".into()))));
        let cases: Vec<_> =
            failed.chain(clean.map(|name| case(name, None))).chain(unfinished).collect();
        junit::suite(&format!("fclab {tool}"), &cases)
    }
}
