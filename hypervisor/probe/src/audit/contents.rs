// SPDX-License-Identifier: MIT OR Apache-2.0

//! The rules about what fastcall space holds.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::{Rule, Tally};
use crate::bytes::{length, words};
use crate::survey::{Process, Table, TableLayout};
use crate::{Error, Half, Kernel, Mapping, Result, Role, TargetError, VirtAddr};

const CHUNK: u64 = 1 << 20;
/// Each takes a walk, and a process can fill its shared pages with things that look like pointers.
const LOOKUP_LIMIT: usize = 1 << 14;

pub struct Checker<'a> {
    kernel: &'a Kernel<'a>,
    area: &'a RangeInclusive<u64>,
    layout: TableLayout,
    return_address: Option<VirtAddr>,
    /// Whether the kernel maps each page that a word has pointed into.
    mapped: HashMap<VirtAddr, bool>,
}

impl<'a> Checker<'a> {
    pub fn new(kernel: &'a Kernel<'a>, area: &'a RangeInclusive<u64>) -> Result<Self> {
        let layout = TableLayout::resolve(kernel.debug())?;
        let return_address = kernel.symbol("fastcall_dispatch_return").ok();
        Ok(Self { kernel, area, layout, return_address, mapped: HashMap::new() })
    }

    pub fn check(&mut self, process: &Process, tally: &mut Tally) -> Result<()> {
        let pid = process.task.pid;
        let halves = process.halves();
        let alike = process.mappings.iter().all(|mapping| mapping.tables == halves);
        // Until the kernel has recorded a new space, it counts as the empty one, which it is not.
        let settled = process.intact && (process.own_space || !process.changing);
        for tables in halves.chunks(if alike { 2 } else { 1 }).filter(|_| settled) {
            let half = tables.first().copied().unwrap_or(Half::Kernel);
            match self.layout.read(self.kernel, process, half, VirtAddr(*self.area.start())) {
                Ok(table) => entries(process, &table, tables, tally),
                // That is for another rule to report.
                Err(Error::Unmapped(_)) => {}
                Err(error) => {
                    let what = format_args!("process {pid}: its table");
                    tally.damage.tolerate(what, Err::<(), _>(error))?;
                }
            }
        }
        for mapping in process.mappings.iter().filter(|it| it.role != Some(Role::Mmio)) {
            let scanned = self.pointers(process, mapping, tally);
            tally
                .damage
                .tolerate(format_args!("process {pid}: {}", mapping.describe()), scanned)?;
        }
        Ok(())
    }

    fn pointers(&mut self, process: &Process, mapping: &Mapping, tally: &mut Tally) -> Result<()> {
        let rule = Rule::NoKernelPointers;
        // A page without a role may be a stack's alias, and breaks another rule in any case.
        let may_be_stack = matches!(mapping.role, Some(Role::Stack) | None);
        let allowed = self.return_address.filter(|_| may_be_stack);
        for offset in (0..mapping.size).step_by(length(CHUNK)) {
            let mut bytes = vec![0; length(CHUNK.min(mapping.size - offset))];
            match self.kernel.target().read(mapping.frame.plus(offset), &mut bytes) {
                // A device's memory need not be RAM.
                Err(TargetError::NoRam(_)) if mapping.role == Some(Role::Device) => continue,
                other => other?,
            }
            tally.checked(rule, process, bytes.len() as u64 / 8, &mapping.tables);
            for (at, word) in (offset..).step_by(8).zip(words(&bytes).map(VirtAddr)) {
                if Some(word) != allowed && self.is_kernel_pointer(word)? {
                    let name = self.kernel.label(word).map(|name| format!(" ({name})"));
                    let name = name.unwrap_or_default();
                    let detail = format_args!("{} holds {word}{name}", mapping.describe());
                    tally.violated(rule, process, mapping.start.plus(at), &mapping.tables, detail);
                }
            }
        }
        Ok(())
    }

    /// An error number is in the kernel's half too, so only what the kernel maps counts.
    fn is_kernel_pointer(&mut self, word: VirtAddr) -> Result<bool> {
        let in_kernel_half = word.0 >> 63 == 1 && self.kernel.tables().canonical(word.0) == word;
        if !in_kernel_half || self.area.contains(&word.0) {
            return Ok(false);
        }
        if let Some(mapped) = self.mapped.get(&word.page()) {
            return Ok(*mapped);
        }
        if self.mapped.len() >= LOOKUP_LIMIT {
            return Err(Error::Damaged(format!("gave up after {LOOKUP_LIMIT} possible pointers")));
        }
        let mapped = match self.kernel.translate(word) {
            Err(Error::Unmapped(_)) => false,
            other => other.map(|_| true)?,
        };
        self.mapped.insert(word.page(), mapped);
        Ok(mapped)
    }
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
