// SPDX-License-Identifier: MIT OR Apache-2.0

//! `isolation`: one function behind each kind of isolation boundary, what a virtine's call is made
//! of, and the applications of the virtines paper.

use fclab_lab::Engine;
use fclab_protocol::bench::Task;
use fclab_results::{DEFAULT_VARIANT, Target, unit};
use virtine_apps::measure;

use super::{Boot, Mode, Part, Settings, Step, Targets};

pub const WORK: Part = Part {
    path: "isolation/work",
    about: "one function natively, as a fastcall, a system call, a virtine, a thread and a process",
    steps,
    ..Part::DEFAULT
};

pub const VIRTINE: Part = Part {
    path: "isolation/virtine",
    about: "a virtine's call, reset and scaling, against a bare KVM_RUN",
    steps: |_| {
        let counts =
            Step::in_guest(Boot::new(Mode::Count, DEFAULT_VARIANT), vec![Task::VirtineCalls]);
        vec![counts, timed(vec![Task::VirtineCalls, Task::VirtineModes, Task::VirtineRatios])]
    },
    targets,
    ..Part::DEFAULT
};

pub const APPS: Part = Part {
    path: "isolation/apps",
    about: "fib, a dataflow graph, an HTTP server and AES, natively and in virtines",
    steps: |_| vec![timed(vec![Task::VirtineApps, Task::HttpMilestones])],
    ..Part::DEFAULT
};

fn steps(settings: &Settings) -> Vec<Step> {
    const ANYWHERE: [&str; 3] = ["native", "thread", "process"];
    const VIRTINES: [&str; 2] = ["virtine-pooled", "virtine-cold"];
    // Each mechanism has a process of its own, so that fork copies nothing of the others.
    let tasks =
        |names: &[&str]| names.iter().map(|&it| Task::Isolation { mechanism: it.into() }).collect();
    let guests = Boot::each(&[DEFAULT_VARIANT]).map(|boot| {
        // Only a guest of QEMU is sure to have a KVM.
        let has_kvm = boot.mode == Mode::Count || settings.vm.engine == Some(Engine::Qemu);
        let virtines = if has_kvm { &VIRTINES[..] } else { &[] };
        Step::in_guest(boot, tasks(&[&ANYWHERE, &["fastcall", "syscall"][..], virtines].concat()))
    });
    guests.chain([Step::on_host(tasks(&[&ANYWHERE[..], &VIRTINES].concat()))]).collect()
}

/// Runs on the host's KVM. If the host has none, it runs on the KVM of a `qemu` guest.
fn timed(tasks: Vec<Task>) -> Step {
    if virtine::check_host().is_ok() {
        return Step::on_host(tasks);
    }
    let boot = Boot { engine: Some(Engine::Qemu), ..Boot::new(Mode::Time, DEFAULT_VARIANT) };
    Step::in_guest(boot, tasks)
}

fn targets(targets: &mut Targets<'_>) {
    for (name, target) in [
        ("pooled-to-bare", Target::AtMost(measure::POOLED_TARGET)),
        ("background-to-bare", Target::AtMost(measure::BACKGROUND_TARGET)),
        ("64-to-1-mib", Target::AtMost(measure::RESET_TARGET)),
        ("fib-30-to-native", Target::AtMost(measure::FIB_TARGET)),
        ("scaling-to-bare", Target::AtLeast(measure::SCALING_TARGET)),
    ] {
        targets.set_on_hardware(&format!("virtine/{name}"), target);
    }
    for name in measure::CARRIERS.iter().flat_map(|it| [format!("in/{it}"), format!("out/{it}")]) {
        let target = Target::AtMost(measure::MEGABYTE_TARGET);
        targets.set_on_hardware(&format!("virtine/megabyte-to-memcpy/{name}"), target);
    }
    let (operands, target) =
        (["virtine/pooled", "virtine/bare-run"], Target::AtMost(measure::POOLED_COUNT_TARGET));
    targets.ratio("virtine/pooled-to-bare/instructions", operands, unit::INSTRUCTIONS, target);
}
