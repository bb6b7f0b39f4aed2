// SPDX-License-Identifier: MIT OR Apache-2.0

//! The text of source lines.
//!
//! DWARF says which line an instruction is from, but not which member of a struct it means. Where
//! the instruction alone leaves that open, the names in the line decide.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use fclab_util::input;
use gimli::Reader as _;

use super::types::Unit;

/// A frame in one of these is the kernel's own, as for an atomic operation, and says little.
const KERNEL_HEADERS: [&str; 3] = ["include/linux/", "include/asm", "include/uapi/"];
const FILE_MAX: u64 = 4 << 20;
const LINE_MAX: usize = 200;
/// How far above an access a pointer to its array is looked for.
const ALIAS_LINES: usize = 30;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Line {
    pub file: String,
    /// From 1.
    pub number: u32,
    pub column: Option<u32>,
}

impl Line {
    pub fn is_kernels(&self) -> bool {
        KERNEL_HEADERS.iter().any(|it| self.file.contains(it))
    }
}

#[derive(Default)]
pub struct SourceFiles(RefCell<HashMap<String, Rc<[String]>>>);

impl SourceFiles {
    /// The lines of its file up to `line`, which is the last. None if the file cannot be read.
    fn up_to<T>(&self, line: &Line, look: impl FnOnce(&[String]) -> T) -> T {
        let read = || {
            let path = Some(Path::new(&line.file)).filter(|path| path.is_file());
            let bytes = path.and_then(|path| input::read(path, FILE_MAX).ok()).unwrap_or_default();
            String::from_utf8_lossy(&bytes).lines().map(Into::into).collect()
        };
        let lines = Rc::clone(self.0.borrow_mut().entry(line.file.clone()).or_insert_with(read));
        look(lines.get(..line.number as usize).unwrap_or_default())
    }

    pub fn text(&self, line: &Line) -> Option<String> {
        self.up_to(line, |lines| Some(lines.last()?.trim().chars().take(LINE_MAX).collect()))
    }

    pub fn has_word(&self, line: &Line, word: &str) -> bool {
        self.up_to(line, |lines| {
            lines.last().is_some_and(|last| around(last, word).next().is_some())
        })
    }

    /// Whether `line` has the word `name`, or a line shortly above it makes a pointer from that.
    pub fn names(&self, line: &Line, name: &str) -> bool {
        let has_alias = |lines: &[String]| {
            let mut above =
                lines.iter().rev().take(ALIAS_LINES).take_while(|it| !it.starts_with('}'));
            above.any(|line| around(line, name).any(is_assigned_address))
        };
        self.has_word(line, name) || self.up_to(line, has_alias)
    }
}

pub fn add_statements(unit: Unit, statements: &mut Vec<(u64, Line)>) -> gimli::Result<()> {
    let Some(mut rows) = unit.line_program.clone().map(|program| program.rows()) else {
        return Ok(());
    };
    while let Some((header, row)) = rows.next_row()? {
        let Some((file, number)) =
            row.file(header).zip(row.line()).filter(|_| row.is_stmt() && !row.end_sequence())
        else {
            continue;
        };
        let mut path = PathBuf::new();
        let parts = file
            .directory(header)
            .into_iter()
            .chain([file.path_name()])
            .map(|it| unit.attr_string(it));
        for part in unit.comp_dir.clone().map(Ok).into_iter().chain(parts) {
            path.push(&*part?.to_string_lossy()?);
        }
        let (file, number) =
            (path.display().to_string(), number.get().try_into().unwrap_or(u32::MAX));
        statements.push((row.address(), Line { file, number, column: None }));
    }
    Ok(())
}

/// The text before and after each use of the word `name`.
fn around<'a>(line: &'a str, name: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
    let sides = line.match_indices(name).map(|(at, name)| (&line[..at], &line[at + name.len()..]));
    sides.filter(move |(before, after)| {
        !before.ends_with(is_in_word) && !after.starts_with(is_in_word)
    })
}

/// As in `p = s->name` or `p = &s->name[4]`, but not `n = sizeof(s->name)` or `c = s->name[0]`.
fn is_assigned_address((before, after): (&str, &str)) -> bool {
    before.rsplit_once(" = ").is_some_and(|(_, start)| {
        start.matches('(').count() == start.matches(')').count()
            && (start.contains('&') || !after.starts_with('['))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_assigned_address_is_an_alias() {
        let is_alias = |line| around(line, "name").any(is_assigned_address);
        for line in ["u8 *p = s->name;", "p = (u8 *)s->name + 2;", "for (p = &s->name[4]; n--;)"] {
            assert!(is_alias(line), "{line}");
        }
        for line in ["n = sizeof(s->name);", "c = s->name[0];", "s->name[9] = 0;", "p = s->names;"]
        {
            assert!(!is_alias(line), "{line}");
        }
    }
}
