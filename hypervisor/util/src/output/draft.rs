// SPDX-License-Identifier: MIT OR Apache-2.0

//! A file that is being written. Where the file system allows it, it has no name, so that not even
//! `SIGKILL` leaves half of it behind.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat};
use rustix::io::Errno;
use tempfile::{Builder, TempPath};

const PREFIX: &str = ".fclab-";

/// A file that nobody can find until it is whole.
pub struct Draft {
    /// It is open for reading and writing.
    pub file: File,
    folder: PathBuf,
    name: Option<TempPath>,
}

impl Draft {
    /// One for `path` in fclab's cache, whose folder it creates.
    pub fn cached(path: &Path, mode: u32) -> io::Result<Self> {
        let folder = path.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        Self::new(folder, mode)
    }

    /// The umask applies to `mode`.
    pub(super) fn new(folder: &Path, mode: u32) -> io::Result<Self> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let (file, name) = match rustix::fs::open(folder, flags, Mode::from_raw_mode(mode)) {
            Ok(file) => (file.into(), None),
            Err(Errno::OPNOTSUPP) => {
                let mut named = Builder::new();
                named.prefix(PREFIX).permissions(Permissions::from_mode(mode));
                let (file, name) = named.tempfile_in(folder)?.into_parts();
                (file, Some(name))
            }
            Err(error) => return Err(error.into()),
        };
        Ok(Self { file, folder: folder.into(), name })
    }

    /// Gives it the name `path`, in place of any other file.
    pub fn publish(self, path: &Path) -> io::Result<File> {
        let (file, name) = self.into_named()?;
        name.persist(path)?;
        Ok(file)
    }

    /// Gives it a temporary name, since only a rename can replace another file.
    pub(super) fn into_named(self) -> io::Result<(File, TempPath)> {
        let link = |name: &Path| {
            let own = format!("/proc/self/fd/{}", self.file.as_raw_fd());
            Ok(linkat(CWD, own, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
        };
        let name = match self.name {
            Some(name) => name,
            None => Builder::new().prefix(PREFIX).make_in(&self.folder, link)?.into_temp_path(),
        };
        Ok((self.file, name))
    }
}
