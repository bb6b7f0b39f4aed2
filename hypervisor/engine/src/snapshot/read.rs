// SPDX-License-Identifier: MIT OR Apache-2.0

//! Opens a snapshot, and checks it.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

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

/// An open snapshot. An engine runs nothing of it unless it [is whole](Self::is_whole).
#[derive(Clone)]
pub struct SnapshotFile {
    pub(crate) file: Arc<File>,
    /// The length without the trailer's block.
    body: u64,
    trailer: Trailer,
    /// The blocks that are not all zero, if the checksum is right.
    data: Arc<OnceLock<Option<Vec<Range<u64>>>>>,
}

impl SnapshotFile {
    /// Checks all of it, and also gives its manifest.
    pub fn open<T: DeserializeOwned>(file: File, kind: Kind) -> Result<(Self, T), FileError> {
        Some(Self::open_unchecked(file, kind)?)
            .filter(|it| it.0.is_whole())
            .ok_or(FileError::Damaged)
    }

    /// Leaves the checksum for later, so that an engine can load meanwhile.
    pub fn open_unchecked<T: DeserializeOwned>(
        file: File,
        kind: Kind,
    ) -> Result<(Self, T), FileError> {
        let (status, mut last) = (file.metadata()?, [0; Trailer::SIZE]);
        let is_uncut = status.is_file() && status.len().is_multiple_of(BLOCK);
        let body = status.len().checked_sub(BLOCK).filter(|_| is_uncut);
        let body = body.ok_or(FileError::NotASnapshot)?;
        file.read_exact_at(&mut last, status.len() - Trailer::SIZE as u64)?;
        let trailer = Trailer::decode(&last).filter(|trailer| trailer.magic == kind.magic());
        let trailer = trailer.ok_or(FileError::NotASnapshot)?;
        if trailer.version != VERSION {
            return Err(FileError::Version(trailer.version));
        }
        if trailer.manifest_length > MANIFEST_MAX.min(body.saturating_sub(trailer.manifest_offset))
        {
            return Err(FileError::Damaged);
        }
        let mut manifest = vec![0; as_length(trailer.manifest_length)];
        file.read_exact_at(&mut manifest, trailer.manifest_offset)?;
        let manifest = postcard::from_bytes(&manifest).or(Err(FileError::Damaged))?;
        Ok((Self { file: file.into(), body, trailer, data: Arc::default() }, manifest))
    }

    /// The first call reads all but its holes.
    pub fn is_whole(&self) -> bool {
        self.checked_data().is_some()
    }

    fn checked_data(&self) -> Option<&[Range<u64>]> {
        let check = || {
            let (mut data, mut digest) = (Vec::<Range<u64>>::new(), 0);
            let read = for_each_block_of(&self.file, self.body, |offset, _, hash| {
                digest ^= place(offset, hash);
                match data.last_mut().filter(|last| last.end == offset) {
                    Some(last) => last.end += BLOCK,
                    None => data.push(offset..offset + BLOCK),
                }
                Ok(())
            });
            (read.is_ok() && self.trailer.seal(digest) == self.trailer.checksum).then_some(data)
        };
        self.data.get_or_init(check).as_deref()
    }

    /// Sorted ranges within `blob`, outside which it is all zero.
    pub(crate) fn data(&self, blob: &Blob) -> Vec<Range<u64>> {
        let within = |offset: u64| offset.saturating_sub(blob.offset).min(blob.length);
        let ranges = self.checked_data().unwrap_or_default().iter();
        let ranges = ranges.map(|range| within(range.start)..within(range.end));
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
