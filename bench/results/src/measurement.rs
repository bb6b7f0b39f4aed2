// SPDX-License-Identifier: MIT OR Apache-2.0
//! One measured quantity.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Error, stats};

/// The variant of a guest that was booted in the ordinary way, and of results without a guest.
pub const DEFAULT_VARIANT: &str = "default";

/// Ends the name of the cost of one iteration of a user's command.
pub const PER_ITERATION: &str = "/iteration";

/// With fewer boots a side, not even a complete separation of the two is significant at 1%.
pub const ENOUGH_BOOTS: u32 = 5;

/// Keeps sums and squares of samples finite.
const VALUE_MAX: f64 = 1e100;

/// Where the measured code ran.
pub mod engine {
    /// A guest of our VMM on `/dev/kvm`.
    pub const KVM: &str = "kvm";
    /// A guest of our VMM on a KVM that runs in QEMU.
    pub const EMULATED_KVM: &str = "emulated-kvm";
    /// A guest of QEMU.
    pub const QEMU: &str = "qemu";
    /// The host itself, and virtines on its `/dev/kvm`.
    pub const HOST: &str = "host";

    /// Whether times from this engine say nothing about hardware.
    pub fn is_emulated(engine: &str) -> bool {
        matches!(engine, EMULATED_KVM | QEMU)
    }
}

/// The units that fclab knows. A user's suite may have others.
pub mod unit {
    /// Instructions, as QEMU counts them.
    pub const INSTRUCTIONS: &str = "instructions";
    /// Nanoseconds. fclab stores every time of its own in these.
    pub const NS: &str = "ns";
    /// Bytes.
    pub const BYTES: &str = "bytes";
    /// One result over another.
    pub const RATIO: &str = "ratio";
    /// Events, such as VM exits.
    pub const COUNT: &str = "count";

    /// Whether this counts something, and so is the same on a fast machine and a slow one.
    pub fn is_count(unit: &str) -> bool {
        matches!(unit, INSTRUCTIONS | COUNT)
    }

    /// Whether emulation may distort this. A unit that is not known is taken to hold a time.
    pub fn depends_on_speed(unit: &str) -> bool {
        !is_count(unit) && unit != BYTES
    }
}

/// What makes a result differ between two boots of one build, and so what it takes to judge it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Noise {
    /// Next to nothing: a count of ours that is known to repeat. One boot will do.
    Slight,
    /// Chance within the guest, as for a user's command. It takes several boots.
    Guest,
    /// The host's other work: a time, or a count of work that waits for a device. The two builds
    /// must take turns. A kind of a later release also reads as this.
    #[serde(other)]
    Host,
}

/// A quantity, its samples and their summary.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Measurement {
    /// The suite that measured it.
    pub suite: String,
    /// A path, such as `noop/fastcall`.
    pub name: String,
    /// How the guest was booted.
    #[serde(default = "default_variant")]
    pub variant: String,
    /// One of [`engine`].
    pub engine: String,
    /// One of [`unit`](mod@unit), or a user's own.
    pub unit: String,
    /// Whether this is a time under emulation, or derives from one. Constructors set it from the
    /// engine and unit: set it too on an emulated host, and clear it for a [`unit::RATIO`] of counts.
    #[serde(default)]
    pub emulated: bool,
    /// Whether this is a count that repeats exactly, so that any rise is a regression.
    #[serde(default)]
    pub exact: bool,
    /// What [`Self::noise`] gives, where the measurement itself says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub noise: Option<Noise>,
    /// Whether this is a rate or a gain, and no cost.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub higher_is_better: bool,
    /// The median of `boots` if there are any, else of `samples`.
    pub median: f64,
    /// The median's 95% interval, as [`stats::summarize`] gives it.
    pub ci95: [f64; 2],
    /// The median of each boot, or of each process on the host, if there were several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub boots: Vec<f64>,
    /// What the project aims for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,
    /// Every sample, in the order of measurement.
    pub samples: Vec<f64>,
}

fn default_variant() -> String {
    DEFAULT_VARIANT.into()
}

/// A bound on a result's median, in its unit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Target {
    /// No more than this.
    AtMost(f64),
    /// No less than this.
    AtLeast(f64),
}

/// What identifies a result within a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are those of `Measurement`")]
pub struct Key<'a> {
    pub suite: &'a str,
    pub name: &'a str,
    pub variant: &'a str,
    pub engine: &'a str,
    pub unit: &'a str,
}

impl fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { suite, name, variant, engine, unit } = self;
        write!(f, "{:?}", format!("{suite}/{name} ({variant}, {engine}, {unit})"))
    }
}

impl Measurement {
    /// Summarizes the samples of one boot. There must be one at least, and all must be finite.
    pub fn new(
        suite: &str,
        name: &str,
        engine: &str,
        unit: &str,
        samples: Vec<f64>,
    ) -> Result<Self, Error> {
        let (median, ci95) = stats::summarize(&samples).unwrap_or_default();
        let result = Self {
            suite: suite.into(),
            name: name.into(),
            variant: default_variant(),
            engine: engine.into(),
            unit: unit.into(),
            emulated: engine::is_emulated(engine) && unit::depends_on_speed(unit),
            exact: false,
            noise: None,
            higher_is_better: false,
            median,
            ci95,
            boots: Vec::new(),
            target: None,
            samples,
        };
        result.check().map_err(Error::Invalid)?;
        Ok(result)
    }

    /// Sets the variant.
    pub fn with_variant(self, variant: &str) -> Self {
        Self { variant: variant.into(), ..self }
    }

    /// Adds the same quantity from other boots. Samples of one boot share its memory layout and
    /// its neighbours, so from here on the summary is of the boots' medians.
    pub fn add_boots(&mut self, other: &Self) {
        self.boots = [self.boot_medians(), other.boot_medians()].concat();
        self.samples.extend(&other.samples);
        self.emulated |= other.emulated;
        self.noise = Some(self.noise().max(other.noise()));
        self.exact &= other.exact && other.median == self.median;
        (self.median, self.ci95) = stats::summarize(&self.boots).unwrap_or_default();
    }

    /// What makes it vary. Where a file does not say, that follows from what was measured.
    pub fn noise(&self) -> Noise {
        self.noise.unwrap_or_else(|| match &*self.suite {
            _ if self.exact => Noise::Slight,
            _ if self.unit != unit::INSTRUCTIONS => Noise::Host,
            "devices" if self.name.contains("/syscall") => Noise::Host,
            "calls" | "control" | "devices" | "isolation" | "syscall-cost" => Noise::Slight,
            _ => Noise::Guest,
        })
    }

    /// Whether it can be judged only if the two builds take turns.
    pub fn needs_turns(&self) -> bool {
        !self.emulated && self.noise() == Noise::Host
    }

    /// Whether a comparison takes more rounds than the run that this is from.
    pub fn needs_rounds(&self) -> bool {
        let lacks_boots = self.boot_medians().len() < ENOUGH_BOOTS as usize;
        self.needs_turns() || (self.noise() == Noise::Guest && lacks_boots)
    }

    /// One value for each boot.
    pub fn boot_medians(&self) -> &[f64] {
        if self.boots.is_empty() { std::slice::from_ref(&self.median) } else { &self.boots }
    }

    /// Whether the median meets the target, if there is one.
    pub fn meets_target(&self) -> Option<bool> {
        self.target.map(|target| match target {
            Target::AtMost(bound) => self.median <= bound,
            Target::AtLeast(bound) => self.median >= bound,
        })
    }

    /// The engine, marked if this is an emulated time.
    pub fn engine_label(&self) -> String {
        format!("{}{}", self.engine, if self.emulated { ", emulated" } else { "" })
    }

    /// What identifies it.
    pub fn key(&self) -> Key<'_> {
        let Self { suite, name, variant, engine, unit, .. } = self;
        Key { suite, name, variant, engine, unit }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let [low, high] = self.ci95;
        let bound = self.target.map(|(Target::AtMost(bound) | Target::AtLeast(bound))| bound);
        let mut numbers = self.samples.iter().chain(&self.boots).chain(&self.ci95).chain(&bound);
        let problem = if self.samples.is_empty() {
            "has no samples"
        } else if !numbers.all(|number| number.abs() <= VALUE_MAX) {
            "has a value that is no number, or is beyond 1e100"
        } else if !(low..=high).contains(&self.median) {
            "has a median outside its interval"
        } else {
            return Ok(());
        };
        Err(format!("{} {problem}", self.key()))
    }
}
