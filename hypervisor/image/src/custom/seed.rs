// SPDX-License-Identifier: MIT OR Apache-2.0
//! Starts a tree's build folder from that of the bundled kernel, which saves compiling Linux.
//!
//! The result is what make would have left had it built the bundled source in the tree, before the
//! user's differences were written over it. Every output gets one time stamp, no earlier than any
//! file that is the same in both trees, and earlier than each that differs. make does the rest.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use object::{Object, ObjectSection};
use walkdir::WalkDir;

use super::inputs::touch;
use crate::error::Context;
use crate::kbuild::record_words;
use crate::location::KERNEL_TREES;
use crate::progress::Progress;
use crate::version::Version;
use crate::{Error, WorkTree, files};

/// A finished work tree, under a shared lock.
pub(super) struct Seed {
    tree: WorkTree,
    finished: SystemTime,
}

impl Seed {
    /// The last one built of the same version as `source`. Files are compared, so any would be right.
    pub(super) fn find(
        cache: &Path,
        source: &Path,
        fragments: &[&str],
    ) -> Result<Option<Self>, Error> {
        let mut seeds = Vec::new();
        for tree in WorkTree::all_in(&cache.join(KERNEL_TREES)) {
            let mut tree = tree?;
            let name = tree.dir.path.file_name().unwrap_or_default().to_string_lossy();
            if name.split('-').skip(1).eq(fragments.iter().copied())
                && Version::of(&tree.source_dir()) == Version::of(source)
            {
                tree.dir.lock.shared()?;
                seeds.extend(tree.finished().map(|finished| Self { tree, finished }));
            }
        }
        Ok(seeds.into_iter().max_by_key(|seed| seed.finished))
    }

    /// Creates the build folder of `work`, unless make cannot be told what differs.
    pub(super) fn copy_to(&self, source: &Path, work: &WorkTree) -> Result<(), Error> {
        let _progress = Progress::new("reusing the objects of the bundled kernel");
        let (time, differing) = self.compare(source)?;
        let (from, partial) = (self.tree.build_dir(), work.dir.join("build.partial"));
        let moves = [
            Move { from: self.tree.source_dir(), to: source.into(), alias: work.source_dir() },
            Move { from: from.clone(), to: work.build_dir(), alias: work.build_dir() },
        ];
        files::fresh_dir(&partial)?;
        let mut times = HashMap::new();
        for entry in WalkDir::new(&from).min_depth(1) {
            let entry = entry.context("list", &from)?;
            let (path, copy) = (entry.path(), partial.join(files::relative(&entry, &from)));
            let name = entry.file_name().to_string_lossy();
            // These are large, hold the old paths, and are linked again.
            let is_linked = name.starts_with("vmlinux") || name.starts_with(".tmp_");
            if entry.depth() == 1 && (is_linked || name == "source") {
                continue;
            } else if entry.file_type().is_dir() {
                files::create_dir(&copy)?;
                continue;
            } else if let Ok(target) = path.read_link() {
                symlink(target, &copy).context("create", &copy)?;
                continue;
            }
            let mut bytes = fs::read(path).context("read", path)?;
            if name.ends_with(".cmd") || name.ends_with(".d") || name == "Makefile" {
                let text = String::from_utf8_lossy(&bytes).into_owned();
                // With one time for all, it would pass for current. With no record it is rebuilt.
                if name.ends_with(".o.cmd") && self.is_stale(path, &text, &mut times) {
                    continue;
                }
                bytes = moves.iter().fold(text, |text, it| it.in_text(&text)).into();
            } else if name.ends_with(".o") {
                move_debug_paths(&mut bytes, &moves);
            }
            let write = || {
                let mut file = File::create(&copy)?;
                file.write_all(&bytes)?;
                file.set_permissions(path.metadata()?.permissions())?;
                file.set_modified(time)
            };
            write().context("write", &copy)?;
        }
        let is_newer = |path: &Path| files::modified(path).is_none_or(|it| it > time);
        if differing.iter().all(|path| is_newer(path) || (touch(path) && is_newer(path))) {
            return files::rename(&partial, &work.build_dir());
        }
        files::remove(&partial)
    }

    /// The time for the outputs, and the files of `source` that they were not built from.
    fn compare(&self, source: &Path) -> Result<(SystemTime, Vec<PathBuf>), Error> {
        let (ours, now) = (self.tree.source_dir(), SystemTime::now());
        let (mut time, mut differing) = (self.finished, Vec::new());
        if ours == source {
            return Ok((time, differing));
        }
        for entry in WalkDir::new(&ours) {
            let entry = entry.context("list", &ours)?;
            let theirs = source.join(files::relative(&entry, &ours));
            let Some(modified) = files::modified(&theirs).filter(|_| entry.path().is_file()) else {
                continue;
            };
            let is_as_built = files::modified(entry.path()) <= Some(self.finished);
            if !is_as_built || fs::read(entry.path()).ok() != fs::read(&theirs).ok() {
                differing.push(theirs);
            } else if modified < now {
                time = time.max(modified);
            }
        }
        Ok((time, differing))
    }

    /// Whether the record is that of an object left over from another configuration, whose inputs
    /// have changed since.
    fn is_stale(
        &self,
        record: &Path,
        text: &str,
        times: &mut HashMap<String, Option<SystemTime>>,
    ) -> bool {
        let saved = files::modified(record);
        let dependencies = text.split_once('\n').map_or("", |(_command, rest)| rest);
        record_words(dependencies).any(|word| {
            if !times.contains_key(word) {
                let path = self.tree.build_dir().join(word);
                times.insert(word.into(), files::modified(&path).filter(|_| path.is_file()));
            }
            times[word] > saved
        })
    }
}

/// A folder whose path changes.
struct Move {
    from: PathBuf,
    to: PathBuf,
    /// Leads to `to` as well, and is no longer than `from`.
    alias: PathBuf,
}

impl Move {
    fn in_text(&self, text: &str) -> String {
        text.replace(&*self.from.to_string_lossy(), &self.to.to_string_lossy())
    }

    /// Other sections point at the string, so it keeps its place and cannot grow.
    fn in_string(&self, string: &mut [u8]) {
        let [from, to, alias] =
            [&self.from, &self.to, &self.alias].map(|path| path.as_os_str().as_bytes());
        let new = [to, alias].into_iter().find(|new| new.len() <= from.len());
        if let (Some(rest), Some(new)) = (string.strip_prefix(from), new) {
            let moved = [new, rest].concat();
            string.fill(0);
            string[..moved.len()].copy_from_slice(&moved);
        }
    }
}

/// Has an object's DWARF name the user's files. No other part of it holds a full path. Until the
/// last link, no string shares the tail of another.
fn move_debug_paths(bytes: &mut [u8], moves: &[Move]) {
    let Ok(elf) = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*bytes) else {
        return;
    };
    let ranges = [".debug_str", ".debug_line_str"].map(|name| {
        let (start, size) = elf.section_by_name(name)?.file_range()?;
        Some(usize::try_from(start).ok()?..usize::try_from(start.checked_add(size)?).ok()?)
    });
    for range in ranges.into_iter().flatten() {
        for string in bytes.get_mut(range).unwrap_or_default().split_mut(|&byte| byte == 0) {
            moves.iter().for_each(|it| it.in_string(string));
        }
    }
}
