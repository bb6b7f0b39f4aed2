// SPDX-License-Identifier: MIT OR Apache-2.0

//! Types and lines, from the BTF that `clang -g` adds. They serve messages and settings. No proof
//! rests on them.

use std::iter;

use crate::error::Place;

const MAGIC: u32 = 0x0001_eb9f;
/// How many typedefs, qualifiers and dimensions may lead to a type.
const DEPTH_MAX: usize = 32;
/// Bits of an integer's encoding.
const SIGNED: u32 = 1;
const BOOL: u32 = 4;

mod kind {
    pub const INT: u32 = 1;
    pub const POINTER: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const ENUM: u32 = 6;
    pub const TYPEDEF: u32 = 8;
    pub const VOLATILE: u32 = 9;
    pub const CONST: u32 = 10;
    pub const RESTRICT: u32 = 11;
    pub const FUNC: u32 = 12;
    pub const VAR: u32 = 14;
}

/// An integer type, or an array of one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Integer {
    pub size: usize,
    pub is_signed: bool,
    pub is_bool: bool,
    pub is_volatile: bool,
}

struct Type<'a> {
    name: u32,
    kind: u32,
    size_or_type: u32,
    /// What follows, for this kind.
    details: &'a [u8],
}

#[derive(Default)]
pub struct Btf<'a> {
    types: Vec<Type<'a>>,
    strings: &'a [u8],
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    bytes.as_chunks().0.get(index).copied().map(u32::from_le_bytes)
}

/// The part of a section whose offset and length are at `index` in its header.
fn part(section: &[u8], index: usize) -> Option<&[u8]> {
    let start = word(section, 1)? as usize + word(section, index)? as usize;
    let part = section.get(start..)?.get(..word(section, index + 1)? as usize);
    part.filter(|_| word(section, 0) == Some(MAGIC))
}

impl<'a> Btf<'a> {
    pub fn parse(section: &'a [u8]) -> Option<Self> {
        let (mut rest, mut types) = (part(section, 2)?, Vec::new());
        while !rest.is_empty() {
            let (kind, count) = (word(rest, 1)? >> 24 & 31, word(rest, 1)? & 0xffff);
            let more = match kind {
                1 | 14 | 17 => 4,
                3 => 12,
                4 | 5 | 15 | 19 => 12 * count,
                6 | 13 => 8 * count,
                2 | 7..=12 | 16 | 18 => 0,
                _ => return None,
            };
            let (name, size_or_type) = (word(rest, 0)?, word(rest, 2)?);
            let details;
            (details, rest) = rest[12..].split_at_checked(more as usize)?;
            types.push(Type { name, kind, size_or_type, details });
        }
        Some(Self { types, strings: part(section, 4)? })
    }

    fn string(&self, offset: u32) -> String {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        let length = rest.iter().take(200).take_while(|&&byte| byte != 0).count();
        String::from_utf8_lossy(&rest[..length]).into()
    }

    fn get(&self, id: u32) -> Option<&Type<'a>> {
        self.types.get(id.checked_sub(1)? as usize)
    }

    fn named(&self, kind: u32, name: &str) -> Option<&Type<'a>> {
        self.types.iter().find(|it| it.kind == kind && self.string(it.name) == name)
    }

    fn integer(&self, mut id: u32) -> Option<Integer> {
        let mut is_volatile = false;
        for _ in 0..DEPTH_MAX {
            let it = self.get(id)?;
            is_volatile |= it.kind == kind::VOLATILE;
            id = match it.kind {
                kind::INT | kind::ENUM if matches!(it.size_or_type, 1 | 2 | 4 | 8) => {
                    let encoding =
                        if it.kind == kind::ENUM { SIGNED } else { word(it.details, 0)? >> 24 };
                    return Some(Integer {
                        size: it.size_or_type as usize,
                        is_signed: encoding & SIGNED != 0,
                        is_bool: encoding & BOOL != 0,
                        is_volatile,
                    });
                }
                kind::ARRAY => word(it.details, 0)?,
                kind::TYPEDEF | kind::VOLATILE | kind::CONST => it.size_or_type,
                _ => return None,
            };
        }
        None
    }

    fn is_pointer(&self, id: u32) -> bool {
        let is_alias = |it: &Type<'_>| (kind::TYPEDEF..=kind::RESTRICT).contains(&it.kind);
        let named = |it: &&Type<'_>| self.get(it.size_or_type).filter(|_| is_alias(it));
        iter::successors(self.get(id), named).take(DEPTH_MAX).any(|it| it.kind == kind::POINTER)
    }

    pub fn variable(&self, name: &str) -> Option<Integer> {
        self.integer(self.named(kind::VAR, name)?.size_or_type)
    }

    /// Whether a function can be called as a fastcall. clang counts on the caller to extend a
    /// parameter that is narrower than an `int`, and leaves the upper half of a narrow result zero.
    /// A `double`, a struct or an `__int128` would move the others to registers that are not gcc's.
    /// A pointer is left to the checks, which say more about it.
    pub fn has_fitting_signature(&self, name: &str) -> Option<bool> {
        let prototype = self.get(self.named(kind::FUNC, name)?.size_or_type)?;
        let size = |id| self.integer(id).map(|it| it.size);
        let is_word = |id| size(id).is_some_and(|it| it >= 4) || self.is_pointer(id);
        let mut parameters = prototype.details.chunks(8).map(|it| word(it, 1));
        let fits = parameters.len() <= 4 && parameters.all(|id| id.is_some_and(is_word));
        Some(fits && size(prototype.size_or_type) == Some(8))
    }

    /// The lines of the code in `section`, each with its offset there. `extension` is `.BTF.ext`.
    pub fn lines(&self, extension: &[u8], section: &str) -> Option<Vec<(u64, Place)>> {
        let table = part(extension, 4)?;
        let record_size = word(table, 0).filter(|&size| size >= 16)? as usize;
        let (mut rest, mut lines) = (&table[4..], Vec::new());
        while !rest.is_empty() {
            let length = record_size.checked_mul(word(rest, 1)? as usize)?;
            let (records, after) = rest.get(8..)?.split_at_checked(length)?;
            if self.string(word(rest, 0)?) == section {
                for record in records.chunks(record_size) {
                    let [offset, file, text, line] = [0, 1, 2, 3].map(|index| word(record, index));
                    let (file, text) = (self.string(file?), self.string(text?));
                    let place = Place {
                        file: file.trim_start_matches("./").into(),
                        line: Some(line? >> 10),
                        source: Some(text.trim().into()).filter(|_| !text.is_empty()),
                    };
                    lines.extend(Some((offset?.into(), place)).filter(|it| it.1.line != Some(0)));
                }
            }
            rest = after;
        }
        Some(lines)
    }
}
