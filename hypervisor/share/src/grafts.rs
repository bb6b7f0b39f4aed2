// SPDX-License-Identifier: MIT OR Apache-2.0

//! The places at which the guest gets something other than what its root has there.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, MemfdFlags, memfd_create};
use rustix::io::Result;

use crate::host::HostFile;
use crate::options::FolderSource;

/// No real device has this number.
const PLACEHOLDER_DEVICE: u64 = u64::MAX;
const DIRECTORY: u32 = FileType::Directory.as_raw_mode();

#[derive(Clone)]
pub(crate) enum Graft {
    /// The host's file of the same path, in a guest that has another root.
    Host,
    /// A folder of fclab's own.
    Folder(FolderSource),
    /// An empty file or directory with this mode, unless the root has one that will do.
    Placeholder(u32),
}

/// By the guest's paths.
#[derive(Clone, Default)]
pub(crate) struct Grafts(BTreeMap<PathBuf, (Graft, u64)>);

impl Grafts {
    /// Also adds the directories on the way to it.
    pub fn add(&mut self, path: &Path, graft: Graft) {
        for step in path.ancestors().filter(|step| step.parent().is_some()) {
            let inode = self.0.len() as u64 + 1;
            let way = (Graft::Placeholder(DIRECTORY | 0o755), inode);
            let (known, _) = self.0.entry(step.into()).or_insert(way);
            if step == path {
                *known = graft.clone();
            }
        }
    }

    pub fn add_directory(&mut self, path: &str, rights: u32) {
        self.add(path.as_ref(), Graft::Placeholder(DIRECTORY | rights));
    }

    pub fn add_file(&mut self, path: &str) {
        self.add(path.as_ref(), Graft::Placeholder(FileType::RegularFile.as_raw_mode() | 0o644));
    }

    pub fn at(&self, path: &Path) -> Option<&Graft> {
        self.0.get(path).map(|(graft, _)| graft)
    }

    /// Those of the entries of `directory`.
    pub fn names_in(&self, directory: &Path) -> impl Iterator<Item = OsString> {
        let after = self.0.range::<Path, _>((Bound::Excluded(directory), Bound::Unbounded));
        let beneath = after.map(|(path, _)| path).take_while(move |it| it.starts_with(directory));
        beneath
            .filter(move |it| it.parent() == Some(directory))
            .filter_map(|it| it.file_name().map(OsStr::to_owned))
    }

    /// A file in memory with the status of a placeholder, so that no request on it reaches the host.
    pub fn placeholder(&self, path: &Path, mode: u32) -> Result<HostFile> {
        let mut file = HostFile::new(memfd_create("fclab-placeholder", MemfdFlags::CLOEXEC)?)?;
        let stat = &mut file.stat;
        (stat.st_dev, stat.st_ino) = (PLACEHOLDER_DEVICE, self.0.get(path).map_or(0, |it| it.1));
        (stat.st_mode, stat.st_uid, stat.st_gid, stat.st_nlink, stat.st_size) = (mode, 0, 0, 1, 0);
        (stat.st_mtime, stat.st_mtime_nsec, stat.st_ctime, stat.st_ctime_nsec) = (0, 0, 0, 0);
        (stat.st_atime, stat.st_atime_nsec) = (0, 0);
        Ok(file)
    }
}
