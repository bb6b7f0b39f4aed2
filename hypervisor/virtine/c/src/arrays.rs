// SPDX-License-Identifier: MIT OR Apache-2.0

//! Copies array arguments so that they alias in the virtine whatever they alias on the host.
//!
//! Arrays that overlap or touch share one copy. One that lies in a global or thread-local variable
//! has a *home* too: the virtine's own instance of that variable, where it stays during the call.

use std::ops::Range;
use std::{ptr, slice};

use virtine::Pool;

use crate::failure::{Code, Failure};

const ALIGNMENT: usize = 64;
/// No heap is larger.
const MAX_BYTES: usize = 2 << 30;

/// An array argument. Compiled objects depend on its layout.
#[repr(C)]
pub struct Buffer {
    data: *mut u8,
    /// `usize::MAX` if the bound is negative, or the size overflows.
    size: usize,
    /// 1 if it is copied back, else 0.
    writable: usize,
    /// Zeroes the padding in a copy.
    clear: Option<unsafe extern "C" fn(*mut u8, usize)>,
}

/// Where the virtine finds a [`Buffer`]. All zeros stand for a null pointer.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Location {
    is_present: usize,
    /// 1 for the block that is copied back, else 0.
    block: usize,
    offset: usize,
    size: usize,
    /// Its address in the virtine's variable, or 0.
    home: usize,
}

/// How the arrays lie in two blocks: what only goes in, and what also comes back.
pub struct Copies<'a> {
    buffers: &'a [Buffer],
    groups: Vec<Group>,
    pub sizes: [usize; 2],
    /// One for each buffer.
    pub places: Vec<Location>,
}

impl<'a> Copies<'a> {
    /// # Safety
    ///
    /// Each buffer must be null, or as large as it says.
    pub unsafe fn new(buffers: &'a [Buffer], pool: &Pool) -> Result<Self, Failure> {
        let (mut places, mut sizes) = (vec![Location::default(); buffers.len()], [0; 2]);
        let groups = group(buffers);
        for Group { span, members } in &groups {
            if span.len().saturating_add(sizes[0] + sizes[1]) > MAX_BYTES {
                let message = "an array's size is negative, or the arrays have more than 2 GiB";
                return Err(Failure::new(Code::BadBuffer, message));
            }
            let block = usize::from(members.iter().any(|&member| buffers[member].writable == 1));
            let start = sizes[block] + span.start % ALIGNMENT;
            sizes[block] = (start + span.len()).next_multiple_of(ALIGNMENT);
            let home = pool.address_of(ptr::without_provenance(span.start), span.len());
            let home = home.and_then(|home| usize::try_from(home).ok());
            for &member in members {
                let Buffer { data, size, .. } = buffers[member];
                let within = data.addr() - span.start;
                let (offset, home) = (start + within, home.map_or(0, |home| home + within));
                places[member] = Location { is_present: 1, block, offset, size, home };
            }
        }
        Ok(Self { buffers, groups, sizes, places })
    }

    /// Copies the arrays of one block into `bytes`, which are zeros with the full alignment.
    pub fn fill(&self, block: usize, bytes: &mut [u8]) {
        for Group { members, .. } in &self.groups {
            for &member in members.iter().filter(|&&it| self.places[it].block == block) {
                let Location { offset, size, .. } = self.places[member];
                let copy = &mut bytes[offset..][..size];
                // SAFETY: the promise to `new`.
                unsafe { self.buffers[member].copy_to(copy, members.len() > 1) };
            }
        }
    }

    /// Takes the second block, as the virtine has left it.
    pub fn write_back(&self, bytes: &[u8]) {
        for (buffer, place) in self.buffers.iter().zip(&self.places) {
            if buffer.writable == 1 && !buffer.data.is_null() {
                let copy = &bytes[place.offset..][..buffer.size];
                // SAFETY: the promise to `new`.
                unsafe { update(buffer.data, copy.as_ptr(), buffer.size) };
            }
        }
    }
}

impl Buffer {
    /// Copies all but the padding into `copy`, which has zeros unless it `is_shared`. What is
    /// padding to this array may be data to another, and then stays.
    unsafe fn copy_to(&self, copy: &mut [u8], is_shared: bool) {
        // SAFETY: the caller promises the size. `clear` takes a copy with the array's alignment.
        unsafe {
            if self.clear.is_some() && is_shared {
                let start = self.data.addr() % ALIGNMENT;
                let mut block = Block::new(start + self.size);
                let own = &mut block.bytes()[start..][..self.size];
                self.copy_to(own, false);
                copy.iter_mut().zip(own).for_each(|(shared, own)| *shared |= *own);
            } else {
                copy.copy_from_slice(slice::from_raw_parts(self.data, self.size));
                self.clear.inspect(|clear| clear(copy.as_mut_ptr(), copy.len()));
            }
        }
    }
}

impl Location {
    /// In the virtine, takes the array home if it has one. Gives its address, or `usize::MAX` for
    /// null.
    ///
    /// # Safety
    ///
    /// `blocks` must be the two blocks of [`Copies`], in the virtine.
    pub unsafe fn enter(&self, blocks: [*mut u8; 2]) -> usize {
        let copy = blocks[self.block].wrapping_add(self.offset);
        match (self.is_present, self.home) {
            (0, _) => usize::MAX,
            (_, 0) => copy.expose_provenance(),
            (_, home) => {
                // SAFETY: the host has checked that both are this large.
                unsafe { update(ptr::with_exposed_provenance_mut(home), copy, self.size) };
                home
            }
        }
    }

    /// Fetches the array from its home, once the function has returned.
    ///
    /// # Safety
    ///
    /// As for [`enter`](Self::enter).
    pub unsafe fn leave(&self, blocks: [*mut u8; 2]) {
        if self.home != 0 && self.block == 1 {
            let home = ptr::with_exposed_provenance(self.home);
            // SAFETY: the host has checked that both are this large.
            unsafe { update(blocks[1].add(self.offset), home, self.size) };
        }
    }
}

/// Does not write to what is equal already: it may be a literal.
unsafe fn update(to: *mut u8, from: *const u8, size: usize) {
    // SAFETY: the caller gives two separate arrays of this size.
    unsafe {
        if slice::from_raw_parts(to, size) != slice::from_raw_parts(from, size) {
            to.copy_from_nonoverlapping(from, size);
        }
    }
}

/// Buffers that leave no gap between them.
struct Group {
    span: Range<usize>,
    members: Vec<usize>,
}

fn group(buffers: &[Buffer]) -> Vec<Group> {
    let mut order: Vec<_> = (0..buffers.len()).filter(|&it| !buffers[it].data.is_null()).collect();
    order.sort_unstable_by_key(|&it| buffers[it].data.addr());
    let mut groups = Vec::<Group>::new();
    for member in order {
        let start = buffers[member].data.addr();
        let end = start.saturating_add(buffers[member].size);
        match groups.last_mut() {
            Some(Group { span, members }) if start <= span.end => {
                span.end = span.end.max(end);
                members.push(member);
            }
            _ => groups.push(Group { span: start..end, members: vec![member] }),
        }
    }
    groups
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; ALIGNMENT]);

/// Bytes that are aligned as they will be in the virtine.
struct Block(Vec<Line>);

impl Block {
    fn new(size: usize) -> Self {
        Self(vec![Line([0; ALIGNMENT]); size.div_ceil(ALIGNMENT)])
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: lines are nothing but bytes.
        unsafe { slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), self.0.len() * ALIGNMENT) }
    }
}
