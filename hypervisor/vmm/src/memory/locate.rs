// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which parts of RAM are in use, and where another process can read them.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use vm_memory::{GuestMemoryBackend, GuestMemoryRegion};

use super::pieces::{PIECE, join, overlaps, pieces};
use super::{Region, Vm};
use crate::arch::layout::PAGE_SIZE;

/// In an entry of /proc/PID/pagemap: the page is present, it is in swap, and its frame's number.
const IS_PRESENT: u64 = 1 << 63;
const IS_SWAPPED: u64 = 1 << 62;
const FRAME: u64 = (1 << 55) - 1;
/// So that they fit into one message.
const EXTENTS_MAX: usize = 1 << 17;

/// A run of RAM that may hold something other than zeros.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    /// Its guest-physical addresses.
    pub range: Range<u64>,
    /// Where its first byte is, unless it can be read only through the VMM.
    pub at: Option<u64>,
}

/// What kind of address an [`Extent`] is at.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Locate {
    /// One of the VMM's process.
    Virtual,
    /// A physical one of the VMM's host. That must have no swap, and must move no locked page.
    Physical,
}

/// A process's /proc/PID/pagemap, if it can be read.
pub struct Pagemap(Option<File>);

impl Pagemap {
    /// `process` is a number, or `self`.
    pub fn of(process: &str) -> Self {
        Self(File::open(format!("/proc/{process}/pagemap")).ok())
    }

    fn entries(&self, address: u64, size: u64) -> Option<impl Iterator<Item = u64>> {
        let mut entries = vec![[0; 8]; usize::try_from(size / PAGE_SIZE).ok()?];
        self.0.as_ref()?.read_exact_at(entries.as_flattened_mut(), address / PAGE_SIZE * 8).ok()?;
        Some(entries.into_iter().map(u64::from_ne_bytes))
    }

    /// Sorted parts of `ram`, outside which it is all zero. The process has it at `base`, and the
    /// sorted ranges `from_file` have data even if they were never touched.
    pub fn used(&self, ram: Range<u64>, base: u64, from_file: &[Range<u64>]) -> Vec<Range<u64>> {
        let start = ram.start;
        join(pieces(ram).filter(|piece| {
            let entries = || self.entries(base + (piece.start - start), piece.end - piece.start);
            overlaps(from_file, piece)
                || entries().is_none_or(|mut it| it.any(|it| it & (IS_PRESENT | IS_SWAPPED) != 0))
        }))
    }
}

impl Vm {
    /// Sorted ranges, outside which RAM is all zero. Finding them touches none of it.
    pub fn used_ram(&self) -> Vec<Range<u64>> {
        let pagemap = Pagemap::of("self");
        let used = |it: &Region| pagemap.used(addresses(it), it.as_ptr() as u64, &self.from_image);
        self.ram.iter().flat_map(used).collect()
    }

    /// The same with their places, which hold until a vCPU runs.
    pub fn locate(&self, how: Locate) -> Vec<Extent> {
        let (pagemap, mut extents) = (Pagemap::of("self"), Vec::new());
        for region in self.ram.iter() {
            let (ram, base) = (addresses(region), region.as_ptr() as u64);
            let frames = match how {
                Locate::Physical => self.frames(region, &pagemap),
                Locate::Virtual => None,
            };
            extents.extend(frames.unwrap_or_else(|| {
                let at =
                    |address| matches!(how, Locate::Virtual).then(|| base + (address - ram.start));
                let used = pagemap.used(ram.clone(), base, &self.from_image).into_iter();
                used.map(|range| Extent { at: at(range.start), range }).collect()
            }));
        }
        extents
    }

    fn frames(&self, region: &Region, pagemap: &Pagemap) -> Option<Vec<Extent>> {
        let (ram, base) = (addresses(region), region.as_ptr());
        let mut residence = vec![0u8; region.size() / usize::try_from(PAGE_SIZE).ok()?];
        // SAFETY: the range is exactly one region, whose contents neither call changes, and
        // `residence` has a byte for each of its pages.
        let has_failed = unsafe {
            libc::mlock2(base.cast(), region.size(), libc::MLOCK_ONFAULT) != 0
                || libc::mincore(base.cast(), region.size(), residence.as_mut_ptr()) != 0
        };
        if has_failed {
            return None;
        }
        // The pagemap would take eight times as long to say that a piece is untouched.
        let residence = residence.chunks(usize::try_from(PIECE / PAGE_SIZE).ok()?);
        let mut extents = Vec::new();
        for (piece, residence) in pieces(ram.clone()).zip(residence) {
            let is_from_file = overlaps(&self.from_image, &piece);
            if !is_from_file && residence.iter().fold(0, |bits, it| bits | it) & 1 == 0 {
                continue;
            }
            let address = base as u64 + (piece.start - ram.start);
            for (page, entry) in (0..).zip(pagemap.entries(address, piece.end - piece.start)?) {
                let at = (entry & IS_PRESENT != 0).then_some((entry & FRAME) * PAGE_SIZE);
                if at.is_some() || is_from_file {
                    add_page(&mut extents, piece.start + page * PAGE_SIZE, at);
                }
            }
        }
        (extents.len() <= EXTENTS_MAX).then_some(extents)
    }
}

fn addresses(region: &Region) -> Range<u64> {
    region.start_addr().0..region.start_addr().0 + region.len()
}

fn add_page(extents: &mut Vec<Extent>, address: u64, at: Option<u64>) {
    let leads_here = |Extent { range, at: first }: &&mut Extent| {
        range.end == address && first.map(|first| first + (range.end - range.start)) == at
    };
    match extents.last_mut().filter(leads_here) {
        Some(last) => last.range.end += PAGE_SIZE,
        None => extents.push(Extent { range: address..address + PAGE_SIZE, at }),
    }
}
