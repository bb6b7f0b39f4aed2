// SPDX-License-Identifier: MIT OR Apache-2.0

//! The memory of a snapshot, which each VM maps copy-on-write.

use std::cmp::Reverse;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use memmap2::{Mmap, MmapMut, MmapOptions};

use super::Layout;
use super::page::Page;
use crate::address::index;

/// Each hole costs a new VM two system calls.
const MAX_HOLES: usize = 8;
const SMALLEST_HOLE: usize = 32 << 10;

pub struct SnapshotMemory {
    file: File,
    map: Mmap,
    /// The untouched bulk of the stack and of the heap. Any access through the file would give it a
    /// page there for as long as the pool lives, so a VM has anonymous memory instead.
    pub holes: Vec<Range<usize>>,
}

impl SnapshotMemory {
    /// Forgets what start-up has left below `stack_pointer`.
    ///
    /// # Safety
    ///
    /// Nothing may change `file` any more.
    pub unsafe fn new(file: File, layout: &Layout, stack_pointer: u64) -> io::Result<Self> {
        file.set_len(layout.size())?;
        let stack = layout.physical_stack();
        let [start, length] =
            [stack.start, stack_pointer - layout.stack.start].map(u64::cast_signed);
        let punch = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        // SAFETY: it changes only the file. If it fails, the pages stay as they are.
        unsafe { libc::fallocate(file.as_raw_fd(), punch, start, length) };
        // SAFETY: by the caller's promise.
        let map = unsafe { Mmap::map(&file) }?;
        let areas = [&stack, &layout.heap, &layout.reserve];
        let mut holes: Vec<_> = areas.into_iter().flat_map(|area| holes(&file, area)).collect();
        holes.sort_unstable_by_key(|hole| Reverse(hole.len()));
        holes.truncate(MAX_HOLES);
        Ok(Self { file, map, holes })
    }

    /// Reading one that lies in a hole would make the file allocate it.
    #[inline]
    pub fn pages(&self) -> &[Page] {
        self.map.as_chunks().0
    }

    pub fn copy(&self) -> io::Result<MmapMut> {
        // SAFETY: the file no longer changes.
        let mut map = unsafe { MmapOptions::new().no_reserve_swap().map_copy(&self.file) }?;
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        for hole in &self.holes {
            let (start, access) =
                (map[hole.clone()].as_mut_ptr(), libc::PROT_READ | libc::PROT_WRITE);
            // SAFETY: these are whole pages of our own mapping, which read as zeros before and after.
            unsafe {
                if libc::mmap(start.cast(), hole.len(), access, flags, -1, 0) == libc::MAP_FAILED {
                    return Err(io::Error::last_os_error());
                }
                // A call would pay for clearing 2 MiB. This fails where there are no huge pages.
                libc::madvise(start.cast(), hole.len(), libc::MADV_NOHUGEPAGE);
            }
        }
        Ok(map)
    }
}

fn holes(file: &File, within: &Range<u64>) -> Vec<Range<usize>> {
    let seek = |from: u64, what| {
        // SAFETY: it only moves the file's position, which nothing uses.
        let found = unsafe { libc::lseek(file.as_raw_fd(), from.cast_signed(), what) };
        u64::try_from(found).map_err(|_| io::Error::last_os_error().raw_os_error())
    };
    let (mut holes, mut from) = (Vec::new(), within.start);
    while let Some(start) = seek(from, libc::SEEK_HOLE).ok().filter(|&start| start < within.end) {
        from = match seek(start, libc::SEEK_DATA) {
            Ok(data) => data.min(within.end),
            Err(Some(libc::ENXIO)) => within.end,
            Err(_) => break,
        };
        holes.push(index(start)..index(from));
    }
    holes.retain(|hole| hole.len() >= SMALLEST_HOLE);
    holes
}
