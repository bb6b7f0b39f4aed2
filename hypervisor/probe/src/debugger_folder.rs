// SPDX-License-Identifier: MIT OR Apache-2.0

//! The private folder that holds a debugger's socket, its set-up and its symbol files.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::geteuid;
use tempfile::TempDir;

use crate::{Error, Result};

const PREFIX: &str = "fclab-gdb-";
pub(crate) const SOCKET: &str = "socket";
/// It appears once the folder is locked, and the lock ends with the folder's owner.
const LOCKED: &str = "locked";

/// A folder that only this user can enter. It must outlive the debugger, and does not outlive this process.
///
/// The debugger sees it under /proc, and each file under a name that is chosen here. So no path of the
/// user's is ever parsed as a command or as XML, and none is too long for a socket's address.
pub struct DebuggerFolder {
    folder: TempDir,
    handle: File,
    /// Removes the folder at the end of its stdin, which comes even after `SIGKILL`.
    cleaner: Child,
}

impl DebuggerFolder {
    /// Makes it in the folder for temporary files.
    pub fn new() -> Result<Self> {
        let create = || {
            let private = Permissions::from_mode(0o700);
            let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir()?;
            let (handle, cleaner) = (File::open(&folder)?, cleaner(folder.path())?);
            if handle.try_lock().is_ok() {
                fs::write(folder.path().join(LOCKED), "")?;
            }
            Ok(Self { folder, handle, cleaner })
        };
        remove_abandoned();
        create().map_err(|error| unwritable(std::env::temp_dir(), &error))
    }

    /// Makes the socket to which the [`gdb_script`](crate::gdb_script) connects.
    pub fn listen(&self) -> Result<UnixListener> {
        self.create(SOCKET, |path| UnixListener::bind(path))
    }

    /// Adds a symlink, and gives its path.
    pub(crate) fn link(&self, name: &str, target: &Path) -> Result<String> {
        self.create(name, |path| symlink(std::path::absolute(target)?, path))
            .map(|()| self.path(name))
    }

    /// Its path for this process, which may hold any character.
    pub fn real_path(&self) -> &Path {
        self.folder.path()
    }

    /// Adds a file, and gives its path.
    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<String> {
        self.create(name, |path| fs::write(path, bytes)).map(|()| self.path(name))
    }

    fn create<T>(&self, name: &str, create: impl FnOnce(&str) -> io::Result<T>) -> Result<T> {
        create(&self.path(name)).map_err(|error| unwritable(self.folder.path().into(), &error))
    }

    /// The path by which the debugger finds a file.
    pub fn path(&self, name: &str) -> String {
        let name = name.replace(|it: char| !it.is_ascii_alphanumeric() && it != '.', "_");
        format!("/proc/{}/fd/{}/{name}", std::process::id(), self.handle.as_raw_fd())
    }
}

impl Drop for DebuggerFolder {
    fn drop(&mut self) {
        // This closes its stdin.
        let _ = self.cleaner.wait();
    }
}

/// It has a process group of its own, since a signal often goes to the whole of ours.
fn cleaner(folder: &Path) -> io::Result<Child> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", r#"read -r _; rm -rf -- "$FOLDER""#]).env("FOLDER", folder).process_group(0);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}

/// The folders of this user whose cleaner was killed too.
fn remove_abandoned() {
    for entry in fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.metadata().is_ok_and(|it| it.is_dir() && it.uid() == geteuid().as_raw());
        let path = entry.path();
        if is_ours
            && path.join(LOCKED).exists()
            && File::open(&path).is_ok_and(|it| it.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(path);
        }
    }
}

fn unwritable(path: PathBuf, error: &io::Error) -> Error {
    Error::Unwritable { path, reason: format!("{error}; set TMPDIR to another folder") }
}
