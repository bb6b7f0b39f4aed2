// SPDX-License-Identifier: MIT OR Apache-2.0
//! The `devices` suite: each operation by each way to the device.

use super::{Figure, Section, bar_panel, bars};
use crate::plot::{Panel, colour_of};
use crate::series::Series;

const WAYS: [&str; 4] = ["bypass", "fastcall", "ioctl", "syscall"];
const OPERATIONS: [(&str, &str); 6] = [
    ("send", "send 64 bytes"),
    ("read", "read 4 KiB"),
    ("write", "write 4 KiB"),
    ("update", "update a record"),
    ("wake", "wake, there and back"),
    ("signal", "signal an event, and take it"),
];

pub const SECTION: Section = Section {
    suite: "devices",
    title: "Devices",
    introduction: "What it costs to reach a device with no protection, by a checked fastcall, by an \
        ioctl that runs the same code, and by the usual system call.",
    drawn: &["read/", "write/", "update/", "wake/", "signal/"],
    figures: &[Figure {
        caption: "The system calls are sendto, pread and pwrite with O_DIRECT, futex and eventfd. \
            Counts leave out the wait for the device, and for system calls also its interrupt.",
        ours: operations,
        published: None,
    }],
};

fn operations(series: &Series) -> Option<Panel> {
    let groups = OPERATIONS.map(|(name, label)| {
        let rows = WAYS.map(|way| (way, format!("{name}/{way}"), colour_of(way)));
        (label.into(), bars(series, series.main_variant(), rows))
    });
    bar_panel(series, "devices", "One operation on a device", groups)
}
