// SPDX-License-Identifier: MIT OR Apache-2.0

//! Makes a repeated look at a live guest quick.
//!
//! An audit follows some hundred pointers, and each costs a round trip. The next one follows nearly
//! the same, so their pages are fetched at once. Only the choice of pages is remembered, never what
//! was in them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;

use crate::{Cpus, PAGE_SIZE, PhysAddr, PhysicalMemory, Target, TargetError};

/// For how many looks a page is fetched after it was last needed.
const LOOKS_KEPT: u64 = 3;
const PAGES_MAX: usize = 4096;

#[derive(Default)]
pub struct WorkingSet {
    /// With the look that last read each.
    pages: RefCell<BTreeMap<PhysAddr, u64>>,
    looks: Cell<u64>,
}

/// A target that notes what is read of it.
pub struct Look<'a> {
    target: &'a dyn Target,
    set: &'a WorkingSet,
}

impl WorkingSet {
    pub fn look_at<'a>(&'a self, target: &'a dyn Target) -> Look<'a> {
        self.looks.set(self.looks.get() + 1);
        let mut pages = self.pages.borrow_mut();
        pages.retain(|_, look| self.looks.get() - *look <= LOOKS_KEPT);
        target.prefetch(&pages.keys().copied().collect::<Vec<_>>());
        Look { target, set: self }
    }
}

impl PhysicalMemory for Look<'_> {
    fn ram(&self) -> Vec<Range<u64>> {
        self.target.ram()
    }

    fn read(&self, address: PhysAddr, buffer: &mut [u8]) -> Result<(), TargetError> {
        let mut pages = self.set.pages.borrow_mut();
        if pages.len() < PAGES_MAX {
            pages.insert(PhysAddr(address.0 / PAGE_SIZE * PAGE_SIZE), self.set.looks.get());
        }
        self.target.read(address, buffer)
    }
}

impl Target for Look<'_> {
    fn cpus(&self) -> Result<Cpus, TargetError> {
        self.target.cpus()
    }
}
