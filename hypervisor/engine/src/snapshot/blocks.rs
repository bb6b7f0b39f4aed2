// SPDX-License-Identifier: MIT OR Apache-2.0

//! Sparse files, a block at a time.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use xxhash_rust::xxh3::xxh3_128;

const BLOCK_SIZE: usize = 64 << 10;
pub const BLOCK: u64 = BLOCK_SIZE as u64;
/// How much is read at once.
const BATCH: u64 = 16 * BLOCK;
static ZEROS: [u8; BLOCK_SIZE] = [0; BLOCK_SIZE];

/// Sorted ranges of the first `length` bytes of `file`, outside which there are only holes.
pub fn data_of(file: &File, length: u64) -> io::Result<Vec<Range<u64>>> {
    let (mut ranges, mut end) = (Vec::new(), 0);
    while end < length {
        let start = match seek(file, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => break,
            start => start?,
        };
        end = seek(file, SeekFrom::Hole(start))?.next_multiple_of(BLOCK).min(length);
        ranges.extend((start < end).then_some(start..end));
    }
    seek(file, SeekFrom::Start(0))?;
    Ok(ranges)
}

/// Visits each block in the sorted ranges `data` that is not all zero, with its offset and its hash.
/// `read` gets the first `length` bytes of a source, after which all counts as zero.
pub fn for_each_block(
    length: u64,
    data: &[Range<u64>],
    mut read: impl FnMut(u64, &mut [u8]) -> io::Result<()>,
    mut visit: impl FnMut(u64, &[u8], u128) -> io::Result<()>,
) -> io::Result<()> {
    let (mut buffer, mut next) = (Vec::new(), 0);
    for range in data {
        next = next.max(range.start / BLOCK * BLOCK);
        while next < range.end.min(length) {
            let size = BATCH.min(range.end.min(length).next_multiple_of(BLOCK) - next);
            let [size, present] = [size, size.min(length - next)].map(as_length);
            buffer.resize(size, 0);
            buffer[present..].fill(0);
            read(next, &mut buffer[..present])?;
            for block in buffer.chunks(BLOCK_SIZE) {
                if block != ZEROS {
                    visit(next, block, xxh3_128(block))?;
                }
                next += BLOCK;
            }
        }
    }
    Ok(())
}

/// The same for the start of a file.
pub fn for_each_block_of(
    file: &File,
    length: u64,
    visit: impl FnMut(u64, &[u8], u128) -> io::Result<()>,
) -> io::Result<()> {
    let read = |offset, buffer: &mut [u8]| file.read_exact_at(buffer, offset);
    for_each_block(length, &data_of(file, length)?, read, visit)
}

/// A block's share of a digest, which is the XOR of all shares.
pub fn place(offset: u64, hash: u128) -> u128 {
    xxh3_128(&[&offset.to_le_bytes()[..], &hash.to_le_bytes()].concat())
}

/// Tells a file's contents from any that an accident could make of them. Holes take no time.
pub fn digest_of(file: &File) -> io::Result<u128> {
    let mut digest = 0;
    for_each_block_of(file, file.metadata()?.len(), |offset, _, hash| {
        digest ^= place(offset, hash);
        Ok(())
    })?;
    Ok(digest)
}

pub fn as_length(bytes: u64) -> usize {
    usize::try_from(bytes).unwrap_or(usize::MAX)
}
