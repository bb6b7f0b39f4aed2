// SPDX-License-Identifier: MIT OR Apache-2.0

//! The symbols and source lines of verified functions, in the form that a provider's module has them.

use std::collections::HashMap;
use std::env;
use std::os::unix::ffi::OsStringExt;

use gimli::write::{
    Address, AttributeValue, DwarfUnit, EndianVec, LineProgram, LineString, Sections,
};
use gimli::{Encoding, Format, LineEncoding, LittleEndian};
use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, Sym, Writer};
use object::{Endianness, elf};

use crate::Verified;

const ENCODING: Encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };

type Section = (String, Vec<u8>);

/// An ELF file that passes for the debug information of `fastcall_verified.ko`. Each function has
/// the name that clients ask for, and is a file of its own in a section of that.
pub fn module(functions: &[(String, Verified)]) -> Vec<u8> {
    let blobs = functions.iter().enumerate().map(|(number, (name, function))| {
        let sections = [vec![(".text".into(), function.code().into())], dwarf(name, function)];
        (format!(".debug_fastcall.{number}.{name}"), file(&sections.concat(), Some(name)))
    });
    let name = (".modinfo".into(), b"name=fastcall_verified\0".into());
    file(&[name].into_iter().chain(blobs).collect::<Vec<_>>(), None)
}

fn dwarf(name: &str, function: &Verified) -> Vec<Section> {
    let Some((_, first)) = function.lines.first() else { return Vec::new() };
    let text = |it: &str| {
        LineString::String(
            it.replace('\0', "")
                .into_bytes()
                .into_iter()
                .chain(it.is_empty().then_some(b'?'))
                .collect(),
        )
    };
    let folder = env::current_dir().unwrap_or_else(|_| ".".into()).into_os_string().into_vec();
    let own_folder = LineString::String(folder.clone());
    let mut program = LineProgram::new(
        ENCODING,
        LineEncoding::default(),
        own_folder,
        None,
        text(&first.file),
        None,
    );
    let (mut files, size) = (HashMap::new(), function.code().len() as u64);
    program.begin_sequence(Some(Address::Constant(0)));
    for (offset, place) in &function.lines {
        let file = *files.entry(&place.file).or_insert_with(|| {
            program.add_file(text(&place.file), program.default_directory(), None)
        });
        let row = program.row();
        (row.address_offset, row.file, row.line) =
            ((*offset).into(), file, place.line.unwrap_or(0).into());
        program.generate_row();
    }
    program.end_sequence(size);

    let mut dwarf = DwarfUnit::new(ENCODING);
    dwarf.unit.line_program = program;
    let root = dwarf.unit.root();
    let child = dwarf.unit.add(root, gimli::DW_TAG_subprogram);
    for (id, name) in [(root, &*first.file), (child, name)] {
        let entry = dwarf.unit.get_mut(id);
        entry.set(gimli::DW_AT_name, AttributeValue::String(name.replace('\0', "").into()));
        entry.set(gimli::DW_AT_low_pc, AttributeValue::Address(Address::Constant(0)));
        entry.set(gimli::DW_AT_high_pc, AttributeValue::Udata(size));
    }
    dwarf.unit.get_mut(child).set(gimli::DW_AT_external, AttributeValue::Flag(true));
    dwarf.unit.get_mut(root).set(gimli::DW_AT_comp_dir, AttributeValue::String(folder));
    dwarf
        .unit
        .get_mut(root)
        .set(gimli::DW_AT_language, AttributeValue::Language(gimli::DW_LANG_C11));

    let (mut sections, mut all) = (Sections::new(EndianVec::new(LittleEndian)), Vec::new());
    let written = dwarf.write(&mut sections).and_then(|()| {
        sections.for_each(|id, it| {
            all.extend((!it.slice().is_empty()).then(|| (id.name().into(), it.slice().into())));
            Ok(())
        })
    });
    written.expect("it has no relocations");
    all
}

/// With `function`, the first section is the code of that, and is loaded at address 0.
fn file(sections: &[Section], function: Option<&str>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut out = Writer::new(Endianness::Little, true, &mut bytes);
    let code_size = sections[0].1.len() as u64;
    out.reserve_file_header();
    out.reserve_program_headers(function.is_some().into());
    let places = sections.iter().map(|(name, contents)| {
        (
            out.add_section_name(name.as_bytes()),
            out.reserve_section_index(),
            out.reserve(contents.len(), 1) as u64,
        )
    });
    let places: Vec<_> = places.collect();
    out.reserve_null_symbol_index();
    let symbol = function
        .map(|it| (out.add_string(it.as_bytes()), out.reserve_symbol_index(Some(places[0].1))).0);
    out.reserve_symtab_section_index();
    out.reserve_symtab();
    out.reserve_strtab_section_index();
    out.reserve_strtab();
    out.reserve_shstrtab_section_index();
    out.reserve_shstrtab();
    out.reserve_section_headers();

    let e_type = if function.is_some() { elf::ET_EXEC } else { elf::ET_REL };
    let header = FileHeader {
        os_abi: 0,
        abi_version: 0,
        e_type,
        e_machine: elf::EM_X86_64,
        e_entry: 0,
        e_flags: 0,
    };
    out.write_file_header(&header).expect("there is memory for it");
    if function.is_some() {
        out.write_align_program_headers();
        out.write_program_header(&ProgramHeader {
            p_type: elf::PT_LOAD,
            p_flags: elf::PF_R | elf::PF_X,
            p_offset: places[0].2,
            p_vaddr: 0,
            p_paddr: 0,
            p_filesz: code_size,
            p_memsz: code_size,
            p_align: 1,
        });
    }
    sections.iter().for_each(|it| out.write(&it.1));
    out.write_null_symbol();
    if symbol.is_some() {
        let (section, st_info) = (Some(places[0].1), elf::STB_GLOBAL << 4 | elf::STT_FUNC);
        out.write_symbol(&Sym {
            name: symbol,
            section,
            st_info,
            st_other: 0,
            st_shndx: 0,
            st_value: 0,
            st_size: code_size,
        });
    }
    out.write_strtab();
    out.write_shstrtab();
    out.write_null_section_header();
    for ((name, contents), &(id, _, sh_offset)) in sections.iter().zip(&places) {
        out.write_section_header(&SectionHeader {
            name: Some(id),
            sh_type: elf::SHT_PROGBITS,
            sh_flags: if name == ".text" {
                (elf::SHF_ALLOC | elf::SHF_EXECINSTR).into()
            } else {
                0
            },
            sh_addr: 0,
            sh_offset,
            sh_size: contents.len() as u64,
            sh_link: 0,
            sh_info: 0,
            sh_addralign: 1,
            sh_entsize: 0,
        });
    }
    out.write_symtab_section_header(1);
    out.write_strtab_section_header();
    out.write_shstrtab_section_header();
    bytes
}
