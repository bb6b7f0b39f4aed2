// SPDX-License-Identifier: MIT OR Apache-2.0
//! From nodes to host files. This is where the guest's right to change a file is decided.

use std::path::PathBuf;

use rustix::io::{Errno, Result};

use super::Server;
use crate::host::HostFile;
use crate::limits::MAX_DEPTH;
use crate::name::Name;
use crate::tree::NodeId;

impl Server {
    /// The file that is at the node's path now.
    pub(super) fn by_path(&self, id: NodeId) -> Result<HostFile> {
        let node = self.tree.get(id)?;
        let file = self.export.resolve(&self.tree.path(id)?)?;
        // The host may have mounted something over the path since it was walked.
        let now_hidden = !node.hidden
            && file.stat.st_dev != node.identity.device
            && self.export.hidden().contain(&file)?;
        if file.kind() != node.kind || now_hidden { Err(Errno::NOENT) } else { Ok(file) }
    }

    /// The node's file, to be looked at. One that is open is found even without a name.
    pub(super) fn readable_file(&self, id: NodeId) -> Result<HostFile> {
        match self.tree.get(id)?.handles().next() {
            Some(handle) => HostFile::duplicate(&handle.fd),
            None => self.by_path(id),
        }
    }

    /// The file at the node's path, if that is in a writable folder. Enough for a directory
    /// whose entries are to change.
    pub(super) fn in_writable_folder(&self, id: NodeId) -> Result<HostFile> {
        if self.is_writable(id)? { self.by_path(id) } else { Err(Errno::ROFS) }
    }

    pub(super) fn is_writable(&self, id: NodeId) -> Result<bool> {
        Ok(!self.tree.get(id)?.hidden && self.export.is_writable(&self.tree.path(id)?))
    }

    /// The node's file, if the guest may change its contents and attributes.
    pub(super) fn writable_file(&self, id: NodeId) -> Result<HostFile> {
        let mut links = self.export.lock_links();
        let mut open = None;
        for handle in self.tree.get(id)?.handles() {
            let file = HostFile::duplicate(&handle.fd)?;
            // A file that is open for writing has passed this check, and one that has lost its
            // last name is nowhere outside.
            if handle.writes() || (handle.in_writable_folder && file.stat.st_nlink == 0) {
                return Ok(file);
            }
            open = Some(file.identity());
        }
        let file = self.in_writable_folder(id)?;
        if open.is_some_and(|identity| identity != file.identity()) {
            Err(Errno::STALE)
        } else if links.is_confined(&self.export, &file) {
            Ok(file)
        } else {
            Err(Errno::ROFS)
        }
    }

    /// The directory in which `name` is to be made, if the guest may do that.
    pub(super) fn directory_for_new(&self, id: NodeId, name: Name) -> Result<HostFile> {
        self.entry_path(id, name)?;
        self.in_writable_folder(id)
    }

    /// The path of `name` in a directory, unless it would be too deep.
    pub(super) fn entry_path(&self, directory: NodeId, name: Name) -> Result<PathBuf> {
        let path = self.tree.path(directory)?.join(name.get());
        if path.iter().skip(1).count() > MAX_DEPTH { Err(Errno::NAMETOOLONG) } else { Ok(path) }
    }
}
