// SPDX-License-Identifier: MIT OR Apache-2.0

//! Reads a function and its variables from an eBPF object, which may hold anything.

mod btf;
mod lift;

use std::collections::BTreeMap;

use fclab_btf::Btf;
use object::read::elf::{ElfFile64, ElfSection64, ElfSymbol64};
use object::{
    Architecture, LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationTarget,
    SectionIndex, SectionKind, SymbolIndex, SymbolKind,
};

use self::lift::Link;
use crate::error::{Place, flaw};
use crate::function::{self, Function, ReadError, malformed};
use crate::memory::{self, Declared, Integer, Memory, ObjectId};
use crate::source::Lines;

const INSTRUCTIONS_MAX: u64 = 4096;
/// Of sections, of symbols, and of the code's relocations.
const ENTRIES_MAX: usize = 8192;

type Elf<'a> = ElfFile64<'a, LittleEndian>;
type Section<'a, 'f> = ElfSection64<'a, 'f, LittleEndian>;
type Symbol<'a, 'f> = ElfSymbol64<'a, 'f, LittleEndian>;

impl From<object::Error> for ReadError {
    fn from(error: object::Error) -> Self {
        malformed(error)
    }
}

/// `file` only names it in messages.
pub fn read(object: &[u8], file: &str) -> Result<Function, ReadError> {
    let elf = Elf::parse(object)?;
    if elf.architecture() != Architecture::Bpf {
        return Err(malformed("it is for another machine"));
    } else if elf.elf_section_table().len().max(elf.elf_symbol_table().len()) > ENTRIES_MAX {
        return Err(flaw!(Size, "it has over {ENTRIES_MAX} symbols or sections").into());
    }
    let is_entry =
        |it: &Symbol<'_, '_>| it.kind() == SymbolKind::Text && it.is_global() && it.is_definition();
    let symbol = function::entry(elf.symbols().filter(is_entry).collect())?;
    let name = symbol.name()?.to_owned();
    memory::check_name(&name)?;
    let text = section_of(&elf, &symbol)?;
    let (start, count) = (symbol.address(), symbol.size() / 8);
    if count > INSTRUCTIONS_MAX {
        let flaw = flaw!(Size, "it has {count} eBPF instructions; the limit is {INSTRUCTIONS_MAX}");
        return Err(flaw.into());
    }
    let Some((code @ [_, ..], [])) =
        text.data_range(start, symbol.size())?.map(<[u8]>::as_chunks::<8>)
    else {
        return Err(malformed("the function's size is wrong"));
    };
    let number = |offset: u64| {
        usize::try_from(offset.checked_sub(start)? / 8).ok().filter(|&pc| pc < code.len())
    };

    let data = |name| elf.section_by_name(name).map(|section| section.data()).transpose();
    let btf = data(".BTF")?.map_or(Some(Btf::default()), Btf::parse);
    let btf = btf.ok_or_else(|| malformed("its types are unreadable"))?;
    let places = btf::lines(&btf, data(".BTF.ext")?.unwrap_or_default(), text.name()?);
    let places: BTreeMap<_, _> =
        places.filter_map(|(offset, place)| Some((number(offset)?, place))).collect();
    let mut lines = Lines::new(file);
    let line_of = |pc| {
        let known = places.range(..=pc).next_back().or(places.first_key_value());
        let bare = || Place { file: format!("{file}, instruction {pc}"), ..Place::default() };
        lines.add(known.map_or_else(bare, |it| it.1.clone()), None)
    };
    let numbers: Vec<_> = (0..code.len()).map(line_of).collect();
    let reject = |flaw| ReadError::Rejection(lines.reject(flaw).into());
    if btf::has_fitting_signature(&btf, &name) == Some(false) {
        return Err(reject((numbers[0], function::misfit(&name))));
    } else if text.relocations().nth(ENTRIES_MAX).is_some() {
        return Err(flaw!(Size, "it has over {ENTRIES_MAX} relocations").into());
    }

    let mut variables = Variables::named(&elf, &btf)?;
    let mut links = BTreeMap::new();
    for (offset, relocation) in text.relocations() {
        let Some(pc) = number(offset) else { continue };
        let RelocationTarget::Symbol(target) = relocation.target() else {
            return Err(malformed("a relocation has no symbol"));
        };
        let [_, _, _, _, addend @ ..] = code[pc];
        links.insert(pc, variables.link(&elf, target, u32::from_le_bytes(addend))?);
    }
    let mut memory = variables.memory;
    let code = lift::lift(code, &links, &numbers, &mut memory).map_err(reject)?;
    Ok(Function { name, line: numbers[0], parameters: None, code, memory, lines })
}

fn section_of<'a, 'f>(
    elf: &'f Elf<'a>,
    symbol: &Symbol<'a, 'f>,
) -> Result<Section<'a, 'f>, ReadError> {
    let index = symbol.section_index().ok_or_else(|| malformed("a symbol has no section"))?;
    Ok(elf.section_by_index(index)?)
}

struct Variables {
    memory: Memory,
    /// Where in the object each one starts.
    starts: Vec<(SectionIndex, u64)>,
    /// How many have a symbol. They come first.
    named: usize,
}

impl Variables {
    fn named(elf: &Elf<'_>, btf: &Btf) -> Result<Self, ReadError> {
        let mut all = Self { memory: Memory::new(), starts: Vec::new(), named: 0 };
        for it in elf.symbols().filter(|it| it.kind() == SymbolKind::Data && it.is_definition()) {
            let (name, section) = (it.name()?, section_of(elf, &it)?);
            all.add(name, btf::variable(btf, name), &section, it.address(), it.size())?;
            all.named += 1;
        }
        Ok(all)
    }

    fn add(
        &mut self,
        name: &str,
        integer: Option<Integer>,
        section: &Section<'_, '_>,
        start: u64,
        size: u64,
    ) -> Result<ObjectId, ReadError> {
        if section.relocations().next().is_some() {
            let flaw = flaw!(LeakedPointer, "a variable starts out with a pointer; use an index");
            return Err(flaw.into());
        }
        let name = format!("{name:.80}");
        let id =
            self.memory.add_global(&Declared { name, section: section.name()?, size, integer })?;
        if section.kind() != SectionKind::UninitializedData {
            let bytes = section.data_range(start, size)?;
            self.memory.initialise(
                id,
                0,
                bytes.ok_or_else(|| malformed("a variable is cut off"))?,
            )?;
        }
        self.starts.push((section.index(), start));
        Ok(id)
    }

    /// A static variable is named by its section and an addend. A literal has no symbol at all, and
    /// is taken to reach to the next variable.
    fn link(&mut self, elf: &Elf<'_>, target: SymbolIndex, addend: u32) -> Result<Link, ReadError> {
        let symbol = elf.symbol_by_index(target)?;
        let section = symbol.section_index().map(|it| elf.section_by_index(it)).transpose()?;
        let Some(section) = section.filter(|it| it.kind() != SectionKind::Text) else {
            return Ok(Link::Name(format!("{:.80}", symbol.name()?)));
        };
        let (place, offset) = match symbol.kind() {
            SymbolKind::Section => (addend.into(), 0),
            _ => (symbol.address(), addend),
        };
        if let Some(known) = self.starts.iter().position(|&it| it == (section.index(), place)) {
            return Ok(Link::Variable(known, offset));
        }
        let named = self.starts[..self.named].iter();
        let later = named.filter(|it| it.0 == section.index() && it.1 > place);
        let end = later.map(|it| it.1).min().unwrap_or(section.size());
        let id = self.add("", None, &section, place, end.saturating_sub(place))?;
        match self.memory.objects[id].is_constant() {
            true => Ok(Link::Variable(id, offset)),
            false => Err(malformed("a relocation leads to no variable")),
        }
    }
}
