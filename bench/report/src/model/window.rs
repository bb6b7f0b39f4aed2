// SPDX-License-Identifier: MIT OR Apache-2.0
//! The work for which a fastcall's overhead is negligible, and a system call's is not.

use fclab_results::unit;
use serde::Serialize;

use super::sweep;
use crate::break_even::negligible_from;
use crate::document::{Block, Table};
use crate::number;
use crate::plot::{Chart, Line, Lines, Origin, Panel, colour_of};

/// The overheads and the work are in `unit`.
#[derive(Serialize)]
pub struct Window {
    pub source: String,
    pub unit: String,
    pub fastcall: f64,
    pub syscall: f64,
    share: f64,
    work_from: f64,
    work_to: f64,
    /// False if the fastcall is no cheaper, and the window is empty.
    pays: bool,
}

impl Window {
    pub fn new(source: String, unit: &str, [fastcall, syscall]: [f64; 2], share: f64) -> Self {
        let [work_from, work_to] = [fastcall, syscall].map(|it| negligible_from(it, share));
        let pays = fastcall < syscall;
        Self { source, unit: unit.into(), fastcall, syscall, share, work_from, work_to, pays }
    }

    /// Whether this much work is `below`, `within` or `above` it.
    pub fn place_of(&self, work: f64) -> &'static str {
        match work {
            _ if work >= self.work_to => "above",
            _ if work >= self.work_from => "within",
            _ => "below",
        }
    }

    /// Times stay in nanoseconds, as the paper has them.
    fn show(&self, value: f64) -> String {
        format!("{} {}", number::short(value), self.unit)
    }

    fn range(&self) -> String {
        let is_time = self.unit == unit::NS;
        let from = if is_time { self.show(self.work_from) } else { number::short(self.work_from) };
        match self.pays {
            true => format!("{from} to {}", self.show(self.work_to)),
            false => "none: the fastcall is no cheaper".into(),
        }
    }

    fn panel(&self) -> Panel {
        let decade = |value: f64| 10f64.powf(value.max(1.0).log10().floor());
        let low = decade(self.fastcall.min(self.syscall).min(self.work_from));
        let high = 100.0 * decade(self.work_to.max(self.work_from)).max(low);
        let lines =
            [("fastcall", self.fastcall), ("syscall", self.syscall)].map(|(name, overhead)| {
                let points =
                    sweep(low, high).map(|work| [work, 100.0 * overhead / (overhead + work)]);
                Line { label: name.into(), colour: colour_of(name), points: points.collect() }
            });
        let suffix = if self.unit == unit::NS { "" } else { ", in instructions" };
        let mut lines =
            Lines::new(&format!("work in a call{suffix}"), &self.unit, "%", lines.into_iter());
        lines.band = self.pays.then(|| ([self.work_from, self.work_to], self.range()));
        lines.level = Some(100.0 * self.share);
        Panel {
            name: "model-window",
            title: "Overhead as a share of the call".into(),
            source: self.source.clone(),
            origin: Origin::Modelled,
            chart: Chart::Lines(lines),
        }
    }
}

/// There is one window at least, and all have the same share.
pub fn blocks(windows: &[Window]) -> Vec<Block> {
    let share = number::percent(windows[0].share);
    let header =
        ["source", "fastcall overhead", "syscall overhead", "work per call where it pays off"];
    let mut table = Table::new("", header, 1..4);
    for it in windows {
        table.row([it.source.clone(), it.show(it.fastcall), it.show(it.syscall), it.range()]);
    }
    let caption =
        format!("A fastcall pays off in the shaded range, between the curves at {share}.");
    vec![
        Block::Text(format!(
            "An overhead o on work t is negligible once o / (o + t) is at most {share}. A fastcall \
             pays off where its own overhead is negligible, and a system call's is not."
        )),
        Block::Table(table),
        Block::Figure(caption, windows.iter().map(Window::panel).collect()),
    ]
}
