// SPDX-License-Identifier: MIT OR Apache-2.0

//! From a request and a run without a fault to a list of faults.

use fclab_lab::{Output, exit_status};
use fclab_probe::{CallEnd, Fault, Kind, ProfiledCall};

use crate::guest::CallSelection;
use crate::{Campaign, Error, Injection, Mode, Result};

/// A campaign's faults land in the first so many instructions of the first so many calls.
const CAMPAIGN_CALLS: usize = 32;
const CAMPAIGN_STEPS: usize = 500;

/// Which faults to try.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Cases {
    /// This one.
    One(Fault),
    /// This one at each instruction of its call in turn.
    Sweep(Fault),
    /// Seeded ones.
    Campaign(Campaign),
}

pub struct Case {
    pub index: usize,
    pub fault: Fault,
    /// How its call ends without it.
    pub call_end: Option<CallEnd>,
    /// Where it must land.
    label: Option<String>,
}

impl Cases {
    pub(crate) fn mode(&self) -> Mode {
        match self {
            Self::One(_) => Mode::Fault,
            Self::Sweep(_) => Mode::Sweep,
            Self::Campaign(_) => Mode::Campaign,
        }
    }

    pub(crate) fn fault(&self) -> Option<&Fault> {
        if let Self::One(fault) | Self::Sweep(fault) = self { Some(fault) } else { None }
    }

    pub(crate) fn seed(&self) -> Option<u64> {
        if let Self::Campaign(campaign) = self { Some(campaign.seed) } else { None }
    }

    pub(crate) fn selection(&self) -> CallSelection<'_> {
        let (calls, steps) = match self {
            // Their `call` does not count calls.
            Self::One(fault) if fault.has("at") || fault.kind() == Kind::Alloc => (0, 0),
            Self::One(_) => (1, 0),
            Self::Sweep(_) => (1, fclab_probe::STEPS_MAX),
            Self::Campaign(_) => (CAMPAIGN_CALLS, CAMPAIGN_STEPS),
        };
        CallSelection { fault: self.fault(), calls, steps }
    }

    /// `calls` and `output` are those of a run with [`Self::selection`].
    pub(crate) fn choose(
        &self,
        calls: &[ProfiledCall],
        output: &Output,
        may_quote: bool,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Case>> {
        let case = |(fault, call, label): (Fault, Option<&ProfiledCall>, _)| {
            let call_end = call.filter(|_| fault.kind() != Kind::Alloc).map(|call| call.end);
            Case { index: 0, fault, call_end, label }
        };
        let mut cases = Vec::new();
        match (self, calls.first()) {
            (Self::One(fault), call) => cases.push(case((fault.clone(), call, None))),
            (Self::Sweep(fault), Some(call)) => {
                for (number, step) in (1..).zip(&call.steps) {
                    if step.is_in_function || !fault.kind().needs_function() {
                        let fault = fault.clone().with("step", number)?;
                        cases.push(case((fault, Some(call), step.label.clone())));
                    }
                }
                if !call.is_complete {
                    let swept = call.steps.len();
                    notes.push(format!("only the first {swept} instructions are swept"));
                }
            }
            (Self::Sweep(_), None) => {}
            (Self::Campaign(campaign), _) => {
                let possible = campaign.possible_kinds(calls);
                let left_out = campaign.kinds.iter().filter(|kind| !possible.contains(kind));
                notes.extend(left_out.map(|kind| format!("no call has a target for {kind}")));
                let drawn = campaign.draw(calls)?.into_iter();
                cases.extend(drawn.map(|(fault, place)| case((fault, calls.get(place), None))));
            }
        }
        if cases.is_empty() {
            let stderr = String::from_utf8_lossy(&output.stderr);
            let first_line = stderr.lines().next().filter(|_| may_quote);
            let said = first_line.map(|line| format!(" and said {line:?}")).unwrap_or_default();
            let status = exit_status(&output.exit);
            return Err(Error::Usage(format!(
                "the command made no fastcall that fits; it ended with status {status}{said}; \
                 `fclab trace` shows its calls"
            )));
        }
        Ok(cases.into_iter().enumerate().map(|(index, case)| Case { index, ..case }).collect())
    }
}

impl Case {
    /// A sweep proves nothing about an instruction that its fault missed.
    pub fn check_site(&self, injection: &mut Injection) {
        let Some((wanted, site)) = self.label.as_ref().zip(injection.site.as_ref()) else {
            return;
        };
        if site.location.as_ref().is_none_or(|location| !location.is_same_step(wanted)) {
            injection.acceptable = Some(false);
            let reason = format!("it was meant for {wanted}, and landed elsewhere");
            injection.evidence.insert(0, reason);
        }
    }
}
