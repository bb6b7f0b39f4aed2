// SPDX-License-Identifier: MIT OR Apache-2.0
//! File operations that a kill cannot leave half done, with errors that name the path.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;
use walkdir::DirEntry;

use crate::Error;
use crate::error::Context;
use crate::sources::Contents;

pub(crate) fn create_dir(path: &Path) -> Result<(), Error> {
    fs::create_dir_all(path).context("create", path)
}

/// Leaves an empty folder at `path`.
pub(crate) fn fresh_dir(path: &Path) -> Result<(), Error> {
    remove(path)?;
    create_dir(path)
}

/// Refuses a path at which a user's files could be overwritten.
pub(crate) fn require_vacant(path: &Path) -> Result<(), Error> {
    let is_empty = path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    if is_empty || path.symlink_metadata().is_err() {
        return Ok(());
    }
    Err(Error::Occupied(path.to_owned()))
}

/// Removes whatever is at `path`, if anything.
pub(crate) fn remove(path: &Path) -> Result<(), Error> {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(cause) if is_absent(&cause) => Ok(()),
        Err(cause) => Err(cause),
    }
    .context("remove", path)
}

pub(crate) fn rename(from: &Path, to: &Path) -> Result<(), Error> {
    fs::rename(from, to).context("rename", from)
}

pub(crate) fn copy(from: &Path, to: &Path) -> Result<(), Error> {
    fs::copy(from, to).map(drop).context("copy", from)
}

pub(crate) fn read_text(path: &Path) -> Result<String, Error> {
    fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).context("read", path)
}

/// The file at `path`, or `None` if there is none.
pub(crate) fn read(path: &Path) -> Result<Option<Contents>, Error> {
    match fs::read(path) {
        Ok(bytes) => {
            let executable = path.metadata().context("read", path)?.mode() & 0o100 != 0;
            Ok(Some(Contents { bytes: bytes.into(), executable }))
        }
        Err(cause) if is_absent(&cause) || cause.kind() == ErrorKind::IsADirectory => Ok(None),
        Err(cause) => Err(cause).context("read", path),
    }
}

/// Makes `path` hold `wanted`, or nothing. A file that is already right keeps its time stamp,
/// which is what spares make the work.
pub(crate) fn update(path: &Path, wanted: Option<&Contents>) -> Result<(), Error> {
    if read(path)?.as_ref() == wanted {
        return Ok(());
    }
    let Some(wanted) = wanted else { return remove(path) };
    if let Some(parent) = path.parent() {
        create_dir(parent)?;
    }
    let mut partial = path.as_os_str().to_owned();
    partial.push("~");
    let partial = Path::new(&partial);
    let mode = if wanted.executable { 0o755 } else { 0o644 };
    fs::write(partial, &wanted.bytes).context("write", path)?;
    fs::set_permissions(partial, Permissions::from_mode(mode)).context("write", path)?;
    if path.is_dir() {
        remove(path)?;
    }
    rename(partial, path)
}

pub(crate) fn write(path: &Path, bytes: impl Into<Vec<u8>>) -> Result<(), Error> {
    update(path, Some(&Contents { bytes: bytes.into().into(), executable: false }))
}

/// Reads one of the cache's own records. A damaged one counts as absent.
pub(crate) fn load<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

pub(crate) fn save(path: &Path, record: &impl Serialize) -> Result<(), Error> {
    write(path, serde_json::to_vec_pretty(record).context("write", path)?)
}

/// What is directly in `dir`, sorted.
pub(crate) fn children(dir: &Path) -> Result<Vec<PathBuf>, Error> {
    let entries = fs::read_dir(dir).context("list", dir)?;
    let paths: io::Result<Vec<_>> = entries.map(|entry| Ok(entry?.path())).collect();
    let mut paths = paths.context("list", dir)?;
    paths.sort();
    Ok(paths)
}

/// The path of a walk's entry below the walk's root.
pub(crate) fn relative<'a>(entry: &'a DirEntry, root: &Path) -> &'a Path {
    entry.path().strip_prefix(root).unwrap_or(entry.path())
}

pub(crate) fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|metadata| metadata.modified()).ok()
}

pub(crate) fn is_older_than(path: &Path, age: Duration) -> bool {
    modified(path).is_none_or(|time| time.elapsed().is_ok_and(|elapsed| elapsed >= age))
}

pub(crate) fn touch(path: &Path) -> Result<(), Error> {
    let file = fs::File::options().append(true).create(true).open(path);
    file.and_then(|file| file.set_modified(SystemTime::now())).context("write", path)
}

fn is_absent(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}
