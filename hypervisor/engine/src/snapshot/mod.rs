// SPDX-License-Identifier: MIT OR Apache-2.0

//! The file that holds a saved guest. docs/guides/snapshots.md describes its format.
//!
//! It is a row of [blobs](Blob) and then a trailer. Memory comes first, since QEMU maps a file only
//! from its start. Blocks that are all zero are holes.

mod blocks;
mod read;
mod write;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

pub use self::blocks::digest_of;
pub use self::read::{FileError, SnapshotFile};
pub use self::write::Writer;

/// The version of the format.
pub const VERSION: u32 = 1;

/// What a file is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A guest that has only booted, in the cache.
    Booted,
    /// A guest that was in use.
    Running,
}

/// A run of bytes in the file, which starts at a block.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Blob {
    offset: u64,
    /// In bytes.
    pub length: u64,
    /// As [`digest_of`] would give it for a file with these contents.
    pub digest: u128,
}

/// A machine, as its engine has saved it.
#[derive(Serialize, Deserialize)]
pub struct MachineImage {
    pub(crate) memory: Blob,
    pub(crate) state: ByteBuf,
}

/// The last bytes of the file, all little-endian.
#[derive(Clone)]
struct Trailer {
    manifest_offset: u64,
    manifest_length: u64,
    checksum: u128,
    version: u32,
    magic: [u8; 12],
}

impl Kind {
    fn magic(self) -> [u8; 12] {
        match self {
            Self::Booted => *b"fclab-booted",
            Self::Running => *b"fclab-saved\0",
        }
    }
}

impl Trailer {
    const SIZE: usize = 48;

    fn encode(&self) -> Vec<u8> {
        let place = [self.manifest_offset, self.manifest_length].map(u64::to_le_bytes);
        let (checksum, version) = (self.checksum.to_le_bytes(), self.version.to_le_bytes());
        [place.as_flattened(), &checksum, &version, &self.magic].concat()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (offset, bytes) = bytes.split_first_chunk()?;
        let (length, bytes) = bytes.split_first_chunk()?;
        let (checksum, bytes) = bytes.split_first_chunk()?;
        let (version, magic) = bytes.split_first_chunk()?;
        Some(Self {
            manifest_offset: u64::from_le_bytes(*offset),
            manifest_length: u64::from_le_bytes(*length),
            checksum: u128::from_le_bytes(*checksum),
            version: u32::from_le_bytes(*version),
            magic: magic.try_into().ok()?,
        })
    }

    /// The checksum of a file with this trailer, whose blocks have this digest.
    fn seal(&self, blocks: u128) -> u128 {
        blocks ^ blocks::place(self.manifest_offset, self.manifest_length.into())
    }
}

/// Saves a guest for warm starts. Each call waits for the engine, whose events must be read meanwhile.
pub trait BootSaver: Send + Sync {
    /// The guest has booted and waits for the host. It goes on afterwards, even if this fails.
    fn save(&self, writer: &mut Writer<'_>) -> std::io::Result<MachineImage>;

    /// Puts the user's images in place of the blank disks.
    fn reveal_disks(&self) -> std::io::Result<()>;
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::unix::fs::FileExt;

    use super::blocks::BLOCK;
    use super::*;

    /// A blob with data, a hole and an odd end, and a manifest that names it.
    fn sample() -> (tempfile::NamedTempFile, File) {
        let (source, file) =
            (tempfile::tempfile().unwrap(), tempfile::NamedTempFile::new().unwrap());
        source.write_all_at(b"first", 0).unwrap();
        source.write_all_at(b"last", 3 * BLOCK + 7).unwrap();
        let mut writer = Writer::new(file.as_file());
        let blob = writer.add_file(&source).unwrap();
        writer.finish(Kind::Running, &blob).unwrap();
        (file, source)
    }

    fn open(file: &tempfile::NamedTempFile) -> Result<(SnapshotFile, Blob), FileError> {
        SnapshotFile::open(file.reopen().unwrap(), Kind::Running)
    }

    #[test]
    fn a_blob_comes_back_whole_even_from_a_copy_without_holes() {
        let (file, source) = sample();
        std::fs::write(file.path(), std::fs::read(file.path()).unwrap()).unwrap();
        let ((snapshot, blob), copy) = (open(&file).unwrap(), tempfile::tempfile().unwrap());
        snapshot.extract(&blob, &copy).unwrap();
        assert_eq!(snapshot.data(&blob), [0..BLOCK, 3 * BLOCK..3 * BLOCK + 11]);
        assert_eq!([digest_of(&source).unwrap(), digest_of(&copy).unwrap()], [blob.digest; 2]);
        assert_eq!(
            std::io::read_to_string(copy).unwrap(),
            std::io::read_to_string(source).unwrap()
        );
    }

    #[test]
    fn any_changed_byte_and_any_cut_is_refused() {
        let size = sample().0.as_file().metadata().unwrap().len();
        let trailer = size - Trailer::SIZE as u64..size;
        for offset in [0, BLOCK + 1, 3 * BLOCK + 99, 4 * BLOCK].into_iter().chain(trailer) {
            let ((file, _), mut byte) = (sample(), [0]);
            file.as_file().read_exact_at(&mut byte, offset).unwrap();
            file.as_file().write_all_at(&[byte[0] ^ 0x10], offset).unwrap();
            assert!(open(&file).is_err(), "{offset}");
            file.as_file().set_len(offset).unwrap();
            assert!(matches!(open(&file), Err(FileError::NotASnapshot)), "{offset}");
        }
    }
}
