// SPDX-License-Identifier: MIT OR Apache-2.0
//! Remembers what the guest was told about each path, and finds out what has changed since.

mod saved;
mod stamp;
mod watches;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::mem;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Stat, statat};
use rustix::io::{Errno, Result};

pub(crate) use self::saved::SavedLeases;
use self::stamp::Stamp;
use self::watches::{Event, Watch, Watches};
use crate::export::Export;
use crate::limits::{MAX_REMEMBERED, MAX_SEARCH};
use crate::path::split;
use crate::walk::Resolved;

/// What remembering a name takes beyond its own bytes, roughly.
const OVERHEAD: usize = 160;
/// About how many bytes of changes go into one answer.
const BATCH: usize = 128 << 10;

#[derive(Default)]
struct Directory {
    /// `None` says that there is no such entry.
    cached: HashMap<OsString, Option<Stamp>>,
    /// If the guest takes the entries that it knows for all, the directory when it was last read.
    listed: Option<Stamp>,
    /// Entries that may have changed.
    dirty: HashSet<OsString>,
    watch: Option<Watch>,
}

#[derive(Default)]
pub(crate) struct Leases {
    directories: BTreeMap<PathBuf, Directory>,
    /// The directories with dirty entries.
    dirty_paths: BTreeSet<PathBuf>,
    watches: Watches,
    memory: usize,
}

impl Leases {
    pub fn inotify(&self) -> Option<&OwnedFd> {
        self.watches.inotify.as_ref()
    }

    /// Call it before looking at the directory's entries, or a change could slip by.
    pub fn watch(&mut self, path: &Path, found: Option<&Resolved>) -> Result<()> {
        if self.memory > MAX_REMEMBERED {
            return Err(Errno::NFILE);
        }
        if !self.directories.contains_key(path) {
            self.insert(path.into(), Directory::default());
        }
        if let Some((directory, found)) = self.directories.get_mut(path).zip(found) {
            self.watches.renew(&mut directory.watch, found);
        }
        Ok(())
    }

    fn insert(&mut self, path: PathBuf, directory: Directory) {
        self.forget(&path);
        self.memory += directory.memory(&path);
        if !directory.dirty.is_empty() {
            self.dirty_paths.insert(path.clone());
        }
        self.directories.insert(path, directory);
    }

    fn take(&mut self, path: &Path) -> Option<Directory> {
        self.dirty_paths.remove(path);
        self.directories.remove(path).inspect(|directory| self.memory -= directory.memory(path))
    }

    pub fn forget(&mut self, path: &Path) {
        let watch = self.take(path).and_then(|directory| directory.watch);
        self.watches.remove(watch);
    }

    /// The guest learns what is at `path`, whose directory is watched. If it was told something
    /// else before, it may still go by that, and the difference is reported as a change.
    pub fn grant(&mut self, export: &Export, path: &Path, stat: Option<&Stat>) {
        let Ok((parent, name)) = split(path) else { return };
        let is_known = self.directories.get(parent).is_some_and(|it| it.cached.contains_key(name));
        if !is_known {
            self.record(export, parent, name, stat);
        }
    }

    fn record(&mut self, export: &Export, parent: &Path, name: &OsStr, stat: Option<&Stat>) {
        let Some(directory) = self.directories.get_mut(parent) else { return };
        // In a writable folder, the guest caches neither contents nor that a name is missing.
        let is_writable = export.is_writable(parent);
        let stamp = stat.map(|stat| {
            let has_contents =
                !is_writable && rustix::fs::FileType::from_raw_mode(stat.st_mode).is_file();
            if has_contents { Stamp::of(stat) } else { Stamp::of_status(stat) }
        });
        let cost = OVERHEAD + name.len();
        if stamp.is_none() && (is_writable || directory.listed.is_some()) {
            self.memory -= directory.cached.remove(name).map_or(0, |_| cost);
        } else if directory.cached.insert(name.into(), stamp).is_none() {
            self.memory += cost;
        }
    }

    /// The guest is about to learn all entries of a watched directory, and will want new ones.
    pub fn grant_listing(&mut self, found: &Resolved) {
        if let Some(directory) = self.directories.get_mut(&found.path) {
            directory.listed.get_or_insert(Stamp::of(&found.file.stat));
        }
    }

    /// Has `path` looked at before the next answer.
    pub fn mark_dirty(&mut self, path: &Path) {
        if let Ok((parent, name)) = split(path)
            && let Some(directory) = self.directories.get_mut(parent)
            && (directory.listed.is_some() || directory.cached.contains_key(name))
        {
            directory.dirty.insert(name.into());
            self.dirty_paths.insert(parent.into());
        }
    }

    /// The guest has moved what it knows of from one path to another, or swapped the two.
    pub fn rename(&mut self, from: &Path, to: &Path) {
        let mut moved = Vec::new();
        for (old, new) in [(from, to), (to, from)] {
            for path in self.beneath(old) {
                moved.extend(self.take(&path).map(|directory| (old, new, path, directory)));
            }
        }
        for (old, new, path, directory) in moved {
            // The new paths may be much longer.
            if self.memory > MAX_REMEMBERED {
                self.watches.remove(directory.watch);
                continue;
            }
            let rest = path.strip_prefix(old).unwrap_or(&path);
            let path: PathBuf = new.components().chain(rest.components()).collect();
            self.watches.paths.extend(directory.watch.map(|watch| (watch.0, path.clone())));
            self.insert(path, directory);
        }
        for path in [from, to] {
            if let Ok((parent, name)) = split(path)
                && let Some(directory) = self.directories.get_mut(parent)
                && directory.cached.insert(name.into(), Some(Stamp::default())).is_none()
            {
                self.memory += OVERHEAD + name.len();
            }
            self.mark_dirty(path);
        }
    }

    fn beneath(&self, top: &Path) -> Vec<PathBuf> {
        let paths = self.directories.range(top.to_owned()..).map(|(path, _)| path);
        paths.take_while(|path| path.starts_with(top)).cloned().collect()
    }

    /// Looks at all that the guest knows beneath `top`.
    pub fn sweep(&mut self, export: &Export, top: &Path) {
        for path in self.beneath(top) {
            let Some(directory) = self.directories.get_mut(&path) else { continue };
            let found = export.find(&path).ok().filter(|found| found.file.kind().is_dir());
            found.iter().for_each(|found| self.watches.renew(&mut directory.watch, found));
            directory.sweep(found.as_ref().filter(|found| !found.is_hidden));
            if !directory.dirty.is_empty() {
                self.dirty_paths.insert(path);
            }
        }
    }

    fn read_events(&mut self, export: &Export) {
        let mut trees = BTreeSet::new();
        for event in self.watches.events() {
            match event {
                Event::Entry { directory, name, is_other_directory } => {
                    let path = directory.join(name);
                    self.mark_dirty(&directory);
                    self.mark_dirty(&path);
                    trees.extend(is_other_directory.then_some(path));
                }
                Event::Tree(path) => {
                    self.mark_dirty(&path);
                    trees.insert(path);
                }
            }
        }
        let mut trees = Vec::from_iter(trees);
        trees.dedup_by(|inner, outer| inner.starts_with(outer));
        trees.iter().for_each(|top| self.sweep(export, top));
    }

    /// Whether a change is worth waking the guest for. That a directory such as /tmp has a new
    /// time is not: it can wait for the next answer.
    pub fn needs_notify(&mut self, export: &Export) -> bool {
        self.read_events(export);
        let mut needs_notify = false;
        self.dirty_paths.retain(|path| {
            let Some(Directory { cached, dirty, .. }) = self.directories.get_mut(path) else {
                return false;
            };
            let found = export.find(path).ok();
            dirty.retain(|name| {
                let entry = found.as_ref().and_then(|found| export.step(found, name).ok());
                let (cached, stat) =
                    (cached.get(name).copied().flatten(), entry.map(|it| it.file.stat));
                let has_changed = !fits(cached, stat.as_ref());
                needs_notify |=
                    has_changed && !cached.zip(stat).is_some_and(|it| it.0.fits_directory(&it.1));
                has_changed
            });
            !dirty.is_empty()
        });
        needs_notify
    }

    /// The next changed paths with their status, which the guest is then taken to know. It also
    /// says whether there may be more.
    pub fn take_changes(&mut self, export: &Export) -> (Vec<(PathBuf, Option<Stat>)>, bool) {
        self.read_events(export);
        let (mut changes, mut size) = (Vec::new(), 0);
        while size < BATCH
            && let Some(path) = self.dirty_paths.pop_first()
        {
            let Some(directory) = self.directories.get_mut(&path) else { continue };
            let (mut dirty, found) =
                (mem::take(&mut directory.dirty).into_iter(), export.find(&path).ok());
            while size < BATCH
                && let Some(name) = dirty.next()
            {
                let entry = found.as_ref().and_then(|found| export.step(found, &name).ok());
                let stat = entry.as_ref().map(|entry| &entry.file.stat);
                if !fits(self.directories[&path].cached.get(&name).copied().flatten(), stat) {
                    self.record(export, &path, &name, stat);
                    size += OVERHEAD + path.as_os_str().len() + name.len();
                    changes.push((path.join(name), entry.map(|entry| entry.stat())));
                }
            }
            dirty.for_each(|name| self.mark_dirty(&path.join(name)));
        }
        (changes, !self.dirty_paths.is_empty())
    }
}

fn fits(cached: Option<Stamp>, stat: Option<&Stat>) -> bool {
    cached.zip(stat).map_or(cached.is_none() && stat.is_none(), |(cached, stat)| cached.fits(stat))
}

impl Directory {
    fn memory(&self, path: &Path) -> usize {
        // The path is also kept for its watch and its dirty entries.
        let names = self.cached.keys().map(|name| OVERHEAD + name.len());
        2 * OVERHEAD + 3 * path.as_os_str().len() + names.sum::<usize>()
    }

    fn sweep(&mut self, found: Option<&Resolved>) {
        let stat = |name: &OsStr| statat(&found?.file.fd, name, AtFlags::SYMLINK_NOFOLLOW).ok();
        let changed =
            self.cached.iter().filter(|&(name, &cached)| !fits(cached, stat(name).as_ref()));
        self.dirty.extend(changed.map(|(name, _)| name.clone()));
        if let Some((listed, found)) = self.listed.as_mut().zip(found)
            && !listed.fits(&found.file.stat)
        {
            *listed = Stamp::of(&found.file.stat);
            let names = found.file.names(MAX_SEARCH).unwrap_or_default();
            self.dirty.extend(names.into_iter().filter(|name| !self.cached.contains_key(name)));
        }
    }
}
