// SPDX-License-Identifier: MIT OR Apache-2.0

//! The one way in which fclab writes a file that the user has named.
//!
//! 1. [`Output::claim`] refuses a bad path before any work is done, and changes nothing.
//! 2. Once the guest has started, [`Output::set_aside`] renames an old `FILE` to `FILE.fclab-old`,
//!    so that it cannot pass for this run's.
//! 3. [`Output::write`] puts whole contents in place by one rename. [`Output::stream`] gives a new
//!    file to append to.
//!
//! A pipe, a device or a descriptor such as `/dev/stdout` has no old contents, and is just written.
//!
//! Files in fclab's own cache need no claim and no backup, and use [`write_cached`] or a [`Draft`].
//!
//! ```
//! use fclab_util::output::Output;
//!
//! let folder = tempfile::tempdir()?;
//! let path = folder.path().join("result.json");
//! std::fs::write(&path, "old")?;
//!
//! let output = Output::claim(&path)?;
//! assert!(Output::claim(&path).is_err());
//! output.set_aside()?;
//! output.write("new")?;
//! assert_eq!(std::fs::read_to_string(&path)?, "new");
//! assert_eq!(std::fs::read_to_string(fclab_util::output::old_path(&path))?, "old");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod draft;
mod lock;
mod regular;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{PROC_SUPER_MAGIC, statfs};

pub use self::draft::Draft;
use self::regular::Regular;

/// As many as Linux follows.
const LINKS_MAX: usize = 40;

/// Why an output cannot be written.
#[derive(Debug, thiserror::Error)]
#[error("cannot write {path:?}: {cause}; choose another place")]
pub struct Error {
    /// The path as it was given.
    pub path: PathBuf,
    /// What went wrong.
    pub cause: io::Error,
}

impl Error {
    /// For `map_err`.
    pub fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self { path: path.into(), cause }
    }
}

/// Where [`Output::set_aside`] puts the file at `path`. No user picks this name for a copy of
/// their own, as they might `FILE.old`.
pub fn old_path(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(".fclab-old");
    name.into()
}

/// A path that no other output can have until this one is dropped, in any process.
#[derive(Debug)]
pub struct Output {
    path: PathBuf,
    target: Target,
}

#[derive(Debug)]
enum Target {
    Regular(Box<Regular>),
    Special(File),
}

impl Output {
    /// Checks that `path` can be written, and reserves it. A new file gets the old one's mode.
    pub fn claim(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::new(path.as_ref(), false)
    }

    /// The same for a file that only its owner may read.
    pub fn claim_private(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::new(path.as_ref(), true)
    }

    fn new(path: &Path, is_private: bool) -> Result<Self, Error> {
        let target = resolve(path).and_then(|regular| match regular {
            Some(file) => Regular::claim(file, is_private).map(|it| Target::Regular(it.into())),
            None => (File::options().append(true).custom_flags(libc::O_NOCTTY).open(path))
                .map(Target::Special),
        });
        Ok(Self { path: path.into(), target: target.map_err(Error::at(path))? })
    }

    /// The path as it was given.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether each write replaces the last. In a pipe or a device it follows the last.
    pub fn is_regular(&self) -> bool {
        matches!(self.target, Target::Regular(_))
    }

    /// Whether a write would replace anything.
    pub fn has_contents(&self) -> bool {
        matches!(&self.target, Target::Regular(file) if file.has_contents())
    }

    /// Moves an old file to its [`old_path`].
    pub fn set_aside(&self) -> Result<(), Error> {
        match &self.target {
            Target::Regular(file) => file.set_aside().map_err(Error::at(&self.path)),
            Target::Special(_) => Ok(()),
        }
    }

    /// Replaces the file with `contents`. If that fails, the file is as it was.
    pub fn write(&self, contents: impl AsRef<[u8]>) -> Result<(), Error> {
        self.write_with(|mut file| file.write_all(contents.as_ref()))
    }

    /// The same with what `fill` writes into an empty file, which has no name until it is whole.
    pub fn write_with<T>(&self, fill: impl FnOnce(&File) -> io::Result<T>) -> Result<T, Error> {
        match &self.target {
            Target::Regular(file) => file.replace(fill),
            Target::Special(file) => fill(file),
        }
        .map_err(Error::at(&self.path))
    }

    /// Sets an old file aside, and gives a new one to append to. A process that streams to one
    /// path again, as a campaign does for each of its guests, goes on with the same file.
    pub fn stream(&self) -> Result<File, Error> {
        match &self.target {
            Target::Regular(file) => file.stream(),
            Target::Special(file) => file.try_clone(),
        }
        .map_err(Error::at(&self.path))
    }
}

/// Claims `path`, and replaces the file with `contents`.
pub fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<(), Error> {
    Output::claim(path)?.write(contents)
}

/// What [`write_cached`] does with a file that is already there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfExists {
    /// Replaces it. The new file is not synced, so this is fast enough for a whole source tree.
    Replace,
    /// Keeps it, and its time stamp. A new file is synced, since nothing would ever repair it.
    Keep,
}

/// Atomically writes a file in fclab's cache, and creates its folder. The umask applies to `mode`.
pub fn write_cached(path: &Path, bytes: &[u8], mode: u32, if_exists: IfExists) -> io::Result<()> {
    let mut draft = Draft::cached(path, mode)?;
    draft.file.write_all(bytes)?;
    if if_exists == IfExists::Replace {
        return draft.publish(path).map(drop);
    }
    draft.file.sync_data()?;
    match draft.into_named()?.1.persist_noclobber(path) {
        Err(_) if path.exists() => Ok(()),
        result => Ok(result?),
    }
}

/// The regular file that `path` leads to, which need not exist. A rename must replace that file,
/// not a link to it, nor a device, nor the file behind a descriptor that the caller holds.
fn resolve(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..LINKS_MAX {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return Ok(None) };
        if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::Error::from_raw_os_error(libc::EISDIR));
        }
        let folder = folder.canonicalize()?;
        if statfs(&folder)?.f_type == PROC_SUPER_MAGIC {
            return Ok(None);
        }
        path = folder.join(name);
        match path.symlink_metadata() {
            Ok(it) if it.is_symlink() => {
                // The kernel decides whether this user may follow it, as in a sticky folder.
                path.try_exists()?;
                path = folder.join(fs::read_link(&path)?);
            }
            Ok(it) => return Ok(it.is_file().then_some(path)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Some(path)),
            Err(error) => return Err(error),
        }
    }
    Err(io::Error::from_raw_os_error(libc::ELOOP))
}
