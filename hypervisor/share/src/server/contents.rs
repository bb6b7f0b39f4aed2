// SPDX-License-Identifier: MIT OR Apache-2.0
//! Reading, writing and syncing files.

use std::io::IoSlice;

use fclab_protocol::files::{Handle, Reply, TRANSFER_MAX, Target};
use rustix::fs::{self, FallocateFlags, OFlags};
use rustix::io::{Errno, ReadWriteFlags, pread, pwritev2, retry_on_intr};

use super::Server;
use crate::host::clear_set_id;
use crate::walk::Result;

impl Server {
    pub(super) fn read(&self, handle: Handle, offset: u64, length: u32) -> Result<Vec<u8>> {
        if length > TRANSFER_MAX {
            return Err(Errno::MSGSIZE.into());
        }
        let file = self.file(handle)?;
        let fd = file.copy.as_ref().map_or(&file.fd, |copy| &copy.fd);
        let (mut bytes, mut filled) = (vec![0; length as usize], 0);
        while filled < bytes.len() {
            let at = offset.saturating_add(filled as u64);
            match retry_on_intr(|| pread(fd, &mut bytes[filled..], at))? {
                0 => break,
                count => filled += count,
            }
        }
        bytes.truncate(filled);
        Ok(bytes)
    }

    pub(super) fn write(
        &mut self,
        handle: Handle,
        offset: Option<u64>,
        is_durable: bool,
        data: &[u8],
    ) -> Result<Reply> {
        let fd = &self.open_for_writing(handle)?.fd;
        let mut flags = ReadWriteFlags::empty();
        flags.set(ReadWriteFlags::APPEND, offset.is_none());
        flags.set(ReadWriteFlags::SYNC, is_durable);
        clear_set_id(fd)?;
        let written =
            retry_on_intr(|| pwritev2(fd, &[IoSlice::new(data)], offset.unwrap_or(0), flags))?;
        Ok(Reply::Written(written.try_into().map_err(|_| Errno::MSGSIZE)?, self.attr_of(handle)?))
    }

    pub(super) fn allocate(
        &mut self,
        handle: Handle,
        mode: u32,
        offset: u64,
        length: u64,
    ) -> Result<Reply> {
        let fd = &self.open_for_writing(handle)?.fd;
        clear_set_id(fd)?;
        let mode = FallocateFlags::from_bits(mode).ok_or(Errno::OPNOTSUPP)?;
        fs::fallocate(fd, mode, offset, length)?;
        self.attr_of(handle).map(Reply::Attr)
    }

    pub(super) fn sync(&mut self, target: &Target, is_data_only: bool) -> Result<Reply> {
        let file = self.readable(target)?.file;
        // The open file is the one that hears of a failed write.
        let fd = if let Target::Handle(_) = target { file.fd } else { file.open(OFlags::RDONLY)? };
        if is_data_only { fs::fdatasync(fd) } else { fs::fsync(fd) }?;
        Ok(Reply::Done)
    }
}
