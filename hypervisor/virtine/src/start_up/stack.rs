// SPDX-License-Identifier: MIT OR Apache-2.0

//! The stack that Linux gives a new program, with nothing of the host's in it.

use super::files::alias;
use crate::abi::AT_VIRTINE;
use crate::address::PAGE;
use crate::hypercall::runtime::random;
use crate::machine::Memory;
use crate::{Error, Image, Result};

pub struct Stack {
    pub pointer: u64,
    /// The environment's first entry, to be cleared once the loader has seen it.
    pub environment: u64,
}

pub fn build(memory: &mut Memory, image: &Image, loader: u64) -> Result<Stack> {
    const HEADER_SIZE: u64 = size_of::<libc::Elf64_Phdr>() as u64;
    let (program, mut top) = (&image.elf, memory.layout.stack.end);
    let mut push = |bytes: &[u8]| {
        top = (top - bytes.len() as u64) & !15;
        memory.write(top, bytes).map(|()| top)
    };
    let mut seed = [0; 16];
    random(&mut seed).map_err(Error::host("get random bytes"))?;
    // Lazy binding would be redone in every call.
    let (name, bind_now, seed) = (push(b"virtine\0")?, push(b"LD_BIND_NOW=1\0")?, push(&seed)?);
    let libraries: Vec<_> = image.preloaded().map(alias).collect();
    let preload = push(format!("LD_PRELOAD={}\0", libraries.join(":")).as_bytes())?;
    let auxiliary = [
        [libc::AT_PHDR, program.headers_address().map_or(0, |address| program.bias + address)],
        [libc::AT_PHENT, HEADER_SIZE],
        [libc::AT_PHNUM, program.headers.len() as u64 / HEADER_SIZE],
        [libc::AT_ENTRY, program.bias.wrapping_add(program.entry)],
        [libc::AT_BASE, loader],
        [libc::AT_PAGESZ, PAGE],
        [libc::AT_RANDOM, seed],
        [libc::AT_SECURE, 0],
        [AT_VIRTINE, 1],
        [libc::AT_NULL, 0],
    ];
    let words =
        [1, name, 0, bind_now, preload, 0].into_iter().chain(auxiliary.into_iter().flatten());
    let pointer = push(&words.flat_map(u64::to_le_bytes).collect::<Vec<_>>())?;
    Ok(Stack { pointer, environment: pointer + 3 * 8 })
}
