// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which file a snapshot has at which addresses.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::Image;
use crate::image::{Contents, Object, open_regular};

/// The program or a library.
pub struct Module {
    pub name: String,
    /// From its first page.
    pub range: Range<u64>,
    source: Source,
}

enum Source {
    Program(Contents),
    Loaded(Object),
    Foreign(PathBuf),
}

impl Module {
    pub fn program(image: &Image, range: Range<u64>) -> Self {
        Self { name: "program".into(), range, source: Source::Program(image.bytes.clone()) }
    }

    /// The library that start-up has opened as `path`, which may be an `object` of the host's.
    pub fn library(path: &Path, object: Option<&Object>, range: Range<u64>) -> Self {
        let name = object.map_or(path, |object| &object.path).file_name().unwrap_or_default();
        let source = object.cloned().map_or_else(|| Source::Foreign(path.into()), Source::Loaded);
        Self { name: name.to_string_lossy().into(), range, source }
    }

    pub fn read(&self) -> Option<Contents> {
        let mut file: File = match &self.source {
            Source::Program(bytes) => return Some(bytes.clone()),
            Source::Loaded(object) => object.open().ok()?,
            Source::Foreign(path) => open_regular(path).ok()?,
        };
        let mut bytes = Vec::new();
        std::io::Seek::rewind(&mut file).and_then(|()| file.read_to_end(&mut bytes)).ok()?;
        Some(Arc::new(bytes))
    }
}
