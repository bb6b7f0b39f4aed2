// SPDX-License-Identifier: MIT OR Apache-2.0

//! The running program as an image.

use std::ffi::c_int;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use memmap2::Mmap;

use super::{Elf, Function, Image, ImageError, Main, Object, objects};

const EXECUTABLE: &str = "/proc/self/exe";

unsafe extern "C" {
    /// Only its address is used.
    fn __libc_start_main() -> c_int;
}

impl Image {
    /// The running program and the libraries that it loaded at start-up. If this crate is part of
    /// a library that `dlopen` has loaded, the image has that library too.
    pub fn own() -> Result<Self, ImageError> {
        Self::own_with(Self::own as *const ())
    }

    /// The same, and the library that has the function at `pointer`, even if `dlopen` has loaded it.
    pub fn own_with(pointer: *const ()) -> Result<Self, ImageError> {
        // SAFETY: Linux lets nobody write to the file of a running program.
        let bytes = File::open(EXECUTABLE).and_then(|file| unsafe { Mmap::map(&file) });
        let bytes = bytes.map_err(|error| ImageError::Read(EXECUTABLE.into(), error))?;
        let elf = Elf::parse(&bytes)?;
        let (unloads, objects) = (objects::unloads(), objects::all());
        if objects.first().is_none_or(|program| program.headers != bytes[elf.headers.clone()]) {
            return Err(ImageError::NotRunning);
        }
        let mut image =
            Self { bytes: Arc::new(bytes), elf, main: None, objects, wanted: None, unloads };
        image.main = Some(Main::ArgumentOf(image.function_at(__libc_start_main as *const ())?));
        let this_crate = image.function_at(Self::own as *const ())?;
        image.wanted = Some([this_crate.object, image.function_at(pointer)?.object]);
        Ok(image)
    }

    /// For [`Image::own`], the copy of the function that the host has at `pointer`. It may be in
    /// the program or in any library of the image. It needs no symbol.
    pub fn function_at(&self, pointer: *const ()) -> Result<Function, ImageError> {
        let in_object = |(object, loaded): (usize, &Object)| {
            loaded.code_address(pointer).map(|address| Function { object, address })
        };
        self.objects.iter().enumerate().find_map(in_object).ok_or(ImageError::NotLinked)
    }

    /// The objects between the program and the loader. The host has loaded them at start-up, those
    /// of `LD_PRELOAD` first, and their order decides which definition of a symbol counts.
    pub(crate) fn preloaded(&self) -> Range<usize> {
        let is_loader = |object: &Object| self.elf.loader.as_ref() == Some(&object.path);
        1..self.objects.iter().position(is_loader).unwrap_or(1)
    }
}
