// SPDX-License-Identifier: MIT OR Apache-2.0

//! RAM as a file has it.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use vm_memory::{GuestMemoryBackend, GuestMemoryRegion};

use super::Ram;
use super::pieces::{join, overlaps, pieces};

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
            let start = region.start_addr().0;
            for range in join(
                pieces(start..start + region.len()).filter(|piece| overlaps(&self.data, piece)),
            ) {
                let length = usize::try_from(range.end - range.start).map_err(io::Error::other)?;
                let place = (region.as_ptr() as u64 + (range.start - start)) as *mut libc::c_void;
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

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use vm_memory::{Bytes, GuestAddress};

    use super::*;
    use crate::MIB;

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
