// SPDX-License-Identifier: MIT OR Apache-2.0
//! Qids, the protocol's inode numbers.

use std::collections::HashMap;

use rustix::fs::{FileType, Stat};
use rustix::io::{Errno, Result};

use crate::host::Identity;

/// The low bits of an inode number, which a qid carries unchanged.
const INODE_BITS: u32 = 48;

#[derive(Clone, Copy)]
pub(crate) struct Qid {
    pub kind: u8,
    pub version: u32,
    pub path: u64,
}

/// Fits a device and an inode number into 64 bits without collisions, by numbering the few
/// combinations of device and high inode bits that occur.
#[derive(Default)]
pub(crate) struct Qids {
    prefixes: HashMap<(u64, u64), u16>,
}

impl Qids {
    pub fn of(&mut self, stat: &Stat) -> Result<Qid> {
        let qid = self.unversioned(Identity::of(stat), FileType::from_raw_mode(stat.st_mode))?;
        let stamp = stat.st_mtime.cast_unsigned()
            ^ stat.st_mtime_nsec
            ^ stat.st_size.cast_unsigned().rotate_left(8);
        // Linux takes version 0 for a synthetic file and bypasses its page cache.
        let version = u32::try_from(stamp % u64::from(u32::MAX)).unwrap_or(0) + 1;
        Ok(Qid { version, ..qid })
    }

    /// A qid for a directory listing, which has no times to make a version from.
    pub fn unversioned(&mut self, file: Identity, kind: FileType) -> Result<Qid> {
        let key = (file.device, file.inode >> INODE_BITS);
        let prefix = match self.prefixes.get(&key) {
            Some(&prefix) => prefix,
            None => {
                let next = u16::try_from(self.prefixes.len()).map_err(|_| Errno::OVERFLOW)?;
                self.prefixes.insert(key, next);
                next
            }
        };
        let kind = match kind {
            FileType::Directory => 0x80,
            FileType::Symlink => 0x02,
            _ => 0,
        };
        let path = (u64::from(prefix) << INODE_BITS) | (file.inode & ((1 << INODE_BITS) - 1));
        Ok(Qid { kind, version: 0, path })
    }
}
