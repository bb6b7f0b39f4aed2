// SPDX-License-Identifier: MIT OR Apache-2.0

//! `vmm/provider`: what fclab adds to a provider's build, and what a fresh guest costs a test.

use std::env;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use fclab_image::{Cache, Recipe};
use fclab_lab::{Vm, VmOptions};
use fclab_results::{Target, unit};

use super::{Context, IoContext, Part, Result, Step};
use crate::cleanup::TempDir;
use crate::process::{self, timed};

/// Names a Python that has pytest and the package `fclab`.
const PYTHON: &str = "FCLAB_BENCH_PYTHON";
const SUITE: &str = "
import pytest

@pytest.mark.parametrize('number', range(20))
def test_it(fclab_vm, number):
    fclab_vm.run('./test')
";

pub const PART: Part = Part {
    path: "vmm/provider",
    about: "an edit, `reload` and a test beside make; twenty pytest tests beside ten cold boots",
    is_slow: true,
    steps: |_| vec![Step::new("reload", reload), Step::new("pytest", pytest)],
    applies: |_| false,
    targets: |targets| {
        for (case, [ours, plain], limit) in [
            ("reload", ["edit-to-result", "make"], 1.3),
            ("pytest", ["twenty-tests", "ten-cold-boots"], 1.0),
        ] {
            let [name, ours, plain] = ["ratio", ours, plain].map(|it| format!("{case}/{it}"));
            targets.ratio(&name, [&ours, &plain], unit::NS, Target::AtMost(limit));
        }
    },
};

/// The template, with its test program built.
fn provider(parent: &Path, name: &str) -> Result<PathBuf> {
    let folder = parent.join(name);
    fclab_image::new_provider(&folder, "fclab".as_ref())?;
    timed(process::command("make").arg("-C").arg(&folder)).map(|_| folder)
}

/// The two ways take turns, so that a change in the host's load hits both.
fn reload(context: &mut Context<'_>) -> Result {
    let (temp, engine) = (TempDir::new()?, context.vmm_engine());
    let (ours, plain) = (provider(&temp.path, "ours")?, provider(&temp.path, "plain")?);
    let mut options = VmOptions::default();
    (options.engine, options.modules) = (Some(engine), vec![ours.clone()]);
    let (vm, tree) = (Vm::boot(&options)?, Cache::locate()?.work_tree(&Recipe::default())?);
    let (fclab, name) = (context.settings.fclab.clone(), vm.info().name);
    // The first round builds the whole of the plain module.
    for round in 0..=if context.settings.quick { 1 } else { 9 } {
        for folder in [&ours, &plain] {
            let file = File::options().append(true).open(folder.join("functions.fc.c"));
            file.and_then(|mut it| writeln!(it, "/* {round} */")).doing("edit the provider")?;
        }
        let make =
            timed(process::tied(tree.make()).arg(format!("M={}", plain.display())).arg("modules"))?
                .1;
        let loaded = timed(process::command(&fclab).args(["reload", &name]))?.1;
        let tested =
            timed(process::command(&fclab).args(["exec", &name]).arg(ours.join("test")))?.1;
        let times = [("make", make), ("edit-to-result", loaded + tested)];
        for (what, time) in times.into_iter().filter(|_| round > 0) {
            context.record(&format!("reload/{what}"), engine.name(), unit::NS, [time])?;
        }
    }
    Ok(())
}

fn pytest(context: &mut Context<'_>) -> Result {
    let Some(python) = env::var_os(PYTHON) else {
        context.omissions.push("pytest: `scripts/bench provider` installs it".into());
        return Ok(());
    };
    let (temp, engine) = (TempDir::new()?, context.vmm_engine());
    let folder = provider(&temp.path, "tested")?;
    for (name, text) in [("pytest.ini", "[pytest]\nfclab_module = .\n"), ("test_it.py", SUITE)] {
        fs::write(folder.join(name), text).doing("write the suite")?;
    }
    let mut pytest = process::command(python);
    pytest.args(["-m", "pytest", "-p", "fclab.pytest_plugin"]).current_dir(&folder);
    pytest.env("FCLAB", &context.settings.fclab).env("FCLAB_ENGINE", engine.name());
    // That builds the module, and saves the booted guest.
    timed(context.warm_fclab("run", engine, None).arg("--module").arg(&folder).arg("true"))?;
    for _ in 0..if context.settings.quick { 1 } else { 3 } {
        let boot = |_| timed(context.fclab("run", engine, None).arg("true")).map(|it| it.1);
        let boots = (0..10).map(boot).sum::<Result<f64>>()?;
        for (what, time) in [("ten-cold-boots", boots), ("twenty-tests", timed(&mut pytest)?.1)] {
            context.record(&format!("pytest/{what}"), engine.name(), unit::NS, [time])?;
        }
    }
    Ok(())
}
