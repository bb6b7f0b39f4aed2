// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where one pool's stack, heap and libraries are, and what the guest may do with each page.

use std::ops::Range;

use crate::address::{
    EXECUTE, GUARD, LIBRARY_SPACE, MAX_HEAP, MAX_STACK, PAGE, READ, STACK_OFFSET, STUBS, SYSTEM,
    WRITE, index, page_up, pages,
};
use crate::{Error, Options, Result};

/// mimalloc reserves 1 GiB at a time, and more to align it.
const BASIC_RESERVE: u64 = 1280 << 20;

#[derive(Clone)]
pub struct Layout {
    /// Its virtual addresses.
    pub stack: Range<u64>,
    pub heap: Range<u64>,
    pub libraries: Range<u64>,
    /// Where the heap puts reservations. It may be empty.
    pub reserve: Range<u64>,
    /// What ring 3 may do with each page below the stack.
    pub rights: Vec<u8>,
}

impl Layout {
    /// Grants only the stubs, the heap and the reserve.
    pub fn new(program_end: u64, options: &Options, has_reserve: bool) -> Result<Self> {
        let size = |what, given, least, most| match (least..=most).contains(&given) {
            true => Ok(page_up(given as u64)),
            false => Err(Error::Limit { what, given, least, most }),
        };
        let above = |end: u64, size| end + GUARD..end + GUARD + size;
        let stack =
            above(page_up(program_end), size("`stack`", options.stack, 1 << 16, MAX_STACK)?);
        let heap = above(stack.end, size("`memory`", options.memory, 1 << 18, MAX_HEAP)?);
        let libraries = above(heap.end, LIBRARY_SPACE);
        let mut reserve = libraries.end..libraries.end;
        if has_reserve {
            reserve.end =
                (reserve.start + BASIC_RESERVE + 2 * (heap.end - heap.start)).min(SYSTEM - GUARD);
        }
        let mut rights = vec![0; index(reserve.end / PAGE)];
        rights[pages(&reserve)].fill(READ | WRITE);
        rights[pages(&STUBS)].fill(READ);
        rights[pages(&STUBS).start] = READ | EXECUTE;
        rights[pages(&heap)].fill(READ | WRITE);
        let stack = stack.start + STACK_OFFSET..stack.end + STACK_OFFSET;
        Ok(Self { stack, heap, libraries, reserve, rights })
    }

    pub fn size(&self) -> u64 {
        self.rights.len() as u64 * PAGE
    }

    pub fn physical_stack(&self) -> Range<u64> {
        self.stack.start - STACK_OFFSET..self.stack.end - STACK_OFFSET
    }

    pub fn grant(&mut self, range: &Range<u64>, rights: u8) {
        self.rights[pages(range)].fill(rights);
    }

    /// Checks a pointer and length that come from the guest, for [`READ`] or [`WRITE`], and gives
    /// the physical addresses.
    #[inline(always)]
    pub fn check(&self, address: u64, length: u64, right: u8) -> Result<Range<u64>> {
        if self.stack.contains(&address) && length <= self.stack.end - address {
            return Ok(address - STACK_OFFSET..address - STACK_OFFSET + length);
        }
        self.check_below_stack(address, length, right)
    }

    fn check_below_stack(&self, address: u64, length: u64, right: u8) -> Result<Range<u64>> {
        let range = if length == 0 { 0..0 } else { address..address.wrapping_add(length) };
        match self.rights.get(pages(&range)) {
            Some(rights) if range.start <= range.end && rights.iter().all(|r| r & right != 0) => {
                Ok(range)
            }
            _ => Err(Error::BadBuffer { address, length }),
        }
    }
}
