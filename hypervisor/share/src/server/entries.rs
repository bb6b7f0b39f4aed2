// SPDX-License-Identifier: MIT OR Apache-2.0
//! Making, moving and removing directory entries.

use rustix::fs::{self, AtFlags, CWD, FileType, Mode};
use rustix::io::{Errno, Result};

use super::Server;
use crate::host::{HostFile, harmless_mode};
use crate::name::Name;
use crate::tree::NodeId;
use crate::wire::Reply;

const REMOVE_DIRECTORY: u32 = 0x200;

/// Gives a new file the mode that was asked for, to which the guest has applied its own umask.
pub(super) fn undo_umask(file: &HostFile, mode: Mode) {
    if !file.mode().contains(mode) {
        // The file exists by now, and some file systems have no modes to set.
        let _ = file.set_mode(file.mode() | mode);
    }
}

impl Server {
    pub(super) fn make_dir(
        &mut self,
        dir: u32,
        name: Name,
        mode: u32,
        reply: &mut Reply,
    ) -> Result<()> {
        // As root, tar makes a read-only directory first and fills it afterwards. The host user
        // can do that only with write permission.
        let mode = Mode::from_raw_mode(mode & 0o7777) | Mode::RWXU;
        let mode = harmless_mode(FileType::Directory, mode);
        self.make(dir, name, mode, reply, |parent| fs::mkdirat(&parent.fd, name.get(), mode))
    }

    /// FIFOs and sockets are only names here: the guest's kernel runs them by itself.
    pub(super) fn make_node(
        &mut self,
        dir: u32,
        name: Name,
        mode: u32,
        reply: &mut Reply,
    ) -> Result<()> {
        let kind = FileType::from_raw_mode(mode);
        if !matches!(kind, FileType::RegularFile | FileType::Fifo | FileType::Socket) {
            return Err(Errno::PERM);
        }
        let mode = harmless_mode(kind, Mode::from_raw_mode(mode & 0o7777));
        self.make(dir, name, mode, reply, |parent| {
            fs::mknodat(&parent.fd, name.get(), kind, mode, 0)
        })
    }

    pub(super) fn symlink(
        &mut self,
        dir: u32,
        name: Name,
        target: &[u8],
        reply: &mut Reply,
    ) -> Result<()> {
        self.make(dir, name, Mode::empty(), reply, |parent| {
            fs::symlinkat(target, &parent.fd, name.get())
        })
    }

    fn make(
        &mut self,
        dir: u32,
        name: Name,
        mode: Mode,
        reply: &mut Reply,
        make: impl FnOnce(&HostFile) -> Result<()>,
    ) -> Result<()> {
        let parent = self.directory_for_new(self.node(dir)?, name)?;
        // Keeps another connection from moving a different file under the name before its chmod.
        let _links = self.export.lock_links();
        make(&parent)?;
        let file = HostFile::entry(&parent.fd, name.get())?;
        undo_umask(&file, mode);
        reply.qid(self.qids.of(&file.stat)?);
        Ok(())
    }

    pub(super) fn link(&self, fid: u32, dir: u32, name: Name) -> Result<()> {
        let mut links = self.export.lock_links();
        let directory = self.directory_for_new(self.node(dir)?, name)?;
        let node = self.node(fid)?;
        if !self.is_writable(node)? {
            // The error on which programs fall back to copying.
            return Err(Errno::XDEV);
        }
        let file = self.by_path(node)?;
        if file.is_set_id() || file.is_device() {
            return Err(Errno::PERM);
        }
        // What this follows is the link in /proc, never the file itself.
        fs::linkat(CWD, file.magic_path(), &directory.fd, name.get(), AtFlags::SYMLINK_FOLLOW)?;
        links.note_link(&file);
        Ok(())
    }

    pub(super) fn rename(&mut self, fid: u32, dir: u32, name: Name) -> Result<()> {
        let to = (self.node(dir)?, name);
        self.at_own_place(fid, |server, parent, old_name| server.rename_at((parent, old_name), to))
    }

    pub(super) fn rename_at(&mut self, from: (NodeId, Name), to: (NodeId, Name)) -> Result<()> {
        let _links = self.export.lock_links();
        let old_directory = self.in_writable_folder(from.0)?;
        let new_directory = self.directory_for_new(to.0, to.1)?;
        fs::renameat(&old_directory.fd, from.1.get(), &new_directory.fd, to.1.get())?;
        self.tree.rename(from, to);
        Ok(())
    }

    pub(super) fn unlink_at(&mut self, dir: u32, name: Name, flags: u32) -> Result<()> {
        self.unlink(self.node(dir)?, name, flags & REMOVE_DIRECTORY != 0)
    }

    /// Drops the fid whether or not the file can be removed, as the protocol demands.
    pub(super) fn remove(&mut self, fid: u32) -> Result<()> {
        let is_directory = self.tree.get(self.node(fid)?)?.kind.is_dir();
        let removed = self
            .at_own_place(fid, |server, parent, name| server.unlink(parent, name, is_directory));
        self.clunk(fid).and(removed)
    }

    fn unlink(&mut self, parent: NodeId, name: Name, is_directory: bool) -> Result<()> {
        let _links = self.export.lock_links();
        let flags = if is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        fs::unlinkat(&self.in_writable_folder(parent)?.fd, name.get(), flags)?;
        self.tree.unlink(parent, name);
        Ok(())
    }

    /// Runs `action` on the directory and name of `fid`, and keeps that directory known meanwhile.
    fn at_own_place(
        &mut self,
        fid: u32,
        action: impl FnOnce(&mut Self, NodeId, Name) -> Result<()>,
    ) -> Result<()> {
        let (parent, name) = self.tree.place(self.node(fid)?)?.clone();
        let name = Name::new(name.as_encoded_bytes())?;
        self.tree.retain(parent);
        let outcome = action(self, parent, name);
        self.tree.release(parent);
        outcome
    }
}
