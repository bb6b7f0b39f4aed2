// SPDX-License-Identifier: MIT OR Apache-2.0
//! The files of a tree that its last build read. A `stat` of each takes a hundredth of the time
//! that make needs to find nothing to do.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::time::SystemTime;

use fclab_arch::Arch;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, utimensat};
use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

use crate::kbuild::{is_build_file, record_words};
use crate::key::Key;
use crate::mirror::Stamp;
use crate::{Error, WorkTree, files, select};

const RECORD: &str = "inputs-1.json";
/// Its time stamp is when make last started, by the file system's clock.
const STARTED: &str = "started";
/// Kbuild's own tools. No dependency list names all that they use.
const TOOLS: [&str; 4] = ["scripts", "tools/build", "tools/lib/subcmd", "tools/objtool"];

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Inputs {
    /// What the build folder is configured for.
    pub(super) options: Option<String>,
    /// Names the last kernel. There is none while a build runs, or after one has failed.
    pub(super) key: Option<String>,
    /// As they were when that build began. `None` is absent.
    pub(super) files: BTreeMap<String, Option<Stamp>>,
    /// Dependency lists from before this are accounted for in `files`.
    scanned: Option<SystemTime>,
    /// About when a tool last wrote to the build folder.
    #[serde(skip)]
    last_output: Option<SystemTime>,
}

impl Inputs {
    pub(super) fn load(work: &WorkTree) -> Self {
        let last_output = files::modified(&work.dir.join("build.log"));
        Self { last_output, ..files::load(&work.dir.join(RECORD)).unwrap_or_default() }
    }

    pub(super) fn save(&self, work: &WorkTree) -> Result<(), Error> {
        files::save(&work.dir.join(RECORD), self)
    }

    pub(super) fn changed(&self, source: &Path) -> Vec<String> {
        let changed = self.files.iter().filter(|(name, was)| stamp(&source.join(name)) != **was);
        changed.map(|(name, _)| name.clone()).collect()
    }

    /// make misses a change that leaves a file older than its object: one put back by `mv`, or
    /// saved while it was being compiled. Touches those, and says whether that worked.
    pub(super) fn touch_changed(&self, source: &Path, changed: &[String]) -> bool {
        let is_hidden = |path: &Path| {
            files::modified(path).is_some_and(|it| self.last_output.is_none_or(|last| it <= last))
        };
        changed.iter().map(|name| source.join(name)).all(|path| !is_hidden(&path) || touch(&path))
    }

    pub(super) fn begin(&mut self, work: &WorkTree, source: &Path) -> Result<(), Error> {
        files::mark_time(&work.dir.join(STARTED))?;
        self.files.iter_mut().for_each(|(name, was)| *was = stamp(&source.join(name)));
        self.key = None;
        self.save(work)
    }

    /// Adds the files that the build has come to read, and gives the kernel's key.
    pub(super) fn end(
        &mut self,
        work: &WorkTree,
        source: &Path,
        was_configured: bool,
        has_succeeded: bool,
    ) -> Result<String, Error> {
        let started = files::modified(&work.dir.join(STARTED));
        let mut names = named_by_kbuild(source, &work.build_dir(), self.scanned);
        if was_configured || self.scanned.is_none() {
            names.extend(build_files(source, work.arch));
        }
        self.add(source, names, started);
        self.scanned = started;
        let key = Key::new().with_path(source).with(format!("{:?}", SystemTime::now())).finish();
        self.key = has_succeeded.then(|| key.clone());
        self.save(work).map(|()| key)
    }

    /// Runs `build`, which compiles modules in `dir`, and adds the headers that only they read.
    pub(super) fn with_modules<T>(
        &mut self,
        work: &WorkTree,
        source: &Path,
        dir: &Path,
        build: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let started = files::mark_time(&work.dir.join(STARTED))?;
        let outcome = build();
        self.add(source, named_by_kbuild(source, dir, None), started);
        self.save(work).and(outcome)
    }

    /// Changes with whatever in the tree can change a module, which the kernel's code cannot.
    pub(super) fn interface(&self, key: Key) -> Key {
        let is_code = |name: &str| {
            [".c", ".S"].iter().any(|it| name.ends_with(it))
                && !TOOLS.iter().any(|dir| name.starts_with(dir))
        };
        let files = self.files.iter().filter(|(name, _)| !is_code(name));
        files.fold(key, |key, (name, stamp)| stamp.unwrap_or_default().add_to(key.with(name)))
    }

    fn add(&mut self, source: &Path, names: HashSet<String>, started: Option<SystemTime>) {
        for name in names {
            let path = source.join(&name);
            if !self.files.contains_key(&name) && path.is_file() {
                // One that was saved during the build matches no stamp.
                let is_settled = files::modified(&path) <= started;
                let stamp = stamp(&path).filter(|_| is_settled);
                self.files.insert(name, stamp.or(Some(Stamp::default())));
            }
        }
    }
}

/// What the commands and dependency lists saved since then name, and the Makefiles beside their targets.
fn named_by_kbuild(source: &Path, build: &Path, since: Option<SystemTime>) -> HashSet<String> {
    let prefix = format!("{}/", source.display());
    let mut names = HashSet::new();
    for entry in WalkDir::new(build).into_iter().flatten() {
        let is_record = entry.file_name().as_encoded_bytes().ends_with(b".cmd");
        if !is_record || files::modified(entry.path()) < since {
            continue;
        }
        let text = files::read_text(entry.path()).unwrap_or_default();
        for name in record_words(&text).filter_map(|word| word.strip_prefix(&prefix)) {
            if !names.contains(name) {
                names.insert(name.to_owned());
            }
        }
        let beside = |name| files::relative(&entry, build).with_file_name(name);
        names.extend(["Makefile", "Kbuild"].map(|name| beside(name).display().to_string()));
    }
    names
}

/// The files that say how to build, for `arch`.
fn build_files(source: &Path, arch: Arch) -> impl Iterator<Item = String> {
    let is_relevant = move |entry: &DirEntry| {
        let path = files::relative(entry, source);
        let is_other_arch =
            path.parent() == Some("arch".as_ref()) && !path.ends_with(arch.linux_name());
        select::is_source(entry.file_name())
            && !["Documentation", "tools/testing"].iter().any(|dir| path == Path::new(dir))
            && !(is_other_arch && entry.file_type().is_dir())
    };
    let walk = WalkDir::new(source).min_depth(1).into_iter().filter_entry(is_relevant);
    walk.flatten().filter_map(move |entry| {
        let (path, name) = (files::relative(&entry, source), entry.file_name().to_str()?);
        let is_input = is_build_file(name)
            || TOOLS.iter().any(|dir| path.starts_with(dir))
            // Scripts at the top are the user's.
            || (entry.depth() > 1 && [".sh", ".awk", ".bc"].iter().any(|it| name.ends_with(it)));
        path.to_str().filter(|_| is_input).map(Into::into)
    })
}

fn stamp(path: &Path) -> Option<Stamp> {
    path.metadata().ok().map(|metadata| Stamp::of(&metadata))
}

/// Dates a file now, without opening it.
pub(super) fn touch(path: &Path) -> bool {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    let times = Timestamps { last_access: now, last_modification: now };
    utimensat(CWD, path, &times, AtFlags::empty()).is_ok()
}
