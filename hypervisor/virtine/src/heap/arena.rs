// SPDX-License-Identifier: MIT OR Apache-2.0

//! A range of pages, and which of them are in use. The break grows from the bottom and mappings
//! from the top.

use std::ops::Range;

use crate::address::page_up;

#[derive(Clone)]
pub struct Arena {
    pub range: Range<u64>,
    pub brk: u64,
    /// Whole pages, highest first.
    mapped: Vec<Range<u64>>,
}

impl Arena {
    pub fn new(range: Range<u64>) -> Self {
        Self { brk: range.start, range, mapped: Vec::new() }
    }

    /// Becomes `other` without allocating.
    pub fn restore(&mut self, other: &Self) {
        self.brk = other.brk;
        self.mapped.clone_from(&other.mapped);
    }

    /// Whether every page of `pages` is in use.
    pub fn is_allocated(&self, pages: &Range<u64>) -> bool {
        let below_brk = self.range.start..page_up(self.brk);
        let mut end = pages.end;
        for used in self.mapped.iter().chain([&below_brk]) {
            if used.start < end && end <= used.end {
                end = used.start;
            }
        }
        end <= pages.start
    }

    /// Moves the break if there is room, and returns the pages which that frees.
    pub fn set_brk(&mut self, wanted: u64) -> Range<u64> {
        let old = self.brk;
        let ceiling = self.mapped.last().map_or(self.range.end, |lowest| lowest.start);
        if (self.range.start..=ceiling).contains(&wanted) {
            self.brk = wanted;
        }
        page_up(self.brk)..page_up(old)
    }

    pub fn map(&mut self, length: u64) -> Option<u64> {
        let size = page_up(length.max(1));
        let mut top = self.range.end;
        for place in 0..=self.mapped.len() {
            let below = self.mapped.get(place).cloned().unwrap_or(0..page_up(self.brk));
            if top - below.end >= size {
                self.mapped.insert(place, top - size..top);
                return Some(top - size);
            }
            top = below.start;
        }
        None
    }

    /// Takes a page-aligned `address`, and returns the pages that are now free.
    pub fn unmap(&mut self, address: u64, length: u64) -> Range<u64> {
        let end = page_up(address.saturating_add(length)).min(self.range.end);
        let hole = address.max(page_up(self.brk))..end;
        if !hole.is_empty() {
            let around = |old: &Range<u64>| {
                [old.start.max(hole.end)..old.end, old.start..old.end.min(hole.start)]
            };
            self.mapped = self.mapped.iter().flat_map(around).filter(|r| !r.is_empty()).collect();
        }
        hole
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::address::PAGE;

    proptest! {
        #[test]
        fn allocations_stay_apart_and_inside(
            steps in prop::collection::vec((0..3, 0..80 * PAGE, prop_oneof![0..9 * PAGE, any::<u64>()]), 0..60)
        ) {
            let range = 8 * PAGE..72 * PAGE;
            let mut arena = Arena::new(range.clone());
            for (kind, address, length) in steps {
                let page = address & !(PAGE - 1);
                let freed = match kind {
                    0 => arena.set_brk(address),
                    1 => arena.unmap(page, length),
                    _ => arena.map(length).map(|_| 0..0).unwrap_or_default(),
                };
                let is_used = |at| arena.is_allocated(&(at..at + PAGE));
                prop_assert!(freed.step_by(4096).all(|at| range.contains(&at) && !is_used(at)));
                let several = page..page + 5 * PAGE;
                prop_assert_eq!(arena.is_allocated(&several), several.step_by(4096).all(is_used));
                let mut top = range.end;
                for used in &arena.mapped {
                    prop_assert!(used.start < used.end && used.end <= top);
                    top = used.start;
                }
                prop_assert!((range.start..=top).contains(&arena.brk));
            }
        }
    }
}
