// SPDX-License-Identifier: MIT OR Apache-2.0

//! `vmm/fuzz`: the fuzzer's calls beside those of a plain loop, and whether its memory grows.

use std::fs;
use std::time::{Duration, Instant};

use fclab_campaign::search::{Search, SearchObserver, SearchOptions, SearchReport, Tool};
use fclab_lab::GuestCommand;
use fclab_protocol::bench::{Request, Task};
use fclab_results::{Target, unit};

use super::{Context, Error, IoContext, Mode, Part, Result, Step};
use crate::process::peak_bytes;
use crate::worker::{self, WORKER};

pub const PART: Part = Part {
    path: "vmm/fuzz",
    about: "the fuzzer's calls a second, beside a plain loop, and its memory over a run",
    is_slow: true,
    steps: |_| vec![Step::new("speed and memory", step)],
    applies: |option| option == "--kernel",
    targets: |targets| {
        let operands = ["fuzz/plain-call", "fuzz/call"];
        targets.ratio("fuzz/against-loop", operands, unit::NS, Target::AtLeast(0.1));
    },
};

const LOOP_CALLS: u32 = 5_000_000;

/// Notes this process's peak of memory once a quarter of the time has passed.
struct EarlyPeak {
    due: Duration,
    bytes: Option<Result<f64>>,
}

impl SearchObserver for EarlyPeak {
    fn progress(&mut self, report: &SearchReport) {
        if report.time_ms >= self.due.as_millis() {
            self.bytes.get_or_insert_with(|| peak_bytes(std::process::id()));
        }
    }
}

/// The two take turns, so that a change in the host's load hits both.
fn step(context: &mut Context<'_>) -> Result {
    let (rounds, seconds) = if context.settings.quick { (1, 4) } else { (3, 20) };
    for _ in 0..rounds {
        plain_loop(context)?;
        fuzz(context, Duration::from_secs(seconds))?;
    }
    Ok(())
}

fn plain_loop(context: &mut Context<'_>) -> Result {
    let vm = worker::boot(context.vmm_options()?)?;
    let mut time = |count| {
        let started = Instant::now();
        context
            .work_in(&vm, Mode::Time, &[Task::MakeFastcalls { count }])
            .map(|()| started.elapsed())
    };
    let (_, start, all) = (time(1)?, time(1)?, time(LOOP_CALLS)?);
    let each = all.saturating_sub(start).as_nanos() as f64 / f64::from(LOOP_CALLS);
    context.record("fuzz/plain-call", vm.info().engine.name(), unit::NS, [each]).map(drop)
}

fn fuzz(context: &mut Context<'_>, time: Duration) -> Result {
    let request =
        Request { task: Task::MakeFastcalls { count: 1 }, is_counting: false, is_quick: true };
    let command = GuestCommand::program(&WORKER, [worker::argument(&request)]);
    let (mut guest, mut options) = (context.vmm_options()?, SearchOptions::new(Tool::Fuzz));
    guest.programs.push(&WORKER);
    options.time = Some(time);
    let failed = |error: fclab_campaign::Error| Error::Measure(error.to_string());
    let mut search = Search::new(guest, command, &[], options).map_err(failed)?;

    // The peak must not be that of an earlier step.
    fs::write("/proc/self/clear_refs", "5").doing("reset the peak of memory")?;
    let mut early = EarlyPeak { due: time / 4, bytes: None };
    search.run(&mut early, &|| false).map_err(failed)?;
    let (report, nothing) =
        (search.report(), || Error::Measure("the fuzzer has made no call".into()));
    let rate = report
        .fuzz
        .as_ref()
        .map(|it| it.calls_per_second)
        .filter(|&it| it > 0)
        .ok_or_else(nothing)?;
    let growth = peak_bytes(std::process::id())? / early.bytes.ok_or_else(nothing)??;

    let engine = report.engine.name();
    context.record("fuzz/call", engine, unit::NS, [1e9 / rate as f64])?;
    let result = context.record("fuzz/growth", engine, unit::RATIO, [growth])?;
    (result.emulated, result.target) = (false, Some(Target::AtMost(1.05)));
    Ok(())
}
