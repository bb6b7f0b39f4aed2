// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds the file that a library was loaded from, whatever has become of its path since.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{self, PathBuf};
use std::sync::OnceLock;
use std::{ptr, slice};

use super::objects::{self, Object};
use super::{Elf, ImageError, memory_file, open_regular};
use crate::address::{PAGE, index};
use crate::is_inside;

/// A library's file as it was when this crate was loaded.
struct Stamp {
    bias: u64,
    /// Whether the program had it from the start, so that no other can have taken its place.
    is_permanent: bool,
    /// Absolute, since the program may change its working directory.
    path: PathBuf,
    file: Metadata,
}

/// With the number of objects that had been unloaded by then.
static STAMPS: OnceLock<(Vec<Stamp>, u64)> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = take_stamps;

extern "C" fn take_stamps() {
    if is_inside() {
        return;
    }
    let all = objects::all();
    // SAFETY: it only reads the auxiliary vector.
    let loader = unsafe { libc::getauxval(libc::AT_BASE) };
    let last_permanent = all.iter().position(|object| object.bias == loader);
    let stamp = |(place, library): (usize, &Object)| {
        let path = path::absolute(&library.path).ok()?;
        let (bias, is_permanent) = (library.bias, Some(place) <= last_permanent);
        Some(Stamp { bias, is_permanent, file: path.metadata().ok()?, path })
    };
    STAMPS.get_or_init(|| {
        (all.iter().enumerate().skip(1).filter_map(stamp).collect(), objects::unloads())
    });
}

impl Object {
    /// The library's contents, as the host has loaded them.
    pub fn open(&self) -> Result<File, ImageError> {
        if let Some((stamps, unloads)) = STAMPS.get()
            && let Some(stamp) = stamps.iter().find(|it| it.bias == self.bias)
            && (stamp.is_permanent || *unloads == objects::unloads())
            && let Ok(file) = open_regular(&stamp.path)
            && let Ok(now) = file.metadata()
            && (now.dev(), now.ino()) == (stamp.file.dev(), stamp.file.ino())
        {
            if (now.len(), now.modified().ok()) != (stamp.file.len(), stamp.file.modified().ok()) {
                return Err(ImageError::Rewritten(self.path.clone()));
            }
            // The stamp was taken a moment after the loader opened the file.
            let mut head = vec![0; self.head.len()];
            if file.read_exact_at(&mut head, 0).is_ok() && head == self.head {
                return Ok(file);
            }
        }
        let mut copy = Err(io::ErrorKind::NotFound.into());
        objects::for_each(|loaded| {
            if (loaded.bias, &loaded.path) == (self.bias, &self.path) {
                // SAFETY: nothing is unloaded during `for_each`.
                copy = unsafe { loaded.copy_file().or_else(|_| loaded.open_if_same()) };
            }
        });
        copy.map_err(|_| ImageError::Replaced(self.path.clone()))
    }

    /// The file at its path, if that has the same code and constants.
    ///
    /// # Safety
    ///
    /// The object must stay loaded meanwhile.
    unsafe fn open_if_same(&self) -> io::Result<File> {
        let file = open_regular(&self.path)?;
        for segment in self.segments.iter().filter(|it| it.p_flags & !libc::PF_X == libc::PF_R) {
            let mut stored = vec![0; index(segment.p_filesz)];
            file.read_exact_at(&mut stored, segment.p_offset)?;
            let start =
                ptr::with_exposed_provenance(index(self.bias.wrapping_add(segment.p_vaddr)));
            // SAFETY: the segment is loaded, readable and at least this long.
            if stored != unsafe { slice::from_raw_parts::<u8>(start, stored.len()) } {
                return Err(io::ErrorKind::InvalidData.into());
            }
        }
        Ok(file)
    }

    /// Reads the file through the mapping of its first page, which outlasts the file's name. That
    /// takes Linux 5.13.
    ///
    /// # Safety
    ///
    /// The object must stay loaded meanwhile.
    unsafe fn copy_file(&self) -> io::Result<File> {
        let sections_end = Elf::sections_end(&self.head).ok_or(io::ErrorKind::Unsupported)?;
        let ends = self.segments.iter().map(|segment| segment.p_offset + segment.p_filesz);
        let (size, page) = (index(ends.fold(sections_end, u64::max)), index(PAGE));
        let first = ptr::with_exposed_provenance_mut(index(self.bias.wrapping_add(self.start())));
        let mut file = memory_file()?;
        // SAFETY: an object with a head has a first page that nobody writes to or runs. The first
        // call leaves that page mapped, and it reads the same from the file again. The second grows
        // only the new mapping. Only `write` reads that, and fails beyond the file's end.
        unsafe {
            let keep = libc::MREMAP_MAYMOVE | libc::MREMAP_DONTUNMAP;
            let alias = libc::mremap(first, page, page, keep, ptr::null_mut::<libc::c_void>());
            if alias == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            let whole = libc::mremap(alias, page, size, libc::MREMAP_MAYMOVE);
            if whole == libc::MAP_FAILED {
                libc::munmap(alias, page);
                return Err(io::ErrorKind::OutOfMemory.into());
            }
            let written = file.write_all(slice::from_raw_parts(whole.cast(), size));
            libc::munmap(whole, size);
            written.map(|()| file)
        }
    }
}
