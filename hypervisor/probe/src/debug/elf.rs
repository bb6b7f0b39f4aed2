// SPDX-License-Identifier: MIT OR Apache-2.0

//! One ELF file: the kernel, a module or a blob.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fs::File;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use gimli::{Dwarf, EndianReader, LittleEndian};
use memmap2::Mmap;
use object::read::elf::{ElfFile64, ElfSection64};
use object::{
    Endianness, Object, ObjectKind, ObjectSection, ObjectSymbol, RelocationKind, RelocationTarget,
    SectionFlags, SectionIndex, SymbolKind,
};

use super::lines::LineTable;
use super::symbols::{Symbol, Symbols};
use crate::arch::arm64;
use crate::arch::core_file::ELF_MACHINE;
use crate::bytes::length;
use crate::{Error, Result, SourceLine};

/// Bytes that outlive any borrow of their file.
#[derive(Clone, Debug)]
pub enum Storage {
    Mapped(Arc<Mmap>),
    Owned(Arc<[u8]>),
}

impl Deref for Storage {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Owned(bytes) => bytes,
        }
    }
}

// SAFETY: both variants keep their bytes behind an `Arc`, where a move leaves them in place.
unsafe impl gimli::StableDeref for Storage {}
// SAFETY: a clone shares that `Arc`, and so has the same bytes at the same address.
unsafe impl gimli::CloneStableDeref for Storage {}

pub type Reader = EndianReader<LittleEndian, Storage>;
type Parsed<'a> = ElfFile64<'a, Endianness>;

/// A module's sections have no addresses until it is loaded. Here each gets 4 GiB to itself.
pub const SECTION_SPAN: u64 = 1 << 32;

pub struct Elf {
    storage: Storage,
    pub symbols: Symbols,
    pub build_id: Vec<u8>,
    lines: OnceCell<Option<Lines>>,
}

enum Lines {
    Dwarf(Box<addr2line::Context<Reader>>),
    Table(LineTable),
}

impl Elf {
    pub fn open(path: &Path) -> Result<Self> {
        let fail = |reason: String| Error::unreadable(path, reason);
        let file = open_regular(path)?;
        // SAFETY: the bytes must not change while they are mapped. The cache never rewrites an
        // image, and the linker and kbuild replace a file instead of writing into it.
        let map = unsafe { Mmap::map(&file) }.map_err(|error| fail(error.to_string()))?;
        Self::new(Storage::Mapped(Arc::new(map))).map_err(fail)
    }

    pub fn new(storage: Storage) -> Result<Self, String> {
        let file = Parsed::parse(&*storage)
            .map_err(|error| format!("it is not a whole 64-bit ELF file ({error})"))?;
        if ![ELF_MACHINE, arm64::ELF_MACHINE]
            .contains(&file.elf_header().e_machine.get(file.endian()))
        {
            return Err("it is not for x86-64 or arm64".into());
        }
        let symbols = file.symbols().filter_map(|symbol| {
            let base = base(&file, symbol.section_index()?)?;
            // On arm64, the last two mark where code and data begin.
            let name = symbol.name().ok().filter(|name| !["", "$x", "$d"].contains(name))?;
            (symbol.kind() != SymbolKind::Section).then(|| Symbol {
                name: name.into(),
                address: base.wrapping_add(symbol.address()),
                size: symbol.size(),
                global: symbol.is_global(),
            })
        });
        let symbols = Symbols::new(symbols.collect());
        let build_id = file.build_id().ok().flatten().unwrap_or_default().to_vec();
        Ok(Self { storage, symbols, build_id, lines: OnceCell::new() })
    }

    /// What a core knows of a file. It has no bytes and no sections.
    pub fn without_file(symbols: Symbols, build_id: Vec<u8>, lines: LineTable) -> Self {
        let lines = Some(Lines::Table(lines)).into();
        Self { storage: Storage::Owned(Arc::default()), symbols, build_id, lines }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.storage
    }

    /// `None` if they are mapped from a file.
    pub fn shared_bytes(&self) -> Option<Arc<[u8]>> {
        if let Storage::Owned(bytes) = &self.storage { Some(Arc::clone(bytes)) } else { None }
    }

    fn parsed(&self) -> Option<Parsed<'_>> {
        Parsed::parse(self.bytes()).ok()
    }

    /// The name of each section, with its address if it is loaded.
    pub fn sections(&self) -> Vec<(String, Option<u64>)> {
        let Some(file) = self.parsed() else { return Vec::new() };
        let describe = |section: ElfSection64<Endianness>| {
            let address = base(&file, section.index()).map(|base| match base {
                0 => section.address(),
                base => base,
            });
            Some((section.name().ok()?.to_owned(), address))
        };
        file.sections().filter_map(describe).collect()
    }

    pub fn section(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        self.parsed()?.section_by_name(name)?.uncompressed_data().ok()
    }

    pub fn dwarf(&self) -> Option<Dwarf<Reader>> {
        let file = self.parsed()?;
        file.section_by_name(".debug_info").filter(|section| section.file_range().is_some())?;
        let load = |id: gimli::SectionId| match file.section_by_name(id.name()) {
            Some(section) => self.debug_section(&file, &section).ok_or(()),
            None => Ok(Reader::new(Storage::Owned(Arc::default()), LittleEndian)),
        };
        Dwarf::load(load).ok()
    }

    fn debug_section(&self, file: &Parsed, section: &ElfSection64<Endianness>) -> Option<Reader> {
        let relocatable = file.kind() == ObjectKind::Relocatable;
        let mut bytes = match section.uncompressed_data().ok()? {
            Cow::Borrowed(bytes) if !relocatable && !bytes.is_empty() => {
                let start = length(section.file_range()?.0);
                let whole = Reader::new(self.storage.clone(), LittleEndian);
                return Some(whole.range(start..start.checked_add(bytes.len())?));
            }
            other => other.into_owned(),
        };
        for (offset, relocation) in section.relocations().filter(|_| relocatable) {
            if let RelocationTarget::Symbol(index) = relocation.target()
                && relocation.kind() == RelocationKind::Absolute
            {
                let symbol = file.symbol_by_index(index).ok()?;
                let base = symbol.section_index().and_then(|index| base(file, index));
                let value = base.unwrap_or(0).wrapping_add(symbol.address());
                let value = value.wrapping_add_signed(relocation.addend()).to_le_bytes();
                let value = value.get(..usize::from(relocation.size() / 8))?;
                bytes.get_mut(length(offset)..)?.get_mut(..value.len())?.copy_from_slice(value);
            }
        }
        Some(Reader::new(Storage::Owned(bytes.into()), LittleEndian))
    }

    fn lines(&self) -> Option<&Lines> {
        let read = || addr2line::Context::from_dwarf(self.dwarf()?).ok();
        self.lines.get_or_init(|| read().map(Box::new).map(Lines::Dwarf)).as_ref()
    }

    pub fn line(&self, address: u64) -> Option<SourceLine> {
        match self.lines()? {
            Lines::Table(table) => table.line(address),
            Lines::Dwarf(dwarf) => {
                let location = dwarf.find_location(address).ok()??;
                Some(SourceLine { file: location.file?.into(), line: location.line? })
            }
        }
    }

    pub fn line_table(&self) -> LineTable {
        match self.lines() {
            Some(Lines::Dwarf(dwarf)) => LineTable::of(dwarf),
            Some(Lines::Table(table)) => table.clone(),
            None => LineTable::default(),
        }
    }
}

/// What to add to the values of a section's symbols, if the section is loaded.
fn base(file: &Parsed, index: SectionIndex) -> Option<u64> {
    let SectionFlags::Elf { sh_flags } = file.section_by_index(index).ok()?.flags() else {
        return None;
    };
    let spread = file.kind() == ObjectKind::Relocatable;
    (sh_flags & u64::from(object::elf::SHF_ALLOC) != 0)
        .then(|| if spread { (index.0 as u64).wrapping_mul(SECTION_SPAN) } else { 0 })
}

/// Opening a FIFO would block.
pub fn open_regular(path: &Path) -> Result<File> {
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(Error::unreadable(path, "it is not a regular file"));
    }
    File::open(path).map_err(|error| Error::unreadable(path, error))
}
