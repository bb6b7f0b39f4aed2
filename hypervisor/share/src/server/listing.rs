// SPDX-License-Identifier: MIT OR Apache-2.0
//! Reading directories.

use std::mem::MaybeUninit;

use rustix::fs::{self, FileType, RawDir, SeekFrom};
use rustix::io::{Errno, Result};

use super::Server;
use super::fids::State;
use crate::host::Identity;
use crate::wire::Reply;

/// `qid[13] offset[8] type[1]` and the length of the name.
const ENTRY_HEADER: usize = 24;

impl Server {
    /// Offsets are the host's own, so a listing needs no state and survives changes to the
    /// directory as well as a local one does.
    pub(super) fn read_dir(
        &mut self,
        fid: u32,
        offset: u64,
        count: u32,
        reply: &mut Reply,
    ) -> Result<()> {
        if matches!(self.fid(fid)?.state, State::OpenEmpty) {
            reply.count(0);
            return Ok(());
        }
        let handle = self.open_handle(fid)?.clone();
        let device = fs::fstat(&handle.fd)?.st_dev;
        fs::seek(&handle.fd, SeekFrom::Start(offset))?;
        let limit = self.data_limit(count);
        let mut buffer = [MaybeUninit::uninit(); 16 * 1024];
        let mut entries = RawDir::new(&handle.fd, &mut buffer);
        reply.counted(|reply| {
            let start = reply.size();
            while let Some(entry) = entries.next().transpose()? {
                let (name, kind) = (entry.file_name().to_bytes(), entry.file_type());
                let used = reply.size() - start;
                if used + ENTRY_HEADER + name.len() > limit {
                    // An empty reply would pass for the end of the directory.
                    return if used == 0 { Err(Errno::INVAL) } else { Ok(()) };
                }
                let qid = self.qids.unversioned(Identity { device, inode: entry.ino() }, kind)?;
                reply.qid(qid).u64(entry.next_entry_cookie()).u8(dirent_type(kind)).string(name)?;
            }
            Ok(())
        })
    }
}

/// The `DT_*` value, which is the type bits of the mode.
fn dirent_type(kind: FileType) -> u8 {
    match kind {
        FileType::Unknown => 0,
        _ => u8::try_from(kind.as_raw_mode() >> 12).unwrap_or(0),
    }
}
