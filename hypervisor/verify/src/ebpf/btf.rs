// SPDX-License-Identifier: MIT OR Apache-2.0

//! Types and lines, from the BTF that `clang -g` adds. They serve messages and settings. No proof
//! rests on them.

use fclab_btf::{Btf, Type};

use crate::error::Place;
use crate::memory::Integer;

/// How many typedefs, qualifiers and dimensions may lead to a type.
const DEPTH_MAX: usize = 32;
/// The most bytes that a message quotes of a line or a file's name.
const QUOTE_MAX: usize = 200;

fn integer(btf: &Btf, mut id: u32) -> Option<Integer> {
    let mut is_volatile = false;
    for _ in 0..DEPTH_MAX {
        let found = |size, is_signed, is_bool| {
            Some(Integer { size: size as usize, is_signed, is_bool, is_volatile })
        };
        match btf.get(id)? {
            Type::Int { size: size @ (1 | 2 | 4 | 8), is_signed, is_bool } => {
                return found(size, is_signed, is_bool);
            }
            Type::Enum { size: size @ (1 | 2 | 4 | 8), .. } => return found(size, true, false),
            Type::Volatile(inner) => (id, is_volatile) = (inner, true),
            Type::Array { element: inner, .. } | Type::Alias(inner) => id = inner,
            _ => return None,
        }
    }
    None
}

pub fn variable(btf: &Btf, name: &str) -> Option<Integer> {
    let type_of = |(_, it)| if let Type::Variable(id) = it { Some(id) } else { None };
    integer(btf, btf.named(name).find_map(type_of)?)
}

/// Whether a function can be called as a fastcall. clang counts on the caller to extend a
/// parameter that is narrower than an `int`, and leaves the upper half of a narrow result zero.
/// A `double`, a struct or an `__int128` would move the others to registers that are not gcc's.
pub fn has_fitting_signature(btf: &Btf, name: &str) -> Option<bool> {
    let type_of =
        |(_, it)| if let Type::Function { prototype } = it { Some(prototype) } else { None };
    let Type::Prototype { result, parameters } = btf.get(btf.named(name).find_map(type_of)?)?
    else {
        return Some(false);
    };
    let size = |id| integer(btf, id).map(|it| it.size);
    let is_word = |&[_, id]: &[u32; 2]| size(id).is_some_and(|it| it >= 4);
    Some(parameters.len() <= 4 && parameters.iter().all(is_word) && size(result) == Some(8))
}

/// The lines of the code in `section`, each with its offset there. `extension` is `.BTF.ext`.
pub fn lines(btf: &Btf, extension: &[u8], section: &str) -> impl Iterator<Item = (u64, Place)> {
    let quote = |offset| {
        String::from_utf8_lossy(btf.string(offset).chunks(QUOTE_MAX).next().unwrap_or_default())
    };
    let records = btf.lines(extension, section).into_iter().flatten();
    records.filter(|&[.., line]| line != 0).map(move |[offset, file, text, line]| {
        let (file, text) = (quote(file).trim_start_matches("./").into(), quote(text));
        let source = Some(text.trim().into()).filter(|_| !text.is_empty());
        (offset.into(), Place { file, line: Some(line), source })
    })
}
