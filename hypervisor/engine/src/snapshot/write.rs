// SPDX-License-Identifier: MIT OR Apache-2.0

//! Writes a snapshot.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::process::{Resource, getrlimit};
use serde::Serialize;

use super::blocks::{BLOCK, as_length, data_of, for_each_block, place};
use super::{Blob, Kind, Trailer, VERSION};

/// Fills an empty regular file, which is no snapshot until [`Self::finish`].
pub struct Writer<'a> {
    file: &'a File,
    end: u64,
    digest: u128,
}

impl<'a> Writer<'a> {
    /// Starts at the start of `file`.
    pub fn new(file: &'a File) -> Self {
        Self { file, end: 0, digest: 0 }
    }

    /// Adds `length` bytes, which `read` gives. Outside the sorted ranges `data` they are zero.
    pub(crate) fn add(
        &mut self,
        length: u64,
        data: &[Range<u64>],
        read: impl FnMut(u64, &mut [u8]) -> io::Result<()>,
    ) -> io::Result<Blob> {
        let mut blob = Blob { offset: self.end, length, digest: 0 };
        self.grow(length)?;
        for_each_block(length, data, read, |offset, block, hash| {
            blob.digest ^= place(offset, hash);
            self.digest ^= place(blob.offset + offset, hash);
            self.file.write_all_at(block, blob.offset + offset)
        })?;
        Ok(blob)
    }

    /// Adds the contents of `file`.
    pub fn add_file(&mut self, file: &File) -> io::Result<Blob> {
        let length = file.metadata()?.len();
        self.add(length, &data_of(file, length)?, |at, buffer| file.read_exact_at(buffer, at))
    }

    /// Adds what says what the blobs are, and the trailer.
    pub fn finish(mut self, kind: Kind, manifest: &impl Serialize) -> io::Result<()> {
        let bytes = postcard::to_stdvec(manifest).map_err(io::Error::other)?;
        let all = 0..bytes.len() as u64;
        let blob = self.add(all.end, &[all], |offset, buffer| {
            buffer.copy_from_slice(&bytes[as_length(offset)..][..buffer.len()]);
            Ok(())
        })?;
        let mut trailer = Trailer {
            manifest_offset: blob.offset,
            manifest_length: blob.length,
            checksum: 0,
            version: VERSION,
            magic: kind.magic(),
        };
        trailer.checksum = trailer.seal(self.digest);
        self.grow(BLOCK)?;
        self.file.write_all_at(&trailer.encode(), self.end - Trailer::SIZE as u64)
    }

    fn grow(&mut self, length: u64) -> io::Result<()> {
        self.end += length.next_multiple_of(BLOCK);
        // To try would raise SIGXFSZ.
        match getrlimit(Resource::Fsize).current {
            Some(limit) if self.end > limit => Err(io::ErrorKind::FileTooLarge.into()),
            _ => Ok(()),
        }
    }
}
