// SPDX-License-Identifier: MIT OR Apache-2.0

//! The memory behind `brk`, `mmap` and a call's buffers.
//!
//! All of it is always mapped, so that page tables never change. Free pages hold zeros.
//!
//! Allocators such as mimalloc reserve far more address space than they use. Their reservations
//! come from a second arena, the *reserve*, in which only the pages that are written count.

mod arena;

use std::ops::Range;

use self::arena::Arena;
use crate::address::{PAGE, page_up};
use crate::{Error, Result};

#[derive(Clone)]
pub struct Heap {
    main: Arena,
    reserve: Arena,
    /// The size of the last reservation that the reserve had no room for.
    unreserved: Option<u64>,
    is_changed: bool,
}

impl Heap {
    pub fn new(main: Range<u64>, reserve: Range<u64>) -> Self {
        let (main, reserve) = (Arena::new(main), Arena::new(reserve));
        Self { main, reserve, unreserved: None, is_changed: false }
    }

    /// A copy for calls to start from.
    pub fn snapshot(&self) -> Self {
        Self { unreserved: None, is_changed: false, ..self.clone() }
    }

    /// Becomes the `snapshot` of which it is a copy.
    #[inline]
    pub fn restore(&mut self, snapshot: &Self) {
        if self.is_changed {
            self.main.restore(&snapshot.main);
            self.reserve.restore(&snapshot.reserve);
            (self.unreserved, self.is_changed) = (None, false);
        }
    }

    pub fn brk(&self) -> u64 {
        self.main.brk
    }

    pub fn unreserved(&self) -> Option<u64> {
        self.unreserved
    }

    /// The pages from `address`, if all of them are in use.
    pub fn allocated(&self, address: u64, length: u64) -> Option<Range<u64>> {
        let pages = address..address.checked_add(length)?.checked_next_multiple_of(PAGE)?;
        let is_used = self.main.is_allocated(&pages) || self.reserve.is_allocated(&pages);
        (is_used && address.is_multiple_of(PAGE)).then_some(pages)
    }

    /// Moves the break if there is room, and returns the pages which that frees.
    pub fn set_brk(&mut self, wanted: u64) -> Range<u64> {
        self.is_changed = true;
        self.main.set_brk(wanted)
    }

    pub fn map(&mut self, length: u64) -> Result<u64> {
        self.is_changed = true;
        self.main.map(length).ok_or_else(|| self.no_room(length))
    }

    pub fn reserve(&mut self, length: u64) -> Option<u64> {
        self.is_changed = true;
        self.reserve.map(length).or_else(|| {
            self.unreserved = Some(page_up(length));
            self.main.map(length)
        })
    }

    /// Takes a page-aligned `address`, and returns the pages that are now free.
    pub fn unmap(&mut self, address: u64, length: u64) -> Range<u64> {
        self.is_changed = true;
        match self.reserve.range.contains(&address) {
            true => self.reserve.unmap(address, length),
            false => self.main.unmap(address, length),
        }
    }

    pub fn no_room(&self, wanted: u64) -> Error {
        Error::OutOfMemory { wanted, limit: self.main.range.end - self.main.range.start }
    }
}
