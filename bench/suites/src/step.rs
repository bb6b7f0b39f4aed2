// SPDX-License-Identifier: MIT OR Apache-2.0

//! The unit of a run: it is repeated, interleaved and fails as a whole.

use fclab_lab::Engine;
use fclab_results::{
    DEFAULT_ROUNDS, DEFAULT_VARIANT, ENOUGH_BOOTS, Measurement, Noise, engine, unit,
};

use crate::Settings;
use crate::context::Context;
use crate::error::Result;
use crate::worker::Mode;

/// The variant of the kernel that has no fastcall code.
pub const STOCK: &str = "stock";

/// The processes that share a host's step. Times differ more between processes than within one.
const HOST_PROCESSES: u32 = 5;

/// How to boot a guest, beyond what the user asked for.
#[derive(Clone)]
pub struct Boot {
    pub mode: Mode,
    /// `default`, [`STOCK`], or else kernel arguments.
    pub variant: String,
    /// Kernel arguments that make no variant of their own.
    pub append: &'static str,
    /// For times, in place of the user's.
    pub engine: Option<Engine>,
}

impl Boot {
    pub fn new(mode: Mode, variant: &str) -> Self {
        Self { mode, variant: variant.into(), append: "", engine: None }
    }

    /// Each variant, counted and timed.
    pub fn each<'a>(variants: &'a [&str]) -> impl Iterator<Item = Self> + 'a {
        let modes = [Mode::Count, Mode::Time].into_iter();
        modes.flat_map(move |mode| variants.iter().map(move |variant| Self::new(mode, variant)))
    }
}

/// The arguments of one worker process.
pub type Task = Vec<String>;

/// One task for each text, whose words are its arguments.
pub fn tasks(texts: &[&str]) -> Vec<Task> {
    texts.iter().map(|text| text.split_whitespace().map(Into::into).collect()).collect()
}

type Action = Box<dyn Fn(&mut Context<'_>) -> Result>;

pub struct Step {
    /// For progress and for errors.
    pub label: String,
    pub mode: Mode,
    pub variant: String,
    /// Whether no guest takes part.
    pub is_on_host: bool,
    /// That of its noisiest count, if it counts.
    pub count_noise: Noise,
    pub action: Action,
}

impl Step {
    /// A step that does as it pleases, and is left out under `--icount`.
    pub fn new(label: &str, action: impl Fn(&mut Context<'_>) -> Result + 'static) -> Self {
        let (label, variant, action) = (label.into(), DEFAULT_VARIANT.into(), Box::new(action));
        Self {
            label,
            mode: Mode::Time,
            variant,
            is_on_host: false,
            count_noise: Noise::Slight,
            action,
        }
    }

    /// Boots a guest, and runs the tasks in it.
    pub fn in_guest(boot: Boot, tasks: Vec<Task>) -> Self {
        let (mode, variant) = (boot.mode, boot.variant.clone());
        let what = if mode == Mode::Count { "counts" } else { "times" };
        let label = format!("{what}, {variant} {}", boot.append);
        let step = Self::new(label.trim_end(), move |context| {
            let vm = context.boot(&context.options(&boot)?)?;
            context.work_in(&vm, mode, &tasks)
        });
        Self { mode, variant, ..step }
    }

    /// Times the tasks on the host.
    pub fn on_host(tasks: Vec<Task>) -> Self {
        let step = Self::new("times on the host", move |context| context.work_on_host(&tasks));
        Self { is_on_host: true, ..step }
    }

    /// How often to take it. `takes_turns` is whether another kernel takes it too.
    pub fn repetitions(&self, settings: &Settings, takes_turns: bool) -> u32 {
        let is_emulated = settings.vm.engine.is_some_and(Engine::is_emulated);
        let needed = match (self.mode, self.count_noise) {
            (Mode::Count, Noise::Slight) => 1,
            (Mode::Time, _) if is_emulated => 1,
            _ if takes_turns => DEFAULT_ROUNDS,
            (Mode::Count, Noise::Guest) if settings.earlier.is_empty() => ENOUGH_BOOTS,
            _ => 1,
        };
        settings.boots.unwrap_or(needed).max(if self.is_on_host { HOST_PROCESSES } else { 1 })
    }

    /// Whether it is the kind of step that gave `result`, a result of its suite.
    pub fn gives(&self, result: &Measurement) -> bool {
        let is_of_guest = result.engine != engine::HOST;
        // A guest's ratio comes with the results that it is made of.
        !(is_of_guest && result.unit == unit::RATIO)
            && result.variant == self.variant
            && is_of_guest != self.is_on_host
            && (result.unit == unit::INSTRUCTIONS) == (self.mode == Mode::Count)
    }

    pub fn is_wanted(&self, settings: &Settings) -> bool {
        let is_measured = match self.mode {
            Mode::Count => settings.counts,
            Mode::Time => settings.times,
        };
        is_measured && (self.variant != STOCK || settings.stock)
    }
}
