// SPDX-License-Identifier: MIT OR Apache-2.0
//! The attributes of files and file systems.

use rustix::fs::{self, AtFlags, CWD, UTIME_NOW, UTIME_OMIT};
use rustix::io::Result;

use super::Server;
use crate::wire::{Attributes, Reply};

/// The fields of `struct stat`, without birth time, generation and data version.
const BASIC_FIELDS: u64 = 0x7ff;

/// The guest's `statfs` repeats this type, and programs go by it to decide what they can rely on.
const V9FS_MAGIC: u32 = 0x0102_1997;

impl Server {
    pub(super) fn get_attr(&mut self, fid: u32, reply: &mut Reply) -> Result<()> {
        let stat = self.readable_file(self.node(fid)?)?.stat;
        reply.u64(BASIC_FIELDS).qid(self.qids.of(&stat)?).u32(stat.st_mode);
        let (uid, gid) = self.export.guest_ids(&stat);
        reply.u32(uid).u32(gid);
        reply.u64(stat.st_nlink).u64(stat.st_rdev);
        for amount in [stat.st_size, stat.st_blksize, stat.st_blocks] {
            reply.u64(amount.cast_unsigned());
        }
        reply.u64(stat.st_atime.cast_unsigned()).u64(stat.st_atime_nsec);
        reply.u64(stat.st_mtime.cast_unsigned()).u64(stat.st_mtime_nsec);
        reply.u64(stat.st_ctime.cast_unsigned()).u64(stat.st_ctime_nsec);
        // The fields beyond the basic ones.
        reply.u64(0).u64(0).u64(0).u64(0);
        Ok(())
    }

    /// A change of owner succeeds without effect, as `tar x` and `cp -a` fail if root is refused.
    pub(super) fn set_attr(&self, fid: u32, attributes: Attributes) -> Result<()> {
        let Attributes { mode, size, mut times } = attributes;
        let node = self.node(fid)?;
        let file = self.writable_file(node)?;
        if let Some(size) = size {
            self.truncate(node, &file, size)?;
            // Truncating has set the time, and unlike utimensat it needs no ownership.
            if times.last_modification.tv_nsec == UTIME_NOW {
                times.last_modification.tv_nsec = UTIME_OMIT;
            }
        }
        if let Some(mode) = mode {
            file.set_mode(mode)?;
        }
        fs::utimensat(CWD, file.magic_path(), &times, AtFlags::empty())
    }

    pub(super) fn stat_fs(&self, fid: u32, reply: &mut Reply) -> Result<()> {
        let host = fs::fstatvfs(&self.readable_file(self.node(fid)?)?.fd)?;
        reply.u32(V9FS_MAGIC).u32(host.f_frsize.try_into().unwrap_or(u32::MAX));
        reply.u64(host.f_blocks).u64(host.f_bfree).u64(host.f_bavail);
        reply.u64(host.f_files).u64(host.f_ffree).u64(host.f_fsid);
        reply.u32(host.f_namemax.try_into().unwrap_or(u32::MAX));
        Ok(())
    }
}
