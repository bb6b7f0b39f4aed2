// SPDX-License-Identifier: MIT OR Apache-2.0
//! The parts of a report. Each suite that fclab knows has figures, and every suite has tables.

mod calls;
mod control;
mod devices;
mod dispatcher;
pub mod function;
pub mod headlines;
mod isolation;
pub mod machine;
pub mod network;
pub mod protection;
mod syscall_cost;
pub mod tables;
mod vmm;

use crate::document::Block;
use crate::plot::{Bar, Bars, Chart, Panel};
use crate::series::Series;

/// No table or line chart sets more variants side by side.
const VARIANTS_MAX: usize = 8;
const GROUPS_MAX: usize = 16;

pub struct Section {
    pub suite: &'static str,
    pub title: &'static str,
    pub introduction: &'static str,
    /// How the names of the results in the figures begin.
    pub drawn: &'static [&'static str],
    pub figures: &'static [Figure],
}

pub struct Figure {
    caption: &'static str,
    /// Nothing, if the series lacks the results.
    ours: fn(&Series) -> Option<Panel>,
    published: Option<fn() -> Panel>,
}

pub const SECTIONS: [Section; 8] = [
    calls::SECTION,
    dispatcher::SECTION,
    control::SECTION,
    syscall_cost::SECTION,
    devices::SECTION,
    network::SECTION,
    isolation::SECTION,
    vmm::SECTION,
];

pub use isolation::break_even_table;

impl Figure {
    /// The published panel stands beside counts and real times only.
    pub fn draw(&self, series: &[&Series]) -> Block {
        let mut panels: Vec<_> = series.iter().filter_map(|series| (self.ours)(series)).collect();
        if series.iter().any(|series| series.is_emulated()) {
            let caption = "These times are emulated. They measure QEMU, not a CPU.";
            return Block::Figure(caption.into(), panels);
        }
        if !panels.is_empty() {
            panels.extend(self.published.map(|panel| panel()));
        }
        Block::Figure(self.caption.into(), panels)
    }
}

/// A bar for each label, name and colour, if the series has that name in this variant.
fn bars(
    series: &Series,
    variant: &str,
    rows: impl IntoIterator<Item = (&'static str, String, &'static str)>,
) -> Vec<Bar> {
    let bar = |(label, name, colour): (_, String, _)| {
        Some(Bar::of(label, colour, series.get(&name, variant)?))
    };
    rows.into_iter().filter_map(bar).collect()
}

fn bar_panel(
    series: &Series,
    name: &'static str,
    title: &str,
    groups: impl IntoIterator<Item = (String, Vec<Bar>)>,
) -> Option<Panel> {
    let filled = groups.into_iter().filter(|(_, bars)| !bars.is_empty());
    // The costs of isolation span several powers of ten.
    let log = series.suite == "isolation";
    let bars = Bars { unit: series.unit.into(), log, groups: filled.take(GROUPS_MAX).collect() };
    (!bars.groups.is_empty()).then(|| series.panel(name, title, Chart::Bars(bars)))
}
