// SPDX-License-Identifier: MIT OR Apache-2.0

//! `vmm/trace`: the exits for each traced call, and whether the tracer's memory grows.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::time::Instant;

use fastcall::abi;
use fclab_lab::Vm;
use fclab_results::{Target, unit};
use rustix::process::{Pid, Signal, kill_process};

use super::providers::Examples;
use crate::catalog::Part;
use crate::context::Context;
use crate::error::{Doing, Error, Result};
use crate::leftovers::Scratch;
use crate::process::{self, peak_bytes};
use crate::step::{Step, tasks};
use crate::worker::{Meter, Mode, unknown_task};

pub const PART: Part = Part {
    path: "vmm/trace",
    about: "exits for each traced call, and the tracer's memory after 1,000 and 11,000 calls",
    is_slow: true,
    steps: |_| vec![Step::new("exits and memory", step)],
    work,
    ..Part::PLAIN
};

const FEW: u32 = 1000;
const MANY: u32 = 10_000;

fn work(_: &mut Meter, task: &[&str]) -> Result {
    let count =
        task.first().and_then(|count| count.parse().ok()).ok_or_else(|| unknown_task(task))?;
    Examples::open()?.register(abi::FASTCALL_EXAMPLES_STACK)?.call([1, 0])?.repeat(count);
    Ok(())
}

fn step(context: &mut Context<'_>) -> Result {
    let vm = context.boot(&context.vmm_options()?)?;
    // Starting the worker costs the same each time, give or take some dozens of exits.
    let for_each_call = |few: f64, many: f64| (many - few).max(0.0) / f64::from(MANY - FEW);
    exits(context, &vm, 1)?;
    let untraced = for_each_call(exits(context, &vm, FEW)?, exits(context, &vm, MANY)?);

    let folder = Scratch::new()?;
    let records = folder.path().join("trace.json");
    let mut tracer = process::fclab()?;
    tracer.args(["trace", "--json", "--attach", &vm.info().name, "-o"]).arg(&records);
    let mut tracer = Tracer(tracer.stderr(Stdio::piped()).spawn().doing("start the tracer")?);
    let mut said = tracer.0.stderr.take().map(BufReader::new).into_iter().flat_map(BufRead::lines);
    let first = said.next().transpose().doing("hear the tracer")?.unwrap_or_default();
    if !first.contains("tracing") {
        return Err(Error::Measure(format!("the tracer failed: {first}")));
    }

    // This process owns the VM. Its peak must not be that of an earlier step.
    fs::write("/proc/self/clear_refs", "5").doing("reset the peak of memory")?;
    let pids = [tracer.0.id(), std::process::id()];
    let few = exits(context, &vm, FEW)?;
    let (before, started) = (pids.map(peak_bytes), Instant::now());
    let many = exits(context, &vm, MANY)?;
    let time = started.elapsed().as_nanos() as f64 / f64::from(MANY);
    let mut growth = Vec::new();
    for (pid, before) in pids.into_iter().zip(before) {
        growth.push(peak_bytes(pid)? / before?);
    }
    kill_process(Pid::from_child(&tracer.0), Signal::INT).doing("stop the tracer")?;
    tracer.0.wait().doing("wait for the tracer")?;
    let recorded = fs::read_to_string(&records).doing("read the trace")?.lines().count();

    let engine = vm.info().engine.name();
    context.record("trace/call", engine, unit::NS, vec![time])?;
    for (name, unit, value, limit) in [
        ("exits/untraced", unit::RATIO, untraced, 0.1),
        ("exits/traced", unit::RATIO, for_each_call(few, many), 4.0),
        ("growth/tracer", unit::RATIO, growth[0], 1.05),
        ("growth/owner", unit::RATIO, growth[1], 1.05),
        ("miscounted", unit::COUNT, (recorded as f64 - f64::from(FEW + MANY)).abs(), 0.0),
    ] {
        let result = context.record(&format!("trace/{name}"), engine, unit, vec![value])?;
        (result.emulated, result.target) = (false, Some(Target::AtMost(limit)));
    }
    Ok(())
}

/// How often the guest leaves for the VMM while a worker makes that many calls.
fn exits(context: &mut Context<'_>, vm: &Vm, calls: u32) -> Result<f64> {
    let so_far = || vm.connect()?.exits().map_err(|error| Error::Measure(error.to_string()));
    let before = so_far()?;
    context.work_in(vm, Mode::Time, &tasks(&[&calls.to_string()]))?;
    Ok(so_far()?.saturating_sub(before) as f64)
}

struct Tracer(Child);

impl Drop for Tracer {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
