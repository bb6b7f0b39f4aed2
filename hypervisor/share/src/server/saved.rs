// SPDX-License-Identifier: MIT OR Apache-2.0
//! The server's state, for a guest that will later go on from this moment.
//!
//! Open files are opened again by their paths, with the rights that the guest has then.

use std::fs;
use std::path::{Path, PathBuf};

use fclab_protocol::files::{Access, Attr, Handle, HostPath, Target, Time};
use rustix::fs::{OFlags, Stat};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::Server;
use crate::handle::OpenFile;
use crate::host::Identity;
use crate::leases::SavedLeases;
use crate::path::{bytes, checked, checked_name};
use crate::status::Ids;

/// Why a guest's files cannot be saved or restored.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum SavedError {
    #[error("the guest holds a lock on {0:?}, which cannot be saved; wait until it lets go")]
    Locked(PathBuf),
    #[error(
        "the guest has {0:?} open, but that file has no name on the host any more; wait until it \
         closes it"
    )]
    Unnamed(PathBuf),
    #[error(
        "the guest had {0:?} open for writing, and would corrupt it since it has changed or gone; \
         put it back with its old time, or take a snapshot while it is closed"
    )]
    Changed(PathBuf),
    #[error("it lists a path that is not valid; take the snapshot again")]
    Invalid,
    #[error("the file server has ended")]
    Ended,
}

/// What a guest knows of the host's files. Its encoding is part of the snapshot format.
#[derive(Clone, Serialize, Deserialize)]
pub struct SavedFiles {
    ids: Ids,
    leases: SavedLeases,
    open: Vec<SavedFile>,
    last_handle: Handle,
    listing: Option<(HostPath, Vec<ByteBuf>)>,
    /// The start of a question that the guest was sending.
    pub(crate) unfinished: ByteBuf,
}

#[derive(Clone, Serialize, Deserialize)]
struct SavedFile {
    handle: Handle,
    path: HostPath,
    access: Access,
    identity: Identity,
    version: (u64, Time),
}

fn version(stat: &Stat) -> (u64, Time) {
    let Attr { size, mtime, .. } = stat.into();
    (size, mtime)
}

impl Server {
    pub fn save(&self, unfinished: &[u8]) -> Result<SavedFiles, SavedError> {
        let mut open = Vec::new();
        for (&handle, file) in &self.files {
            let stat = file.stat().map_err(|_| SavedError::Unnamed(file.path.clone()))?;
            let identity = Identity::of(&stat);
            if self.flocked.contains(&handle) || self.lockers.keys().any(|it| it.0 == identity) {
                return Err(SavedError::Locked(file.path.clone()));
            }
            let access = match file.access {
                OFlags::WRONLY => Access::Write,
                OFlags::RDWR => Access::ReadWrite,
                _ if file.copy.is_some() => Access::Snapshot,
                _ => Access::Read,
            };
            let path = self.name_of(file, identity)?;
            let version = file.copy.as_ref().map_or(version(&stat), |copy| version(&copy.of));
            open.push(SavedFile { handle, path: bytes(path), access, identity, version });
        }
        let listing = (self.listing.as_ref())
            .map(|(directory, names)| (bytes(&directory.path), names.iter().map(bytes).collect()));
        let (ids, leases, unfinished) =
            (self.ids.clone(), self.leases.save(), unfinished.to_vec().into());
        Ok(SavedFiles { ids, leases, open, last_handle: self.last_handle, listing, unfinished })
    }

    /// In a writable folder, the guest may have moved or removed a file since it opened it.
    fn name_of(&self, file: &OpenFile, identity: Identity) -> Result<PathBuf, SavedError> {
        if !self.export.is_writable(&file.path) {
            return Ok(file.path.clone());
        }
        let link = file.file().ok().and_then(|file| fs::read_link(file.magic_path()).ok());
        let is_it = |path: &PathBuf| {
            self.export.find(path).is_ok_and(|found| found.file.identity() == identity)
        };
        let path = link.and_then(|link| self.export.root.locate(&link)).filter(is_it);
        path.ok_or_else(|| SavedError::Unnamed(file.path.clone()))
    }

    /// The server is new, or it is the one that gave `saved`.
    pub fn restore(&mut self, saved: &SavedFiles) -> Result<(), SavedError> {
        self.lockers.clear();
        let flocked = std::mem::take(&mut self.flocked);
        let is_saved = |handle| saved.open.iter().any(|file| file.handle == handle);
        self.files.retain(|&handle, _| is_saved(handle) && !flocked.contains(&handle));
        // A handle is never given twice, so one that is still open is the same file.
        self.last_handle = self.last_handle.max(saved.last_handle);
        self.ids = saved.ids.clone();
        self.leases.restore(&saved.leases).or(Err(SavedError::Invalid))?;
        for file in &saved.open {
            let path = checked(&file.path).or(Err(SavedError::Invalid))?;
            let is_open =
                self.files.contains_key(&file.handle) || self.reopen(file, path).is_some();
            if !is_open && matches!(file.access, Access::Write | Access::ReadWrite) {
                return Err(SavedError::Changed(path.into()));
            }
        }
        self.listing = saved.listing.as_ref().and_then(|(path, names)| {
            let directory = self.export.find(checked(path).ok()?).ok()?.public().ok()?;
            let names = names.iter().map(|name| checked_name(name).ok().map(Into::into));
            Some((directory, names.collect::<Option<_>>()?))
        });
        Ok(())
    }

    /// A reader follows changes in place, as it would have. A running program and a writer do not.
    fn reopen(&mut self, saved: &SavedFile, path: &Path) -> Option<()> {
        let found = self.export.find(path).ok()?;
        let is_followed = saved.access == Access::Read && found.file.identity() == saved.identity;
        if !is_followed && found.substitute.is_none() && version(&found.stat()) != saved.version {
            return None;
        }
        let target = Target::Path(saved.path.clone(), self.ids.of(&found.file.stat).ok()?);
        self.open(&target, saved.access, false, 0).ok()?;
        let file = self.files.remove(&self.last_handle)?;
        self.files.insert(saved.handle, file);
        Some(())
    }
}
