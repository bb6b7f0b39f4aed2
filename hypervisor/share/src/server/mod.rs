// SPDX-License-Identifier: MIT OR Apache-2.0
//! Answers the guest's requests.

mod attributes;
mod contents;
mod entries;
mod guard;
mod listing;
mod locks;
mod open;
pub(crate) mod saved;

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::Path;

use fclab_protocol::files::{Attr, Change, FromHost, Handle, Question, Reply, Request};
use rustix::fs::Stat;
use rustix::io::Errno;

use crate::export::Export;
use crate::handle::{Budget, OpenFile, Permit};
use crate::host::Identity;
use crate::leases::Leases;
use crate::limits::MAX_SNAPSHOTS;
use crate::links::Links;
use crate::path::{self, checked};
use crate::status::Ids;
use crate::walk::{Resolved, Result};

pub(crate) struct Server {
    export: Export,
    ids: Ids,
    leases: Leases,
    links: Links,
    files: HashMap<Handle, OpenFile>,
    last_handle: Handle,
    /// An open file for each holder of record locks, since that is what the host's locks belong to.
    lockers: HashMap<(Identity, u64), (OwnedFd, Permit)>,
    /// The handles that hold an `flock`.
    flocked: HashSet<Handle>,
    /// A directory that is being listed, and the names that are left.
    listing: Option<(Resolved, Vec<OsString>)>,
    descriptors: Budget,
    snapshot_bytes: Budget,
}

impl Server {
    pub fn new(export: Export) -> Self {
        Self {
            export,
            ids: Ids::default(),
            leases: Leases::default(),
            links: Links::default(),
            files: HashMap::new(),
            last_handle: 0,
            lockers: HashMap::new(),
            flocked: HashSet::new(),
            listing: None,
            descriptors: Budget::of_descriptors(),
            snapshot_bytes: Budget::new(MAX_SNAPSHOTS),
        }
    }

    pub fn answer(&mut self, Question { closed, forgotten, request }: Question) -> FromHost {
        for handle in &closed {
            self.files.remove(handle);
            self.flocked.remove(handle);
        }
        forgotten.iter().flat_map(|path| checked(path)).for_each(|path| self.leases.forget(path));
        let reply = self.perform(request);
        let (changes, has_more) = self.leases.take_changes(&self.export);
        let changes = changes.into_iter().map(|(path, stat)| Change {
            now: stat.and_then(|stat| self.attr(&path, &stat).ok()),
            path: path::bytes(path),
        });
        FromHost::Answer { reply, changes: changes.collect(), has_more }
    }

    fn perform(&mut self, request: Request) -> Result<Reply> {
        match request {
            Request::CatchUp { is_thorough } => {
                if is_thorough {
                    self.sweep();
                }
                Ok(Reply::Done)
            }
            Request::Lookup(path) => self.lookup(checked(&path)?),
            Request::Stat(handle) => self.attr_of(handle).map(Reply::Attr),
            Request::List(path) => self.list(checked(&path)?),
            Request::ListMore => self.list_more(),
            Request::ReadLink(path) => self.read_link(checked(&path)?),
            Request::StatFs(path) => self.stat_fs(checked(&path)?),
            Request::Open { target, access, truncate, head } => {
                self.open(&target, access, truncate, head)
            }
            Request::Read { handle, offset, length } => {
                Ok(Reply::Data(self.read(handle, offset, length)?.into()))
            }
            Request::Write { handle, offset, is_durable, data } => {
                self.write(handle, offset, is_durable, &data)
            }
            Request::Allocate { handle, mode, offset, length } => {
                self.allocate(handle, mode, offset, length)
            }
            Request::Sync { target, is_data_only } => self.sync(&target, is_data_only),
            Request::Set(target, update) => self.set(&target, update),
            Request::Create { path, mode, access } => self.create(checked(&path)?, mode, access),
            Request::CreateUnnamed { directory, mode, access } => {
                self.create_unnamed(checked(&directory)?, mode, access)
            }
            Request::Make { path, mode } => self.make(checked(&path)?, mode),
            Request::Symlink { path, to } => self.symlink(checked(&path)?, &to),
            Request::Link { target, path } => self.link(&target, checked(&path)?),
            Request::Rename { from, to, flags } => {
                self.rename(checked(&from)?, checked(&to)?, flags)
            }
            Request::Remove { path, is_directory } => self.remove(checked(&path)?, is_directory),
            Request::Lock { handle, owner, lock } => self.lock(handle, owner, lock),
            Request::TestLock { handle, owner, lock } => self.test_lock(handle, owner, lock),
            Request::Unlock { handle, owner } => self.unlock(handle, owner),
        }
    }

    pub fn inotify(&self) -> Option<&OwnedFd> {
        self.leases.inotify()
    }

    pub fn sweep(&mut self) {
        self.leases.sweep(&self.export, "/".as_ref());
    }

    pub fn needs_notify(&mut self) -> bool {
        self.leases.needs_notify(&self.export)
    }

    fn file(&self, handle: Handle) -> Result<&OpenFile> {
        Ok(self.files.get(&handle).ok_or(Errno::BADF)?)
    }

    fn attr(&mut self, path: &Path, stat: &Stat) -> Result<Attr> {
        Ok(self.ids.attr(&self.export.owners, path, stat)?)
    }

    fn attr_of(&mut self, handle: Handle) -> Result<Attr> {
        let file = self.files.get(&handle).ok_or(Errno::BADF)?;
        Ok(self.ids.attr(&self.export.owners, &file.path, &file.stat()?)?)
    }
}
