// SPDX-License-Identifier: MIT OR Apache-2.0

//! Opens a snapshot, and checks all of it.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use serde::de::DeserializeOwned;

use super::blocks::{BLOCK, as_length, for_each_block, for_each_block_of, place};
use super::{Blob, Kind, Trailer, VERSION};

/// The file server remembers at most 256 MiB, and the rest is small.
const MANIFEST_MAX: u64 = 512 << 20;

/// Why a file cannot be used as a snapshot.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum FileError {
    #[error("{0}; name a file that `fclab snapshot` has written")]
    Io(#[from] io::Error),
    #[error("it is no snapshot, or it is cut short; name a file that `fclab snapshot` has written")]
    NotASnapshot,
    #[error("its format is version {0}, and this fclab reads {VERSION}; use a later release")]
    Version(u32),
    #[error("it is damaged; copy it again, or take a new snapshot")]
    Damaged,
}

/// A snapshot whose checksum is right.
pub struct SnapshotFile {
    pub(crate) file: File,
    /// The blocks that are not all zero.
    data: Vec<Range<u64>>,
}

impl SnapshotFile {
    /// Also gives its manifest.
    pub fn open<T: DeserializeOwned>(file: File, kind: Kind) -> Result<(Self, T), FileError> {
        let (status, mut last) = (file.metadata()?, [0; Trailer::SIZE]);
        let is_whole = status.is_file() && status.len().is_multiple_of(BLOCK);
        let body = status.len().checked_sub(BLOCK).filter(|_| is_whole);
        let body = body.ok_or(FileError::NotASnapshot)?;
        file.read_exact_at(&mut last, status.len() - Trailer::SIZE as u64)?;
        let trailer = Trailer::decode(&last).filter(|trailer| trailer.magic == kind.magic());
        let trailer = trailer.ok_or(FileError::NotASnapshot)?;
        if trailer.version != VERSION {
            return Err(FileError::Version(trailer.version));
        }

        let (mut data, mut digest) = (Vec::<Range<u64>>::new(), 0);
        for_each_block_of(&file, body, |offset, _, hash| {
            digest ^= place(offset, hash);
            match data.last_mut().filter(|last| last.end == offset) {
                Some(last) => last.end += BLOCK,
                None => data.push(offset..offset + BLOCK),
            }
            Ok(())
        })?;
        if trailer.seal(digest) != trailer.checksum || trailer.manifest_length > MANIFEST_MAX {
            return Err(FileError::Damaged);
        }
        let mut manifest = vec![0; as_length(trailer.manifest_length)];
        file.read_exact_at(&mut manifest, trailer.manifest_offset)?;
        let manifest = postcard::from_bytes(&manifest).or(Err(FileError::Damaged))?;
        Ok((Self { file, data }, manifest))
    }

    /// Sorted ranges within `blob`, outside which it is all zero.
    pub(crate) fn data(&self, blob: &Blob) -> Vec<Range<u64>> {
        let within = |offset: u64| offset.saturating_sub(blob.offset).min(blob.length);
        let ranges = self.data.iter().map(|range| within(range.start)..within(range.end));
        ranges.filter(|range| !range.is_empty()).collect()
    }

    /// Fills the empty file `to` with `blob`.
    pub fn extract(&self, blob: &Blob, to: &File) -> io::Result<()> {
        let read =
            |offset, buffer: &mut [u8]| self.file.read_exact_at(buffer, blob.offset + offset);
        let write = |offset, block: &[u8], _| to.write_all_at(block, offset);
        for_each_block(blob.length, &self.data(blob), read, write)?;
        to.set_len(blob.length)
    }
}
