// SPDX-License-Identifier: MIT OR Apache-2.0

//! Takes disks and persistent memory back to a checkpoint, together with their guest.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

const PAGE_SIZE: usize = 4096;
const PAGE: u64 = PAGE_SIZE as u64;

/// The old contents of the pages of an image that have been written.
pub struct UndoLog {
    /// Each at its offset in the image.
    old: File,
    pages: BTreeSet<u64>,
    size: u64,
}

impl UndoLog {
    pub fn new(size: u64) -> io::Result<Self> {
        Ok(Self { old: tempfile::tempfile()?, pages: BTreeSet::new(), size })
    }

    /// Call it before the write.
    pub fn note(&mut self, image: &File, bytes: Range<u64>) -> io::Result<()> {
        for page in bytes.start / PAGE..bytes.end.div_ceil(PAGE) {
            if !self.pages.contains(&page) {
                self.copy(page, image, &self.old)?;
                self.pages.insert(page);
            }
        }
        Ok(())
    }

    pub fn undo(&mut self, image: &File) -> io::Result<()> {
        self.pages.iter().try_for_each(|&page| self.copy(page, &self.old, image))?;
        self.pages.clear();
        Ok(())
    }

    fn copy(&self, page: u64, from: &File, to: &File) -> io::Result<()> {
        let left = usize::try_from(self.size.saturating_sub(page * PAGE)).unwrap_or(usize::MAX);
        let bytes = &mut [0; PAGE_SIZE][..left.min(PAGE_SIZE)];
        from.read_exact_at(bytes, page * PAGE)?;
        to.write_all_at(bytes, page * PAGE)
    }
}

/// The contents of a file that the guest has mapped, so that nobody hears of its writes.
pub struct Mirror(Vec<u8>);

impl Mirror {
    pub fn of(file: &File) -> io::Result<Self> {
        let mut bytes = vec![0; file.metadata()?.len().try_into().map_err(io::Error::other)?];
        file.read_exact_at(&mut bytes, 0).map(|()| Self(bytes))
    }

    /// Writes only the pages that differ.
    pub fn put_back(&self, file: &File) -> io::Result<()> {
        let Self(now) = Self::of(file)?;
        let pages = (0..).zip(self.0.chunks(PAGE_SIZE).zip(now.chunks(PAGE_SIZE)));
        let mut changed = pages.filter(|(_, (old, now))| old != now);
        changed.try_for_each(|(page, (old, _))| file.write_all_at(old, page * PAGE))
    }
}
