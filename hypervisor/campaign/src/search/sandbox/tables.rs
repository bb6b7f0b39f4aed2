// SPDX-License-Identifier: MIT OR Apache-2.0

//! Builds x86-64 page tables on the host.

use fclab_probe::{PAGE_BYTES, PAGE_SIZE};

pub const LARGE_PAGE: u64 = 2 << 20;
/// Accessed too, so that the CPU has no reason to write to a table.
const PRESENT: u64 = 0x21;
const DIRTY: u64 = 1 << 6;
const WRITABLE: u64 = 1 << 1;
const LARGE: u64 = 1 << 7;
const NO_EXECUTE: u64 = 1 << 63;
const ENTRIES: usize = PAGE_BYTES / 8;

#[derive(Clone, Copy)]
pub struct Rights {
    pub writes: bool,
    pub runs: bool,
}

/// Tables that will lie one after another. All their pages are for ring 0 only.
#[derive(PartialEq, Eq)]
pub struct Tables {
    start: u64,
    levels: u32,
    entries: Vec<u64>,
}

impl Tables {
    pub fn new(start: u64, levels: u32) -> Self {
        Self { start, levels, entries: Vec::new() }
    }

    /// Adds an empty table, and gives its physical address.
    pub fn add(&mut self) -> u64 {
        let address = self.start + 8 * self.entries.len() as u64;
        self.entries.resize(self.entries.len() + ENTRIES, 0);
        address
    }

    /// `size` is [`PAGE_SIZE`] or [`LARGE_PAGE`].
    pub fn map(&mut self, root: u64, address: u64, frame: u64, size: u64, rights: Rights) {
        let mut table = root;
        for span in (0..self.levels).rev().map(|level| PAGE_SIZE << (9 * level)) {
            let place = (table - self.start) / 8 + address / span % ENTRIES as u64;
            let place = usize::try_from(place).expect("a table lies among the entries");
            if span == size {
                let flag = |is_set: bool, bit: u64| if is_set { bit } else { 0 };
                let flags = flag(rights.writes, WRITABLE)
                    | flag(!rights.runs, NO_EXECUTE)
                    | flag(size > PAGE_SIZE, LARGE);
                self.entries[place] = frame | PRESENT | DIRTY | flags;
                return;
            } else if self.entries[place] & LARGE != 0 {
                return;
            } else if self.entries[place] == 0 {
                self.entries[place] = self.add() | PRESENT | WRITABLE;
            }
            table = self.entries[place] & !(PAGE_SIZE - 1);
        }
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.entries.iter().flat_map(|entry| entry.to_le_bytes()).collect()
    }
}
