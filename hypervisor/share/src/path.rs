// SPDX-License-Identifier: MIT OR Apache-2.0
//! Paths that are safe to walk, a name at a time.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::io::{Errno, Result};

use crate::limits::{MAX_DEPTH, MAX_NAME};

/// An absolute path whose names are any bytes, but nothing that leads out of a directory.
pub(crate) fn checked(bytes: &[u8]) -> Result<&Path> {
    let names = bytes.strip_prefix(b"/").ok_or(Errno::INVAL)?;
    for (depth, name) in names.split(|&byte| byte == b'/').enumerate().filter(|_| bytes != b"/") {
        if matches!(name, b"" | b"." | b"..") || name.contains(&0) {
            return Err(Errno::INVAL);
        } else if name.len() > MAX_NAME || depth == MAX_DEPTH {
            return Err(Errno::NAMETOOLONG);
        }
    }
    Ok(OsStr::from_bytes(bytes).as_ref())
}

/// A name that may be an entry of a directory.
pub(crate) fn checked_name(bytes: &[u8]) -> Result<&OsStr> {
    let is_plain = !matches!(bytes, b"" | b"." | b"..") && !bytes.contains(&b'/');
    if is_plain { Ok(OsStr::from_bytes(bytes)) } else { Err(Errno::INVAL) }
}

/// The directory and the last name of any path but the root.
pub(crate) fn split(path: &Path) -> Result<(&Path, &OsStr)> {
    path.parent().zip(path.file_name()).ok_or(Errno::BUSY)
}

pub(crate) fn bytes(path: impl AsRef<OsStr>) -> fclab_protocol::files::HostPath {
    path.as_ref().as_bytes().to_vec().into()
}
