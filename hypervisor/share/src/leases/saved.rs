// SPDX-License-Identifier: MIT OR Apache-2.0
//! What the guest had been told at some moment. A sweep then finds what has changed since.

use std::mem;

use fclab_protocol::files::HostPath;
use rustix::io::Result;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::stamp::Stamp;
use super::{Directory, Leases};
use crate::path::{bytes, checked, checked_name};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedLeases(Vec<SavedDirectory>);

#[derive(Clone, Serialize, Deserialize)]
struct SavedDirectory {
    path: HostPath,
    cached: Vec<(ByteBuf, Option<Stamp>)>,
    listed: Option<Stamp>,
    dirty: Vec<ByteBuf>,
}

impl Leases {
    pub fn save(&self) -> SavedLeases {
        let directories = self.directories.iter().map(|(path, directory)| SavedDirectory {
            path: bytes(path),
            cached: directory.cached.iter().map(|(name, stamp)| (bytes(name), *stamp)).collect(),
            listed: directory.listed,
            dirty: directory.dirty.iter().map(bytes).collect(),
        });
        SavedLeases(directories.collect())
    }

    /// A snapshot may come from anyone, so its paths are checked as the guest's are.
    pub fn restore(&mut self, SavedLeases(saved): &SavedLeases) -> Result<()> {
        let mut old = mem::take(&mut self.directories);
        (self.dirty_paths, self.memory) = Default::default();
        let name = |bytes: &ByteBuf| checked_name(bytes).map(ToOwned::to_owned);
        for SavedDirectory { path, cached, listed, dirty } in saved {
            let (path, listed) = (checked(path)?, *listed);
            let cached = cached.iter().map(|(bytes, stamp)| Ok((name(bytes)?, *stamp)));
            let cached = cached.collect::<Result<_>>()?;
            let dirty = dirty.iter().map(name).collect::<Result<_>>()?;
            let watch = old.remove(path).and_then(|directory| directory.watch);
            self.insert(path.into(), Directory { cached, listed, dirty, watch });
        }
        old.into_values().for_each(|directory| self.watches.remove(directory.watch));
        Ok(())
    }
}
