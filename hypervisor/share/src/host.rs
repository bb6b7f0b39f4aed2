// SPDX-License-Identifier: MIT OR Apache-2.0
//! Host files, held without being opened.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use rustix::fs::{self, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::{Errno, Result};
use serde::{Deserialize, Serialize};

/// Flags for a descriptor that names a file, symlinks included, but runs no driver's `open`.
pub(crate) const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// File times come from a clock that lags the real one by up to a timer tick.
pub(crate) const CLOCK_SLACK: Duration = Duration::from_millis(20);

const SET_ID: Mode = Mode::SUID.union(Mode::SGID);

/// What tells one host file from all others.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub device: u64,
    pub inode: u64,
}

impl Identity {
    pub fn of(stat: &Stat) -> Self {
        Self { device: stat.st_dev, inode: stat.st_ino }
    }
}

/// A host file and its status at the time that it was found.
pub(crate) struct HostFile {
    pub fd: OwnedFd,
    pub stat: Stat,
}

impl HostFile {
    pub fn new(fd: OwnedFd) -> Result<Self> {
        Ok(Self { stat: fs::fstat(&fd)?, fd })
    }

    pub fn duplicate(fd: impl AsFd) -> Result<Self> {
        Self::new(rustix::io::fcntl_dupfd_cloexec(fd, 0)?)
    }

    /// Holds an entry of `directory`. `name` must be a single component.
    pub fn entry(directory: impl AsFd, name: &OsStr) -> Result<Self> {
        Self::new(fs::openat(directory, name, PATH_ONLY, Mode::empty())?)
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    pub fn mode(&self) -> Mode {
        Mode::from_raw_mode(self.stat.st_mode)
    }

    pub fn identity(&self) -> Identity {
        Identity::of(&self.stat)
    }

    pub fn is_device(&self) -> bool {
        matches!(self.kind(), FileType::BlockDevice | FileType::CharacterDevice)
    }

    pub fn is_set_id(&self) -> bool {
        self.mode().intersects(SET_ID)
    }

    /// A path to exactly this file, for calls that take no `O_PATH` descriptor. If the file is
    /// a symlink, the path leads to the link and no further.
    pub fn magic_path(&self) -> String {
        format!("/proc/self/fd/{}", self.fd.as_raw_fd())
    }

    /// Opens the file, if it is a regular file or a directory.
    pub fn open(&self, access: OFlags) -> Result<OwnedFd> {
        match self.kind() {
            // Without NONBLOCK, a lease that a host process holds would stall the server.
            FileType::RegularFile | FileType::Directory => fs::open(
                self.magic_path(),
                access | OFlags::NONBLOCK | OFlags::CLOEXEC,
                Mode::empty(),
            ),
            FileType::Symlink => Err(Errno::LOOP),
            _ => Err(Errno::PERM),
        }
    }

    /// The names in a directory, if there are at most `limit`.
    pub fn names(&self, limit: usize) -> Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in Dir::new(self.open(OFlags::RDONLY | OFlags::DIRECTORY)?)? {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                _ if names.len() == limit => return Err(Errno::NFILE),
                name => names.push(OsStr::from_bytes(name).into()),
            }
        }
        Ok(names)
    }

    /// Sets the mode, less the bits that would lend the host user's rights to others.
    pub fn set_mode(&self, mode: Mode) -> Result<()> {
        match self.kind() {
            FileType::Symlink => Err(Errno::OPNOTSUPP),
            _ if self.is_device() => Err(Errno::PERM),
            kind => fs::chmod(self.magic_path(), without_set_id(kind, mode)),
        }
    }
}

/// `mode` without setuid and setgid. A directory keeps setgid, which there only picks the group
/// of new entries.
pub(crate) fn without_set_id(kind: FileType, mode: Mode) -> Mode {
    mode.difference(if kind == FileType::Directory { Mode::SUID } else { SET_ID })
}

/// Clears setuid and setgid ahead of a change of contents. Linux does so itself, except for root.
pub(crate) fn clear_set_id(file: impl AsFd) -> Result<()> {
    let mode = Mode::from_raw_mode(fs::fstat(&file)?.st_mode);
    if mode.intersects(SET_ID) { fs::fchmod(file, mode.difference(SET_ID)) } else { Ok(()) }
}

/// When a file's status last changed, since the Unix epoch.
pub(crate) fn ctime(stat: &Stat) -> Duration {
    Duration::from_secs(stat.st_ctime.try_into().unwrap_or(0))
        .saturating_add(Duration::from_nanos(stat.st_ctime_nsec))
}
