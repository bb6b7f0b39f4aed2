// SPDX-License-Identifier: MIT OR Apache-2.0

//! `vmm/probe`: how `inspect` and `audit` grow with processes and with guest memory.

use std::io::{self, Read, Write};

use fastcall::abi::{self, fastcall_test_args};
use fclab_results::{Target, unit};
use serde::Deserialize;

use super::providers::{Examples, PAGE, Registered};
use crate::catalog::Part;
use crate::context::Context;
use crate::error::{Doing, Error, Result, checked};
use crate::process;
use crate::step::{Step, tasks};
use crate::targets::Judge;
use crate::worker::{Meter, Mode, unknown_task};

pub const PART: Part = Part {
    path: "vmm/probe",
    about: "how inspect and audit grow with processes and with guest memory",
    is_slow: true,
    steps: |_| {
        let step = |mib, counts: &'static [u32]| {
            let step = Step::new(&format!("{mib} MiB"), move |context| probe(context, mib, counts));
            Step { variant: "pti=on".into(), ..step }
        };
        vec![step(512, &[10, 100]), step(4096, &[100])]
    },
    applies: |option| option != "--memory",
    work,
    judge,
};

const COMMANDS: [&str; 2] = ["inspect", "audit"];
/// Every engine has an I/O APIC. Nothing touches the window.
const MMIO: u64 = 0xfec0_0000;

#[derive(Deserialize)]
struct Report {
    cost: Cost,
}

#[derive(Deserialize)]
struct Cost {
    reads: f64,
    read_bytes: f64,
}

fn judge(judge: &mut Judge<'_>) {
    for command in COMMANDS {
        for (what, unit) in [("reads", unit::COUNT), ("bytes", unit::BYTES)] {
            let name = |case| format!("probe/{command}/{what}/{case}");
            let [few, many, large] = ["10-in-512M", "100-in-512M", "100-in-4096M"].map(name);
            judge.ratio(&name("tenfold-processes"), [&many, &few], unit, Target::AtMost(10.0));
            judge.ratio(&name("eightfold-memory"), [&large, &many], unit, Target::AtMost(1.05));
        }
    }
}

/// Grows one guest to each count of processes.
fn probe(context: &mut Context<'_>, mib: u64, counts: &[u32]) -> Result {
    let mut options = context.vmm_options()?;
    options.memory_bytes = mib << 20;
    let vm = context.boot(&options).map_err(|error| match error {
        Error::Lab(error) if error.is_usage() => {
            Error::Unavailable(format!("a guest of {mib} MiB: {error}"))
        }
        error => error,
    })?;
    let (engine, mut started) = (vm.info().engine.name(), 0);
    for &count in counts {
        context.work_in(&vm, Mode::Time, &tasks(&[&(count - started).to_string()]))?;
        started = count;
        for command in COMMANDS {
            let (mut reads, mut bytes, mut times) = (Vec::new(), Vec::new(), Vec::new());
            for _ in 0..3 {
                let (json, time) =
                    process::timed(process::fclab()?.args([command, &vm.info().name, "--json"]))?;
                let Report { cost } = serde_json::from_slice(&json).doing("read the report")?;
                reads.push(cost.reads);
                bytes.push(cost.read_bytes);
                times.push(time);
            }
            for (what, unit, samples) in [
                ("reads", unit::COUNT, reads),
                ("bytes", unit::BYTES, bytes),
                ("time", unit::NS, times),
            ] {
                context.record(
                    &format!("probe/{command}/{what}/{count}-in-{mib}M"),
                    engine,
                    unit,
                    samples,
                )?;
            }
        }
    }
    Ok(())
}

/// Leaves that many processes behind, each with ten fastcalls.
fn work(_: &mut Meter, task: &[&str]) -> Result {
    let count =
        task.first().and_then(|count| count.parse().ok()).ok_or_else(|| unknown_task(task))?;
    for _ in 0..count {
        let (mut waiting, mut ready) = io::pipe().doing("make a pipe")?;
        // SAFETY: a worker has one thread.
        if checked(unsafe { libc::fork() }).doing("fork")? == 0 {
            let is_ready = hold().map_err(|error| eprintln!("{error}")).is_ok()
                && ready.write_all(&[0]).is_ok();
            // SAFETY: the child never returns, so nothing uses a descriptor again. While it held
            // any, the worker's output would not end.
            unsafe {
                libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0);
                if is_ready {
                    libc::pause();
                }
                libc::_exit(1);
            }
        }
        drop(ready);
        waiting.read_exact(&mut [0]).doing("start a process with fastcalls")?;
    }
    Ok(())
}

fn hold() -> Result {
    rustix::process::setsid().doing("start a session")?;
    let every_role = Registered::with_regions(fastcall_test_args {
        private_size: 2 * PAGE,
        shared_size: PAGE,
        shared_ro_size: PAGE,
        mmio_phys: MMIO,
        mmio_size: PAGE,
        flags: abi::FASTCALL_TEST_DEVICE,
        ..Default::default()
    })?;
    // SAFETY: the shared page is writable. Touching it puts it into the page tables.
    unsafe { (every_role.shared as *mut u8).write_volatile(1) };
    every_role.call([0, 0])?.repeat(1);
    let kinds = [
        abi::FASTCALL_EXAMPLES_NOOP,
        abi::FASTCALL_EXAMPLES_PRIVATE,
        abi::FASTCALL_EXAMPLES_ARRAY,
        abi::FASTCALL_EXAMPLES_STACK,
    ];
    let examples = Examples::open()?;
    kinds.into_iter().cycle().take(9).try_for_each(|kind| examples.register(kind).map(drop))
}
