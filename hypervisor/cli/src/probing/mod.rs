// SPDX-License-Identifier: MIT OR Apache-2.0

//! What `inspect`, `audit` and `dump` share: their target, and their reports as text.

pub mod audit_text;
pub mod inspection_text;
mod target;

use fclab_probe::{Damage, KernelInfo, Pgd};
use fclab_util::text::printable;
use itertools::Itertools;
use serde::Serialize;

pub use self::target::{Cost, Opened, TargetArgs};

/// A report as JSON, with what it cost.
pub fn json(kind: &str, report: impl Serialize, cost: Cost) -> String {
    #[derive(Serialize)]
    struct Body<T> {
        #[serde(flatten)]
        report: T,
        cost: Cost,
    }
    fclab_util::json::ascii(&fclab_util::json::document(kind, Body { report, cost }))
}

/// Lines that may quote the guest.
#[derive(Default)]
pub struct Lines(Vec<String>);

impl Lines {
    pub fn add(&mut self, line: impl AsRef<str>) {
        self.0.push(printable(line.as_ref().trim_end()));
    }

    /// Adds rows, with each column as wide as it must be.
    pub fn table<const N: usize>(
        &mut self,
        indent: &str,
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let rows: Vec<_> = rows.into_iter().map(|row| row.map(printable)).collect();
        let widths: [usize; N] = std::array::from_fn(|column| {
            rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
        });
        for row in rows {
            let mut cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}"));
            self.add(format!("{indent}{}", cells.join("  ")));
        }
    }

    fn kernel(&mut self, kernel: &KernelInfo) {
        let KernelInfo { kaslr_offset, paging_levels, .. } = kernel;
        let kpti = if kernel.kpti { "on" } else { "off" };
        self.add(format!("KASLR offset {kaslr_offset}, {paging_levels}-level paging, KPTI {kpti}"));
    }

    fn finish(mut self, damage: &Damage) -> String {
        if !damage.is_empty() {
            self.add("");
            self.add("PARTIAL RESULTS, because of this damage:");
            damage.lines().iter().for_each(|line| self.add(format!("  {line}")));
        }
        self.text()
    }

    pub fn text(self) -> String {
        self.0.join("\n")
    }
}

/// Why there may be no fastcalls to show.
fn absence(kernel: &KernelInfo) -> &'static str {
    match kernel.fastcall_space {
        Some(_) => "found no process with fastcalls",
        None => "this kernel has no fastcall space; it needs CONFIG_FASTCALL and fastcall=on",
    }
}

fn tables(halves: &[Pgd]) -> String {
    halves.iter().map(|half| half.name()).join("+")
}

/// Such as "1 process" and "2 processes".
pub fn count(number: u64, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}
