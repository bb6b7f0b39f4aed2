// SPDX-License-Identifier: MIT OR Apache-2.0
//! A user's function: one table of all its ways, and whether a fastcall pays.

use fclab_results::{Function, Way, engine, unit};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::document::{Block, Cell, Table, Tone};
use crate::number;
use crate::payoff::{Payoff, cost};
use crate::series::{Run, Series};

/// Each way, whether the function's variables last from call to call, and what it protects from what.
#[rustfmt::skip]
const WAYS: [(&str, bool, &str); 9] = [
    ("native", true, "nothing"),
    ("fastcall", true, "the function from its caller, but for side channels"),
    ("ioctl", true, "the function from its caller"),
    ("virtine-pooled", false, "the caller and the kernel from the function"),
    ("virtine-cold", false, "the caller and the kernel from the function"),
    ("thread", true, "nothing"),
    ("process", false, "the caller's memory from the function's writes"),
    ("container-reused", true, "the caller from the function, but for kernel bugs"),
    ("container-cold", false, "the caller from the function, but for kernel bugs"),
];

/// Results from -4095 on are errors.
const ERRORS: std::ops::Range<i64> = -4095..0;

/// Its series, counts first.
fn series_of<'a>(run: &Run<'a>) -> Vec<Series<'a>> {
    let mut all = Series::of(&[*run]);
    all.retain(|it| it.suite == Function::SUITE && it.is_cost());
    all
}

/// The record that says most of what a way returned.
fn outcome<'a>(function: &'a Function, way: &str) -> Option<&'a Way> {
    let ran = function.ways.iter().filter(|it| it.way == way && it.result.is_some());
    ran.min_by_key(|it| it.difference.is_none())
}

pub fn blocks(run: &Run, function: &Function, caption: &str) -> Vec<Block> {
    let series = series_of(run);
    let header =
        ["way".into(), "result".into()].into_iter().chain(series.iter().map(Series::label));
    let header = header.chain(["keeps state".into(), "protects".into()]);
    let mut table = Table::new(caption, header, 1..series.len() + 2);
    for (way, keeps_state, protection) in WAYS {
        let result = match outcome(function, way) {
            Some(Way { result: Some(result), difference: None, .. }) => result.to_string().into(),
            Some(Way { result: Some(result), .. }) => {
                Cell::new(format!("{result} (differs)"), Tone::Bad)
            }
            _ => Cell::absent(),
        };
        let costs = series.iter().map(|it| cost(it, function, way).map(number::with_spread));
        let properties = [if keeps_state { "yes" } else { "no" }, protection].map(Cell::from);
        table.row(
            [way.into(), result].into_iter().chain(costs.map(Cell::or_absent)).chain(properties),
        );
    }
    let mut blocks = vec![Block::Table(table)];
    blocks.extend(agreement(function));
    blocks.extend(remarks(function).into_iter().map(|text| Block::Alert(Tone::Warning, text)));
    blocks.extend(omissions(function).into_iter().map(|text| Block::Alert(Tone::Muted, text)));
    blocks.extend(verdicts(&series, function));
    blocks
}

fn agreement(function: &Function) -> Option<Block> {
    let ran: Vec<_> = WAYS.iter().filter_map(|it| outcome(function, it.0)).collect();
    let differences = ran.iter().filter_map(|it| Some((it.difference.as_ref()?, &it.way)));
    let differences =
        grouped(differences).map(|(how, ways)| format!("In {ways}, {how}.")).join(" ");
    Some(match (differences.is_empty(), function.reads_clock) {
        _ if ran.len() < 2 => return None,
        (true, _) => Block::Alert(Tone::Good, format!("All {} ways that ran give the same result.", ran.len())),
        (false, true) => Block::Alert(
            Tone::Warning,
            "The ways give different results. The function reads the clock, so that is no error, and \
             they could not be checked."
                .into(),
        ),
        (false, false) => Block::Alert(Tone::Bad, format!("The ways disagree. {differences}")),
    })
}

/// Signs that the costs are not those of the path that the user had in mind.
fn remarks(function: &Function) -> Vec<String> {
    let Some(first) = function.ways.iter().find_map(|it| it.result) else { return Vec::new() };
    let mut later = function.ways.iter().filter_map(|it| it.last_result);
    if ERRORS.contains(&first) {
        vec![format!(
            "The result {first} is an error number, so these may be the costs of a refusal. To measure \
             another path, give --args or --input."
        )]
    } else if let Some(error) = later.clone().find(|it| ERRORS.contains(it)) {
        vec![format!(
            "After many calls the function returns {error}, an error number. So where it keeps its \
             state, these may be the costs of a refusal."
        )]
    } else if !function.reads_clock && later.any(|it| it != first) {
        vec!["The result changes from call to call. Where the function keeps its state, the cost is that \
              of the later calls, and elsewhere that of the first."
            .into()]
    } else {
        Vec::new()
    }
}

fn omissions(function: &Function) -> Vec<String> {
    let places = function.ways.iter().map(|it| &it.engine).unique();
    let lines = places.flat_map(|place| {
        let here = function.ways.iter().filter(move |it| it.engine == *place);
        let place = if place == engine::HOST { "the host" } else { place };
        let reasons = grouped(here.filter_map(|it| Some((it.left_out.as_ref()?, &it.way))));
        reasons.map(move |(reason, ways)| format!("Left out on {place}: {ways}. Reason: {reason}."))
    });
    lines.collect()
}

/// Each text once, with the list of the ways that have it.
fn grouped<'a>(
    pairs: impl Iterator<Item = (&'a String, &'a String)>,
) -> impl Iterator<Item = (&'a String, String)> {
    let pairs: Vec<_> = pairs.collect();
    let texts: Vec<_> = pairs.iter().map(|it| it.0).unique().collect();
    texts
        .into_iter()
        .map(move |text| (text, pairs.iter().filter(|it| it.0 == text).map(|it| it.1).join(", ")))
}

fn verdicts(series: &[Series], function: &Function) -> Vec<Block> {
    let payoffs: Vec<_> = series.iter().filter_map(|it| Payoff::of(it, function)).collect();
    let mut blocks: Vec<_> = payoffs.iter().map(|it| Block::Text(it.text())).collect();
    let remark = if function.disagrees() {
        "Whether a fastcall pays is left open, since the ways compute different things."
    } else if payoffs.is_empty() {
        "Whether a fastcall pays is left open. That takes counts or real times of the native call, the \
         fastcall and the ioctl."
    } else if payoffs.iter().all(|it| it.unit != unit::NS) {
        "Counts leave out what makes an instruction slow, such as an ioctl's switch of page tables under \
         KPTI. Times of both take a host with the kvm engine."
    } else {
        return blocks;
    };
    blocks.push(Block::Alert(Tone::Muted, remark.into()));
    blocks
}

/// What the table and the verdicts say.
pub fn json(run: &Run, function: &Function) -> Value {
    let series = series_of(run);
    let ways = WAYS.map(|(way, keeps_state, protects)| {
        let costs = series.iter().filter_map(|it| cost(it, function, way)).map(|it| {
            json!({
                "engine": it.engine, "unit": it.unit, "emulated": it.emulated,
                "median": it.median, "ci95": it.ci95,
            })
        });
        let left_out =
            function.ways.iter().filter(|it| it.way == way).filter_map(|it| {
                Some(json!({ "engine": it.engine, "reason": it.left_out.as_ref()? }))
            });
        let outcome = outcome(function, way);
        json!({
            "way": way, "keeps_state": keeps_state, "protects": protects,
            "result": outcome.and_then(|it| it.result),
            "difference": outcome.and_then(|it| it.difference.as_ref()),
            "costs": costs.collect::<Vec<_>>(), "left_out": left_out.collect::<Vec<_>>(),
        })
    });
    let payoffs: Vec<_> = series.iter().filter_map(|it| Payoff::of(it, function)).collect();
    json!({
        "name": function.name, "call": function.call, "reads_clock": function.reads_clock,
        "same_result": function.ways.iter().all(|it| it.difference.is_none()),
        "ways": ways, "verdicts": payoffs, "remarks": remarks(function),
    })
}
