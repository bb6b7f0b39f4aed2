// SPDX-License-Identifier: MIT OR Apache-2.0

//! The symbol table that a kernel keeps in its own memory, as `kernel/kallsyms.c` reads it.

use super::VmcoreInfo;
use super::symbols::{Symbol, Symbols};
use crate::bytes::{length, number};
use crate::{Error, PageTables, PhysicalMemory, Result, VirtAddr};

/// Several times what a distribution's kernel has of kallsyms, or of BTF.
const SIZE_LIMIT: u64 = 32 << 20;
/// `KSYM_NAME_LEN`.
const NAME_LIMIT: usize = 512;

/// The bytes from `start` up to `end`.
pub fn between(
    memory: &dyn PhysicalMemory,
    tables: PageTables,
    start: VirtAddr,
    end: VirtAddr,
) -> Result<Vec<u8>> {
    let size = end.offset_in(start, SIZE_LIMIT).ok_or_else(damaged)?;
    let mut bytes = vec![0; length(size)];
    tables.read(memory, start, &mut bytes)?;
    Ok(bytes)
}

fn damaged() -> Error {
    Error::Damaged("the kernel's own symbol table is damaged".into())
}

/// The symbols, at the addresses that they had before KASLR.
pub fn read(memory: &dyn PhysicalMemory, info: &VmcoreInfo) -> Result<Symbols> {
    let tables = info.tables()?;
    let at = |name| info.symbol(&format!("kallsyms_{name}"));
    let sized = |name, size| between(memory, tables, at(name)?, at(name)?.plus(size));
    let count = number(&sized("num_syms", 4)?);
    // Newer kernels have no base, and count from each entry's own address.
    let base = at("relative_base").ok().map(|_| sized("relative_base", 8)).transpose()?;
    let (base, first) = (base.map(|it| number(&it)), at("offsets")?);
    let offsets = sized("offsets", count * 4)?;
    let names = names(
        &between(memory, tables, at("names")?, at("token_table")?)?,
        &between(memory, tables, at("token_table")?, at("token_index")?)?,
        length(count),
    );
    let names = names.ok_or_else(damaged)?;

    // Nothing says whether per-CPU symbols are absolute, but then most offsets are negative.
    let offsets = offsets.as_chunks().0.iter().map(|offset| i32::from_le_bytes(*offset));
    let absolute = offsets.clone().any(i32::is_negative);
    let moved = info.hex("KERNELOFFSET")?;
    let symbol = |(((kind, name), offset), index): (((u8, String), i32), u64)| {
        let address = match (base, u64::try_from(offset)) {
            (None, _) => first.plus(4 * index).0.wrapping_add_signed(offset.into()),
            (_, Ok(offset)) if absolute => offset,
            (Some(base), Ok(offset)) => base.wrapping_add(offset),
            (Some(base), Err(_)) => base.wrapping_add(offset.unsigned_abs().into()).wrapping_sub(1),
        };
        let address = if address >> 63 == 1 { address.wrapping_sub(moved) } else { address };
        Symbol { name, address, size: 0, global: kind.is_ascii_uppercase() }
    };
    Ok(Symbols::new(names.into_iter().zip(offsets).zip(0..).map(symbol).collect()))
}

/// The type letter and name of each symbol. Each is a length, and then that many token numbers.
fn names(mut stream: &[u8], tokens: &[u8], count: usize) -> Option<Vec<(u8, String)>> {
    let tokens: Vec<&[u8]> = tokens.split(|byte| *byte == 0).take(256).collect();
    let mut names = Vec::new();
    let mut room = length(SIZE_LIMIT);
    for _ in 0..count {
        let mut size = usize::from(*stream.split_off_first()?);
        if size >= 0x80 {
            size = size & 0x7f | usize::from(*stream.split_off_first()?) << 7;
        }
        let pieces = stream.split_off(..size)?.iter().filter_map(|it| tokens.get(usize::from(*it)));
        let text: Vec<u8> = pieces.copied().flatten().copied().take(NAME_LIMIT).collect();
        let (kind, name) = text.split_first()?;
        room = room.checked_sub(text.len())?;
        names.push((*kind, String::from_utf8_lossy(name).into()));
    }
    Some(names)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_long_name_has_two_bytes_of_length() {
        let stream = [&[2, 0, 1, 0x82, 1, 0][..], &[2; 129]].concat();
        let expected = [(b'T', "_text".into()), (b'T', "x".repeat(129))];
        assert_eq!(names(&stream, b"T\0_text\0x\0", 2).unwrap(), expected);
        assert_eq!(names(&stream, b"T\0_text\0x\0", 3), None);
    }

    proptest! {
        #[test]
        fn any_bytes_give_all_names_or_none(stream: Vec<u8>, tokens: Vec<u8>, count in 0..4_usize) {
            prop_assert!(names(&stream, &tokens, count).is_none_or(|names| names.len() == count));
        }
    }
}
