// SPDX-License-Identifier: MIT OR Apache-2.0

//! The ELF files of a VM, and what they say about an address.

use std::cell::OnceCell;

use gimli::{EndianSlice, LittleEndian};
use object::read::elf::ElfFile64;
use object::{CompressionFormat, Object, ObjectSection, ObjectSegment, ObjectSymbol};

use super::Frame;
use crate::address::PAGE;
use crate::image::Contents;
use crate::start_up::Module;

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// What `fclab cc` puts before the name of a virtine's body.
const BODY: &str = "__virtine_body_";

/// Each is read when it is first needed.
pub struct Files<'a> {
    modules: &'a [Module],
    contents: &'a [OnceCell<Option<Contents>>],
    parsed: Vec<OnceCell<Option<File<'a>>>>,
}

pub struct File<'a> {
    name: &'a str,
    elf: ElfFile64<'a, object::LittleEndian>,
    bias: u64,
    dwarf: OnceCell<Option<addr2line::Context<Bytes<'a>>>>,
}

impl<'a> Files<'a> {
    /// `contents` has an empty cell for each module.
    pub fn new(modules: &'a [Module], contents: &'a [OnceCell<Option<Contents>>]) -> Self {
        Self { modules, contents, parsed: modules.iter().map(|_| OnceCell::new()).collect() }
    }

    /// The file that is loaded at `address`, and that address as linked.
    pub fn find(&self, address: u64) -> Option<(&File<'a>, u64)> {
        let place = self.modules.iter().position(|module| module.range.contains(&address))?;
        let (module, contents) = (&self.modules[place], self.contents);
        let parse = || {
            let bytes = contents[place].get_or_init(|| module.read()).as_ref()?;
            let elf = ElfFile64::parse((**bytes).as_ref()).ok()?;
            let first_page = elf.segments().next()?.address() & !(PAGE - 1);
            let bias = module.range.start.wrapping_sub(first_page);
            Some(File { name: &module.name, elf, bias, dwarf: OnceCell::new() })
        };
        let file = self.parsed[place].get_or_init(parse).as_ref()?;
        Some((file, address.wrapping_sub(file.bias)))
    }

    /// The function at `address`, after those that are inlined into it there.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let Some((file, linked)) = self.find(address) else {
            return vec![Frame { address, function: None, line: None, object: None }];
        };
        let mut frames = Vec::new();
        let mut add = |function: Option<&str>, line| {
            let function = function.or_else(|| file.symbol(linked)).map(demangle);
            frames.push(Frame {
                address,
                function,
                line,
                object: Some((file.name.into(), linked)),
            });
        };
        let mut inlined = file.dwarf().and_then(|it| it.find_frames(linked).skip_all_loads().ok());
        while let Some(frame) = inlined.as_mut().and_then(|frames| frames.next().ok()?) {
            let function = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            let line = frame.location.and_then(|it| Some((it.file?.to_owned(), it.line?)));
            add(function.as_deref(), line);
        }
        if frames.is_empty() {
            let (function, object) = (file.symbol(linked), Some((file.name.into(), linked)));
            frames.push(Frame { address, function: function.map(demangle), line: None, object });
        }
        frames
    }
}

impl<'a> File<'a> {
    /// A section's address as linked, and its bytes. A compressed one counts as missing.
    pub fn section(&self, name: &str) -> Option<(u64, Bytes<'a>)> {
        let section = self.elf.section_by_name(name)?;
        let stored = section.compressed_data().ok()?;
        (stored.format == CompressionFormat::None)
            .then(|| (section.address(), Bytes::new(stored.data, LittleEndian)))
    }

    fn dwarf(&self) -> Option<&addr2line::Context<Bytes<'a>>> {
        let section = |id: gimli::SectionId| {
            Ok::<_, gimli::Error>(self.section(id.name()).unwrap_or_default().1)
        };
        let load = || gimli::Dwarf::load(section).and_then(addr2line::Context::from_dwarf).ok();
        self.dwarf.get_or_init(load).as_ref()
    }

    fn symbol(&self, address: u64) -> Option<&'a str> {
        let mut symbols = self.elf.symbols().chain(self.elf.dynamic_symbols());
        let found = symbols.find(|it| {
            it.kind() == object::SymbolKind::Text && address.wrapping_sub(it.address()) < it.size()
        });
        found?.name().ok()
    }
}

fn demangle(symbol: &str) -> String {
    format!("{:#}", rustc_demangle::demangle(symbol.strip_prefix(BODY).unwrap_or(symbol)))
}
