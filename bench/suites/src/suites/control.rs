// SPDX-License-Identifier: MIT OR Apache-2.0

//! `control`: what it costs to get and lose a fastcall, and what fastcalls cost everything else.

use fclab_protocol::bench::Task;
use fclab_results::{DEFAULT_VARIANT, Target, unit};

use super::{Boot, Mode, Part, STOCK, Step, Targets};

pub const PART: Part = Part {
    path: "control",
    about: "register and remove; fork, vfork and getppid with fastcalls off, unused and in use",
    steps: |_| Boot::each(&[DEFAULT_VARIANT, "pti=on", STOCK]).flat_map(steps).collect(),
    targets,
    ..Part::DEFAULT
};

/// Each fork has a process of its own, so that all copy the same address space.
fn steps(boot: Boot) -> Vec<Step> {
    let fork = |case: &str, fastcalls| Task::Fork { case: case.into(), fastcalls };
    let getppid = |state| Task::Getppid { name: format!("getppid/{state}") };
    let off = vec![fork("off", 0), getppid("off")];
    if boot.variant == STOCK {
        return vec![Step::in_guest(boot, off)];
    }
    if boot.mode == Mode::Time && boot.variant != DEFAULT_VARIANT {
        return Vec::new();
    }
    let on = vec![
        fork("0", 0),
        fork("100", 100),
        fork("100-shared", 100),
        getppid("on"),
        Task::Register,
    ];
    let without = Boot { append: "fastcall=off", ..boot.clone() };
    vec![Step::in_guest(boot, on), Step::in_guest(without, off)]
}

fn targets(targets: &mut Targets<'_>) {
    let count = unit::INSTRUCTIONS;
    let hook = Target::AtMost(if targets.arch.is_native() { 2.0 } else { 10.0 });
    targets.excess("overhead/getppid", ["getppid/on", "getppid/off"], count, hook);
    targets.ratio("overhead/fork/0", ["fork/0", "fork/off"], count, Target::AtMost(1.01));
    targets.ratio("overhead/fork/100", ["fork/100", "fork/off"], count, Target::AtMost(1.03));
    // This is a share of what the worker costs to fork. On arm64 it is static, and costs half.
    if targets.arch.is_native() {
        let shared = ["fork/100-shared", "fork/0"];
        targets.ratio("overhead/fork/100-shared", shared, count, Target::AtMost(1.2));
    }
}
