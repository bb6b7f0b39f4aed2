// SPDX-License-Identifier: MIT OR Apache-2.0

//! The dispatcher's bytes in a vmlinux, for running them elsewhere.

use iced_x86::{Code, Instruction};

use super::layout::{self, HeaderLayout, TableLayout};
use crate::arch::instruction::decode_all;
use crate::bytes::{length, part};
use crate::{DebugInfo, Error, Result, VirtAddr};

/// The code from the first CPU's system call entry to the dispatcher's end, as it was linked. A boot
/// changes only the two immediates of each entry.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DispatcherCode {
    /// Where it starts.
    pub address: VirtAddr,
    /// The code.
    pub bytes: Vec<u8>,
    /// The system call number that the entry takes for a fastcall.
    pub number: u32,
    /// Where in `bytes` the entry has the top of its CPU's stack, as 64 bits.
    pub stack_top_at: usize,
    /// Where in `bytes` each `sysretq` is.
    pub exits_at: Vec<usize>,
    /// The distance from the top of the stack to the table's limit.
    pub limit: i64,
    /// The distance to the pointers at each slot's constants.
    pub constants: i64,
    /// The distance to each slot's limit for the full path.
    pub full_limits: i64,
}

impl DispatcherCode {
    /// Reads it from the file of `debug`.
    pub fn of(debug: &DebugInfo) -> Result<Self> {
        let (start, end) = (debug.symbol(layout::STUBS)?, debug.symbol(layout::DISPATCHER_END)?);
        let offset = |address: u64| length(address.wrapping_sub(start));
        let missing = |what: &str| Error::NotFound(format!("{} has no {what}", debug.origin()));
        let bytes = text(debug, start, end).ok_or_else(|| missing("code of the dispatcher"))?;
        let code: Vec<_> = decode_all(&bytes, VirtAddr(start)).collect();
        let first = |wanted: Code, what| -> Result<&Instruction> {
            code.iter().find(|it| it.code() == wanted).ok_or_else(|| missing(what))
        };
        let number = first(Code::Cmp_EAX_imm32, "test of the system call number")?.immediate32();
        let stack_top = first(Code::Mov_r64_imm64, "stack in its entry")?;
        let check = first(Code::Cmp_r64_rm64, "check of the index")?;
        let exits = code.iter().filter(|it| it.code() == Code::Sysretq);

        debug.search_first(layout::REGISTER_FUNCTION);
        let HeaderLayout { constants, full_limits } = HeaderLayout::resolve(debug)?;
        let header = check.memory_displacement64().wrapping_sub(full_limits.offset);
        let [limit, constants, full_limits] =
            [TableLayout::resolve(debug)?.limit, constants, full_limits]
                .map(|field| header.wrapping_add(field.offset).cast_signed());
        Ok(Self {
            address: VirtAddr(start),
            number,
            stack_top_at: offset(stack_top.next_ip().wrapping_sub(8)),
            exits_at: exits.map(|it| offset(it.ip())).collect(),
            bytes,
            limit,
            constants,
            full_limits,
        })
    }
}

fn text(debug: &DebugInfo, start: u64, end: u64) -> Option<Vec<u8>> {
    let (name, address) = debug.elf.sections().into_iter().find(|(name, _)| name == ".text")?;
    let section = debug.elf.section(&name)?;
    Some(part(&section, start.checked_sub(address?)?, end.checked_sub(start)?)?.to_vec())
}
