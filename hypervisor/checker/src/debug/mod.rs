// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a blob's ELF file says of its code.

mod source;
mod types;
mod variables;

use std::borrow::Cow;
use std::rc::Rc;

use gimli::{Dwarf, EndianRcSlice, LittleEndian};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

pub use self::source::{Line, SourceFiles};
pub use self::types::{Member, Type, TypeId, Types};
pub use self::variables::Variables;

type Reader = EndianRcSlice<LittleEndian>;

/// The symbols, source lines, types and variables of a blob. Its addresses are offsets.
pub struct DebugData {
    pub(crate) text: Vec<u8>,
    /// By offset.
    pub(crate) functions: Vec<(u64, String)>,
    lines: Option<addr2line::Context<Reader>>,
    /// Where each statement begins, by offset. One that needs no instruction of its own has no other trace.
    pub(crate) statements: Vec<(u64, Line)>,
    pub(crate) types: Types,
    pub(crate) variables: Variables,
    pub(crate) files: SourceFiles,
}

impl DebugData {
    /// `None` if it is no blob. Whatever is damaged in its DWARF is left out.
    pub fn parse(elf: &[u8]) -> Option<Self> {
        let file = object::File::parse(elf).ok()?;
        let section = |name: &str| file.section_by_name(name)?.uncompressed_data().ok();
        let load = |id: gimli::SectionId| {
            let bytes = section(id.name()).unwrap_or(Cow::Borrowed(&[]));
            Ok::<_, ()>(Reader::new(Rc::from(&*bytes), LittleEndian))
        };
        let dwarf = Dwarf::load(load).ok()?;
        let (mut types, mut variables) = (Types::default(), Variables::default());
        let (mut headers, mut statements) = (dwarf.units(), Vec::new());
        while let Ok(Some(header)) = headers.next() {
            let Ok(unit) = dwarf.unit(header) else { continue };
            let _ = source::add_statements(unit.unit_ref(&dwarf), &mut statements);
            let _ = types.add(unit.unit_ref(&dwarf));
            let _ = variables.add(unit.unit_ref(&dwarf), &types);
        }
        let functions = file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text);
        let mut functions: Vec<_> =
            functions.filter_map(|it| Some((it.address(), it.name().ok()?.to_owned()))).collect();
        functions.sort();
        statements.sort_by_key(|(offset, _)| *offset);
        Some(Self {
            text: section(".text")?.into_owned(),
            functions,
            lines: addr2line::Context::from_dwarf(dwarf).ok(),
            statements,
            types,
            variables,
            files: SourceFiles::default(),
        })
    }

    /// The symbol and offset of an instruction.
    pub(crate) fn label(&self, offset: u64) -> Option<String> {
        let (start, name) = self.functions.iter().rfind(|(start, _)| *start <= offset)?;
        Some(format!("{name}+{:#x}", offset - start))
    }

    /// The last `return` statement that begins at an instruction.
    pub(crate) fn return_at(&self, offset: u64) -> Option<Line> {
        let first = self.statements.partition_point(|(at, _)| *at < offset);
        let begun = self.statements[first..].iter().take_while(|(at, _)| *at == offset);
        let lines = self.lines(offset).into_iter().chain(begun.map(|(_, line)| line.clone()));
        lines.filter(|line| self.files.has_word(line, "return")).last()
    }

    /// The line of an instruction, and then the lines from which that was inlined.
    pub(crate) fn lines(&self, offset: u64) -> Vec<Line> {
        let mut lines = Vec::new();
        let frames =
            self.lines.as_ref().and_then(|it| it.find_frames(offset).skip_all_loads().ok());
        if let Some(mut frames) = frames {
            while let Ok(Some(frame)) = frames.next() {
                lines.extend(frame.location.and_then(|it| {
                    let (file, number) = (it.file?.into(), it.line.filter(|&line| line > 0)?);
                    Some(Line { file, number, column: it.column })
                }));
            }
        }
        let skipped = lines.iter().take_while(|line| line.is_kernels()).count();
        lines.split_off(skipped.min(lines.len().saturating_sub(1)))
    }
}
