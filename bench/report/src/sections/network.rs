// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `network` suite: frames by size and by way, and where a rival wins.

use fclab_results::{Measurement, unit};
use itertools::iproduct;

use super::{Figure, Section, bar_panel, bars};
use crate::document::{Block, Table};
use crate::number;
use crate::plot::{Chart, Line, Lines, Panel, colour_of};
use crate::series::Series;

pub const RIVALS: [&str; 5] = ["syscall", "mmsg", "io_uring", "sqpoll", "af_xdp"];
pub const OPERATIONS: [&str; 3] = ["round-trip", "send", "receive"];

pub const SECTION: Section = Section {
    suite: "network",
    title: "Network",
    introduction: "What a UDP frame costs by checked fastcall, by send and recvfrom (syscall), by \
        sendmmsg and recvmmsg (mmsg), by io_uring without and with SQPOLL, and by AF_XDP. Counts \
        include interrupts and softirqs.",
    drawn: &["round-trip/", "send/", "receive/", "send-one/", "receive-one/"],
    figures: &[
        Figure { caption: "One frame of 64 bytes, with no batch.", ours: alone, published: None },
        Figure {
            caption: "One frame goes to the host and comes back, and the guest polls.",
            ours: |series| by_size(series, "round-trip", "network-round-trip", "A round trip"),
            published: None,
        },
        Figure {
            caption: "Sending in batches of 32.",
            ours: |series| by_size(series, "send", "network-send", "Sending a stream"),
            published: None,
        },
        Figure {
            caption: "Receiving in batches of 32.",
            ours: |series| by_size(series, "receive", "network-receive", "Receiving a stream"),
            published: None,
        },
    ],
};

fn ways() -> impl Iterator<Item = &'static str> {
    ["fastcall"].into_iter().chain(RIVALS)
}

fn alone(series: &Series) -> Option<Panel> {
    let groups = ["send", "receive"].map(|operation| {
        let rows = ways().map(|way| (way, format!("{operation}-one/{way}"), colour_of(way)));
        (operation.into(), bars(series, series.main_variant(), rows))
    });
    bar_panel(series, "network-one", "One frame", groups)
}

/// A stream's times become bandwidths. All else is the cost of a frame.
fn by_size(series: &Series, operation: &str, name: &'static str, title: &str) -> Option<Panel> {
    let is_bandwidth = series.unit == unit::NS && operation != "round-trip";
    let point = |(size, it): (f64, &Measurement)| {
        [size, if is_bandwidth { 1e3 * size / it.median } else { it.median }]
    };
    let lines = ways().map(|way| {
        let sweep = series.sweep(&format!("{operation}/{way}"), series.main_variant());
        let points = sweep.into_iter().filter(|(_, it)| it.median > 0.0).map(point).collect();
        Line { label: way.into(), colour: colour_of(way), points }
    });
    let lines = Lines::new(
        "frame size",
        unit::BYTES,
        if is_bandwidth { "MB/s" } else { series.unit },
        lines,
    );
    (series.is_cost() && !lines.lines.is_empty())
        .then(|| series.panel(name, title, Chart::Lines(lines)))
}

/// Each operation and size at which some rival's median is below the fastcall's.
pub fn rival_wins(series: &Series) -> Block {
    if series.suite != SECTION.suite || !series.is_cost() {
        return Block::PageOnly(Vec::new());
    }
    let (variant, cost) = (series.main_variant(), |value| number::bare(value, series.unit));
    let title = format!("Where a rival wins: {}", series.label());
    let mut table =
        Table::new(title, ["operation", "rival", "frame", "its cost", "the fastcall's"], 2..5);
    let mut is_beaten = false;
    for (operation, rival) in iproduct!(OPERATIONS, RIVALS) {
        for (size, theirs) in series.sweep(&format!("{operation}/{rival}"), variant) {
            let ours = series.get(&format!("{operation}/fastcall/{size}"), variant);
            if let Some(ours) = ours.filter(|ours| theirs.median < ours.median) {
                let size = number::bare(size, unit::BYTES);
                table.row([
                    operation.into(),
                    rival.into(),
                    size,
                    cost(theirs.median),
                    cost(ours.median),
                ]);
                is_beaten = true;
            }
        }
    }
    match is_beaten {
        true => Block::Table(table),
        false => Block::Text(format!("No rival wins at any size, by {}.", series.label())),
    }
}
