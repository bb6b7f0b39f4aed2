// SPDX-License-Identifier: MIT OR Apache-2.0

//! The fixed addresses and limits of a virtine's address space, and arithmetic on pages.
//!
//! Physical memory has, from the bottom: stubs, program, stack, heap, libraries, and the pages of
//! ring 0. Virtual addresses are the same, except for the stack's.

use std::ops::Range;

pub const PAGE: u64 = 4096;
pub const STUBS: Range<u64> = 0x10_0000..0x10_4000;
/// Where a program's segments may lie.
pub const PROGRAM: Range<u64> = 0x20_0000..0x2000_0000;
/// Where a position-independent program is put.
pub const PROGRAM_BASE: u64 = 0x40_0000;
pub const SYSTEM: u64 = 0xf000_0000;
pub const LIBRARY_SPACE: u64 = 512 << 20;
/// Unmapped, on both sides of the heap.
pub const GUARD: u64 = 1 << 20;
/// How far the stack is mapped above its physical pages. Code without stack probes can jump any
/// guard, so terabytes on both sides of the stack have nothing to land on. It is no power of two,
/// and a multiple of the size of a large page.
pub const STACK_OFFSET: u64 = 0x2b5c_0000_0000;
pub const MAX_STACK: usize = 256 << 20;
pub const MAX_HEAP: usize = 2 << 30;

pub const READ: u8 = 1;
pub const WRITE: u8 = 2;
pub const EXECUTE: u8 = 4;

#[allow(clippy::cast_possible_truncation, reason = "the crate is for 64-bit hosts only")]
#[inline]
pub const fn index(value: u64) -> usize {
    value as usize
}

/// Rounds up to a page boundary, or down where there is none above.
#[inline]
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
