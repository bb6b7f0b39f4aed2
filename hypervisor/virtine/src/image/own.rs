// SPDX-License-Identifier: MIT OR Apache-2.0

//! The running program as an image.

use std::arch::asm;
use std::fs::File;
use std::ops::Range;

use memmap2::Mmap;

use super::{Elf, Function, Image, ImageError, Object, objects};

const EXECUTABLE: &str = "/proc/self/exe";

impl Image {
    /// The running program and its libraries, as they were loaded.
    pub fn own() -> Result<Self, ImageError> {
        // SAFETY: Linux lets nobody write to the file of a running program.
        let bytes = File::open(EXECUTABLE).and_then(|file| unsafe { Mmap::map(&file) });
        let bytes = bytes.map_err(|error| ImageError::Read(EXECUTABLE.into(), error))?;
        let elf = Elf::parse(&bytes)?;
        let objects = objects::all();
        if objects.first().is_none_or(|program| program.headers != bytes[elf.headers.clone()]) {
            return Err(ImageError::NotRunning);
        }
        let mut image = Self { bytes: Box::new(bytes), elf, main: None, objects };
        match image.function_at(main_address())? {
            Function { object: 0, address } => image.main = Some(address),
            _ => return Err(ImageError::NoMain),
        }
        Ok(image)
    }

    /// For [`Image::own`], the copy of the function that the host has at `pointer`. It may be in
    /// the program or in a library that the program loads at start-up. It needs no symbol.
    pub fn function_at(&self, pointer: *const ()) -> Result<Function, ImageError> {
        let in_object = |(object, loaded): (usize, &Object)| {
            let address = (pointer.addr() as u64).wrapping_sub(loaded.bias);
            let mut code = loaded.segments.iter().filter(|it| it.p_flags & libc::PF_X != 0);
            let found = code.any(|it| (it.p_vaddr..it.p_vaddr + it.p_memsz).contains(&address));
            found.then_some(Function { object, address })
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

/// In assembly, because a declaration of `main` would clash with the one that rustc generates.
fn main_address() -> *const () {
    let address;
    // SAFETY: this only reads an entry of the global offset table.
    unsafe { asm!("mov {}, [rip + main@GOTPCREL]", out(reg) address, options(nostack, readonly)) };
    address
}
