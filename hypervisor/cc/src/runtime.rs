// SPDX-License-Identifier: MIT OR Apache-2.0

//! The runtime's archive and header, which the compiler needs as files.

use std::path::{Path, PathBuf};

use fclab_util::output::{IfExists, write_cached};

use crate::Error;

pub const ARCHIVE: &str = "libvirtine.a";
pub const INCLUDE: &str = "include";
const FILES: [(&str, &[u8]); 2] = [
    ("include/virtine.h", include_bytes!("../../virtine/c/virtine.h")),
    (ARCHIVE, include_bytes!(concat!(env!("OUT_DIR"), "/libvirtine.a"))),
];

/// The folder that has them. Each file appears whole, so parallel compilers need no lock.
pub fn unpack(cache: &Path) -> Result<PathBuf, Error> {
    let folder = cache.join("cc").join(env!("RUNTIME_KEY"));
    for (name, bytes) in FILES.iter().filter(|(name, _)| !folder.join(name).exists()) {
        // Replacing a header would make it newer than objects that were just built from it.
        write_cached(&folder.join(name), bytes, 0o644, IfExists::Keep)
            .map_err(|cause| Error::Cache(folder.clone(), cause))?;
    }
    Ok(folder)
}
