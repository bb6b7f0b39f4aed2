// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the guest's file systems and the host's file server say to each other.
//!
//! The guest asks one [`Question`] at a time and names files by their paths. The host remembers what
//! it has told, and reports each later [`Change`] to that, so the guest may cache without a timeout.
//! Changes travel only behind a reply, which keeps the two in order.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// The name of the virtio port that carries this protocol.
pub const FILES_PORT: &str = "fclab.files";
/// The most bytes in one read or write.
pub const TRANSFER_MAX: u32 = 512 << 10;

/// An absolute path of plain names: no `.`, no `..`, and no symlink before the last.
pub type HostPath = ByteBuf;
/// A file that is open on the host.
pub type Handle = u64;

/// A message from the guest.
#[derive(Debug, Serialize, Deserialize)]
pub struct Question {
    /// Handles to close first.
    pub closed: Vec<Handle>,
    /// Directories whose entries the guest no longer caches.
    pub forgotten: Vec<HostPath>,
    /// What to do then.
    pub request: Request,
}

/// A message from the host.
#[derive(Debug, Serialize, Deserialize)]
pub enum FromHost {
    /// Follows each [`Question`].
    Answer {
        /// How the request went.
        reply: Result<Reply, Refusal>,
        /// What has changed, as of after the request.
        changes: Vec<Change>,
        /// Whether more changes are waiting.
        has_more: bool,
    },
    /// Changes are waiting. It rings once, until the next question.
    Bell,
}

/// What the guest wants, and the [`Reply`] that it gets.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields are as in the system calls")]
pub enum Request {
    /// `Done`. It fetches changes. A thorough one looks at every file, and does not rely on inotify.
    CatchUp { is_thorough: bool },
    /// `Attr`, or `Done` if there is no such file.
    Lookup(HostPath),
    /// `Attr`.
    Stat(Handle),
    /// `Entries`.
    List(HostPath),
    /// `Entries`: the next of the last listing.
    ListMore,
    /// `Data`.
    ReadLink(HostPath),
    /// `Space`.
    StatFs(HostPath),
    /// `Opened`, with up to `head` bytes from the start.
    Open { target: Target, access: Access, truncate: bool, head: u32 },
    /// `Data`, which is short only at the end of the file.
    Read { handle: Handle, offset: u64, length: u32 },
    /// `Written`. With no offset, it appends.
    Write { handle: Handle, offset: Option<u64>, is_durable: bool, data: ByteBuf },
    /// `Attr`.
    Allocate { handle: Handle, mode: u32, offset: u64, length: u64 },
    /// `Done`.
    Sync { target: Target, is_data_only: bool },
    /// `Attr`.
    Set(Target, Update),
    /// `Opened`. The name must be free.
    Create { path: HostPath, mode: u32, access: Access },
    /// `Opened`: a file without a name.
    CreateUnnamed { directory: HostPath, mode: u32, access: Access },
    /// `Attr`. The mode says whether it is a directory, an empty file, a FIFO or a socket.
    Make { path: HostPath, mode: u32 },
    /// `Attr`.
    Symlink { path: HostPath, to: ByteBuf },
    /// `Attr`.
    Link { target: Target, path: HostPath },
    /// `Done`.
    Rename { from: HostPath, to: HostPath, flags: u32 },
    /// `Done`.
    Remove { path: HostPath, is_directory: bool },
    /// `Attr`, or `EAGAIN`: it never waits. `flock` has no owner but the handle.
    Lock { handle: Handle, owner: Option<u64>, lock: Lock },
    /// `Lock`: one that is in the way, or else an unlock.
    TestLock { handle: Handle, owner: u64, lock: Lock },
    /// `Done`. It drops all record locks of one owner on a file.
    Unlock { handle: Handle, owner: u64 },
}

/// A file, which may have lost its name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Target {
    /// The file at this path. If it is not a directory and has another [`Attr::id`], `ESTALE`.
    Path(HostPath, u64),
    /// An open file.
    Handle(Handle),
}

/// How a file is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "as in open(2)")]
pub enum Access {
    Read,
    Write,
    ReadWrite,
    /// To read a copy that later changes do not reach, if the host has room for one.
    Snapshot,
}

/// Attributes to change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "as in stat(2)")]
pub struct Update {
    pub mode: Option<u32>,
    pub size: Option<u64>,
    pub atime: Option<NewTime>,
    pub mtime: Option<NewTime>,
}

/// A time to set. "Now" needs fewer rights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub enum NewTime {
    Now,
    At(Time),
}

/// A lock on the bytes from `first` to `last`. `i64::MAX` is the last of every file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Lock {
    pub kind: LockKind,
    pub first: u64,
    pub last: u64,
}

/// In the order of `F_RDLCK`, `F_WRLCK` and `F_UNLCK`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub enum LockKind {
    Shared,
    Exclusive,
    Unlock,
}

/// What a [`Request`] gives.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the requests say it")]
pub enum Reply {
    Done,
    Attr(Attr),
    Entries { entries: Vec<(ByteBuf, Attr)>, has_more: bool },
    Data(ByteBuf),
    Space(Space),
    Opened { handle: Handle, attr: Attr, head: ByteBuf },
    Written(u32, Attr),
    Lock(Lock),
}

/// Why a request failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// As a system call would.
    Errno(i32),
    /// This file is closed to the guest.
    Private(HostPath),
}

impl From<rustix::io::Errno> for Refusal {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::Errno(errno.raw_os_error())
    }
}

/// What is at a path now. It may be as before, if the file's times are too coarse to tell.
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Change {
    pub path: HostPath,
    pub now: Option<Attr>,
}

/// Seconds and nanoseconds since the Unix epoch.
pub type Time = (i64, u32);

/// A file's status.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "as in stat(2)")]
pub struct Attr {
    /// An inode number that is unique across the host's mounts.
    pub id: u64,
    pub mode: u32,
    pub nlink: u32,
    pub uid: u32,
    pub gid: u32,
    pub rdev: u32,
    pub size: u64,
    pub blocks: u64,
    pub atime: Time,
    pub mtime: Time,
    pub ctime: Time,
}

impl Attr {
    /// The type of the file.
    pub fn kind(&self) -> rustix::fs::FileType {
        rustix::fs::FileType::from_raw_mode(self.mode)
    }
}

impl From<&rustix::fs::Stat> for Attr {
    /// The `id` is the plain inode number, which is unique only within one file system.
    fn from(stat: &rustix::fs::Stat) -> Self {
        let time = |seconds, fraction: u64| (seconds, fraction.try_into().unwrap_or(0));
        Self {
            id: stat.st_ino,
            mode: stat.st_mode,
            #[cfg_attr(target_arch = "aarch64", expect(clippy::useless_conversion))]
            nlink: stat.st_nlink.try_into().unwrap_or(u32::MAX),
            uid: stat.st_uid,
            gid: stat.st_gid,
            rdev: stat.st_rdev.try_into().unwrap_or(0),
            size: stat.st_size.cast_unsigned(),
            blocks: stat.st_blocks.cast_unsigned(),
            atime: time(stat.st_atime, stat.st_atime_nsec),
            mtime: time(stat.st_mtime, stat.st_mtime_nsec),
            ctime: time(stat.st_ctime, stat.st_ctime_nsec),
        }
    }
}

/// A file system's size and use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "as in statvfs(3)")]
pub struct Space {
    pub block_size: u32,
    pub blocks: u64,
    pub blocks_free: u64,
    pub blocks_available: u64,
    pub files: u64,
    pub files_free: u64,
}

impl From<rustix::fs::StatVfs> for Space {
    fn from(status: rustix::fs::StatVfs) -> Self {
        Self {
            block_size: status.f_frsize.try_into().unwrap_or(u32::MAX),
            blocks: status.f_blocks,
            blocks_free: status.f_bfree,
            blocks_available: status.f_bavail,
            files: status.f_files,
            files_free: status.f_ffree,
        }
    }
}
