// SPDX-License-Identifier: MIT OR Apache-2.0

//! The programs that virtines run.

mod elf;
mod library;
mod objects;
mod own;
mod plugin;

use std::fs::{File, OpenOptions};
use std::os::fd::FromRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

pub(crate) use elf::Elf;
pub(crate) use objects::{Object, thread_pointer};
pub use plugin::keep_loaded;
pub(crate) use plugin::{Plugin, loader_function};

use crate::address::PROGRAM;

const MAX_FILE_SIZE: u64 = 2 << 30;

/// Why an image cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ImageError {
    #[error("cannot read {0:?}: {1}")]
    Read(PathBuf, io::Error),
    #[error("the image is not an ELF file; give a linked program")]
    NotElf,
    #[error("the image is {0}; give a program for x86-64 Linux")]
    Foreign(&'static str),
    #[error("the image is cut off in {0}; copy or build it again")]
    CutOff(&'static str),
    #[error("the image is damaged: {0}; build it again")]
    Damaged(&'static str),
    #[error("the image's segments must lie from {:#x} to {:#x}", PROGRAM.start, PROGRAM.end)]
    OutOfRange,
    #[error("the image has no `main`; give an unstripped program, or link with -static -nostdlib")]
    NoMain,
    #[error("the image has no function {0:?}; check that it is neither inlined nor stripped")]
    NoFunction(String),
    #[error(
        "the function is not in the pool's image; for a library from `dlopen`, use `Image::own_with`"
    )]
    NotLinked,
    #[error("the library {0:?} does not load in a virtine: {1:?}")]
    NotLoaded(PathBuf, String),
    #[error("/proc/self/exe is not the running program; start it directly, not through ld.so")]
    NotRunning,
    #[error("the library {0:?} has been written to since it was loaded; restart the program")]
    Rewritten(PathBuf),
    #[error("the library {0:?} is no longer the file that was loaded; restart the program")]
    Replaced(PathBuf),
}

/// A function of an [`Image`]. It is valid only for pools of that image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function {
    /// 0 for the program, else which of the image's objects.
    pub(crate) object: usize,
    /// As linked.
    pub(crate) address: u64,
}

/// An x86-64 ELF program, static or dynamic.
///
/// A program with `main` runs up to there before its snapshot is taken. One without must be
/// freestanding, and is only loaded.
pub struct Image {
    pub(crate) bytes: Contents,
    pub(crate) elf: Elf,
    pub(crate) main: Option<Main>,
    /// For the running program, itself and its libraries.
    pub(crate) objects: Vec<Object>,
    /// The objects that a virtine must have, even if the host has them from `dlopen`: the one with
    /// this crate, and one more.
    pub(crate) wanted: Option<[usize; 2]>,
    /// How many objects the host had unloaded before it listed `objects`.
    pub(crate) unloads: u64,
}

/// The bytes of a file.
pub(crate) type Contents = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// How to find `main`.
#[derive(Clone, Copy)]
pub(crate) enum Main {
    /// As linked.
    At(u64),
    /// It is the first argument of `__libc_start_main`. A library cannot count on its symbol.
    ArgumentOf(Function),
}

impl Image {
    /// Reads a program of up to 2 GiB.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, ImageError> {
        let read = |mut file: File| {
            if file.metadata()?.len() > MAX_FILE_SIZE {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            let mut bytes = Vec::new();
            io::Read::read_to_end(&mut file, &mut bytes).map(|_| bytes)
        };
        let path = path.as_ref();
        let bytes = open_regular(path).and_then(read);
        Self::from_bytes(bytes.map_err(|error| ImageError::Read(path.into(), error))?)
    }

    /// Takes the contents of a program's file.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, ImageError> {
        let elf = Elf::parse(&bytes)?;
        let main = elf.symbol(&bytes, "main")?.map(Main::At);
        if main.is_none() && elf.dynamic {
            return Err(ImageError::NoMain);
        }
        Ok(Self {
            bytes: Arc::new(bytes),
            elf,
            main,
            objects: Vec::new(),
            wanted: None,
            unloads: 0,
        })
    }

    /// Finds a function in the program's symbol table.
    pub fn function(&self, name: &str) -> Result<Function, ImageError> {
        let address = self.elf.symbol((*self.bytes).as_ref(), name)?;
        let address = address.ok_or_else(|| ImageError::NoFunction(name.into()))?;
        Ok(Function { object: 0, address })
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Image").field("loader", &self.elf.loader).finish_non_exhaustive()
    }
}

/// Never opens a device, or waits for a FIFO.
pub(crate) fn open_regular(path: &Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

/// A new file that has no name.
pub(crate) fn memory_file() -> io::Result<File> {
    // SAFETY: the name is a C string, and the descriptor is new.
    unsafe {
        match libc::memfd_create(c"virtine".as_ptr(), libc::MFD_CLOEXEC) {
            ..0 => Err(io::Error::last_os_error()),
            descriptor => Ok(File::from_raw_fd(descriptor)),
        }
    }
}
