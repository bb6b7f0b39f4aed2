// SPDX-License-Identifier: MIT OR Apache-2.0
//! Keeps a private copy of a kernel tree that the user names, which is never written to.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

use crate::error::Context;
use crate::key::Key;
use crate::{Error, files, select};

/// Linux's largest file has 24 MB. What is larger than this is a core or a disk image.
const SOURCE_FILE_MAX: u64 = 32 << 20;

/// Size, and modification time in seconds and nanoseconds. Unlike inode numbers and change times,
/// these look the same from a guest that is shown the file.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stamp(u64, i64, i64);

impl Stamp {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        Self(metadata.len(), metadata.mtime(), metadata.mtime_nsec())
    }

    pub(crate) fn add_to(self, key: Key) -> Key {
        key.with(self.0.to_le_bytes()).with(self.1.to_le_bytes()).with(self.2.to_le_bytes())
    }
}

/// The source files and links of a tree, by relative path.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Listing(BTreeMap<String, Stamp>);

impl Listing {
    /// Shows each file and folder to `inspect`.
    pub(crate) fn of(tree: &Path, mut inspect: impl FnMut(&Metadata)) -> Result<Self, Error> {
        let mut listing = BTreeMap::new();
        let is_wanted =
            |entry: &DirEntry| select::is_source(entry.file_name()) && !is_output_folder(entry);
        for entry in WalkDir::new(tree).min_depth(1).into_iter().filter_entry(is_wanted) {
            let entry = entry.context("list", tree)?;
            let metadata = entry.metadata().context("read", entry.path())?;
            if metadata.is_dir() {
                inspect(&metadata);
            } else if (metadata.is_file() || metadata.is_symlink())
                && metadata.len() <= SOURCE_FILE_MAX
                && let Some(name) = files::relative(&entry, tree).to_str()
            {
                inspect(&metadata);
                listing.insert(name.to_owned(), Stamp::of(&metadata));
            }
        }
        Ok(Self(listing))
    }

    pub(crate) fn digest(&self) -> String {
        self.0.iter().fold(Key::new(), |key, (name, stamp)| stamp.add_to(key.with(name))).finish()
    }

    /// Copies what changed in `tree` since the listing in `record`. `place` says where a file goes.
    pub(crate) fn mirror(
        &self,
        tree: &Path,
        record: &Path,
        place: impl Fn(&str) -> PathBuf,
    ) -> Result<(), Error> {
        let mut copied: Self = files::load(record).unwrap_or_default();
        let changed: Vec<_> =
            self.0.keys().filter(|name| copied.0.get(*name) != self.0.get(*name)).collect();
        // If this is cut short, the next run must look at these again, even if they change back.
        copied.0.extend(changed.iter().map(|&name| (name.clone(), Stamp::default())));
        let mut gone = Vec::new();
        for (name, stamp) in copied.0.iter_mut().filter(|(name, _)| !self.0.contains_key(*name)) {
            *stamp = Stamp::default();
            gone.push(place(name));
        }
        files::save(record, &copied)?;

        gone.iter().try_for_each(|path| files::remove(path))?;
        changed.iter().try_for_each(|name| copy(&tree.join(name), &place(name)))?;
        files::save(record, self)
    }
}

/// An `O=` folder has a link back to the source, and a cache inside the tree has its tag.
fn is_output_folder(entry: &DirEntry) -> bool {
    let dir = entry.path();
    entry.file_type().is_dir()
        && (dir.join("source").is_symlink() || dir.join("CACHEDIR.TAG").exists())
}

fn copy(from: &Path, to: &Path) -> Result<(), Error> {
    let Ok(target) = fs::read_link(from) else {
        if to.is_symlink() {
            files::remove(to)?;
        }
        return files::update(to, files::read(from)?.as_ref());
    };
    files::remove(to)?;
    to.parent().map_or(Ok(()), files::create_dir)?;
    symlink(target, to).context("create", to)
}
