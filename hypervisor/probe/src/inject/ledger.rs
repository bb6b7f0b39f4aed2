// SPDX-License-Identifier: MIT OR Apache-2.0

//! What each fastcall of a run was given, and how it ended.

use std::collections::BTreeMap;

use super::scene::Site;
use crate::CallEnd;

const ARGUMENTS: [&str; 4] = ["rsi", "rdx", "r10", "r8"];

/// One call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LedgerEntry {
    /// As `provider/name`. An empty slot has none.
    pub name: Option<String>,
    /// Every register that could hold an argument.
    pub arguments: [u64; 4],
    /// The vCPU.
    pub cpu: usize,
    /// How it ended.
    pub end: CallEnd,
}

/// The first calls of a run, in the order in which they began.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    /// The calls.
    pub entries: Vec<LedgerEntry>,
    /// Whether more followed.
    pub is_cut: bool,
    limit: usize,
    /// By vCPU. A fastcall runs with interrupts off, so it ends where it began.
    in_flight: BTreeMap<usize, usize>,
}

impl Ledger {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    pub(super) fn is_open(&self) -> bool {
        self.limit > 0 && !self.is_cut
    }

    /// Gives the place of the call's entry.
    pub(super) fn begin(&mut self, site: &Site) -> Option<usize> {
        let place = self.entries.len();
        if place == self.limit {
            self.is_cut = true;
            return None;
        }
        let arguments = ARGUMENTS.map(|name| site.registers.get(name));
        self.entries.push(LedgerEntry {
            name: site.name(),
            arguments,
            cpu: site.cpu,
            end: CallEnd::Unknown,
        });
        self.in_flight.insert(site.cpu, place);
        Some(place)
    }

    pub(super) fn end(&mut self, cpu: usize, end: CallEnd) {
        if let Some(place) = self.in_flight.remove(&cpu) {
            self.entries[place].end = end;
        }
    }

    /// Without breakpoints, the next end on a vCPU may be that of another call.
    pub(super) fn lose_track(&mut self) {
        self.in_flight.clear();
    }
}
