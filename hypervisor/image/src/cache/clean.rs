// SPDX-License-Identifier: MIT OR Apache-2.0
//! What the cache holds, and freeing it.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::Cache;
use crate::location::{CUSTOM_TREES, KERNEL_TREES, MODULE_INDEXES, RUST_TREES, SNAPSHOTS};
use crate::lock::Lock;
use crate::{Error, Recipe, files};

/// The folders whose entries can be deleted, and what each entry holds.
const FOLDERS: [(&str, &str); 13] = [
    ("images", "kernel image"),
    (KERNEL_TREES, "kernel work tree"),
    ("custom", "custom kernel image"),
    (CUSTOM_TREES, "custom kernel objects"),
    ("work/git", "base of checkouts"),
    ("modules", "module"),
    ("work/modules", "module objects"),
    ("work/headers", "module headers"),
    (MODULE_INDEXES, "index of modules"),
    ("programs", "guest programs"),
    (RUST_TREES, "guest program objects"),
    ("verified", "verified symbols"),
    (SNAPSHOTS, "booted guest"),
];

/// What [`Cache::clean`] should do. The default frees all but the current kernel.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Cleaning {
    /// Frees the current kernel and its work tree too.
    pub all: bool,
    /// Only reports.
    pub dry_run: bool,
    /// Files that running VMs need.
    pub in_use: Vec<PathBuf>,
}

/// One folder in the cache.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CacheEntry {
    /// Where it is.
    pub path: PathBuf,
    /// What it holds, in a few words.
    pub holds: &'static str,
    /// Its space on disk. Files that entries share count for one of them, a kept one if possible.
    pub size_bytes: u64,
    /// Why it stays, if it does.
    pub kept: Option<&'static str>,
}

impl Cache {
    /// Deletes what can be built again, except what is in use. Only folders that are named like
    /// the cache's own are touched.
    pub fn clean(&self, cleaning: &Cleaning) -> Result<Vec<CacheEntry>, Error> {
        let plan = self.plan(&Recipe::default()).ok().filter(|_| !cleaning.all);
        let current = plan.map(|plan| [plan.tree_name(), plan.image_key]).unwrap_or_default();
        let (mut entries, mut locks) = (Vec::new(), Vec::new());
        for (folder, holds) in FOLDERS {
            let Ok(parent) = self.root().join(folder).canonicalize() else { continue };
            let mut dirs = files::children(&parent)?;
            dirs.retain(|dir| dir.is_dir() && is_key(dir));
            // A store has one lock, and a work folder its own.
            let is_store = !folder.starts_with("work/");
            let is_store_free = is_store && !dirs.is_empty() && take(&parent, &mut locks)?;
            for path in dirs {
                let is_free = if is_store { is_store_free } else { take(&path, &mut locks)? };
                let kept = if current.iter().any(|name| path.ends_with(name) && !name.is_empty()) {
                    Some("current")
                } else if !is_free || cleaning.in_use.iter().any(|it| it.starts_with(&path)) {
                    Some("in use")
                } else {
                    None
                };
                entries.push(CacheEntry { path, holds, size_bytes: 0, kept });
            }
        }
        entries.sort_by_key(|entry| entry.kept.is_none());
        let mut seen = HashSet::new();
        for entry in &mut entries {
            let walk = WalkDir::new(&entry.path).into_iter().flatten();
            let files = walk.filter_map(|it| it.metadata().ok()).filter(|it| seen.insert(it.ino()));
            entry.size_bytes = files.map(|it| it.blocks() * 512).sum();
            if entry.kept.is_none() && !cleaning.dry_run {
                let trash = entry.path.with_file_name("0000000000000000-trash");
                files::remove_atomically(&entry.path, &trash)?;
            }
        }
        Ok(entries)
    }
}

/// Adds the lock of `dir` to `held`, if nobody has it.
fn take(dir: &Path, held: &mut Vec<Lock>) -> Result<bool, Error> {
    let lock = Lock::open(dir)?;
    let is_taken = lock.try_exclusive()?;
    held.push(lock);
    Ok(is_taken)
}

fn is_key(dir: &Path) -> bool {
    let name = dir.file_name().unwrap_or_default().to_string_lossy();
    let (key, kind) = name.split_once('-').unwrap_or((&name, ""));
    key.len() == 16
        && key.bytes().all(|byte| byte.is_ascii_hexdigit())
        && kind.split('-').all(|it| ["", "arm64", "debug", "full", "stock", "trash"].contains(&it))
}
