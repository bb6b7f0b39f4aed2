// SPDX-License-Identifier: MIT OR Apache-2.0
//! Reading, writing, syncing and locking files.

use rustix::fs;
use rustix::io::{Errno, Result, pread, pwrite, retry_on_intr};

use super::Server;
use crate::host::clear_set_id;
use crate::wire::Reply;

const LOCK_GRANTED: u8 = 0;
const UNLOCKED: u8 = 2;

impl Server {
    pub(super) fn read(&self, fid: u32, offset: u64, count: u32, reply: &mut Reply) -> Result<()> {
        let fd = &self.open_handle(fid)?.fd;
        reply.counted(|reply| {
            reply.read(self.data_limit(count), |buffer| {
                retry_on_intr(|| pread(fd, &mut *buffer, offset))
            })
        })
    }

    pub(super) fn write(
        &self,
        fid: u32,
        offset: u64,
        data: &[u8],
        reply: &mut Reply,
    ) -> Result<()> {
        let handle = self.open_handle(fid)?;
        if !handle.writes() {
            return Err(Errno::BADF);
        }
        clear_set_id(&handle.fd)?;
        reply.count(retry_on_intr(|| pwrite(&handle.fd, data, offset))?);
        Ok(())
    }

    pub(super) fn fsync(&self, fid: u32, data_only: bool) -> Result<()> {
        let fd = &self.open_handle(fid)?.fd;
        if data_only { fs::fdatasync(fd) } else { fs::fsync(fd) }
    }

    pub(super) fn read_link(&self, fid: u32, reply: &mut Reply) -> Result<()> {
        let file = self.by_path(self.node(fid)?)?;
        if !file.kind().is_symlink() {
            return Err(Errno::INVAL);
        }
        reply.string(fs::readlinkat(&file.fd, "", Vec::new())?.as_bytes())
    }

    /// Linux settles a lock among its own processes before it asks. No host lock is taken: the
    /// message does not tell `flock` from `fcntl`, and a guest could stall host programs with it.
    pub(super) fn lock(&self, fid: u32, reply: &mut Reply) -> Result<()> {
        self.open_handle(fid)?;
        reply.u8(LOCK_GRANTED);
        Ok(())
    }

    /// Linux asks only after it has found no conflict of its own.
    pub(super) fn get_lock(
        &self,
        fid: u32,
        start: u64,
        length: u64,
        process: u32,
        reply: &mut Reply,
    ) -> Result<()> {
        self.open_handle(fid)?;
        reply.u8(UNLOCKED).u64(start).u64(length).u32(process).string(b"")
    }
}
