// SPDX-License-Identifier: MIT OR Apache-2.0

//! The files that start-up may read: shared libraries and the loader's index of them.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::image::{Elf, open_regular};
use crate::{Image, ImageError};

const LOADER_CACHE: &str = "/etc/ld.so.cache";

pub struct Library {
    pub file: File,
    /// As it was opened.
    pub path: PathBuf,
    pub position: u64,
    /// Which of the image's objects it is.
    pub object: Option<usize>,
}

/// The name under which a virtine preloads one of the image's objects. Unlike the host's, it is
/// unique, and has no space or colon.
pub fn alias(object: usize) -> String {
    format!("/library/{object}")
}

impl Library {
    /// The running program gets the libraries that it runs with, wherever the loader looks for
    /// them, and no others. So `LD_LIBRARY_PATH` and `$ORIGIN` hold without being passed on.
    pub fn open(image: &Image, path: &Path) -> Result<Option<Self>, ImageError> {
        if image.objects.is_empty() {
            return Ok(Self::open_foreign(path));
        }
        let libraries = || image.objects.iter().enumerate().skip(1);
        let found = libraries()
            .find(|(object, loaded)| path == loaded.path || path == Path::new(&alias(*object)))
            .or_else(|| {
                libraries().find(|(_, loaded)| loaded.path.file_name() == path.file_name())
            });
        let Some((object, loaded)) = found else { return Ok(None) };
        Ok(Some(Self {
            file: loaded.open()?,
            path: path.into(),
            position: 0,
            object: Some(object),
        }))
    }

    fn open_foreign(path: &Path) -> Option<Self> {
        let library =
            Self { file: open_regular(path).ok()?, path: path.into(), position: 0, object: None };
        let mut header = [0; 64];
        library.read_at(&mut header, 0).ok()?;
        (path == Path::new(LOADER_CACHE) || Elf::is_library(&header)).then_some(library)
    }

    /// The device and inode, by which the loader knows a library again, and the size.
    pub fn describe(&self) -> io::Result<[u64; 3]> {
        let file = self.file.metadata()?;
        Ok(match self.object {
            Some(object) => [0, object as u64, file.len()],
            None => [file.dev(), file.ino(), file.len()],
        })
    }

    /// Stops short only at the end of the file.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut done = 0;
        while done < buffer.len() {
            match self.file.read_at(&mut buffer[done..], offset.saturating_add(done as u64)) {
                Ok(0) => break,
                Ok(count) => done += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(done)
    }
}
