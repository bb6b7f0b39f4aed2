// SPDX-License-Identifier: MIT OR Apache-2.0

//! `vmm/faults`: what an injected fault costs, beside the boot that it would take to start afresh.

use fclab_results::{Target, unit};
use serde::Deserialize;

use crate::catalog::Part;
use crate::context::Context;
use crate::error::{Doing, Result};
use crate::process;
use crate::settings::USUAL_KPTI;
use crate::step::Step;

pub const PART: Part = Part {
    path: "vmm/faults",
    about: "a fault that the guest survives, beside a boot",
    is_slow: true,
    steps: |_| vec![Step::new("campaign", campaign)],
    applies: |option| option == "--kernel",
    judge: |judge| {
        let operands = ["faults/survived", "faults/boot"];
        judge.ratio("faults/survived-to-boot", operands, unit::NS, Target::AtMost(0.2));
    },
    ..Part::PLAIN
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

/// The campaign's hangs cause the boots, so both are spread over the same time.
fn campaign(context: &mut Context<'_>) -> Result {
    let engine = context.vmm_engine().name();
    let count = if context.settings.quick { "12" } else { "102" };
    let mut inject = process::fclab()?;
    inject.args(["inject", "--json", "--engine", engine, "--campaign", count, "-a", USUAL_KPTI]);
    if let Some(kernel) = &context.settings.vm.kernel {
        inject.arg("--kernel").arg(kernel);
    }
    let (json, _) = process::timed(&mut inject)?;
    let report: Report = serde_json::from_slice(&json).doing("read the report")?;

    let is_survived =
        |it: &&Injection| !["guest-crashed", "guest-hung", "not-delivered"].contains(&&*it.outcome);
    let faults = report.injections.iter().filter(is_survived).map(|it| it.time_ms * NS_PER_MS);
    context.record("faults/survived", engine, unit::NS, faults.collect())?;
    let boots = report.boot_times_ms.iter().map(|time| time * NS_PER_MS);
    context.record("faults/boot", engine, unit::NS, boots.collect()).map(drop)
}
