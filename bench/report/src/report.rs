// SPDX-License-Identifier: MIT OR Apache-2.0
//! The report on one or more runs.

use fclab_results::{Function, Measurement, Status, Suite};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::document::{Block, Document, Table, Tone};
use crate::published::{CLAIMS, SOURCES};
use crate::sections::{self, SECTIONS, function, headlines, machine, network, protection, tables};
use crate::series::{Run, Series};
use crate::{break_even, model, number};

const LEGEND: &str = "Each figure is a median. A whisker or a ± is its 95% interval, or the \
    range of fewer than six values, and “noisy” stands for more than ±50%. \
    Counted figures are instructions under QEMU, and hold on any host. \
    Measured ones are this host's. Published ones are from other people's machines, and have axes \
    of their own.";

/// Every suite's figures and tables, beside what the papers published.
pub fn report(runs: &[Run]) -> Document {
    let series = Series::of(runs);
    let mut blocks = vec![headlines::tiles(&series)];
    blocks.extend(unfinished(runs, |suite| suite.status.is_failure()));
    if series.iter().any(Series::is_emulated) {
        let text = "Some times were taken under emulation, and say nothing about hardware. They are \
            marked as emulated, and kept apart from counts and real times.";
        blocks.push(Block::Alert(Tone::Warning, text.into()));
    }
    if series.is_empty() {
        blocks.push(Block::Alert(Tone::Warning, "There are no results.".into()));
    }
    blocks.push(Block::note(LEGEND));

    let declared = runs.iter().flat_map(|run| &run.results.suites).map(|suite| &*suite.name);
    let suites = declared.chain(series.iter().map(|series| series.suite)).unique();
    let rank = |name| SECTIONS.iter().position(|it| it.suite == name).unwrap_or(usize::MAX);
    for name in suites.sorted_by_key(|&name| rank(name)) {
        // The series are in the order of their suites.
        let from = &series[series.partition_point(|series| series.suite < name)..];
        let series = from.iter().take_while(|series| series.suite == name);
        // A user's suite of commands may have that name too.
        if name == Function::SUITE && runs.iter().any(|run| run.results.function.is_some()) {
            blocks.extend(functions(runs, &series.collect::<Vec<_>>()));
        } else {
            blocks.extend(suite(runs, name, series));
        }
    }

    blocks.extend([model::of_results(&series), protection::blocks()]);
    blocks.push(Block::Heading("Measured on".into()));
    for run in runs {
        blocks.extend(machine::blocks(run, if runs.len() > 1 { run.label } else { "" }));
    }
    let mut sources = Table::new("Sources of the published figures", ["subject", "source"], 0..0);
    SOURCES.into_iter().for_each(|row| sources.row(row));
    blocks.push(Block::PageOnly(vec![Block::Table(sources)]));

    let mut subtitle = match runs {
        [run] => machine::summary(&run.results.host),
        _ => number::counted(runs.len(), "run"),
    };
    if runs.iter().any(|run| run.results.quick) {
        subtitle += " · quick, with few samples";
    }
    Document { title: "What a call costs".into(), subtitle, blocks }
}

/// The one table of a run of `bench function`, and whether a fastcall pays.
pub fn function_report(run: &Run) -> Document {
    let mut blocks = unfinished(&[*run], |suite| suite.status.is_failure());
    let measured = run.results.function.as_ref();
    blocks.extend(measured.iter().flat_map(|it| function::blocks(run, it, "")));
    let title = format!("What {} costs", measured.map_or("the function", |it| &it.call));
    Document { title, subtitle: machine::summary(&run.results.host), blocks }
}

/// The same as JSON, with how the run ended.
pub fn function_json(run: &Run) -> Value {
    let measured = run.results.function.clone().unwrap_or_default();
    let (mut body, failed) = (function::json(run, &measured), run.results.failed_suites().next());
    body["passed"] = failed.is_none().into();
    body["failure"] = json!(failed.and_then(|it| it.reason.as_ref()));
    body
}

fn functions(runs: &[Run], series: &[&Series]) -> Vec<Block> {
    let mut blocks = vec![Block::Heading("Your function".into())];
    for run in runs {
        let Some(it) = &run.results.function else { continue };
        let place = if runs.len() > 1 { format!(" ({})", run.label) } else { String::new() };
        blocks.extend(function::blocks(run, it, &format!("One call of {}{place}", it.call)));
    }
    let numbers =
        Block::Fold("The numbers behind the table".into(), tables::of_suite(series, |_| true));
    blocks.push(Block::PageOnly(vec![numbers]));
    blocks
}

/// An alert for each chosen suite that did not pass, or that gives a reason.
pub(crate) fn unfinished(runs: &[Run], chosen: impl Fn(&Suite) -> bool) -> Vec<Block> {
    let mut alerts = Vec::new();
    for run in runs {
        for suite in run.results.suites.iter().filter(|suite| chosen(suite)) {
            let (tone, end) = match suite.status {
                Status::Passed if suite.reason.is_none() => continue,
                Status::Passed => (Tone::Muted, "passed"),
                Status::Skipped => (Tone::Muted, "was skipped"),
                Status::Interrupted => (Tone::Bad, "failed, as it was interrupted"),
                _ => (Tone::Bad, "failed"),
            };
            let place = if runs.len() > 1 { format!(" of {}", run.label) } else { String::new() };
            let reason = suite.reason.as_ref().map_or(".".into(), |reason| format!(": {reason}"));
            alerts.push(Block::Alert(tone, format!("Suite {}{place} {end}{reason}", suite.name)));
        }
    }
    alerts
}

fn suite<'a>(runs: &[Run], name: &str, series: impl Iterator<Item = &'a Series<'a>>) -> Vec<Block> {
    let section = SECTIONS.iter().find(|section| section.suite == name);
    let (emulated, real): (Vec<_>, Vec<_>) = series.partition(|series| series.is_emulated());
    let figures = |series: &[&Series]| {
        let figures = section.iter().flat_map(|section| section.figures);
        figures.map(|figure| figure.draw(series)).collect::<Vec<_>>()
    };
    let drawn = section.map_or(&[][..], |section| section.drawn);
    let is_drawn = |it: &Measurement| drawn.iter().any(|start| it.name.starts_with(start));

    let mut blocks = vec![Block::Heading(section.map_or(name, |section| section.title).into())];
    blocks.extend(unfinished(runs, |suite| suite.name == name));
    blocks.extend(section.map(|section| Block::note(section.introduction)));
    blocks.extend(figures(&real));
    blocks.push(tables::beside_papers(&real));
    blocks.extend(real.iter().map(|series| sections::break_even_table(series)));
    blocks.extend(real.iter().map(|series| network::rival_wins(series)));
    blocks.extend(tables::of_suite(&real, |it| !is_drawn(it)));
    blocks.push(tables::targets(&real));
    let numbers = tables::of_suite(&real, is_drawn);
    blocks.push(Block::Fold("The numbers behind the figures".into(), numbers));

    let mut apart = figures(&emulated);
    apart.extend(emulated.iter().map(|series| network::rival_wins(series)));
    apart.extend(tables::of_suite(&emulated, |_| true));
    apart.push(tables::targets(&emulated));
    if real.is_empty() {
        blocks.extend(apart);
    } else {
        blocks.push(Block::Fold("Emulated times, which say nothing about hardware".into(), apart));
    }
    blocks
}

/// What a report works out from the results: the break-even points, and the papers' ratios.
pub fn report_json(runs: &[Run]) -> Value {
    let run = |run: &Run| {
        let (mut points, mut ratios) = (Vec::new(), Vec::new());
        for series in Series::of(&[*run]) {
            let (engine, unit) = (series.engine, series.unit);
            ratios.extend(CLAIMS.iter().filter_map(|claim| {
                Some(json!({
                    "suite": claim.suite, "name": claim.text, "engine": engine, "unit": unit,
                    "ratio": claim.ratio(&series)?, "published": claim.published,
                }))
            }));
            let mechanisms = break_even::of(&series);
            if !mechanisms.is_empty() {
                points.push(json!({
                    "engine": engine, "unit": unit, "variant": series.main_variant(),
                    "mechanisms": mechanisms,
                }));
            }
        }
        json!({
            "label": run.label, "host": run.results.host, "suites": run.results.suites,
            "break_even": points, "ratios": ratios,
            "function": run.results.function.as_ref().map(|_| function_json(run)),
        })
    };
    json!({ "runs": runs.iter().map(run).collect::<Vec<_>>() })
}
