// SPDX-License-Identifier: MIT OR Apache-2.0
//! Looking names up, and listing them. All that is told here is kept current afterwards.

use std::path::Path;

use fclab_protocol::files::{Attr, Refusal, Reply};
use rustix::fs;
use rustix::io::Errno;

use super::Server;
use crate::export::Export;
use crate::limits::MAX_SEARCH;
use crate::path::{bytes, split};
use crate::walk::{Resolved, Result};

/// How many entries go into one answer.
const PAGE: usize = 1024;

impl Server {
    pub(super) fn lookup(&mut self, path: &Path) -> Result<Reply> {
        let Ok((parent, name)) = split(path) else {
            return self.grant(&self.export.find(path)?).map(Reply::Attr);
        };
        let directory = self.export.find(parent);
        self.leases.watch(parent, directory.as_ref().ok())?;
        let is_missing =
            |refusal: &Refusal| [Errno::NOENT, Errno::NOTDIR].map(Into::into).contains(refusal);
        match directory.and_then(|directory| self.export.step(&directory, name)) {
            Ok(found) => self.grant(&found).map(Reply::Attr),
            Err(refusal) if is_missing(&refusal) => {
                self.leases.grant(&self.export, path, None);
                Ok(Reply::Done)
            }
            Err(refusal) => Err(refusal),
        }
    }

    pub(super) fn grant(&mut self, found: &Resolved) -> Result<Attr> {
        self.leases.grant(&self.export, &found.path, Some(&found.file.stat));
        self.attr(&found.path, &found.stat())
    }

    pub(super) fn list(&mut self, path: &Path) -> Result<Reply> {
        let directory = self.export.find(path)?.public()?;
        self.leases.watch(path, Some(&directory))?;
        let mut names =
            if directory.is_hidden { Vec::new() } else { directory.file.names(MAX_SEARCH)? };
        let grafts = self.export.grafts.names_in(path).filter(|name| !names.contains(name));
        names.extend(grafts.collect::<Vec<_>>());
        if !self.export.is_writable(path) {
            self.leases.grant_listing(&directory);
        }
        self.listing = Some((directory, names));
        self.list_more()
    }

    pub(super) fn list_more(&mut self) -> Result<Reply> {
        let (directory, mut names) = self.listing.take().ok_or(Errno::BADF)?;
        self.leases.watch(&directory.path, None)?;
        let mut entries = Vec::new();
        for name in names.split_off(names.len().saturating_sub(PAGE)) {
            match self.export.step(&directory, &name) {
                Ok(found) => entries.push((bytes(name), self.grant(&found)?)),
                // The guest caches the listing, so it must not be cut short by chance.
                Err(refusal) if [Errno::MFILE, Errno::NFILE].map(Into::into).contains(&refusal) => {
                    return Err(refusal);
                }
                // It has just gone, or is out of the guest's reach.
                Err(_) => {}
            }
        }
        self.listing = (!names.is_empty()).then_some((directory, names));
        Ok(Reply::Entries { entries, has_more: self.listing.is_some() })
    }

    pub(super) fn read_link(&mut self, path: &Path) -> Result<Reply> {
        let Resolved { file, visibility, system, .. } = self.export.find(path)?;
        if !file.kind().is_symlink() {
            return Err(Errno::INVAL.into());
        }
        if visibility.is_guarded {
            let Export { root, privacy, system: other, .. } = &mut self.export;
            let other = other.as_mut().filter(|_| system.is_some());
            let (root, privacy) =
                other.map_or((root, privacy), |it| (&mut it.root, &mut it.privacy));
            privacy.guard_target(root, &root.on_host(path));
        }
        Ok(Reply::Data(fs::readlinkat(&file.fd, "", Vec::new())?.into_bytes().into()))
    }
}
