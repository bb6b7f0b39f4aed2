// SPDX-License-Identifier: MIT OR Apache-2.0

//! `vmm/start-up` and `vmm/soak`: how fast and how reliably `emulated-kvm` starts a guest.

use std::env;
use std::path::Path;
use std::process::Command;

use fclab_lab::{Engine, Exit, GuestCommand, StartKind};
use fclab_results::engine::EMULATED_KVM;
use fclab_results::{Target, unit};
use tracing::warn;

use super::{Context, Error, Part, Result, Step};
use crate::{process, worker};

pub const START_UP: Part = Part {
    path: "vmm/start-up",
    about: "`fclab run -- true` on emulated-kvm, cold and warm, against qemu, virtme-ng and the first release",
    is_slow: true,
    steps: |_| vec![Step::new("times", start_up)],
    applies: |option| option == "--kernel",
    targets: |targets| {
        for (other, limit) in [("qemu", 2.5), ("virtme-ng", 0.25), ("first", 0.8)] {
            let [name, other] = ["against-", ""].map(|it| format!("start-up/{it}{other}"));
            let operands = ["start-up/emulated-kvm", &other];
            targets.ratio(&name, operands, unit::NS, Target::AtMost(limit));
        }
        for (name, other, limit) in
            [("cold", "emulated-kvm", 0.25), ("virtme-ng", "virtme-ng", 0.05)]
        {
            let (name, other) =
                (format!("start-up/warm-against-{name}"), format!("start-up/{other}"));
            targets.ratio(&name, ["start-up/warm", &other], unit::NS, Target::AtMost(limit));
        }
    },
};

pub const SOAK: Part = Part {
    path: "vmm/soak",
    about: "50 boots in a row on emulated-kvm",
    is_slow: true,
    steps: |_| vec![Step::new("boots", |context| soak(context, StartKind::Cold))],
    targets: |targets| targets.set("soak/failures", unit::COUNT, Target::AtMost(0.0)),
    ..Part::DEFAULT
};

pub const WARM_SOAK: Part = Part {
    path: "vmm/warm-soak",
    about: "1,000 warm starts in a row on emulated-kvm",
    is_slow: true,
    steps: |_| vec![Step::new("starts", |context| soak(context, StartKind::Warm))],
    targets: |targets| {
        for name in ["warm-soak/failures", "warm-soak/retries"] {
            targets.set(name, unit::COUNT, Target::AtMost(0.0));
        }
    },
    ..Part::DEFAULT
};

/// Names the folder into which `scripts/bench` has unpacked virtme-ng and a kernel for it.
const VIRTME: &str = "FCLAB_BENCH_VIRTME";

fn start_up(context: &mut Context<'_>) -> Result {
    let kernel = context.settings.vm.kernel.as_deref();
    let ours =
        [Engine::Qemu, Engine::EmulatedKvm].map(|it| (it.name(), context.fclab("run", it, kernel)));
    let first =
        context.first_release("start-up", "run", Engine::EmulatedKvm).map(|run| ("first", run));
    let warm = ("warm", context.warm_fclab("run", Engine::EmulatedKvm, kernel));
    let mut commands: Vec<_> = ours.into_iter().chain([warm]).chain(first).collect();
    commands.iter_mut().for_each(|(_, run)| _ = run.args(["--", "true"]));
    match env::var_os(VIRTME) {
        Some(folder) => commands.push(("virtme-ng", virtme(Path::new(&folder)))),
        None => context.omissions.push("virtme-ng: `scripts/bench start-up` fetches it".into()),
    }
    // They take turns, so that a change in the host's load hits all. The first round is not
    // recorded: it warms caches, and builds any kernel.
    for round in 0..=if context.settings.quick { 1 } else { 5 } {
        for (name, command) in &mut commands {
            let time = process::timed(command)?.1;
            if round > 0 {
                context.record(&format!("start-up/{name}"), EMULATED_KVM, unit::NS, [time])?;
            }
        }
    }
    Ok(())
}

/// virtme-ng wants a terminal. On a host without udev it cannot return a status, so a file shows
/// that its command ran.
fn virtme(folder: &Path) -> Command {
    const RUN: &str = "PATH=$PWD/venv/bin:$PATH; vng --disable-kvm --busybox root/bin/busybox \
        -r root/boot/vmlinuz-* --rwdir . -- touch ran; rm ran";
    let mut command = process::command("script");
    command.current_dir(folder).env("SHELL", "/bin/sh").args(["-qec", RUN, "/dev/null"]);
    command
}

fn soak(context: &mut Context<'_>, kind: StartKind) -> Result {
    let mut options = context.vmm_options()?;
    (options.engine, options.cold) = (Some(Engine::EmulatedKvm), kind == StartKind::Cold);
    let (part, what, full) =
        if options.cold { ("soak", "boots", 50) } else { ("warm-soak", "starts", 1000) };
    if !options.cold {
        worker::boot_plain(&options)?;
    }
    // Sleeping shows that the guest's timer works.
    let start = || {
        let vm = worker::boot_plain(&options)?;
        match (vm.output(&GuestCommand::new(["sleep", "0.01"]))?.exit, vm.await_boot()?) {
            (Exit::Code(0), boot) if boot.start == kind => Ok(boot.retries),
            (Exit::Code(0), _) => Err(Error::Measure("the guest has booted".into())),
            (exit, _) => Err(Error::Measure(format!("sleep ended with {exit:?}"))),
        }
    };
    let starts = if context.settings.quick { 5 } else { full };
    let retries: Vec<_> =
        (0..starts).filter_map(|_| start().map_err(|error| warn!("{error}")).ok()).collect();
    let counts = [
        (what, starts as f64),
        ("failures", (starts - retries.len()) as f64),
        ("retries", retries.iter().sum::<u32>().into()),
    ];
    for (name, count) in counts {
        context.record(&format!("{part}/{name}"), EMULATED_KVM, unit::COUNT, [count])?;
    }
    Ok(())
}
