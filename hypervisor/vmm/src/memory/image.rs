// SPDX-License-Identifier: MIT OR Apache-2.0

//! RAM as a file has it, and which parts of RAM a file would need.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use vm_memory::{GuestMemoryBackend, GuestMemoryRegion};

use super::{Ram, Region, Vm};
use crate::MIB;
use crate::arch::layout::PAGE_SIZE;

/// A huge page. One that has no data stays anonymous memory, and so can be huge.
const PIECE: u64 = 2 * MIB;
/// An entry of /proc/self/pagemap: the page is present, or it is in swap.
const IS_BACKED: u64 = 0b11 << 62;

/// A file in which each byte of RAM is at the offset of its address.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemoryImage {
    /// The file, which is only read.
    pub path: PathBuf,
    /// Sorted ranges, outside which it is all zero.
    pub data: Vec<Range<u64>>,
}

impl MemoryImage {
    /// Maps the data, copy-on-write, over `ram`, which nothing uses yet. Gives the ranges.
    pub(super) fn map_over(&self, ram: &Ram) -> io::Result<Vec<Range<u64>>> {
        let (file, mut mapped) = (File::open(&self.path)?, Vec::new());
        for region in ram.iter() {
            for range in join(pieces(region).filter(|piece| overlaps(&self.data, piece))) {
                let length = usize::try_from(range.end - range.start).map_err(io::Error::other)?;
                let place = host_address(region, range.start) as *mut libc::c_void;
                let rights = libc::PROT_READ | libc::PROT_WRITE;
                let flags = libc::MAP_PRIVATE | libc::MAP_FIXED | libc::MAP_NORESERVE;
                let offset = range.start.cast_signed();
                // SAFETY: the range lies within the region's own mapping, which nothing refers to
                // yet, and is unmapped with it.
                if unsafe { libc::mmap(place, length, rights, flags, file.as_raw_fd(), offset) }
                    == libc::MAP_FAILED
                {
                    return Err(io::Error::last_os_error());
                }
                mapped.push(range);
            }
        }
        Ok(mapped)
    }
}

impl Vm {
    /// Sorted ranges, outside which RAM is all zero. Finding them touches none of it.
    pub fn used_ram(&self) -> Vec<Range<u64>> {
        let pagemap = File::open("/proc/self/pagemap").ok();
        let is_used = |region, piece: &Range<u64>| {
            let pages = usize::try_from((piece.end - piece.start) / PAGE_SIZE).unwrap_or(0);
            let mut entries = vec![[0; 8]; pages];
            let first = host_address(region, piece.start) / PAGE_SIZE;
            let read = |file: &File| file.read_exact_at(entries.as_flattened_mut(), 8 * first).ok();
            overlaps(&self.from_image, piece)
                || pagemap.as_ref().and_then(read).is_none()
                || entries.iter().any(|&entry| u64::from_ne_bytes(entry) & IS_BACKED != 0)
        };
        let used = |region| join(pieces(region).filter(|piece| is_used(region, piece)));
        self.ram.iter().flat_map(used).collect()
    }
}

fn host_address(region: &Region, address: u64) -> u64 {
    region.as_ptr() as u64 + (address - region.start_addr().0)
}

fn pieces(region: &Region) -> impl Iterator<Item = Range<u64>> {
    let (start, length) = (region.start_addr().0, region.len());
    (0..length.div_ceil(PIECE)).map(move |n| start + n * PIECE..start + length.min((n + 1) * PIECE))
}

fn overlaps(sorted: &[Range<u64>], piece: &Range<u64>) -> bool {
    let next = sorted.get(sorted.partition_point(|range| range.end <= piece.start));
    next.is_some_and(|range| range.start < piece.end)
}

fn join(pieces: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut ranges = Vec::<Range<u64>>::new();
    for piece in pieces {
        match ranges.last_mut().filter(|last| last.end == piece.start) {
            Some(last) => last.end = piece.end,
            None => ranges.push(piece),
        }
    }
    ranges
}

#[cfg(test)]
mod tests {
    use vm_memory::{Bytes, GuestAddress};

    use super::*;

    #[test]
    fn only_pieces_with_data_are_mapped_and_the_file_stays_as_it_is() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(7 * MIB).unwrap();
        let data = vec![2 * MIB + 1..2 * MIB + 2, 4 * MIB..4 * MIB + 1, 7 * MIB - 1..9 * MIB];
        data.iter().for_each(|it| file.as_file().write_all_at(&[7], it.start).unwrap());
        let ram = Ram::from_ranges(&[(GuestAddress(0), 7 << 20)]).unwrap();
        let image = MemoryImage { path: file.path().into(), data: data.clone() };
        assert!(image.map_over(&ram).unwrap().into_iter().eq(Some(2 * MIB..7 * MIB)));
        for Range { start, .. } in data {
            assert_eq!(ram.read_obj::<u8>(GuestAddress(start)).unwrap(), 7);
            ram.write_obj(8u8, GuestAddress(start)).unwrap();
        }
        assert!(!std::fs::read(file.path()).unwrap().contains(&8));
    }
}
