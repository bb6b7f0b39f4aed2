// SPDX-License-Identifier: MIT OR Apache-2.0

//! `vmm/probe`: how `inspect`, `audit` and `dump` grow with processes and with guest memory.

use std::ffi::OsStr;

use fclab_protocol::bench::Task;
use fclab_results::{Target, unit};
use serde::Deserialize;

use super::{Context, Error, IoContext, Mode, Part, Result, Step, Targets};
use crate::cleanup::TempDir;
use crate::{process, worker};

pub const PART: Part = Part {
    path: "vmm/probe",
    about: "how inspect, audit and dump grow with processes and with guest memory",
    is_slow: true,
    steps: |_| {
        let step = |mib, counts: &'static [u32]| {
            let step = Step::new(&format!("{mib} MiB"), move |context| probe(context, mib, counts));
            Step { variant: "pti=on".into(), ..step }
        };
        vec![step(512, &[10, 100]), step(4096, &[100, 1000])]
    },
    applies: |option| option != "--memory",
    targets,
};

const COMMANDS: [&str; 2] = ["inspect", "audit"];

#[derive(Deserialize)]
struct Report {
    cost: Cost,
}

#[derive(Deserialize)]
struct Cost {
    reads: f64,
    read_bytes: f64,
}

fn targets(targets: &mut Targets<'_>) {
    for command in COMMANDS {
        for (what, unit) in [("reads", unit::COUNT), ("bytes", unit::BYTES)] {
            let name = |case| format!("probe/{command}/{what}/{case}");
            let [few, many, large] = ["10-in-512M", "100-in-512M", "100-in-4096M"].map(name);
            targets.ratio(&name("tenfold-processes"), [&many, &few], unit, Target::AtMost(10.0));
            targets.ratio(&name("eightfold-memory"), [&large, &many], unit, Target::AtMost(1.05));
        }
    }
    let [live, core] =
        ["audit", "audit-of-core"].map(|it| format!("probe/{it}/time/1000-in-4096M"));
    targets.ratio("probe/audit/time/live-to-core", [&live, &core], unit::NS, Target::AtMost(5.0));
    // Linux touches about twice as much of the larger guest.
    let [small, large] = ["512M", "4096M"].map(|it| format!("probe/dump/time/100-in-{it}"));
    targets.ratio(
        "probe/dump/time/eightfold-memory",
        [&large, &small],
        unit::NS,
        Target::AtMost(2.5),
    );
}

/// Grows one guest to each count of processes.
fn probe(context: &mut Context<'_>, mib: u64, counts: &[u32]) -> Result {
    let mut options = context.vmm_options()?;
    options.memory_bytes = mib << 20;
    let vm = worker::boot(options).map_err(|error| match error {
        Error::Lab(error) if error.is_usage() => {
            Error::Unavailable(format!("a guest of {mib} MiB: {error}"))
        }
        error => error,
    })?;
    let (engine, mut started) = (vm.info().engine.name(), 0);
    let (folder, name, program) = (TempDir::new()?, vm.info().name, context.settings.fclab.clone());
    let core = folder.path.join("core");
    for &count in counts {
        context.work_in(&vm, Mode::Time, &[Task::SpawnHolders { count: count - started }])?;
        started = count;
        for _ in 0..3 {
            let mut fclab = |what: &str, arguments: &[&OsStr]| {
                let (json, time) =
                    process::timed(process::command(&program).args(arguments).arg("--json"))?;
                let name = |measure| format!("probe/{what}/{measure}/{count}-in-{mib}M");
                if COMMANDS.contains(&what) {
                    let Report { cost } = serde_json::from_slice(&json).doing("read the report")?;
                    context.record(&name("reads"), engine, unit::COUNT, [cost.reads])?;
                    context.record(&name("bytes"), engine, unit::BYTES, [cost.read_bytes])?;
                }
                context.record(&name("time"), engine, unit::NS, [time]).map(drop)
            };
            COMMANDS.into_iter().try_for_each(|it| fclab(it, &[it.as_ref(), name.as_ref()]))?;
            fclab("dump", &["dump".as_ref(), name.as_ref(), core.as_ref()])?;
            fclab("audit-of-core", &["audit".as_ref(), core.as_ref()])?;
            std::fs::remove_file(&core).doing("remove the core")?;
        }
    }
    Ok(())
}
