// SPDX-License-Identifier: MIT OR Apache-2.0

//! The rule about where the table leads.

use super::{Rule, Tally};
use crate::survey::{Process, Table, TableLayout};
use crate::{Error, Half, Kernel, Result, Role, VirtAddr};

/// Checks the table at `start`.
pub fn check(
    kernel: &Kernel,
    layout: &TableLayout,
    start: VirtAddr,
    process: &Process,
    tally: &mut Tally,
) -> Result<()> {
    let halves = process.halves();
    let alike = process.mappings.iter().all(|mapping| mapping.tables == halves);
    // Until the kernel has recorded a new space, it counts as the empty one, which it is not.
    let settled = process.intact && (process.own_space || !process.changing);
    for tables in halves.chunks(if alike { 2 } else { 1 }).filter(|_| settled) {
        let half = tables.first().copied().unwrap_or(Half::Kernel);
        match layout.read(kernel, process, half, start) {
            Ok(table) => entries(process, &table, tables, tally),
            // That is for another rule to report.
            Err(Error::Unmapped(_)) => {}
            Err(error) => {
                let what = format_args!("process {}: its table", process.task.pid);
                tally.damage.tolerate(what, Err::<(), _>(error))?;
            }
        }
    }
    Ok(())
}

/// An entry must lead into its own fastcall's text, whose constants it has, or into the text that
/// all empty slots share.
fn entries(process: &Process, table: &Table, tables: &[Half], tally: &mut Tally) {
    let rule = Rule::EntriesInOwnText;
    let count = table.entries.len() as u64;
    tally.checked(rule, process, count, tables);
    let (address, limit) = table.limit;
    if limit > count {
        let detail = format_args!("the table's limit is {limit}, but it has {count} entries");
        tally.violated(rule, process, address, tables, detail);
    }
    for (index, entry) in (0..).zip(&table.entries) {
        let text = process.space.region(entry.function).filter(|it| it.role == Role::Text);
        let wrong = match text.map(|text| text.index) {
            None => "outside the process's fastcall text".into(),
            Some(Some(owner)) if owner != index => format!("in the text of fastcall {owner}"),
            Some(_) => continue,
        };
        let detail = format_args!("entry {index} points at {}, {wrong}", entry.function);
        tally.violated(rule, process, entry.address, tables, detail);
    }
}
