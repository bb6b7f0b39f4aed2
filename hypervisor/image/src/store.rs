// SPDX-License-Identifier: MIT OR Apache-2.0
//! Immutable build results, by key.
//!
//! Readers take no lock and leave no trace, so pruning cannot know who has just found an entry.
//! It therefore works in two steps: it *retires* an entry by renaming the manifest, which stops
//! new look-ups, and deletes the files only once a grace period has passed.

use std::cmp::Reverse;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::error::Context;
use crate::key::FORMAT;
use crate::lock::Lock;
use crate::{Error, files};

const MANIFEST: &str = "manifest.json";
const RETIRED: &str = "retired.json";
const KEEP: usize = 8;
const GRACE: Duration = Duration::from_secs(10 * 60);

#[derive(Serialize, Deserialize)]
struct Manifest<T> {
    schema: u32,
    files: Vec<Member>,
    contents: T,
}

#[derive(Serialize, Deserialize)]
struct Member {
    path: PathBuf,
    size_bytes: u64,
}

/// A published folder, and what its maker recorded about it.
#[derive(Clone, Debug)]
pub(crate) struct Entry<T> {
    pub(crate) dir: PathBuf,
    pub(crate) contents: T,
}

impl Entry<Vec<PathBuf>> {
    /// The full paths, for an entry that records a list of its files.
    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        self.contents.iter().map(|name| self.dir.join(name)).collect()
    }
}

pub(crate) struct Store(pub(crate) PathBuf);

impl Store {
    /// Finds a whole entry. This only reads.
    pub(crate) fn get<T: DeserializeOwned>(&self, key: &str) -> Option<Entry<T>> {
        read_entry(&self.0.join(key), MANIFEST)
    }

    /// Adds an entry unless it is there. `fill` writes its files into an empty folder.
    pub(crate) fn publish<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        fill: impl FnOnce(&Path) -> Result<T, Error>,
    ) -> Result<Entry<T>, Error> {
        files::create_dir(&self.0)?;
        let mut lock = Lock::open(&self.0)?;
        lock.exclusive()?;
        if let Some(entry) = self.get(key) {
            return Ok(entry);
        }

        let dir = self.0.join(key);
        // A retired entry may still have readers, so it is brought back and not replaced.
        let entry = if let Some(entry) = read_entry(&dir, RETIRED) {
            files::touch(&dir.join(RETIRED))?;
            files::rename(&dir.join(RETIRED), &dir.join(MANIFEST))?;
            entry
        } else {
            let staging = self.0.join("staging");
            files::fresh_dir(&staging)?;
            let contents = fill(&staging)?;
            let manifest = Manifest { schema: FORMAT, files: seal(&staging)?, contents };
            files::save(&staging.join(MANIFEST), &manifest)?;
            files::remove(&dir)?;
            files::rename(&staging, &dir)?;
            Entry { dir, contents: manifest.contents }
        };
        self.prune(&entry.dir)?;
        Ok(entry)
    }

    fn prune(&self, newest: &Path) -> Result<(), Error> {
        let others = files::children(&self.0)?.into_iter().filter(|dir| dir != newest);
        let (mut live, retired): (Vec<_>, Vec<_>) =
            others.partition(|dir| dir.join(MANIFEST).exists());
        for dir in retired.iter().filter(|dir| files::is_older_than(&dir.join(RETIRED), GRACE)) {
            files::remove(dir)?;
        }
        live.sort_by_cached_key(|dir| Reverse(files::modified(&dir.join(MANIFEST))));
        for dir in live.iter().skip(KEEP - 1) {
            files::touch(&dir.join(MANIFEST))?;
            files::rename(&dir.join(MANIFEST), &dir.join(RETIRED))?;
        }
        Ok(())
    }
}

fn read_entry<T: DeserializeOwned>(dir: &Path, manifest: &str) -> Option<Entry<T>> {
    let manifest: Manifest<T> = files::load(&dir.join(manifest))?;
    let is_intact = |member: &Member| {
        dir.join(&member.path).metadata().is_ok_and(|file| file.len() == member.size_bytes)
    };
    (manifest.schema == FORMAT && manifest.files.iter().all(is_intact))
        .then(|| Entry { dir: dir.to_owned(), contents: manifest.contents })
}

/// Lists the files in `dir` and gets them onto the disk, ahead of the rename that shows them.
fn seal(dir: &Path) -> Result<Vec<Member>, Error> {
    let mut members = Vec::new();
    for entry in WalkDir::new(dir).sort_by_file_name() {
        let entry = entry.context("list", dir)?;
        if entry.file_type().is_file() {
            let path = entry.path();
            File::open(path).and_then(|file| file.sync_all()).context("write", path)?;
            let size_bytes = entry.metadata().context("read", path)?.len();
            members.push(Member { path: files::relative(&entry, dir).to_owned(), size_bytes });
        }
    }
    Ok(members)
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    fn publish(store: &Store, key: &str, text: &str) -> PathBuf {
        let entry = store.publish(key, |dir| files::write(&dir.join("file"), text)).unwrap();
        entry.dir.join("file")
    }

    fn backdate(path: &Path, age: Duration) {
        File::open(path).unwrap().set_modified(SystemTime::now() - age).unwrap();
    }

    /// Publishes an entry, and then enough others to retire it. Gives its file.
    fn retire(store: &Store) -> PathBuf {
        let file = publish(store, "old", "first");
        backdate(&file.with_file_name(MANIFEST), 2 * GRACE);
        for key in 0..KEEP {
            assert!(store.get::<()>("old").is_some());
            publish(store, &key.to_string(), "");
        }
        assert!(store.get::<()>("old").is_none());
        file
    }

    #[test]
    fn a_pruned_entry_keeps_its_files_for_the_grace_period() {
        let temp = tempfile::tempdir().unwrap();
        let store = Store(temp.path().join("store"));
        let file = retire(&store);
        publish(&store, "soon", "");
        assert!(file.exists());
        backdate(&file.with_file_name(RETIRED), GRACE);
        publish(&store, "later", "");
        assert!(!file.exists());
    }

    #[test]
    fn a_retired_entry_comes_back_unchanged() {
        let temp = tempfile::tempdir().unwrap();
        let store = Store(temp.path().join("store"));
        retire(&store);
        assert_eq!(files::read_text(&publish(&store, "old", "second")).unwrap(), "first");
        assert!(store.get::<()>("old").is_some());
    }

    #[test]
    fn a_damaged_entry_is_a_miss_and_is_replaced() {
        let temp = tempfile::tempdir().unwrap();
        let store = Store(temp.path().join("store"));
        files::write(&publish(&store, "key", "whole"), "cut").unwrap();
        assert!(store.get::<()>("key").is_none());
        assert_eq!(files::read_text(&publish(&store, "key", "whole")).unwrap(), "whole");
    }
}
