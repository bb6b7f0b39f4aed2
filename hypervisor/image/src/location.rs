// SPDX-License-Identifier: MIT OR Apache-2.0
//! Where the cache lives, and the folders in it that several modules use.

use std::ffi::OsString;
use std::fs::DirBuilder;
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{self, Path, PathBuf};

use rustix::fs::{Access, access};
use rustix::process::geteuid;

use crate::Error;
use crate::error::Context;

/// The work trees of the bundled kernel, and those of users' own kernels.
pub(crate) const KERNEL_TREES: &str = "work/kernels";
pub(crate) const RUST_TREES: &str = "work/rust";
pub(crate) const CUSTOM_TREES: &str = "work/trees";
pub(crate) const MODULE_INDEXES: &str = "modprobe";
pub(crate) const SNAPSHOTS: &str = "snapshots";

/// Picks the cache folder, given a way to read environment variables.
pub(crate) fn locate(env: impl Fn(&str) -> Option<OsString>) -> Result<PathBuf, Error> {
    let path = |name| env(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let absolute = |name| path(name).filter(|path| path.is_absolute());

    if let Some(named) = path("FCLAB_CACHE") {
        return path::absolute(&named).context("find", &named);
    }
    if let Some(caches) = absolute("XDG_CACHE_HOME") {
        return Ok(caches.join("fclab"));
    }
    if let Some(home) = absolute("HOME") {
        let cache = home.join(".cache/fclab");
        // Containers give an arbitrary user a HOME such as / or /nonexistent.
        if cache.is_dir() || access(&home, Access::WRITE_OK).is_ok() {
            return Ok(cache);
        }
    }
    private_folder(&absolute("TMPDIR").unwrap_or_else(|| "/tmp".into()))
}

/// The name is predictable and the cache holds programs that get run, so a folder that someone
/// else made or can write is refused.
fn private_folder(parent: &Path) -> Result<PathBuf, Error> {
    let user = geteuid().as_raw();
    let dir = parent.join(format!("fclab-{user}"));
    if dir.symlink_metadata().is_err()
        && let Err(cause) = DirBuilder::new().mode(0o700).create(&dir)
        && cause.kind() != ErrorKind::AlreadyExists
    {
        return Err(cause).context("create", &dir);
    }
    let metadata = dir.symlink_metadata().context("read", &dir)?;
    if metadata.is_dir() && metadata.uid() == user && metadata.mode() & 0o022 == 0 {
        Ok(dir)
    } else {
        Err(Error::UnsafeCache(dir))
    }
}

/// The real path of `dir`, if make and the shell can take it unquoted, as Kbuild passes it.
/// A link is no way round: Kbuild resolves links.
pub(crate) fn buildable(dir: &Path) -> Result<PathBuf, Error> {
    let path = dir.canonicalize().context("find", dir)?;
    match unbuildable(&path) {
        Some(character) => Err(Error::UnbuildablePath { path, character }),
        None => Ok(path),
    }
}

/// The first character of `path` that make or the shell would not take as it is.
pub(crate) fn unbuildable(path: &Path) -> Option<char> {
    path.to_string_lossy().chars().find(|&c| !c.is_alphanumeric() && !"/._-+@".contains(c))
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn locate_with(vars: &[(&str, &Path)]) -> Result<PathBuf, Error> {
        locate(|name| vars.iter().find(|var| var.0 == name).map(|var| var.1.into()))
    }

    #[test]
    fn variables_are_tried_in_order() {
        let temp = tempfile::tempdir().unwrap();
        let vars = [
            ("FCLAB_CACHE", Path::new("/named")),
            ("XDG_CACHE_HOME", Path::new("/caches")),
            ("HOME", temp.path()),
        ];
        assert_eq!(locate_with(&vars).unwrap(), Path::new("/named"));
        assert_eq!(locate_with(&vars[1..]).unwrap(), Path::new("/caches/fclab"));
        assert_eq!(locate_with(&vars[2..]).unwrap(), temp.path().join(".cache/fclab"));
    }

    #[test]
    fn unusable_values_lead_to_a_private_folder() {
        let temp = tempfile::tempdir().unwrap();
        let dir = locate_with(&[
            ("FCLAB_CACHE", Path::new("")),
            ("XDG_CACHE_HOME", Path::new("relative")),
            ("HOME", &temp.path().join("missing")),
            ("TMPDIR", temp.path()),
        ])
        .unwrap();
        assert_eq!(dir.parent(), Some(temp.path()));
        assert_eq!(dir.metadata().unwrap().mode() & 0o777, 0o700);
    }

    #[test]
    fn a_shared_or_linked_temporary_folder_is_refused() {
        let temp = tempfile::tempdir().unwrap();
        let dir = private_folder(temp.path()).unwrap();
        fs::set_permissions(&dir, Permissions::from_mode(0o777)).unwrap();
        assert!(matches!(private_folder(temp.path()), Err(Error::UnsafeCache(_))));
        fs::remove_dir(&dir).unwrap();
        symlink(temp.path(), &dir).unwrap();
        assert!(matches!(private_folder(temp.path()), Err(Error::UnsafeCache(_))));
    }
}
