// SPDX-License-Identifier: MIT OR Apache-2.0
//! Opening and creating files.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::Server;
use super::entries::undo_umask;
use super::fids::State;
use crate::handle::{Handle, Slot};
use crate::host::{HostFile, clear_set_id, harmless_mode};
use crate::name::Name;
use crate::qid::Qid;
use crate::tree::NodeId;
use crate::wire::Reply;

// The other open flags are the guest kernel's business. O_APPEND in particular must not reach the
// host: Linux computes the offset itself, and writes cached pages back through any open fid.
const EXCLUSIVE: u32 = 0o200;
const TRUNCATE: u32 = 0o1000;

/// An `iounit` that leaves the size of reads and writes to the message size.
const ANY_IO_SIZE: u32 = 0;

fn access(flags: u32) -> Result<OFlags> {
    match flags & 0o3 {
        0 => Ok(OFlags::RDONLY),
        1 => Ok(OFlags::WRONLY),
        2 => Ok(OFlags::RDWR),
        _ => Err(Errno::INVAL),
    }
}

impl Server {
    pub(super) fn open(&mut self, fid: u32, flags: u32, reply: &mut Reply) -> Result<()> {
        let node = self.unopened(fid)?;
        let node = self.tree.retain(node);
        let opened = self.open_node(node, flags);
        self.finish_open(fid, node, opened, reply)
    }

    /// Turns `fid` from a directory into an open file in it.
    pub(super) fn create(
        &mut self,
        fid: u32,
        name: Name,
        flags: u32,
        mode: u32,
        reply: &mut Reply,
    ) -> Result<()> {
        let parent = self.unopened(fid)?;
        let directory = self.directory_for_new(parent, name)?;
        let access = access(flags)?;
        let mode = harmless_mode(FileType::RegularFile, Mode::from_raw_mode(mode & 0o7777));
        let slot = self.export.budget().take()?;
        // EXCL, so that this call never opens what is there already, a FIFO or symlink perhaps.
        let how = access | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let (node, opened) = match fs::openat(&directory.fd, name.get(), how, mode) {
            Ok(fd) => {
                let file = HostFile::new(fd)?;
                undo_umask(&file, mode);
                let node = self.tree.child(parent, name, &file, false)?;
                let handle = self.register(node, file.fd, access, slot);
                (node, handle.and_then(|handle| self.opened(handle)))
            }
            Err(Errno::EXIST) if flags & EXCLUSIVE == 0 => {
                drop(slot);
                let (node, _) = self.step(parent, name.get().as_encoded_bytes())?;
                (node, self.open_node(node, flags))
            }
            Err(errno) => return Err(errno),
        };
        self.finish_open(fid, node, opened, reply)
    }

    fn unopened(&self, fid: u32) -> Result<NodeId> {
        let fid = self.fid(fid)?;
        if matches!(fid.state, State::Walked) { Ok(fid.node) } else { Err(Errno::BADF) }
    }

    /// Hands the caller's reference to `node` over to `fid`, or drops it if the open failed.
    fn finish_open(
        &mut self,
        fid: u32,
        node: NodeId,
        opened: Result<(State, Qid)>,
        reply: &mut Reply,
    ) -> Result<()> {
        let (state, qid) = opened.inspect_err(|_| self.tree.release(node))?;
        self.bind(fid, node, state);
        reply.qid(qid).u32(ANY_IO_SIZE);
        Ok(())
    }

    fn open_node(&mut self, id: NodeId, flags: u32) -> Result<(State, Qid)> {
        let (access, truncate) = (access(flags)?, flags & TRUNCATE != 0);
        let changes = access != OFlags::RDONLY || truncate;
        let file = if changes { self.writable_file(id)? } else { self.readable_file(id)? };
        let node = self.tree.get(id)?;
        if node.hidden {
            return Ok((State::OpenEmpty, self.qids.of(&file.stat)?));
        }
        // Sharing keeps a library that every guest process maps down to one descriptor.
        let shared = node.handles().find(|handle| handle.access == access);
        let handle = match shared {
            Some(handle) => handle,
            None => {
                let slot = self.export.budget().take()?;
                self.register(id, file.open(access)?, access, slot)?
            }
        };
        if truncate {
            self.truncate(id, &file, 0)?;
        }
        self.opened(handle)
    }

    fn register(
        &mut self,
        node: NodeId,
        fd: OwnedFd,
        access: OFlags,
        slot: Slot,
    ) -> Result<Arc<Handle>> {
        let file = HostFile::new(fd)?;
        let identity = file.identity();
        let in_writable_folder = self.is_writable(node).unwrap_or(false);
        let handle = Arc::new(Handle { fd: file.fd, access, in_writable_folder, _slot: slot });
        self.tree.add_handle(node, &handle, identity);
        Ok(handle)
    }

    fn opened(&mut self, handle: Arc<Handle>) -> Result<(State, Qid)> {
        let qid = self.qids.of(&fs::fstat(&handle.fd)?)?;
        Ok((State::Open(handle), qid))
    }

    /// Sets the size of `file`, which [`Self::writable_file`] gave for `node`.
    pub(super) fn truncate(&self, node: NodeId, file: &HostFile, size: u64) -> Result<()> {
        let resize = |fd: &OwnedFd| clear_set_id(fd).and_then(|()| fs::ftruncate(fd, size));
        // An open file stays writable even if its mode says otherwise.
        match self.tree.get(node)?.handles().find(|handle| handle.writes()) {
            Some(handle) => resize(&handle.fd),
            None => resize(&file.open(OFlags::WRONLY)?),
        }
    }
}
