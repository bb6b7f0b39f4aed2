// SPDX-License-Identifier: MIT OR Apache-2.0

//! Counts or times a subject, whichever the worker was asked to.

use std::env;
use std::time::Duration;

use criterion::{Criterion, SamplingMode};
use fclab_protocol::bench::{Report, Request, Samples};
use tempfile::TempDir;

use crate::call::Call;
use crate::clock::{Clock, children_cpu_ns, cpu_ns};
use crate::error::{Doing, Result};

/// The samples of a count. Each is the least of several runs.
const COUNT_SAMPLES: usize = 5;
/// How many instructions the runs for one sample may take together, and how many they may be.
const COUNT_BUDGET: u64 = 4 << 20;
const COUNT_RUNS: [u64; 2] = [2, 64];

/// Half of a timer tick. Every run of a longer call may have an interrupt in it.
const EXACT_BELOW: f64 = 2e6;

/// Names the folder for criterion's estimates. A worker that is given none makes one.
const CRITERION_HOME: &str = "CRITERION_HOME";

pub struct Meter {
    pub is_counting: bool,
    pub is_quick: bool,
    /// Whether somebody waits for the times, which then get a third as long.
    pub is_awaited: bool,
    pub report: Report,
    clock: Clock,
    /// Criterion insists on writing its estimates somewhere.
    _scratch: Option<TempDir>,
}

impl Meter {
    pub fn new(&Request { is_counting, is_quick, .. }: &Request) -> Result<Self> {
        let make = || tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir());
        let needs_folder = !is_counting && env::var_os(CRITERION_HOME).is_none();
        let scratch = needs_folder.then(make).transpose().doing("make a temporary folder")?;
        if let Some(folder) = &scratch {
            // SAFETY: a worker has no other thread yet. Without this, criterion would run cargo.
            unsafe { env::set_var(CRITERION_HOME, folder.path()) };
        }
        let clock = Clock::new(is_counting);
        let (is_awaited, report) = (false, Report::default());
        Ok(Self { is_counting, is_quick, is_awaited, report, clock, _scratch: scratch })
    }

    /// Measures a call that must give `expected`. Its count is of all that follows from the calling
    /// instruction, and repeats exactly.
    pub fn call(&mut self, name: &str, call: Call, expected: u64) -> Result<&mut Samples> {
        let got = call.repeat(1);
        if got != expected {
            let (got, expected) = (got.cast_signed(), expected.cast_signed());
            return Err(format!("{name} gave {got}, not {expected}").into());
        }
        self.any_call(name, call)
    }

    /// The same, whatever the call gives.
    pub fn any_call(&mut self, name: &str, call: Call) -> Result<&mut Samples> {
        let (is_counting, clock) = (self.is_counting, self.clock);
        let result = self.measure(name, |times| {
            Ok(if is_counting { call.ticks() } else { clock.span(|| call.repeat(times)).1 })
        })?;
        result.is_exact = is_counting && result.samples.iter().all(|&count| count < EXACT_BELOW);
        Ok(result)
    }

    /// Measures all of `work`.
    pub fn iter(&mut self, name: &str, mut work: impl FnMut() -> Result) -> Result<&mut Samples> {
        let clock = self.clock;
        self.measure(name, |times| {
            let (outcome, cost) = clock.span(|| (0..times).try_for_each(|_| work()));
            outcome.map(|()| cost)
        })
    }

    /// The same for work that repeats itself as often as it is told.
    pub fn iter_batch(&mut self, name: &str, mut work: impl FnMut(u64) -> Result) -> Result {
        let clock = self.clock;
        let batch = |times| {
            let (outcome, cost) = clock.span(|| work(times));
            outcome.map(|()| cost)
        };
        self.measure(name, batch).map(drop)
    }

    /// As [`Self::iter`], for work that sleeps, which moves the TSC but takes no instruction.
    pub fn iter_sleeping(
        &mut self,
        name: &str,
        mut work: impl FnMut() -> Result,
    ) -> Result<&mut Samples> {
        if !self.is_counting {
            return self.iter(name, work);
        }
        self.iter_custom(name, |_| {
            let (first, second) = (cpu_ns(), cpu_ns());
            work().map(|()| (cpu_ns() - second).saturating_sub(second - first))
        })
    }

    /// The same for work that sleeps until a device answers. Which path the kernel takes, and whom
    /// it bills for the interrupt, depends on how soon the host lets that happen.
    pub fn iter_blocking(&mut self, name: &str, work: impl FnMut() -> Result) -> Result {
        self.iter_sleeping(name, work).map(|result| result.has_host_noise = Some(true))
    }

    /// As [`Self::iter_sleeping`], for work that runs other programs and waits for their end. It
    /// is too long for any run to be free of interrupts, so each sample of a count is one run.
    pub fn iter_program(
        &mut self,
        name: &str,
        mut work: impl FnMut() -> Result,
    ) -> Result<&mut Samples> {
        if !self.is_counting {
            return self.iter(name, work);
        }
        let total = || cpu_ns() + children_cpu_ns();
        let samples = (0..COUNT_SAMPLES).map(|_| {
            let before = total();
            work().map(|()| (total() - before) as f64)
        });
        let samples = samples.collect::<Result<_>>().map_err(|error| format!("{name}: {error}"))?;
        let result = self.record(name, "instructions", samples);
        result.has_host_noise = Some(false);
        Ok(result)
    }

    /// Measures work that needs setting up or clearing away. It gives the cost of the rest.
    pub fn iter_custom(
        &mut self,
        name: &str,
        mut work: impl FnMut(Clock) -> Result<u64>,
    ) -> Result<&mut Samples> {
        let clock = self.clock;
        self.measure(name, |times| (0..times).map(|_| work(clock)).sum())
    }

    /// Takes a ratio of times. `turn` runs each side briefly, so that all meet the same noise. A
    /// sample is the median of several turns.
    pub fn ratio(
        &mut self,
        name: &str,
        mut turn: impl FnMut() -> Result<f64>,
    ) -> Result<&mut Samples> {
        let mut ratios = Vec::new();
        let times = self.time(&mut |times| {
            let (turns, cost) =
                self.clock.span(|| (0..times).map(|_| turn()).collect::<Result<Vec<_>>>());
            let mut turns = turns?;
            turns.sort_by(f64::total_cmp);
            ratios.push(turns[turns.len() / 2].midpoint(turns[(turns.len() - 1) / 2]));
            Ok(cost)
        });
        let samples = times.map_err(|error| format!("{name}: {error}"))?.len();
        Ok(self.record(name, "ratio", ratios.split_off(ratios.len().saturating_sub(samples))))
    }

    /// Reports samples that were taken in some other way.
    pub fn record(&mut self, name: &str, unit: &str, samples: Vec<f64>) -> &mut Samples {
        let results = &mut self.report.results;
        results.push(Samples {
            name: name.into(),
            unit: unit.into(),
            samples,
            ..Samples::default()
        });
        results.last_mut().expect("one was just added")
    }

    /// Says what is left out, and why.
    pub fn omit(&mut self, what: String) {
        self.report.omissions.push(what);
    }

    /// `routine` does the work that many times, and gives the cost of all.
    fn measure(
        &mut self,
        name: &str,
        mut routine: impl FnMut(u64) -> Result<u64>,
    ) -> Result<&mut Samples> {
        let is_timed = !self.is_counting;
        let samples = if is_timed { self.time(&mut routine) } else { count(&mut routine) };
        let samples = samples.map_err(|error| format!("{name}: {error}"))?;
        let result = self.record(name, if is_timed { "ns" } else { "instructions" }, samples);
        result.has_host_noise = Some(is_timed);
        Ok(result)
    }

    /// Criterion warms up, and chooses how often to repeat. The samples are its last calls.
    fn time(&self, routine: &mut dyn FnMut(u64) -> Result<u64>) -> Result<Vec<f64>> {
        routine(1)?;
        let (samples, warm_up, span) = match (self.is_quick, self.is_awaited) {
            (true, _) => (10, 10, 40),
            (false, true) => (10, 30, 130),
            (false, false) => (30, 100, 400),
        };
        let mut criterion = Criterion::default()
            .without_plots()
            .sample_size(samples)
            .warm_up_time(Duration::from_millis(warm_up))
            .measurement_time(Duration::from_millis(span))
            .nresamples(1001);
        let (mut taken, mut failure) = (Vec::new(), None);
        let mut group = criterion.benchmark_group("fclab");
        group.sampling_mode(SamplingMode::Flat);
        group.bench_function(self.report.results.len().to_string(), |bencher| {
            bencher.iter_custom(|times| {
                // Criterion cannot be stopped, but a long time makes it ask for little more.
                let outcome = failure.is_none().then(|| routine(times));
                let cost = outcome.and_then(|it| it.map_err(|error| failure = Some(error)).ok());
                taken.extend(cost.map(|cost| cost as f64 / times as f64));
                cost.map_or(Duration::from_secs(1), |cost| Duration::from_nanos(cost.max(1)))
            });
        });
        group.finish();
        failure.map_or_else(|| Ok(taken.split_off(taken.len().saturating_sub(samples))), Err)
    }
}

/// The least of several runs has no interrupt in it, and none of an allocator's slow paths.
fn count(routine: &mut dyn FnMut(u64) -> Result<u64>) -> Result<Vec<f64>> {
    routine(1)?;
    let runs = (COUNT_BUDGET / routine(1)?.next_power_of_two()).clamp(COUNT_RUNS[0], COUNT_RUNS[1]);
    let mut least = || (0..runs).try_fold(u64::MAX, |least, _| routine(1).map(|it| least.min(it)));
    (0..COUNT_SAMPLES).map(|_| least().map(|count| count as f64)).collect()
}
