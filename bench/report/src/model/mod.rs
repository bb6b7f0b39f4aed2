// SPDX-License-Identifier: MIT OR Apache-2.0
//! The two cost models: when a fastcall pays, and what an interface costs an I/O workload.
//!
//! ```
//! use fclab_report::model::{Inputs, Model};
//!
//! let mut inputs = Inputs::default();
//! inputs.fastcall_ns = Some(30.0);
//! inputs.syscall_ns = Some(300.0);
//! assert!(Model::new(&inputs, None)?.document().text().contains("570 ns to 5,700 ns"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod blocks;
mod io;
mod own;
mod window;

use fclab_results::{DEFAULT_VARIANT, Results, unit};
use serde::Serialize;

use crate::document::{Block, Document, Tone};
use crate::series::{Run, Series};
use blocks::Sweep;
use io::{Interface, Io};
use own::{Own, Work};
use window::Window;

/// The fastcall paper's example: a Core i7-4790 with KPTI.
const PUBLISHED_NS: [f64; 2] = [24.0, 355.0];
/// The I/O paper's example: two system calls of 500 ns.
const PUBLISHED_EPSILON_NS: f64 = 1000.0;

/// The models' parameters, none of them negative. The defaults are the papers' examples.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Inputs {
    /// The overhead of a fastcall, in place of the measured or published one.
    pub fastcall_ns: Option<f64>,
    /// The same for a system call.
    pub syscall_ns: Option<f64>,
    /// A user's benchmark whose iteration is one fastcall, in place of the one with that word in its name.
    pub fastcall_result: Option<String>,
    /// The same for a system call.
    pub syscall_result: Option<String>,
    /// The variant whose results to use.
    pub variant: String,
    /// The share of the total below which an overhead is negligible, between 0 and 1.
    pub share: f64,
    /// The size of one I/O.
    pub block_bytes: f64,
    /// The link's bandwidth, which is one over its gap per byte.
    pub bytes_per_second: f64,
    /// The application's time for each I/O.
    pub application_ns: f64,
    /// The host's overhead for each I/O with kernel bypass. Each value is one case.
    pub overheads_ns: Vec<f64>,
    /// What an interface spends on parameters and policy for each I/O, beyond its two crossings.
    pub checks_ns: f64,
    /// All that an interface adds to each I/O, in place of what the crossings and checks give.
    pub epsilon_ns: Option<f64>,
}

impl Default for Inputs {
    fn default() -> Self {
        Self {
            fastcall_ns: None,
            syscall_ns: None,
            fastcall_result: None,
            syscall_result: None,
            variant: DEFAULT_VARIANT.into(),
            share: 0.05,
            block_bytes: 4096.0,
            bytes_per_second: 250e6,
            application_ns: 0.0,
            overheads_ns: vec![19_000.0, 99_000.0],
            checks_ns: 0.0,
            epsilon_ns: None,
        }
    }
}

/// Why there is no model.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The results lack what the model needs.
    #[error(
        "the results have no count or real time of an empty fastcall and system call under the \
         variant {0:?}; run `fclab bench run calls`, give your own benchmarks `iterations`, choose \
         another --variant, or give --fastcall and --syscall instead"
    )]
    NoCalls(String),
    /// The benchmarks that were named are not there. It has the names of those that are.
    #[error(
        "--fastcall-result and --syscall-result must lead to two benchmarks of one suite, each with a \
         count or a real time for one iteration; the results have {0}"
    )]
    NoPair(String),
}

/// Both models, worked out. It serializes as the body of `fclab model --json`.
#[derive(Serialize)]
pub struct Model {
    windows: Vec<Window>,
    work: Vec<Work>,
    io: Io,
    block_sweeps: Vec<Sweep>,
    frame_sweeps: Vec<Sweep>,
    /// Whether the I/O model had to fall back on published times although there were results.
    #[serde(skip)]
    lacks_times: bool,
}

fn measured(series: &[Series], variant: &str, share: f64) -> Vec<Window> {
    let usable =
        series.iter().filter(|it| it.suite == "calls" && it.is_cost() && !it.is_emulated());
    let windows = usable.filter_map(|series| {
        let cost = |name| Some(series.get(name, variant)?.median).filter(|&cost| cost > 0.0);
        let costs = [cost("noop/fastcall")?, cost("noop/syscall")?];
        Some(Window::new(format!("{}, {variant}", series.label()), series.unit, costs, share))
    });
    windows.collect()
}

fn published(share: f64) -> Window {
    Window::new("published: Core i7-4790, KPTI on".into(), unit::NS, PUBLISHED_NS, share)
}

impl Model {
    /// Takes each overhead from the inputs, else from the results, else from the papers. Emulated
    /// times are only ever set beside what is predicted from them.
    pub fn new(inputs: &Inputs, results: Option<&Results>) -> Result<Self, Error> {
        let series = Series::of(results.map(|results| Run::new("", results)).as_slice());
        let function = results.and_then(|it| it.function.as_ref());
        let Own { mut windows, mut work } = Own::new(&series, function, inputs)?;
        windows.extend(measured(&series, &inputs.variant, inputs.share));
        let block_sweeps: Vec<_> =
            series.iter().filter_map(|series| Sweep::of_blocks(series, &inputs.variant)).collect();
        let frame_sweeps: Vec<_> =
            series.iter().flat_map(|series| Sweep::of_frames(series, &inputs.variant)).collect();
        let has_sweeps = !(block_sweeps.is_empty() && frame_sweeps.is_empty());
        if results.is_some() && windows.is_empty() && work.is_empty() && !has_sweeps {
            return Err(Error::NoCalls(inputs.variant.clone()));
        }
        let real = windows.iter().position(|window| window.unit == unit::NS);
        let given = [inputs.fastcall_ns, inputs.syscall_ns];
        let is_published = real.is_none() && given == [None; 2];
        let mut timed = real.map_or_else(|| published(inputs.share), |at| windows.remove(at));
        if given != [None; 2] {
            let source = match given {
                [Some(_), Some(_)] => "as given".into(),
                [Some(_), _] => format!("fastcall as given; syscall: {}", timed.source),
                _ => format!("syscall as given; fastcall: {}", timed.source),
            };
            let costs = [given[0].unwrap_or(timed.fastcall), given[1].unwrap_or(timed.syscall)];
            timed = Window::new(source, unit::NS, costs, inputs.share);
        }

        let crossed = |name, ns: f64| Interface { name, epsilon_ns: 2.0 * ns + inputs.checks_ns };
        let mut interfaces =
            vec![crossed("fastcall", timed.fastcall), crossed("syscall", timed.syscall)];
        if let Some(epsilon_ns) = inputs.epsilon_ns {
            interfaces = vec![Interface { name: "as given", epsilon_ns }];
        } else if is_published {
            let epsilon_ns = PUBLISHED_EPSILON_NS + inputs.checks_ns;
            interfaces.push(Interface { name: "syscall, Pentium III", epsilon_ns });
        }
        work.iter_mut().for_each(|it| it.place_in([&timed].into_iter().chain(&windows)));
        windows.push(timed);
        let lacks_times = is_published && results.is_some() && inputs.epsilon_ns.is_none();
        Ok(Self {
            windows,
            work,
            io: Io::new(inputs, interfaces),
            block_sweeps,
            frame_sweeps,
            lacks_times,
        })
    }

    /// Both models as tables and plots.
    pub fn document(&self) -> Document {
        let mut blocks = vec![Block::Heading("When a fastcall pays off".into())];
        blocks.extend(window::blocks(&self.windows));
        blocks.extend(own::blocks(&self.work));
        blocks.push(Block::Heading("I/O throughput lost to an interface".into()));
        if self.lacks_times {
            let text = "The results have no times from hardware, so this uses the published ones.";
            blocks.push(Block::Alert(Tone::Warning, text.into()));
        }
        blocks.extend(self.io.blocks());
        blocks.extend(blocks::blocks(&self.block_sweeps));
        blocks.extend(blocks::frames(&self.frame_sweeps));
        let subtitle =
            "Computed from the overheads below. Measured figures are marked as measured.".into();
        Document { title: "Cost models".into(), subtitle, blocks }
    }
}

/// The first model as a section of the report, if the results have what it needs.
pub(crate) fn of_results(series: &[Series]) -> Block {
    let share = Inputs::default().share;
    let mut windows = measured(series, "pti=on", share);
    if windows.is_empty() {
        windows = measured(series, DEFAULT_VARIANT, share);
    }
    let mut blocks = Vec::new();
    if !windows.is_empty() {
        windows.push(published(share));
        blocks.push(Block::Heading("When a fastcall pays off".into()));
        blocks.extend(window::blocks(&windows));
    }
    Block::PageOnly(blocks)
}

/// Values from `low` to `high` in equal ratios, for a smooth curve.
fn sweep(low: f64, high: f64) -> impl Iterator<Item = f64> {
    (0..=80).map(move |step| low * (high / low).powf(f64::from(step) / 80.0))
}
