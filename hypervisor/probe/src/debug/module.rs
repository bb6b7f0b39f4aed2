// SPDX-License-Identifier: MIT OR Apache-2.0

//! A module's file, and the blobs that `scripts/Makefile.fastcall` embeds in it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};

use super::elf::{Elf, Storage};
use crate::bytes::text;
use crate::{Error, Result, SourceLine};

const BLOB_PREFIX: &str = ".debug_fastcall.";

/// An unstripped `.ko` file. Its fields and those of [`Blob`], in order, are part of the core format.
#[derive(Serialize, Deserialize)]
pub struct ModuleFile {
    /// Where it is.
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// What the kernel calls the module.
    pub name: String,
    /// The loaded sections, at the addresses that `elf` makes up for them.
    pub(crate) sections: Vec<(String, u64)>,
    pub(crate) elf: Elf,
    /// The fastcall code that it holds.
    pub blobs: Vec<Blob>,
}

fn lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

/// The code of some fastcalls: an ELF file of its own, linked at address 0.
///
/// Each registered fastcall has a copy of a whole blob at its own address. So
/// a debugger needs [`Blob::elf`] as a file, and that address as the offset.
#[derive(Serialize, Deserialize)]
pub struct Blob {
    /// The `.ko` file that holds it. Only gdb needs this, and in a core a copy for each blob would
    /// multiply the path.
    #[serde(skip)]
    pub module: PathBuf,
    /// The section of that file.
    pub section: String,
    /// What gets copied to fastcall space.
    pub(crate) image: Vec<u8>,
    /// How much of that is instructions. Constants follow.
    pub(crate) code_size: u64,
    pub(crate) file: Elf,
}

impl ModuleFile {
    /// Maps the file, and finds its blobs.
    pub fn open(path: &Path) -> Result<Self> {
        let elf = Elf::open(path)?;
        let name = elf.section(".modinfo").and_then(|info| {
            info.split(|byte| *byte == 0).find_map(|line| line.strip_prefix(b"name=").map(text))
        });
        let name = name.ok_or_else(|| Error::unreadable(path, "it is not a kernel module"))?;
        let (mut blobs, mut sections) = (Vec::new(), Vec::new());
        for (section, address) in elf.sections() {
            match address {
                Some(address) => sections.push((section, address)),
                None if section.starts_with(BLOB_PREFIX) => {
                    blobs.extend(Blob::new(path, &elf, section));
                }
                None => {}
            }
        }
        Ok(Self { path: path.into(), name, blobs, elf, sections })
    }
}

impl Blob {
    fn new(path: &Path, module: &Elf, section: String) -> Option<Self> {
        /// A damaged file could claim any address, and the image is padded up to it.
        const SIZE_LIMIT: u64 = 16 << 20;

        let file = Elf::new(Storage::Owned(module.section(&section)?.into())).ok()?;
        let mut image = Vec::new();
        for (name, address) in file.sections() {
            if let Some(address) = address.filter(|address| *address < SIZE_LIMIT) {
                image.resize(usize::try_from(address).ok()?, 0);
                image.extend_from_slice(&file.section(&name)?);
            }
        }
        let code_size = file.section(".text")?.len() as u64;
        Some(Self { module: path.into(), section, image, code_size, file })
    }

    /// The whole ELF file, with its symbols and DWARF.
    pub fn elf(&self) -> &[u8] {
        self.file.bytes()
    }

    /// The same without a copy. A blob from a core has no file.
    pub fn shared_elf(&self) -> Option<Arc<[u8]>> {
        self.file.shared_bytes().filter(|bytes| !bytes.is_empty())
    }

    /// The name and offset of each of its symbols, static ones included.
    pub fn symbols(&self) -> impl Iterator<Item = (&str, u64)> {
        self.file.symbols.iter().map(|symbol| (symbol.name.as_str(), symbol.address))
    }

    /// The source of the instruction at `offset`.
    pub fn line(&self, offset: u64) -> Option<SourceLine> {
        self.file.line(offset)
    }
}
