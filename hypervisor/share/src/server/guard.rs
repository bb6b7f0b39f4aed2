// SPDX-License-Identifier: MIT OR Apache-2.0
//! From the guest's targets to host files. This is where its right to read or change one is decided.

use std::ffi::OsStr;
use std::path::Path;

use fclab_protocol::files::{Handle, Target};
use rustix::fs::Stat;
use rustix::io::Errno;

use super::Server;
use crate::handle::OpenFile;
use crate::host::{HostFile, Identity};
use crate::path::{checked, split};
use crate::walk::{Resolved, Result};

impl Server {
    /// The target's file, if the guest may read it.
    pub(super) fn readable(&mut self, target: &Target) -> Result<Resolved> {
        match *target {
            Target::Handle(handle) => {
                let open = self.file(handle)?;
                Ok(Resolved::plain(open.path.clone(), open.file()?))
            }
            Target::Path(ref path, id) => {
                // Should it not be what the guest takes it for, the guest is told with this answer.
                let path = checked(path)?;
                self.leases.mark_dirty(path);
                let found = self.export.find(path)?.public()?;
                let is_same = found.file.kind().is_dir() || self.ids.of(&found.file.stat)? == id;
                if is_same { Ok(found) } else { Err(Errno::STALE.into()) }
            }
        }
    }

    /// The target's file, if the guest may change its contents and attributes.
    pub(super) fn writable(&mut self, target: &Target) -> Result<Resolved> {
        let found = self.readable(target)?;
        let is_allowed = self.is_inside(&found)
            && match *target {
                // A file that is open for writing has passed this check, and one that has lost its
                // last name is nowhere outside.
                Target::Handle(handle) => {
                    self.file(handle)?.writes() || found.file.stat.st_nlink == 0
                }
                Target::Path(..) => self.links.is_confined(&self.export, &found.file),
            };
        if is_allowed { Ok(found) } else { Err(Errno::ROFS.into()) }
    }

    pub(super) fn is_inside(&self, found: &Resolved) -> bool {
        !found.is_hidden && self.export.is_writable(&found.path)
    }

    pub(super) fn open_for_writing(&self, handle: Handle) -> Result<&OpenFile> {
        Some(self.file(handle)?).filter(|file| file.writes()).ok_or(Errno::BADF.into())
    }

    /// The directory at `path`, if the guest may change its entries.
    pub(super) fn writable_directory(&mut self, path: &Path) -> Result<Resolved> {
        let directory = self.export.find(path)?.public()?;
        if !self.is_inside(&directory) {
            return Err(Errno::ROFS.into());
        }
        self.leases.watch(path, Some(&directory))?;
        self.leases.mark_dirty(path);
        Ok(directory)
    }

    /// The directory and name of an entry, if the guest may change it.
    pub(super) fn writable_entry<'a>(&mut self, path: &'a Path) -> Result<(HostFile, &'a OsStr)> {
        let (directory, name) = split(path)?;
        Ok((self.writable_directory(directory)?.file, name))
    }

    /// A file that the guest has just made at `path` is no secret from it.
    pub(super) fn note_own(&mut self, path: &Path, stat: &Stat) {
        if let Ok(Resolved { file, visibility, .. }) = self.export.find(path)
            && visibility.is_guarded
            && file.identity() == Identity::of(stat)
        {
            self.export.privacy.note_own(file);
        }
    }

    /// Refuses to move what is private, or holds what is, since that goes by the path.
    pub(super) fn check_movable(&self, path: &Path) -> Result<()> {
        let found = self.export.find(path)?.public()?;
        let is_needed =
            found.file.kind().is_dir() && self.export.privacy.depends_on(path, found.visibility);
        if is_needed { Err(found.refusal()) } else { Ok(()) }
    }
}
