// SPDX-License-Identifier: MIT OR Apache-2.0

//! A virtine's address space.
//!
//! Physical memory has, from the bottom: stubs, program, stack, heap, libraries, and the pages of
//! ring 0. Virtual addresses are the same, except for the stack's.

use std::ops::Range;

use crate::{Error, Options, Result};

pub const PAGE: u64 = 4096;
pub const STUBS: Range<u64> = 0x10_0000..0x10_4000;
/// Where a program's segments may lie.
pub const PROGRAM: Range<u64> = 0x20_0000..0x2000_0000;
/// Where a position-independent program is put.
pub const PROGRAM_BASE: u64 = 0x40_0000;
pub const SYSTEM: u64 = 0xf000_0000;
const LIBRARY_SPACE: u64 = 512 << 20;
/// Unmapped, on both sides of the heap.
pub const GUARD: u64 = 1 << 20;
/// How far the stack is mapped above its physical pages. Code without stack probes can jump any
/// guard, so terabytes on both sides of the stack have nothing to land on. It is no power of two,
/// and a multiple of the size of a large page.
pub const STACK_OFFSET: u64 = 0x2b5c_0000_0000;
pub const LARGEST_STACK: usize = 256 << 20;
pub const LARGEST_HEAP: usize = 2 << 30;

pub const READ: u8 = 1;
pub const WRITE: u8 = 2;
pub const EXECUTE: u8 = 4;

#[allow(clippy::cast_possible_truncation, reason = "the crate is for 64-bit hosts only")]
pub const fn index(value: u64) -> usize {
    value as usize
}

/// Rounds up to a page boundary, or down where there is none above.
pub const fn page_up(address: u64) -> u64 {
    address.saturating_add(PAGE - 1) & !(PAGE - 1)
}

/// The numbers of the pages that `range` touches.
#[inline]
pub fn pages(range: &Range<u64>) -> Range<usize> {
    match range.is_empty() {
        true => 0..0,
        false => index(range.start / PAGE)..index(range.end.div_ceil(PAGE)),
    }
}

#[derive(Clone)]
pub struct Layout {
    /// Its virtual addresses.
    pub stack: Range<u64>,
    pub heap: Range<u64>,
    pub libraries: Range<u64>,
    /// What ring 3 may do with each page below the stack.
    pub rights: Vec<u8>,
}

impl Layout {
    /// Grants only the stubs and the heap.
    pub fn new(program_end: u64, options: &Options) -> Result<Self> {
        let size = |what, given, least, most| match (least..=most).contains(&given) {
            true => Ok(page_up(given as u64)),
            false => Err(Error::Limit { what, given, least, most }),
        };
        let above = |end: u64, size| end + GUARD..end + GUARD + size;
        let stack =
            above(page_up(program_end), size("`stack`", options.stack, 1 << 16, LARGEST_STACK)?);
        let heap = above(stack.end, size("`memory`", options.memory, 1 << 18, LARGEST_HEAP)?);
        let libraries = above(heap.end, LIBRARY_SPACE);
        let mut rights = vec![0; index(libraries.end / PAGE)];
        rights[pages(&STUBS)].fill(READ);
        rights[pages(&STUBS).start] = READ | EXECUTE;
        rights[pages(&heap)].fill(READ | WRITE);
        let stack = stack.start + STACK_OFFSET..stack.end + STACK_OFFSET;
        Ok(Self { stack, heap, libraries, rights })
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
    #[inline]
    pub fn check(&self, address: u64, length: u64, right: u8) -> Result<Range<u64>> {
        if self.stack.contains(&address) && length <= self.stack.end - address {
            return Ok(address - STACK_OFFSET..address - STACK_OFFSET + length);
        }
        let range = if length == 0 { 0..0 } else { address..address.wrapping_add(length) };
        match self.rights.get(pages(&range)) {
            Some(rights) if range.start <= range.end && rights.iter().all(|r| r & right != 0) => {
                Ok(range)
            }
            _ => Err(Error::BadBuffer { address, length }),
        }
    }
}
