// SPDX-License-Identifier: MIT OR Apache-2.0

//! `vmm/faults`: how fast a campaign is, with resets, with `--cold`, and in the first release.

use std::process::Command;

use fclab_results::{Target, unit};
use serde::Deserialize;

use super::{Context, IoContext, Part, Result, Step};
use crate::process;

pub const PART: Part = Part {
    path: "vmm/faults",
    about: "a campaign, beside a boot, the same campaign with --cold, and the first release",
    is_slow: true,
    steps: |_| vec![Step::new("campaign", step)],
    applies: |option| option == "--kernel",
    targets: |targets| {
        let operands = ["faults/survived", "faults/boot"];
        targets.ratio("faults/survived-to-boot", operands, unit::NS, Target::AtMost(0.2));
        let operands = ["faults/each-first", "faults/each"];
        targets.ratio("faults/speed-up", operands, unit::NS, Target::AtLeast(3.0));
        targets.set("faults/unlike-cold", unit::COUNT, Target::AtMost(0.0));
    },
};

const NS_PER_MS: f64 = 1e6;

#[derive(Deserialize)]
struct Report {
    boot_times_ms: Vec<f64>,
    injections: Vec<Injection>,
}

#[derive(Deserialize)]
struct Injection {
    outcome: String,
    time_ms: f64,
}

/// The three take turns with each seed, so that a change in the host's load hits all.
fn step(context: &mut Context<'_>) -> Result {
    let (engine, settings) = (context.vmm_engine(), context.settings);
    let kernel = settings.vm.kernel.as_deref();
    for seed in if settings.quick { 1..=1 } else { 1..=3 } {
        let warm = campaign(context, "", context.warm_fclab("inject", engine, kernel), seed)?;
        let cold = campaign(context, "-cold", context.fclab("inject", engine, kernel), seed)?;
        if let Some(first) = context.first_release("faults", "inject", engine) {
            campaign(context, "-first", first, seed)?;
        }

        let is_survived = |it: &&Injection| {
            !["guest-crashed", "guest-hung", "not-delivered"].contains(&&*it.outcome)
        };
        let faults = warm.injections.iter().filter(is_survived).map(|it| it.time_ms * NS_PER_MS);
        context.record("faults/survived", engine.name(), unit::NS, faults)?;
        let boots = cold.boot_times_ms.iter().map(|time| time * NS_PER_MS);
        context.record("faults/boot", engine.name(), unit::NS, boots)?;
        let pairs = warm.injections.iter().zip(&cold.injections);
        let unlike = pairs.filter(|(warm, cold)| warm.outcome != cold.outcome).count();
        context.record("faults/unlike-cold", engine.name(), unit::COUNT, [unlike as f64])?;
    }
    Ok(())
}

/// Records the whole command's time for each fault.
fn campaign(
    context: &mut Context<'_>,
    suffix: &str,
    mut inject: Command,
    seed: u32,
) -> Result<Report> {
    let count = if context.settings.quick { "12" } else { "68" };
    inject.args(["--json", "--campaign", count, "--seed", &seed.to_string()]);
    let (json, time) = process::timed(&mut inject)?;
    let report: Report = serde_json::from_slice(&json).doing("read the report")?;
    let (name, each) = (format!("faults/each{suffix}"), time / report.injections.len() as f64);
    context.record(&name, context.vmm_engine().name(), unit::NS, [each])?;
    Ok(report)
}
