// SPDX-License-Identifier: MIT OR Apache-2.0

//! `vmm/reset`: what it costs to take a guest back to its checkpoint.

use std::time::Instant;

use fclab_lab::probe::Control;
use fclab_lab::{Failure, GuestCommand, Process, Vm, VmOptions, tools};
use fclab_results::{Target, unit};

use super::{Context, DEFAULT_KPTI, Error, Part, Result, Step};
use crate::worker;

pub const PART: Part = Part {
    path: "vmm/reset",
    about: "a reset after a fastcall, with 512 MiB and 4 GiB, beside a boot",
    is_slow: true,
    steps: |_| vec![Step::new("times", step)],
    applies: |option| option == "--kernel",
    targets: |targets| {
        let ratios = [
            ("boot", ["reset/512M", "reset/boot"], 0.01),
            ("small", ["reset/4G", "reset/512M"], 1.5),
        ];
        for (name, operands, limit) in ratios {
            targets.ratio(
                &format!("reset/against-{name}"),
                operands,
                unit::NS,
                Target::AtMost(limit),
            );
        }
    },
};

const SIZES: [(&str, u64); 2] = [("512M", 512 << 20), ("4G", 4 << 30)];

/// Several guests run at once, so they cannot have the user's names, files and devices.
fn options(context: &Context<'_>) -> VmOptions {
    let mut options = VmOptions::default();
    (options.engine, options.cold) = (Some(context.vmm_engine()), true);
    (options.kernel, options.append) =
        (context.settings.vm.kernel.clone(), vec![DEFAULT_KPTI.into()]);
    options
}

/// A guest with a checkpoint, in which a process waits to make fastcalls.
struct Subject {
    witness: Process,
    vm: Vm,
}

impl Subject {
    fn new(context: &Context<'_>, memory_bytes: u64) -> Result<Self> {
        let mut options = options(context);
        (options.memory_bytes, options.checkpoints) = (memory_bytes, true);
        let vm = worker::boot_plain(&options)?;
        let this = Self { witness: vm.spawn(&GuestCommand::tool(&tools::WITNESS))?, vm };
        this.call()?;
        Ok(this.vm.checkpoint().map(|()| this)?)
    }

    /// That is more than one fastcall: it also forks, and registers another.
    fn call(&self) -> Result {
        self.witness.send(b"\n");
        self.witness.wait_for_line().map(drop).ok_or(Error::Measure("the witness has ended".into()))
    }

    /// The time from a running guest to a running guest, and the pages that had changed.
    fn reset(&mut self) -> Result<(f64, f64)> {
        self.call()?;
        let (machine, started) = (self.vm.connect()?, Instant::now());
        machine.pause().map_err(Failure::engine)?;
        let pages = self.vm.reset()?;
        self.witness = self.vm.connect()?.rejoin(&self.witness)?;
        machine.resume().map_err(Failure::engine)?;
        Ok((started.elapsed().as_nanos() as f64, pages as f64))
    }
}

/// They take turns, so that a change in the host's load hits all.
fn step(context: &mut Context<'_>) -> Result {
    let engine = context.vmm_engine().name();
    let subjects = SIZES.into_iter().map(|(name, size)| Ok((name, Subject::new(context, size)?)));
    let mut subjects = subjects.collect::<Result<Vec<_>>>()?;
    let (rounds, resets) = if context.settings.quick { (1, 5) } else { (5, 20) };
    for _ in 0..rounds {
        let boot = worker::boot_plain(&options(context))?.await_boot()?.time;
        context.record("reset/boot", engine, unit::NS, [boot.as_nanos() as f64])?;
        for _ in 0..resets {
            for (name, subject) in &mut subjects {
                let (time, pages) = subject.reset()?;
                context.record(&format!("reset/{name}"), engine, unit::NS, [time])?;
                context.record(&format!("reset/{name}-pages"), engine, unit::COUNT, [pages])?;
            }
        }
    }
    Ok(())
}
