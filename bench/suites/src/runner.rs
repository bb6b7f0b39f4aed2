// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs the steps, and saves the results after each.

use std::collections::BTreeSet;
use std::path::Path;
use std::process;

use fclab_image::Cache;
use fclab_lab::Plan;
use fclab_results::{Folder, Results, Status, Suite};
use fclab_util::text::{VERBATIM, printable};
use tracing::{info, warn};

use crate::cleanup::critical_section;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::part::{Part, Planned};
use crate::selection::Selection;
use crate::settings::{STOCK, Settings};
use crate::step::Step;
use crate::targets::Targets;
use crate::{host, variant};

/// What a comparison of kernels runs unless it is told otherwise.
const KERNEL_SUITES: [&str; 3] = ["calls", "control", "syscall-cost"];

/// Runs the selection, or else every suite, and saves the results in `folder` as they come.
///
/// A suite that fails is recorded as failed, and is no error here. Until a suite has ended, the
/// saved results call it interrupted, so they are true however this process ends.
pub fn run(selection: &Selection, settings: &Settings, folder: &Path) -> Result<Results> {
    let mut suites = selection.plan(settings, |_| true, |_| true)?;
    if !settings.earlier.is_empty() {
        keep_undecided(&mut suites, &settings.earlier);
    }
    let mut sides = [Side::new("", with_engine(settings)?, &suites, Some(folder))?];
    run_suites(&suites, &mut sides, || Ok(()))?;
    let [side] = sides;
    Ok(side.results)
}

/// Runs the selection on two kernels, whose boots take turns. With a `folder`, the results are
/// saved in its `old` and `new`. `on_start` is called once nothing can be refused any more.
pub fn compare_kernels(
    selection: &Selection,
    settings: &Settings,
    kernels: [&Path; 2],
    folder: Option<&Path>,
    on_start: impl FnOnce() -> Result,
) -> Result<[Results; 2]> {
    let is_default = |part: &Part| KERNEL_SUITES.contains(&part.suite());
    let mut settings = settings.clone();
    settings.vm.kernel = Some(kernels[0].into());
    let suites = selection.plan(&settings, is_default, |step| !step.is_on_host)?;
    let settings = with_engine(&settings)?;
    let side = |name, kernel: &Path| {
        let mut settings = settings.clone();
        settings.vm.kernel = Some(kernel.into());
        Side::new(name, settings, &suites, folder.map(|folder| folder.join(name)).as_deref())
    };
    let mut sides = [side("old", kernels[0])?, side("new", kernels[1])?];
    let pairing = format!("{}/{}", sides[0].results.host.date, process::id());
    sides.iter_mut().for_each(|side| side.results.pairing = Some(pairing.clone()));
    run_suites(&suites, &mut sides, on_start)?;
    Ok(sides.map(|side| side.results))
}

/// Leaves out the steps whose results are settled by one round, or are never judged.
fn keep_undecided(suites: &mut Vec<Planned>, earlier: &[Results]) {
    suites.retain_mut(|suite| {
        let results = earlier.iter().flat_map(|run| &run.results);
        let open: Vec<_> =
            results.filter(|it| it.suite == suite.name && it.needs_rounds()).collect();
        suite.parts.retain_mut(|(_, steps)| {
            steps.retain(|step| open.iter().any(|result| step.produced(result)));
            !steps.is_empty()
        });
        !suite.parts.is_empty()
    });
}

/// Chooses the engine, once for all boots.
fn with_engine(settings: &Settings) -> Result<Settings> {
    let mut settings = settings.clone();
    settings.vm.engine = Some(settings.vm.choose_engine()?);
    Ok(settings)
}

fn run_suites(suites: &[Planned], sides: &mut [Side], on_start: impl FnOnce() -> Result) -> Result {
    if let Some(cpus) = sides[0].settings.apply_pin()? {
        for side in &mut *sides {
            side.results.host.notes.insert("pinned to".into(), format!("{cpus:?}"));
        }
    }
    critical_section(|| {
        on_start()?;
        sides.iter().flat_map(|side| &side.folder).try_for_each(Folder::set_aside)?;
        sides.iter().try_for_each(Side::write)
    })?;
    let mut number = 0;
    for suite in suites {
        suite.omissions.iter().for_each(|it| warn!("left out {it}"));
        for (part, step) in suite.steps() {
            let rounds = step.repetitions(&sides[0].settings, sides.len() > 1);
            let mut order: Vec<_> = (0..sides.len()).collect();
            for round in 1..=rounds {
                let title = format!("{}: {}", part.title(&suite.name), printable(&step.label));
                let count = if rounds > 1 { format!(" ({round} of {rounds})") } else { "".into() };
                let mut unfinished = Vec::new();
                // The order is reversed each time, so that a steady drift hits both sides alike.
                for &index in &order {
                    number += 1;
                    info!("{}", format!("{title}{count} {}", sides[index].name).trim_end());
                    if sides[index].take_step(&suite.name, part, step, number)? {
                        unfinished.insert(0, index);
                    }
                }
                order = unfinished;
            }
        }
        sides.iter_mut().try_for_each(|side| side.finish(suite))?;
    }
    Ok(())
}

/// One kernel, and its results.
struct Side {
    name: &'static str,
    settings: Settings,
    folder: Option<Folder>,
    results: Results,
    /// Of the suite that is running.
    failures: Vec<String>,
    omissions: Vec<String>,
}

impl Side {
    /// Builds what the guests need, and tries their variants. So a bad option is refused before any
    /// result is replaced.
    fn new(
        name: &'static str,
        settings: Settings,
        suites: &[Planned],
        folder: Option<&Path>,
    ) -> Result<Self> {
        let folder = folder.map(Folder::claim).transpose()?;
        let steps = || suites.iter().flat_map(Planned::steps).map(|(_, step)| step);
        if steps().any(|step| !step.is_on_host) {
            let mut options = settings.vm.clone();
            options.artifacts = None;
            critical_section(|| Plan::new(&options).map(drop))?;
        }
        if steps().any(|step| step.variant == STOCK) {
            Cache::locate()?.stock_kernel(settings.vm.arch, None)?;
        }
        let variants: BTreeSet<_> = steps().map(|step| &step.variant).collect();
        variants.into_iter().try_for_each(|it| variant::check(&settings, it))?;
        let mut results = Results::default();
        (results.host, results.quick) = (host::describe(&settings)?, settings.quick);
        for suite in suites {
            let reason = "the run ended before the suite did";
            results.set_suite(Suite::new(&suite.name, Status::Interrupted).because(reason));
        }
        Ok(Self { name, settings, folder, results, failures: Vec::new(), omissions: Vec::new() })
    }

    /// Gives whether the step is worth repeating.
    fn take_step(&mut self, suite: &str, part: &Part, step: &Step, number: usize) -> Result<bool> {
        let (settings, variant) = (&self.settings, &*step.variant);
        let (measured, omissions, answers) = Default::default();
        let mut context =
            Context { settings, suite, variant, number, measured, omissions, answers };
        let outcome = (step.action)(&mut context);
        // A step that a signal cut short has not failed.
        critical_section(|| ());
        let Context { measured, mut omissions, .. } = context;
        self.results.add_boots(&measured);
        self.results.host.notes.extend(measured.host.notes);
        match &outcome {
            Ok(()) => {}
            Err(Error::Unavailable(reason)) => omissions.push(reason.clone()),
            Err(error) => {
                let secrets = self.settings.secrets();
                if let Error::Guest(failure) = error {
                    let lines = failure.last_messages.iter().chain(&failure.places);
                    lines.for_each(|line| warn!(target: VERBATIM, "{}", secrets.conceal(line)));
                }
                let error = secrets.conceal(&error.to_string());
                warn!("{}", printable(format!("{} failed: {error}", part.title(suite))));
                self.failures.push(format!("{}: {error}", step.label));
            }
        }
        for reason in omissions {
            if !self.omissions.contains(&reason) {
                warn!("left out {reason}");
                self.omissions.push(reason);
            }
        }
        self.save().map(|()| outcome.is_ok())
    }

    fn finish(&mut self, suite: &Planned) -> Result {
        let (name, results) = (&*suite.name, &mut self.results.results);
        let mut targets = Targets {
            suite: name,
            arch: self.settings.vm.arch,
            results,
            is_quick: self.settings.quick,
        };
        suite.parts.iter().for_each(|(part, _)| (part.targets)(&mut targets));

        let status = match (self.failures.is_empty(), results.iter().any(|it| it.suite == name)) {
            (true, true) => Status::Passed,
            (true, false) if !self.omissions.is_empty() => Status::Skipped,
            _ => Status::Failed,
        };
        let omissions = self.omissions.drain(..).chain(suite.omissions.iter().cloned());
        let omissions = omissions.map(|it| format!("left out {it}"));
        let reasons: Vec<_> = self.failures.drain(..).chain(omissions).collect();
        let mut end = Suite::new(name, status);
        end.reason = Some(reasons.join(". ")).filter(|it| !it.is_empty());
        self.results.set_suite(end);
        self.save()
    }

    fn save(&self) -> Result {
        critical_section(|| self.write())
    }

    fn write(&self) -> Result {
        Ok(self.folder.iter().try_for_each(|folder| folder.save(&self.results))?)
    }
}
