// SPDX-License-Identifier: MIT OR Apache-2.0

//! Packs this very program, with the libraries that it runs on, as a guest's init.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_int, c_void};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use cpio::newc::Builder;
use fclab_vmm::loadable_part;

const DIRECTORY: u32 = libc::S_IFDIR | 0o755;
const PROGRAM: u32 = libc::S_IFREG | 0o755;
const SYMLINK: u32 = libc::S_IFLNK | 0o777;

/// An uncompressed cpio archive. Unpacking one is faster than inflating it under emulation.
#[derive(Clone, Default)]
pub struct Initramfs {
    bytes: Vec<u8>,
    paths: BTreeSet<PathBuf>,
}

impl Initramfs {
    /// An archive in which this program can start under each of `names`.
    pub fn with_self(names: &[&str]) -> io::Result<Self> {
        let mut archive = Self::default();
        archive.add_file("/fclab", &loadable_part(&File::open("/proc/self/exe")?)?)?;
        for name in names {
            archive.add(Path::new(name), SYMLINK, b"fclab")?;
        }
        // The guest has no ld.so.cache and no LD_LIBRARY_PATH, but its loader is sure to search
        // the folder of its own C library.
        let libraries = loaded_libraries();
        let is_libc = |path: &&PathBuf| path.file_name().is_some_and(|name| name == "libc.so.6");
        let searched = libraries.iter().find(is_libc).and_then(|libc| libc.parent());
        for library in &libraries {
            archive.add(library, PROGRAM, &fs::read(library)?)?;
            if let (Some(folder), Some(name)) = (searched, library.file_name()) {
                archive.add(&folder.join(name), SYMLINK, library.as_os_str().as_encoded_bytes())?;
            }
        }
        Ok(archive)
    }

    pub fn add_file(&mut self, path: &str, contents: &[u8]) -> io::Result<()> {
        self.add(Path::new(path), PROGRAM, contents)
    }

    /// Adds an entry and its parents, unless it is there.
    fn add(&mut self, path: &Path, mode: u32, contents: &[u8]) -> io::Result<()> {
        let Some(parent) = path.parent() else { return Ok(()) };
        self.add(parent, DIRECTORY, &[])?;
        if path.components().next_back() == Some(Component::ParentDir)
            || !self.paths.insert(path.into())
        {
            return Ok(());
        }
        let name =
            path.to_str().ok_or_else(|| io::Error::other(format!("{path:?} is not UTF-8")))?;
        let size = u32::try_from(contents.len()).map_err(io::Error::other)?;
        let mut entry = Builder::new(name).mode(mode).write(&mut self.bytes, size);
        entry.write_all(contents)?;
        entry.finish().map(drop)
    }

    pub fn finish(self) -> io::Result<Vec<u8>> {
        cpio::newc::trailer(self.bytes)
    }
}

/// The dynamic loader and each library, by the path that it was loaded from.
fn loaded_libraries() -> Vec<PathBuf> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, list: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record with a terminated name, and `list` is the vector
        // below, which nothing else uses during the walk.
        let (name, list) =
            unsafe { (CStr::from_ptr((*info).dlpi_name), &mut *list.cast::<Vec<PathBuf>>()) };
        // The program itself and the vDSO have no path.
        list.extend(name.to_str().ok().map(PathBuf::from).filter(|path| path.is_absolute()));
        0
    }
    let mut list = Vec::<PathBuf>::new();
    // SAFETY: `note` has the callback's signature, and the pointer outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut list).cast()) };
    list
}
