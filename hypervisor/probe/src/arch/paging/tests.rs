// SPDX-License-Identifier: MIT OR Apache-2.0

//! The two walkers against each other, on tables that point anywhere.

use std::cell::Cell;
use std::ops::Range;

use proptest::prelude::*;

use super::x86::{GLOBAL, LARGE, NO_EXECUTE};
use super::*;
use crate::{Damage, TargetError};

const PAGES: u64 = 6;

struct Ram {
    bytes: Vec<u8>,
    reads: Cell<usize>,
}

impl Ram {
    /// Each entry is a table's number, an index in it, and a value.
    fn new(entries: impl IntoIterator<Item = (u64, u64, u64)>) -> Self {
        let mut bytes = vec![0; length(PAGES * PAGE_SIZE)];
        for (table, index, value) in entries {
            bytes[length(table * PAGE_SIZE + index * 8)..][..8]
                .copy_from_slice(&value.to_le_bytes());
        }
        Self { bytes, reads: Cell::new(0) }
    }

    fn sweep(&self, mut sweep: Sweep, tables: PageTables) -> (Vec<Found>, Damage) {
        let (mut all, mut damage) = (Vec::new(), Damage::default());
        self.reads.set(0);
        sweep.run(tables, 0..=u64::MAX, &mut damage, &mut |found| all.push(found)).unwrap();
        (all, damage)
    }
}

impl PhysicalMemory for Ram {
    fn ram(&self) -> Vec<Range<u64>> {
        std::iter::once(0..PAGES * PAGE_SIZE).collect()
    }

    fn read(&self, address: PhysAddr, buffer: &mut [u8]) -> Result<(), TargetError> {
        self.reads.set(self.reads.get() + 1);
        let bytes = crate::bytes::part(&self.bytes, address.0, buffer.len() as u64);
        buffer.copy_from_slice(bytes.ok_or(TargetError::NoRam(address))?);
        Ok(())
    }
}

fn index() -> impl Strategy<Value = u64> {
    prop::sample::select(vec![0, 1, 256, 511])
}

/// Some entries lead out of RAM. With `forwards`, none leads to an earlier table, so none loops.
fn ram(forwards: bool) -> impl Strategy<Value = Ram> {
    let flags = [WRITABLE, USER, LARGE, GLOBAL, NO_EXECUTE];
    let flags = prop::sample::subsequence(flags.to_vec(), 0..=4);
    let entry = (0..PAGES, index(), 0..=PAGES, flags).prop_map(move |(table, index, to, flags)| {
        let to = if forwards { table + 1 + to % 2 } else { to };
        (table, index, (to * PAGE_SIZE) | PRESENT | flags.iter().sum::<u64>())
    });
    prop::collection::vec(entry, 0..40).prop_map(Ram::new)
}

impl std::fmt::Debug for Ram {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let entries = words(&self.bytes).enumerate().filter(|(_, value)| *value != 0);
        write!(formatter, "{:x?}", entries.collect::<Vec<_>>())
    }
}

/// The frame and access that a sweep's results give for `address`.
fn look_up(all: &[Found], address: VirtAddr) -> Option<(PhysAddr, Access)> {
    all.iter().find_map(|found| match *found {
        Found::Page(page) => {
            Some((page.frame.plus(address.offset_in(page.start, page.size)?), page.access))
        }
        Found::Repeat { start, size, original } => {
            look_up(all, original.plus(address.offset_in(start, size)?))
        }
    })
}

#[test]
fn every_level_has_a_say_in_the_access() {
    let open = PRESENT | WRITABLE | USER | GLOBAL;
    for level in 0..4 {
        let flags = |table| if table == level { PRESENT | NO_EXECUTE } else { open };
        let ram =
            Ram::new((0..4).map(|table| (table, 0, ((table + 1) * PAGE_SIZE) | flags(table))));
        let page = PageTables::new(0, false).page(&ram, VirtAddr(0x123)).unwrap();
        let closed = Access { user: false, writable: false, executable: false, global: level != 3 };
        assert_eq!((page.frame, page.access), (PhysAddr(4 * PAGE_SIZE), closed));
    }
}

#[test]
fn a_large_page_ignores_its_pat_bit() {
    let ram =
        Ram::new([(0, 511, PAGE_SIZE | PRESENT), (1, 2, 1 << 30 | 1 << 12 | LARGE | PRESENT)]);
    let tables = PageTables::new(0, false);
    let frame = tables.translate(&ram, VirtAddr(0xffff_ff80_8000_0042)).unwrap();
    assert_eq!(frame, PhysAddr(0x4000_0042));
    assert!(matches!(tables.page(&ram, VirtAddr(0xff80_8000_0042)), Err(Error::Unmapped(_))));
}

#[test]
fn full_tables_that_share_their_children_are_read_once() {
    let full =
        |table| (0..512).map(move |index| (table, index, ((table + 1) * PAGE_SIZE) | PRESENT));
    let ram = Ram::new((0..5).flat_map(full));
    let (all, damage) = ram.sweep(Sweep::new(&ram), PageTables::new(0, true));
    assert_eq!((all.len(), ram.reads.get(), damage.is_empty()), (512 + 4 * 511, 5, true));
}

#[test]
fn a_table_that_holds_itself_is_damage() {
    let ram = Ram::new((0..512).map(|index| (0, index, PRESENT)));
    let (all, damage) = ram.sweep(Sweep::new(&ram), PageTables::new(0, false));
    assert_eq!(all, []);
    assert!(damage.lines()[0].contains("loop"), "{damage:?}");
}

proptest! {
    #[test]
    fn a_sweep_finds_just_what_a_walk_finds(
        ram in ram(true),
        five_levels: bool,
        paths in prop::collection::vec([index(), index(), index(), index(), index()], 200),
    ) {
        let tables = PageTables::new(0, five_levels);
        let (all, _) = ram.sweep(Sweep::new(&ram), tables);
        let (for_user, _) = ram.sweep(Sweep::of_user_pages(&ram), tables);
        for path in paths {
            let address = tables.canonical(path.iter().fold(0, |all, index| all << 9 | index) << 12);
            let page = tables.page(&ram, address).ok();
            let walked = page.map(|page| (page.frame.plus(address.0 % page.size), page.access));
            prop_assert_eq!(look_up(&all, address), walked);
            let reachable = walked.filter(|(_, access)| access.user).map(|(frame, _)| frame);
            prop_assert_eq!(look_up(&for_user, address).map(|(frame, _)| frame), reachable);
        }
    }

    #[test]
    fn a_sweep_of_any_tables_is_short_and_true(ram in ram(false), five_levels: bool) {
        let tables = PageTables::new(0, five_levels);
        let (all, _) = ram.sweep(Sweep::new(&ram), tables);
        // Once for each page, level and inherited access.
        prop_assert!(ram.reads.get() <= length((PAGES + 1) * 5 * 8));
        for found in all {
            if let Found::Page(page) = found {
                prop_assert_eq!(tables.page(&ram, page.start).ok(), Some(page));
            }
        }
    }
}
