// SPDX-License-Identifier: MIT OR Apache-2.0

//! The rule about where the table leads.

use super::{Collector, Rule};
use crate::fastcall::{Process, Snapshot, Table};
use crate::{Error, Pgd, Result, Role};

pub fn check(snapshot: &Snapshot, process: &Process, results: &mut Collector) -> Result<()> {
    let pgds = process.pgds();
    let alike = process.mappings.iter().all(|mapping| mapping.tables == pgds);
    // Until the kernel has recorded a new space, it counts as the empty one, which it is not.
    let settled = process.intact && (process.own_space || !process.changing);
    for tables in pgds.chunks(if alike { 2 } else { 1 }).filter(|_| settled) {
        let pgd = tables.first().copied().unwrap_or(Pgd::Kernel);
        match snapshot.table(process, pgd) {
            Ok(Some(table)) => {
                entries(process, &table, tables, results);
                header(process, &table, tables, results);
            }
            // That is for another rule to report.
            Ok(None) | Err(Error::Unmapped(_)) => {}
            Err(error) => {
                let what = format_args!("process {}: its table", process.task.pid);
                results.damage.tolerate(what, Err::<(), _>(error))?;
            }
        }
    }
    Ok(())
}

/// An entry must lead into its own fastcall's text, whose constants it has, or into the text that
/// all empty slots share.
fn entries(process: &Process, table: &Table, tables: &[Pgd], results: &mut Collector) {
    let rule = Rule::EntriesInOwnText;
    let count = table.entries.len() as u64;
    results.checked(rule, process, count, tables);
    for &(address, limit) in
        table.full_limits.iter().chain([&table.limit]).filter(|it| it.1 > count)
    {
        let detail = format_args!("the table's limit is {limit}, but it has {count} entries");
        results.violated(rule, process, address, tables, detail);
    }
    for (index, entry) in (0..).zip(&table.entries) {
        let text = process.space.region(entry.function).filter(|it| it.role == Role::Text);
        let wrong = match text.map(|text| text.index) {
            None => "outside the process's fastcall text".into(),
            Some(Some(owner)) if owner != index => format!("in the text of fastcall {owner}"),
            Some(_) => continue,
        };
        let detail = format_args!("entry {index} points at {}, {wrong}", entry.function);
        results.violated(rule, process, entry.address, tables, detail);
    }
}

/// Each CPU's alias must show the header, which must lead to the right entry by the right path.
fn header(process: &Process, table: &Table, tables: &[Pgd], results: &mut Collector) {
    let mut report = |address, detail: String| {
        results.violated(Rule::EntriesInOwnText, process, address, tables, detail);
    };
    let frame_at = |address| Some(process.mapping(*tables.first()?, address)?.frame);
    let mut pages = process.space.with_role(&Role::Table).map(|region| region.start);
    if let Some(header) = pages.next().and_then(frame_at) {
        for alias in pages.filter(|&alias| frame_at(alias).is_some_and(|frame| frame != header)) {
            report(alias, "an alias of the table's header maps another frame".into());
        }
    }
    for (index, (entry, &(address, pointer))) in
        table.entries.iter().zip(&table.pointers).enumerate()
    {
        if pointer != entry.constants_address.0 {
            report(address, format!("index {index} leads to {pointer:#x}, and not to its entry"));
        }
    }
    let limits = (0..table.limit.1.min(table.entries.len() as u64)).zip(&table.full_limits);
    for (index, &(address, _)) in limits.filter(|(index, (_, limit))| limit <= index) {
        if !process.space.fastcalls.iter().any(|it| it.index == index && it.is_light) {
            report(address, format!("index {index} takes the light path without a light function"));
        }
    }
}
