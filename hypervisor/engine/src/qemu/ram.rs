// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where QEMU's process has the RAM of its machine.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use fclab_arch::Arch;
use fclab_vmm::{Extent, Pagemap};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

/// Where the RAM of QEMU's `virt` machine starts.
const VIRT_RAM: u64 = 1 << 30;

/// The physical addresses of a guest's RAM, on any engine.
pub fn ram_ranges(arch: Arch, size: u64) -> Vec<Range<u64>> {
    match arch {
        Arch::X86_64 => fclab_vmm::ram_ranges(size),
        Arch::Arm64 => std::iter::once(VIRT_RAM..VIRT_RAM + size).collect(),
    }
}

/// It is one mapping, in which RAM above the device hole follows that below.
#[derive(Clone)]
pub struct QemuRam {
    pub arch: Arch,
    pub size: u64,
    /// What is mapped, from its start, unless the memory is anonymous.
    pub file: Option<Arc<File>>,
}

impl QemuRam {
    pub fn ranges(&self) -> Vec<Range<u64>> {
        ram_ranges(self.arch, self.size)
    }

    /// The parts that are in use, with their places in `process`, which has RAM at `base`.
    pub fn locate(&self, base: Option<u64>, process: u32) -> Vec<Extent> {
        let Some(base) = base else {
            return self.ranges().into_iter().map(|range| Extent { range, at: None }).collect();
        };
        let (pagemap, data) = (Pagemap::of(&process.to_string()), self.data());
        let mut extents = Vec::new();
        for (ram, offset) in self.regions() {
            let used = pagemap.used(offset..offset + (ram.end - ram.start), base + offset, &data);
            extents.extend(used.into_iter().map(|Range { start, end }| Extent {
                range: ram.start + (start - offset)..ram.start + (end - offset),
                at: Some(base + start),
            }));
        }
        extents
    }

    /// Turns the places of `extents` from this machine's physical addresses into those of QEMU's
    /// process, which has RAM at `base`.
    pub fn translate(&self, base: Option<u64>, extents: &mut [Extent]) {
        let regions = self.regions();
        for Extent { range, at } in extents {
            *at = at.and_then(|at| {
                let end = at.checked_add(range.end.checked_sub(range.start)?)?;
                let (ram, offset) =
                    regions.iter().find(|(it, _)| it.start <= at && end <= it.end)?;
                Some(base? + offset + (at - ram.start))
            });
        }
    }

    /// Each with its offset in the mapping.
    fn regions(&self) -> Vec<(Range<u64>, u64)> {
        let place = |next: &mut u64, ram: Range<u64>| {
            let offset = std::mem::replace(next, *next + (ram.end - ram.start));
            Some((ram, offset))
        };
        self.ranges().into_iter().scan(0, place).collect()
    }

    /// The parts of the file that are not holes.
    fn data(&self) -> Vec<Range<u64>> {
        let (mut ranges, mut next) = (Vec::new(), 0);
        while let Some(file) = self.file.as_ref().filter(|_| next < self.size) {
            let start = match seek(file, SeekFrom::Data(next)) {
                Err(Errno::NXIO) => break,
                start => start.unwrap_or(next),
            };
            next = seek(file, SeekFrom::Hole(start)).unwrap_or(u64::MAX).max(start + 1);
            ranges.push(start..next);
        }
        ranges
    }
}
