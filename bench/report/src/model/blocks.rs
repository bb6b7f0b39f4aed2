// SPDX-License-Identifier: MIT OR Apache-2.0
//! The I/O model, fed with the costs of the `devices` or `network` suite and set beside its sweep
//! of sizes.

use fclab_results::unit;
use serde::Serialize;

use super::io::period;
use crate::document::{Block, Table};
use crate::number;
use crate::plot::{Chart, Line, Lines, Origin, Panel, colour, colour_of};
use crate::sections::network::{OPERATIONS, RIVALS};
use crate::series::Series;

/// What is swept. Its results are named `OPERATION/WAY/SIZE`.
struct Subject {
    operation: &'static str,
    /// The way that has no ε.
    baseline: &'static str,
    interfaces: &'static [&'static str],
}

/// Costs are in `unit`.
#[derive(Serialize)]
pub struct Sweep {
    operation: &'static str,
    source: String,
    unit: String,
    emulated: bool,
    overhead: f64,
    gap_per_byte: f64,
    points: Vec<Point>,
    #[serde(skip)]
    origin: Origin,
}

#[derive(Serialize)]
struct Point {
    interface: &'static str,
    block_bytes: f64,
    application: f64,
    epsilon: f64,
    predicted: f64,
    measured: f64,
    predicted_loss: f64,
    measured_loss: f64,
}

impl Sweep {
    pub fn of_blocks(series: &Series, variant: &str) -> Option<Self> {
        let subject = Subject {
            operation: "block",
            baseline: "bypass",
            interfaces: &["fastcall", "ioctl", "syscall"],
        };
        let fills = series.sweep("block/fill", variant);
        let work: Vec<_> = fills.into_iter().map(|(size, fill)| (size, fill.median)).collect();
        Self::new(series, variant, &subject, &work).filter(|_| series.suite == "devices")
    }

    /// The fastcall is the baseline, and what a longer frame costs it is the work that every way has.
    pub fn of_frames(series: &Series, variant: &str) -> Vec<Self> {
        let sweep = |operation| {
            let costs = series.sweep(&format!("{operation}/fastcall"), variant);
            let least = costs.first()?.1.median;
            let work: Vec<_> =
                costs.iter().map(|(size, it)| (*size, (it.median - least).max(0.0))).collect();
            Self::new(
                series,
                variant,
                &Subject { operation, baseline: "fastcall", interfaces: &RIVALS },
                &work,
            )
        };
        OPERATIONS.into_iter().filter(|_| series.suite == "network").filter_map(sweep).collect()
    }

    /// The smallest size gives o and each ε, and the largest G. All else is prediction. `sizes` has
    /// a for each.
    fn new(
        series: &Series,
        variant: &str,
        subject: &Subject,
        sizes: &[(f64, f64)],
    ) -> Option<Self> {
        let &Subject { operation, baseline, interfaces } = subject;
        let cost = |way: &str, size: f64| {
            let cost = series.get(&format!("{operation}/{way}/{size}"), variant)?.median;
            (series.is_cost() && cost > 0.0).then_some(cost)
        };
        let ((smallest, least_fill), (largest, most_fill)) = (*sizes.first()?, *sizes.last()?);
        let overhead = (cost(baseline, smallest)? - least_fill).max(0.0);
        // A device takes time, but no instructions.
        let transfer = cost(baseline, largest)? - most_fill - overhead;
        let is_timed = series.unit == unit::NS && largest > 0.0;
        let gap_per_byte = if is_timed { transfer.max(0.0) / largest } else { 0.0 };

        let point = |interface, block_bytes: f64, application: f64| {
            let epsilon = cost(interface, smallest)? - cost(baseline, smallest)?;
            let with = |added| period(block_bytes * gap_per_byte, application + overhead + added);
            let (predicted, measured) = (with(epsilon), cost(interface, block_bytes)?);
            Some(Point {
                interface,
                block_bytes,
                application,
                epsilon,
                predicted,
                measured,
                predicted_loss: 1.0 - with(0.0) / predicted,
                measured_loss: 1.0 - cost(baseline, block_bytes)? / measured,
            })
            .filter(|_| predicted > 0.0)
        };
        let points: Vec<_> = (interfaces.iter())
            .flat_map(|way| sizes.iter().filter_map(|(size, fill)| point(way, *size, *fill)))
            .collect();
        (!points.is_empty()).then(|| Self {
            operation,
            source: format!("{}, {variant}", series.label()),
            unit: series.unit.into(),
            emulated: series.is_emulated(),
            overhead,
            gap_per_byte,
            points,
            origin: series.origin,
        })
    }

    fn table(&self) -> Block {
        let cost = |value| number::bare(value, &self.unit);
        let mut title = format!("{}, {}: o = {}", self.operation, self.source, cost(self.overhead));
        if self.gap_per_byte > 0.0 {
            title += &format!(", G = {} a byte", cost(self.gap_per_byte));
        }
        let header = [
            "interface",
            "b",
            "a",
            "ε",
            "predicted",
            "measured",
            "predicted loss",
            "measured loss",
        ];
        let mut table = Table::new(title, header, 1..8);
        for point in &self.points {
            table.row([
                point.interface.into(),
                number::bare(point.block_bytes, unit::BYTES),
                cost(point.application),
                cost(point.epsilon),
                cost(point.predicted),
                cost(point.measured),
                number::percent(point.predicted_loss),
                number::percent(point.measured_loss),
            ]);
        }
        Block::Table(table)
    }

    fn panel(&self) -> Panel {
        let line = |way: &str, label: String, colour, y: fn(&Point) -> f64| {
            let points = self.points.iter().filter(|point| point.interface == way);
            Line { label, colour, points: points.map(|it| [it.block_bytes, y(it)]).collect() }
        };
        let pair = |(way, other): (&str, _)| {
            [
                line(way, way.into(), colour_of(way), |it| it.measured),
                line(way, format!("{way}, predicted"), other, |it| it.predicted),
            ]
        };
        let pairs =
            [("fastcall", colour::SKY), ("syscall", colour::GREY)].into_iter().flat_map(pair);
        let lines = Lines::new("block size b", unit::BYTES, &self.unit, pairs);
        Panel {
            name: "model-io-sweep",
            title: "Filling and writing one block".into(),
            source: self.source.clone(),
            origin: self.origin,
            chart: Chart::Lines(lines),
        }
    }
}

pub fn blocks(sweeps: &[Sweep]) -> Vec<Block> {
    if sweeps.is_empty() {
        return Vec::new();
    }
    let text = "An application fills a block and writes it. The smallest block gives o and each ε, and \
        the largest G. The model lets CPU and device overlap, but the measurement has one request \
        at a time, so times can be above the prediction where the two are alike.";
    let mut blocks =
        vec![Block::Heading("Block I/O, predicted and measured".into()), Block::Text(text.into())];
    blocks.extend(sweeps.iter().map(Sweep::table));
    let caption = "The model holds where ε does not grow with the block.";
    blocks.push(Block::Figure(caption.into(), sweeps.iter().map(Sweep::panel).collect()));
    blocks
}

pub fn frames(sweeps: &[Sweep]) -> Vec<Block> {
    if sweeps.is_empty() {
        return Vec::new();
    }
    let text = "The fastcall is the baseline. The smallest frame gives o and each rival's ε, and a is \
        what a longer frame adds to the fastcall. The model says that ε is the same at every size, \
        in a round trip and in a stream.";
    let heading =
        [Block::Heading("Frames, predicted and measured".into()), Block::Text(text.into())];
    heading.into_iter().chain(sweeps.iter().map(Sweep::table)).collect()
}
