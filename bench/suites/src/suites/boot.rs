// SPDX-License-Identifier: MIT OR Apache-2.0

//! `vmm/boot`: our VMM beside QEMU's microvm, on the same KVM with the same guest.
//!
//! Where the host's KVM cannot run Linux, both run on the KVM of one `qemu` guest.

use std::path::Path;
use std::{fs, io};

use fclab_image::{Cache, Recipe};
use fclab_lab::{Engine, Exit, GuestCommand, QemuCpu, VmOptions, doctor};
use fclab_results::engine::KVM;
use fclab_results::{Results, unit};

use super::{Context, DEFAULT_KPTI, Error, IoContext, Part, Result, Step};
use crate::process::{self, bytes_in};
use crate::worker;

pub const PART: Part = Part {
    path: "vmm/boot",
    about: "boot time and VMM memory, beside QEMU's microvm on the same KVM",
    steps: |_| vec![Step::new("times", step)],
    applies: |option| option == "--kernel",
    ..Part::DEFAULT
};

/// No other mapping of a VMM is likely to have this size.
const GUEST_MEMORY: u64 = 250 << 20;

fn step(context: &mut Context<'_>) -> Result {
    let kernel = match &context.settings.vm.kernel {
        Some(kernel) => kernel.clone(),
        None => Cache::locate()?.kernel(&Recipe::default())?.bzimage(),
    };
    match context.vmm_engine() {
        Engine::Kvm => measure(context, &kernel),
        _ => measure_nested(context, &kernel),
    }
}

/// Runs `fclab bench run vmm/boot` in a guest of QEMU, and takes over its results.
fn measure_nested(context: &mut Context<'_>, kernel: &Path) -> Result {
    let mut options = context.vmm_options()?;
    (options.engine, options.kernel, options.cpus) = (Some(Engine::Qemu), None, Some(1));
    (options.memory_bytes, options.modules) = (1 << 30, Vec::new());
    options.kconfig.clear();
    let fclab =
        which::which(&context.settings.fclab).map_err(io::Error::other).doing("find fclab")?;
    options.readable.extend([fclab.clone(), kernel.into()]);

    let run = "bench run vmm/boot --engine kvm --json -o /dev/shm/out --kernel".split(' ');
    let argv = [&*fclab].into_iter().chain(run.map(Path::new)).chain([kernel]);
    let argv = argv.chain(context.settings.quick.then_some("--quick".as_ref()));
    // That spares the guest a slow `git describe`.
    let command = GuestCommand::new(argv).envs([("FCLAB_COMMIT".into(), "unused".into())]);
    let output = worker::boot_plain(&options)?.output(&command)?;
    if output.exit != Exit::Code(0) {
        return Err(process::failure(&format!("{:?}", output.exit), &output.stderr));
    }
    let run: Results = serde_json::from_slice(&output.stdout).doing("read the guest's results")?;
    for it in run.results {
        context.record(&it.name, Engine::EmulatedKvm.name(), &it.unit, it.samples)?;
    }
    Ok(())
}

fn measure(context: &mut Context<'_>, kernel: &Path) -> Result {
    let mut vmms = vec![("fclab", Engine::Kvm)];
    // This also brings QEMU's files into memory.
    match doctor::qemu_version(fclab_lab::Arch::X86_64) {
        Some(_) => vmms.push(("microvm", Engine::Qemu)),
        None => context.omissions.push("QEMU's microvm: QEMU is not installed".into()),
    }
    let mut options = VmOptions::default();
    (options.cpus, options.memory_bytes, options.qemu_cpu) = (Some(1), GUEST_MEMORY, QemuCpu::Host);
    (options.kernel, options.append) = (Some(kernel.into()), vec![DEFAULT_KPTI.into()]);
    options.cold = true;
    // They take turns, so that a change in the host's load hits both. Round 0 warms caches.
    for round in if context.settings.quick { 1..=1 } else { 0..=5 } {
        for &(name, engine) in &vmms {
            options.engine = Some(engine);
            let vm = worker::boot_plain(&options)?;
            let time = vm.await_boot()?.time.as_nanos() as f64;
            let memory = resident_beside_guest(&engine_maps()?)?;
            if round > 0 {
                context.record(&format!("boot/{name}"), KVM, unit::NS, [time])?;
                context.record(&format!("memory/{name}"), KVM, unit::BYTES, [memory])?;
            }
        }
    }
    Ok(())
}

/// The `smaps` of the engine, which is this process's only child.
fn engine_maps() -> Result<String> {
    let parent = format!("\nPPid:\t{}\n", std::process::id());
    let mut folders = fs::read_dir("/proc").doing("list processes")?.flatten().map(|it| it.path());
    let child = folders
        .find(|it| fs::read_to_string(it.join("status")).is_ok_and(|it| it.contains(&parent)));
    let child = child.ok_or_else(|| Error::Measure("the VMM's process is gone".into()))?;
    fs::read_to_string(child.join("smaps")).doing("read the VMM's mappings")
}

/// The resident bytes of every mapping but the guest's RAM.
fn resident_beside_guest(smaps: &str) -> Result<f64> {
    let field = |key| smaps.lines().filter_map(move |line| bytes_in(line, key));
    let (guest, rest): (Vec<_>, Vec<_>) =
        field("Size:").zip(field("Rss:")).partition(|&(size, _)| size == GUEST_MEMORY as f64);
    if guest.len() != 1 {
        return Err(Error::Measure("cannot tell the guest's RAM among the VMM's mappings".into()));
    }
    Ok(rest.iter().map(|(_, resident)| resident).sum())
}
