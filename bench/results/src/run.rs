// SPDX-License-Identifier: MIT OR Apache-2.0
//! One run of the benchmarks: what it measured, and on what.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Function, Measurement};

/// The contents of `results.json`, less `schema` and `kind`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Results {
    /// The machine.
    pub host: Host,
    /// Whether the run took few samples, to be short.
    #[serde(default)]
    pub quick: bool,
    /// A name that two runs share if their boots took turns, as those of `bench ab` do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pairing: Option<String>,
    /// When each run began, if this is several that were read from numbered folders.
    #[serde(skip)]
    pub rounds: Vec<String>,
    /// How each suite ended. One that did not pass may still have results.
    #[serde(default)]
    pub suites: Vec<Suite>,
    /// One for each engine and variant that was booted.
    #[serde(default)]
    pub guests: Vec<Guest>,
    /// The user's function, if `bench function` made the results.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function: Option<Function>,
    /// What was measured. What was not is absent, never zero.
    pub results: Vec<Measurement>,
}

/// What the results were measured on. An empty string is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Host {
    /// The CPU's model name.
    pub cpu: String,
    /// How many CPUs the run could use.
    pub cpus: usize,
    /// The hypervisor under the host, if the host is itself a VM.
    pub hypervisor: Option<String>,
    /// Whether the host is itself a VM, so that guests on `kvm` are nested.
    pub nested: bool,
    /// What backs `/dev/kvm`, such as `VT-x`, `AMD-V` or `PVM`.
    pub kvm: Option<String>,
    /// The host kernel's release.
    pub kernel: String,
    /// What the host's kernel says of each CPU vulnerability.
    pub mitigations: BTreeMap<String, String>,
    /// QEMU's version.
    pub qemu: Option<String>,
    /// The CPU model under which QEMU counted instructions.
    pub qemu_cpu: Option<String>,
    /// fclab's version.
    pub fclab: String,
    /// The commit that was measured.
    pub commit: Option<String>,
    /// When the run began, in RFC 3339 form.
    pub date: String,
    /// The command that made the results.
    pub command: String,
    /// Anything else. Reports show it, and comparisons ignore it.
    pub notes: BTreeMap<String, String>,
}

/// A guest as it described itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Guest {
    /// As in [`Measurement::engine`].
    pub engine: String,
    /// As in [`Measurement::variant`].
    pub variant: String,
    /// The kernel's release.
    pub kernel: String,
    /// The kernel's command line.
    pub arguments: String,
    /// The files of `/sys/devices/system/cpu/vulnerabilities`.
    pub mitigations: BTreeMap<String, String>,
    /// Whether page-table isolation is on. `pti=on` can force it on a CPU that is "Not affected".
    pub pti: Option<bool>,
}

/// How a suite ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Suite {
    /// As in [`Measurement::suite`].
    pub name: String,
    /// Whether it ran to its end.
    pub status: Status,
    /// Why it did not, or what it had to leave out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Suite {
    /// A suite without a reason.
    pub fn new(name: impl Into<String>, status: Status) -> Self {
        Self { name: name.into(), status, reason: None }
    }

    /// Adds the reason.
    pub fn because(self, reason: impl fmt::Display) -> Self {
        Self { reason: Some(reason.to_string()), ..self }
    }
}

/// The ways for a suite to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Status {
    /// It ran to its end.
    Passed,
    /// It was stopped, or its turn never came. Save this before a suite starts.
    Interrupted,
    /// It cannot run on this host.
    Skipped,
    /// It went wrong. A status of a later release also reads as this.
    #[serde(other)]
    Failed,
}

impl Status {
    /// Whether results are missing that should be there.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Interrupted)
    }
}

impl Results {
    /// The suites that failed or were interrupted.
    pub fn failed_suites(&self) -> impl Iterator<Item = &Suite> {
        self.suites.iter().filter(|suite| suite.status.is_failure())
    }

    /// Records how a suite ended, in place of what was recorded for it before.
    pub fn set_suite(&mut self, suite: Suite) {
        match self.suites.iter_mut().find(|it| it.name == suite.name) {
            Some(old) => *old = suite,
            None => self.suites.push(suite),
        }
    }

    /// Adds another run of the same build on the same host, as further boots of each result. A
    /// suite that failed in either has failed.
    pub fn add_boots(&mut self, other: &Self) {
        let known: HashMap<_, _> =
            self.results.iter().map(Measurement::key).zip(0usize..).collect();
        let places: Vec<_> = other.results.iter().map(|it| known.get(&it.key()).copied()).collect();
        for (result, place) in other.results.iter().zip(places) {
            match place {
                Some(place) => self.results[place].add_boots(result),
                None => self.results.push(result.clone()),
            }
        }
        for suite in &other.suites {
            if suite.status.is_failure() || self.suites.iter().all(|it| it.name != suite.name) {
                self.set_suite(suite.clone());
            }
        }
        match (&mut self.function, &other.function) {
            (Some(ours), Some(theirs)) => ours.add_boots(theirs),
            (ours @ None, theirs) => ours.clone_from(theirs),
            (Some(_), None) => {}
        }
        for guest in &other.guests {
            let is_same = |it: &Guest| it.engine == guest.engine && it.variant == guest.variant;
            if !self.guests.iter().any(is_same) {
                self.guests.push(guest.clone());
            }
        }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let ways = self.function.as_ref().map_or(0, |it| it.ways.len());
        if self.results.len() > 20_000 || self.suites.len().max(self.guests.len()).max(ways) > 1000
        {
            return Err("the limits are 20,000 results, and 1,000 suites, guests or ways".into());
        }
        let mut keys = HashSet::new();
        for result in &self.results {
            result.check()?;
            if !keys.insert(result.key()) {
                return Err(format!("{} is there twice", result.key()));
            }
        }
        Ok(())
    }
}
