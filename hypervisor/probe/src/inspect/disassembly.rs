// SPDX-License-Identifier: MIT OR Apache-2.0

//! A fastcall's code, as it is in the guest's memory.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;

use crate::arch::arm64::instruction as arm64;
use crate::arch::instruction::{branch_target, decode_all, format_as_objdump};
use crate::bytes::{hex, part};
use crate::fastcall::Process;
use crate::{Arch, Blob, Error, Kernel, Location, Result, VirtAddr};

/// The most that the kernel allocates in one piece.
const TEXT_LIMIT: u64 = 4 << 20;

/// One instruction.
#[derive(Clone, Debug, Serialize)]
pub struct Decoded {
    /// Where it is.
    pub address: VirtAddr,
    /// Its bytes, in hex.
    pub bytes: String,
    /// As objdump writes it, with the name of any address in it.
    pub text: String,
    /// Its symbol and source line.
    pub location: Option<Location>,
}

/// The function of fastcall `index`, and all others in its blob that it leads to.
pub fn of(kernel: &Kernel, process: &Process, index: u64) -> Result<Vec<Decoded>> {
    let pid = process.task.pid;
    let fastcall = process.space.fastcalls.iter().find(|fastcall| fastcall.index == index);
    let fastcall = fastcall.ok_or_else(|| {
        Error::NotFound(format!(
            "process {pid} has no fastcall {index}; omit --disassemble for a list"
        ))
    })?;
    let (text, size) = (fastcall.text, fastcall.text_size);
    let entry = fastcall.function.offset_in(text, size).filter(|_| size <= TEXT_LIMIT);
    let entry = entry.ok_or_else(|| {
        Error::Damaged(format!(
            "the kernel's record of fastcall {index} of process {pid} is damaged"
        ))
    })?;
    let code = process.read(kernel, process.running_pgd(), text, size)?;
    let blob = kernel.blob(process.mm, fastcall);
    let locate = |address| fastcall.locate(address, blob).or_else(|| kernel.locate(address, &[]));

    let label = |target| Some(locate(target)?.label());
    let decode = match kernel.arch() {
        Arch::X86_64 => decode_x86_64,
        Arch::Arm64 => decode_arm64,
    };

    let mut listing = BTreeMap::new();
    let mut pending = vec![entry];
    while let Some(offset) = pending.pop() {
        if listing.contains_key(&text.plus(offset)) {
            continue;
        }
        let Range { start, end } = match blob {
            Some(blob) => function_around(blob, offset),
            None => offset..size,
        };
        let bytes = part(&code, start, end.saturating_sub(start)).unwrap_or_default();
        for Line { address, size: length, text: line, target } in
            decode(bytes, text.plus(start), &label)?
        {
            if listing.contains_key(&address) {
                break;
            }
            pending.extend(target.and_then(|to| to.offset_in(text, size)));
            let own = part(&code, address.0.wrapping_sub(text.0), length);
            let (bytes, location) = (hex(own.unwrap_or_default()), locate(address));
            listing.insert(address, Decoded { address, bytes, text: line, location });
        }
    }
    Ok(listing.into_values().collect())
}

struct Line {
    address: VirtAddr,
    size: u64,
    text: String,
    /// Where it may branch to.
    target: Option<VirtAddr>,
}

type Label<'a> = &'a dyn Fn(VirtAddr) -> Option<String>;

fn decode_x86_64(code: &[u8], start: VirtAddr, label: Label) -> Result<Vec<Line>> {
    let lines = decode_all(code, start).map(|it| Line {
        address: VirtAddr(it.ip()),
        size: it.len() as u64,
        text: format_as_objdump(&it, label),
        target: branch_target(&it),
    });
    Ok(lines.collect())
}

fn decode_arm64(code: &[u8], start: VirtAddr, label: Label) -> Result<Vec<Line>> {
    let listing = arm64::disassemble(code, start).map_err(|error| {
        let objdump = Arch::Arm64.tool("objdump");
        Error::NotFound(format!("cannot run {objdump}: {error}; install Binutils for arm64"))
    })?;
    let lines = listing.into_iter().map(|(address, text)| {
        let named = arm64::named_address(&text);
        let name = named.and_then(label).map(|name| format!(" <{name}>")).unwrap_or_default();
        let target = named.filter(|_| arm64::is_branch(&text));
        Line { address, size: arm64::INSTRUCTION_SIZE, text: text + &name, target }
    });
    Ok(lines.collect())
}

/// A label in assembly may have no size, and then the next symbol ends it.
fn function_around(blob: &Blob, offset: u64) -> Range<u64> {
    let Some((symbol, _)) = blob.file.symbols.before(offset) else { return offset..blob.code_size };
    let sized_end = symbol.address.saturating_add(symbol.size);
    let next = || blob.symbols().map(|(_, start)| start).find(|start| *start > offset);
    let end = if offset < sized_end { sized_end } else { next().unwrap_or(u64::MAX) };
    symbol.address..end.min(blob.code_size)
}
