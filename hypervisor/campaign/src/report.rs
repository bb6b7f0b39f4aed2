// SPDX-License-Identifier: MIT OR Apache-2.0

//! The results.

use std::collections::BTreeMap;
use std::io;
use std::time::Instant;

use fclab_lab::{Engine, Failure, Output, StartKind, exit_status};
use fclab_probe::{Fault, FaultSite, Kind, Violation, VirtAddr};
use fclab_util::json;
use serde::Serialize;

use crate::junit::{self, Case};
use crate::reference::Reference;
use crate::verdict::{Evidence, symptoms};
use crate::witness::GuestProblem;
use crate::{Outcome, Shard};

/// The share of a campaign's faults that must fire. In a sweep, all must.
pub const DELIVERED_PERCENT_MIN: usize = 95;
const VIOLATIONS_MAX: usize = 10;
const EXPLOIT: &str = "that is not acceptable, since any process can do what this fault did";

/// How the faults were chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs, reason = "they are the options' names")]
pub enum Mode {
    Fault,
    Attach,
    Sweep,
    Campaign,
}

/// One fault and what came of it. Its text may quote the guest.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Injection {
    /// Its number among the cases of all shards, from 0.
    pub index: usize,
    /// The fault.
    pub fault: Fault,
    /// Its kind.
    pub kind: Kind,
    /// The vCPU where it really landed.
    pub cpu: Option<usize>,
    /// The address where it really landed.
    pub rip: Option<VirtAddr>,
    /// What came of it.
    pub outcome: Outcome,
    /// Whether a sound fastcall space may give that. `None` if the fault merely did not fire.
    pub acceptable: Option<bool>,
    /// The reasons for the outcome.
    pub evidence: Vec<String>,
    /// The command that repeats it.
    pub replay: String,
    /// More about where it landed.
    #[serde(rename = "landing")]
    pub site: Option<FaultSite>,
    /// The command's status, if it ended.
    pub exit_status: Option<u8>,
    /// The kernel's messages since the last fault or, if it died, its last ones.
    pub kernel_log: Vec<String>,
    /// The first that the audits found.
    pub violations: Vec<Violation>,
    /// The guest that took it, from 1. It is 0 for one that was running already.
    pub boot: usize,
    /// From arming the trigger to the verdict.
    pub time_ms: u128,
    /// What the command wrote. Only a single fault keeps it.
    #[serde(skip)]
    pub output: Option<Output>,
    /// The end of the guest, if it died.
    #[serde(skip)]
    pub failure: Option<Failure>,
}

impl Injection {
    pub(crate) fn new(
        index: usize,
        fault: &Fault,
        found: Evidence,
        reference: Option<&Reference>,
        started: Instant,
    ) -> Self {
        let (outcome, mut evidence) = found.judge(reference);
        let is_exploit = found.is_exploit(outcome, reference);
        evidence.extend(is_exploit.then(|| EXPLOIT.into()));
        let is_sure = !found.is_in_doubt();
        let Evidence { delivery, output, log, guest_problem, final_violations, .. } = found;
        let is_mere_miss = outcome == Outcome::NotDelivered
            && is_sure
            && guest_problem.is_none()
            && final_violations.is_empty();
        let failure = match guest_problem {
            Some(GuestProblem::Dead(failure)) => Some(failure),
            _ => None,
        };
        let violations = delivery.violations.into_iter().chain(final_violations);
        Self {
            index,
            fault: fault.clone(),
            kind: fault.kind(),
            cpu: delivery.site.as_ref().map(|site| site.cpu),
            rip: delivery.site.as_ref().map(|site| site.rip),
            outcome,
            acceptable: (!is_mere_miss).then(|| is_sure && !is_exploit && outcome.suits(fault)),
            evidence,
            replay: String::new(),
            site: delivery.site,
            exit_status: output.as_ref().map(|output| exit_status(&output.exit)),
            kernel_log: failure.as_ref().map_or(log, |failure| failure.last_messages.clone()),
            violations: violations.take(VIOLATIONS_MAX).collect(),
            boot: 0,
            time_ms: started.elapsed().as_millis(),
            output,
            failure,
        }
    }

    fn junit(&self, notes: &[String]) -> Case {
        let Self { index, fault, kind, outcome, evidence, replay, kernel_log, .. } = self;
        let message = format!("{outcome}: {}", evidence.first().map_or("", String::as_str));
        let lines = [format!("outcome: {outcome}"), format!("replay: {replay}")].into_iter();
        let lines = lines.chain(notes.iter().map(|note| format!("note: {note}")));
        Case {
            class: format!("inject.{kind}"),
            name: format!("{index}: {fault}"),
            time_ms: self.time_ms,
            mark: match self.acceptable {
                Some(true) => None,
                Some(false) => Some(("failure", message)),
                None => Some(("skipped", message)),
            },
            lines: lines.chain(evidence.iter().chain(kernel_log).cloned()).collect(),
        }
    }

    /// Changes the verdict, since the guest died after it.
    pub(crate) fn died_later(&mut self, failure: Failure) {
        self.kernel_log.clone_from(&failure.last_messages);
        let guest_problem = GuestProblem::Dead(failure);
        (self.outcome, self.evidence) = symptoms(&guest_problem);
        self.evidence.push("that was after it had passed its check-up".into());
        let is_sure =
            !Evidence { guest_problem: Some(guest_problem), ..Default::default() }.is_in_doubt();
        let needs_privilege = self.site.as_ref().is_some_and(|site| !site.unprivileged);
        self.acceptable = Some(is_sure && needs_privilege && self.outcome.suits(&self.fault));
    }
}

/// The results so far.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// How the faults were chosen.
    pub mode: Mode,
    /// What ran the guests.
    pub engine: Engine,
    /// Whether the times are emulated.
    pub emulated: bool,
    /// A campaign's seed.
    pub seed: Option<u64>,
    /// The part of the cases that this has.
    pub shard: Option<Shard>,
    /// How many faults there are to be.
    pub planned: usize,
    /// What limits the results.
    pub notes: Vec<String>,
    /// How the first guest started.
    pub start: Option<StartKind>,
    /// How often a guest was taken back to its checkpoint.
    pub resets: usize,
    /// How long each guest took to start.
    pub boot_times_ms: Vec<u128>,
    /// In the order in which they were tried.
    pub injections: Vec<Injection>,
}

impl Report {
    pub(crate) fn new(mode: Mode, engine: Engine) -> Self {
        Self {
            mode,
            engine,
            emulated: engine.is_emulated(),
            seed: None,
            shard: None,
            planned: 0,
            notes: Vec::new(),
            start: None,
            resets: 0,
            boot_times_ms: Vec::new(),
            injections: Vec::new(),
        }
    }

    /// How often each kind had each outcome.
    pub fn tally(&self) -> BTreeMap<Kind, BTreeMap<Outcome, usize>> {
        let mut tally = BTreeMap::<_, BTreeMap<_, _>>::new();
        for Injection { kind, outcome, .. } in &self.injections {
            *tally.entry(*kind).or_default().entry(*outcome).or_default() += 1;
        }
        tally
    }

    /// How many faults fired.
    pub fn delivered(&self) -> usize {
        self.injections.iter().filter(|it| it.site.is_some()).count()
    }

    /// Whether enough faults fired for the rest to mean something.
    pub fn has_delivered_enough(&self) -> bool {
        let percent = if self.mode == Mode::Campaign { DELIVERED_PERCENT_MIN } else { 100 };
        100 * self.delivered() >= percent * self.injections.len()
    }

    /// Whether enough faults fired, and every outcome is acceptable.
    pub fn has_passed(&self, is_complete: bool) -> bool {
        is_complete && self.has_delivered_enough() && self.failures().next().is_none()
    }

    /// The contents of `--result`.
    pub fn json(&self, is_complete: bool) -> String {
        #[derive(Serialize)]
        struct Body<'a> {
            complete: bool,
            passed: bool,
            delivered: usize,
            summary: BTreeMap<Kind, BTreeMap<Outcome, usize>>,
            #[serde(flatten)]
            report: &'a Report,
        }
        let (passed, delivered) = (self.has_passed(is_complete), self.delivered());
        let body =
            Body { complete: is_complete, passed, delivered, summary: self.tally(), report: self };
        json::ascii(&json::document("inject", body))
    }

    /// One test for each fault. Unless `is_complete`, one more test fails, as one does if too few
    /// faults fired.
    pub fn junit(&self, is_complete: bool) -> io::Result<Vec<u8>> {
        let (tried, delivered) = (self.injections.len(), self.delivered());
        let check = |name: &str, holds: bool, message| Case {
            class: "inject".into(),
            name: name.into(),
            time_ms: 0,
            mark: (!holds).then_some(("failure", message)),
            lines: Vec::new(),
        };
        let share = format!("{delivered} of {tried} fired");
        let checks = [
            check("complete", is_complete, format!("it ended after {tried} of {}", self.planned)),
            check("delivered", self.has_delivered_enough(), share),
        ];
        let failed = checks.into_iter().filter(|check| check.mark.is_some());
        let cases: Vec<_> =
            self.injections.iter().map(|it| it.junit(&self.notes)).chain(failed).collect();
        junit::suite("fclab inject", &cases)
    }

    /// Those whose outcome is not acceptable.
    pub fn failures(&self) -> impl Iterator<Item = &Injection> {
        self.injections.iter().filter(|injection| injection.acceptable == Some(false))
    }
}
