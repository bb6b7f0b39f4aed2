// SPDX-License-Identifier: MIT OR Apache-2.0

//! Everything that is mapped in a range, at a cost that the guest cannot blow up.
//!
//! Four pages that point at each other describe 2^36 mappings, and the espfix area and KASAN's
//! shadow really are built so. Each table is therefore entered once, and is a repeat after that.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::{Access, Entry, Next, PRESENT, Page, PageTables, span};
use crate::bytes::{length, words};
use crate::{Damage, PAGE_BYTES, PAGE_SIZE, PhysAddr, PhysicalMemory, Result, VirtAddr};

/// Enough for 128 GiB in small pages.
const TABLE_LIMIT: usize = 1 << 16;

/// What a sweep meets, in the order of addresses. The addresses of a `Repeat` have the same table,
/// and so the same pages, as those at `original`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    Page(Page),
    Repeat { start: VirtAddr, size: u64, original: VirtAddr },
}

/// One or more walks, which share their memory of the tables that they have seen.
pub struct Sweep<'a> {
    memory: &'a dyn PhysicalMemory,
    user_only: bool,
    /// By table, level and inherited access: where it was first met, if it maps anything.
    seen: HashMap<(PhysAddr, u32, Access), Option<VirtAddr>>,
}

struct Walk<'a> {
    tables: PageTables,
    range: RangeInclusive<u64>,
    path: Vec<PhysAddr>,
    budget: usize,
    damage: &'a mut Damage,
    visit: &'a mut dyn FnMut(Found),
}

impl<'a> Sweep<'a> {
    pub fn new(memory: &'a dyn PhysicalMemory) -> Self {
        Self { memory, user_only: false, seen: HashMap::new() }
    }

    /// Finds only what user mode can reach, and calls it all executable. KPTI's two views of user
    /// space differ in just that, so the second costs nothing.
    pub fn of_user_pages(memory: &'a dyn PhysicalMemory) -> Self {
        Self { user_only: true, ..Self::new(memory) }
    }

    /// Visits all that overlaps `range`.
    pub fn run(
        &mut self,
        tables: PageTables,
        range: RangeInclusive<u64>,
        damage: &mut Damage,
        visit: &mut dyn FnMut(Found),
    ) -> Result<()> {
        // A process can fill all of RAM with its page tables.
        let frames = || self.memory.ram().iter().map(|it| (it.end - it.start) / PAGE_SIZE).sum();
        let budget = TABLE_LIMIT.max(if self.user_only { length(frames()) } else { 0 });
        let mut walk = Walk { tables, range, path: Vec::new(), budget, damage, visit };
        tables.tops().try_for_each(|(top, start)| {
            self.table(&mut walk, top, tables.levels, start, Access::ALL).map(drop)
        })
    }

    /// Returns whether it found anything.
    fn table(
        &mut self,
        walk: &mut Walk,
        table: PhysAddr,
        level: u32,
        base: VirtAddr,
        above: Access,
    ) -> Result<bool> {
        let Some(budget) = walk.budget.checked_sub(1) else {
            walk.damage.add("gave up, since there are more page tables than can be real");
            return Ok(false);
        };
        walk.budget = budget;
        let mut bytes = [0; PAGE_BYTES];
        let read = self.memory.read(table, &mut bytes).map_err(Into::into);
        if walk.damage.tolerate(format_args!("the page table for {base}"), read)?.is_none() {
            return Ok(false);
        }

        let mut found = false;
        walk.path.push(table);
        for (index, value) in (0..).zip(words(&bytes)).filter(|(_, value)| value & PRESENT != 0) {
            let start = walk.tables.canonical(base.plus(index * span(level)).0);
            if start.0 <= *walk.range.end() && *walk.range.start() <= start.0 | (span(level) - 1) {
                found |= self.entry(walk, Entry { value, level, start, above })?;
            }
        }
        walk.path.pop();
        Ok(found)
    }

    fn entry(&mut self, walk: &mut Walk, entry: Entry) -> Result<bool> {
        let Entry { start, level, .. } = entry;
        let (table, mut access) = match entry.follow(walk.tables) {
            Next::Page(Page { access, .. }) | Next::Table(_, access)
                if self.user_only && !access.user =>
            {
                return Ok(false);
            }
            Next::Page(mut page) => {
                page.access.executable |= self.user_only;
                (walk.visit)(Found::Page(page));
                return Ok(true);
            }
            Next::Table(table, access) => (table, access),
            Next::Invalid => {
                walk.damage.add(format_args!("the level {level} entry for {start} is invalid"));
                return Ok(false);
            }
        };
        access.executable |= self.user_only;
        if walk.path.contains(&table) {
            walk.damage.add(format_args!(
                "the page tables loop: the level {level} entry for {start} leads back to {table}"
            ));
            return Ok(false);
        }

        // A table that the range cuts through is no pattern for others, nor a copy of one.
        let size = span(level);
        let whole = walk.range.contains(&start.0) && walk.range.contains(&(start.0 | (size - 1)));
        let key = (table, level, access);
        if whole && let Some(&first) = self.seen.get(&key) {
            if let Some(original) = first {
                (walk.visit)(Found::Repeat { start, size, original });
            }
            return Ok(first.is_some());
        }
        let found = self.table(walk, table, level - 1, start, access)?;
        if whole {
            self.seen.insert(key, found.then_some(start));
        }
        Ok(found)
    }
}
