// SPDX-License-Identifier: MIT OR Apache-2.0

//! `kernel/loop`: what `run -k DIR` adds to make and a boot.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use fclab_image::{Cache, CustomKernel, Recipe};
use fclab_results::{Target, unit};

use crate::catalog::Part;
use crate::context::Context;
use crate::error::{Doing, Error, Result};
use crate::leftovers::Scratch;
use crate::process::{self, timed};
use crate::settings::USUAL_KPTI;
use crate::step::Step;

pub const PART: Part = Part {
    path: "kernel/loop",
    about: "`run -k DIR` after an edit to entry_64.S and after none, beside make and a boot",
    is_slow: true,
    steps: |_| vec![Step::new("times", step)],
    applies: |_| false,
    judge: |judge| {
        for (case, limit) in [("edit", 1.15), ("unchanged", 1.25)] {
            let [name, ours, plain] =
                ["ratio", "run", "plain"].map(|it| format!("loop/{case}/{it}"));
            judge.ratio(&name, [&ours, &plain], unit::NS, Target::AtMost(limit));
        }
    },
    ..Part::PLAIN
};

fn step(context: &mut Context<'_>) -> Result {
    let folder = Scratch::new()?;
    let (cache, recipe, tree) = (Cache::locate()?, Recipe::default(), folder.path().join("linux"));
    cache.kernel(&recipe)?;
    cache.checkout(&recipe, &tree).map_err(|error| match error {
        fclab_image::Error::NoSource => Error::Unavailable(error.to_string()),
        other => other.into(),
    })?;
    let kernel = cache.custom_kernel(&recipe, Some(&tree), &[])?;
    // Left in the cache, its work folder would push out that of a user's tree.
    let _objects = kernel.build_dir().parent().map(|folder| Scratch::adopt(folder.into()));
    measure(context, &tree, &kernel)
}

/// The two ways take turns, so that a change in the host's load hits both.
fn measure(context: &mut Context<'_>, tree: &Path, kernel: &CustomKernel) -> Result {
    let engine = context.vmm_engine().name();
    let run = |kernel: Option<&Path>, command: &[&str]| -> Result<f64> {
        let mut run = process::fclab()?;
        run.args(["run", "--engine", engine, "-a", USUAL_KPTI]);
        run.args(kernel.iter().flat_map(|path| [Path::new("-k"), path]));
        Ok(timed(run.arg("--").args(command))?.1)
    };
    // The guest shows that it has the edit by finding its symbol.
    let edit = |symbol: &str| {
        let file = File::options().append(true).open(tree.join("arch/x86/entry/entry_64.S"));
        let text = format!(".pushsection .rodata\nSYM_DATA({symbol}, .byte 0)\n.popsection\n");
        file.and_then(|mut file| file.write_all(text.as_bytes())).doing("edit entry_64.S")
    };
    let ask =
        |kernel: &Path, symbol: &str| run(Some(kernel), &["grep", "-qw", symbol, "/proc/kallsyms"]);

    let mut times: [Vec<f64>; 4] = Default::default();
    let rounds = if context.settings.quick { 1 } else { 3 };
    for _ in 0..2 * rounds {
        times[0].push(run(None, &["true"])?);
        times[1].push(run(Some(tree), &["true"])?);
    }
    for round in 0..rounds {
        let [by_hand, by_fclab] = ["make", "fclab"].map(|who| format!("edit_{round}_for_{who}"));
        edit(&by_hand)?;
        let make = timed(kernel.make().args(["bzImage", "modules"]))?.1;
        times[2].push(make + ask(&kernel.build_dir().join("arch/x86/boot/bzImage"), &by_hand)?);
        edit(&by_fclab)?;
        times[3].push(ask(tree, &by_fclab)?);
    }
    let names = ["unchanged/plain", "unchanged/run", "edit/plain", "edit/run"];
    for (name, times) in names.into_iter().zip(times) {
        context.record(&format!("loop/{name}"), engine, unit::NS, times)?;
    }
    Ok(())
}
