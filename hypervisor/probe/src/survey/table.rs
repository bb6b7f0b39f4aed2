// SPDX-License-Identifier: MIT OR Apache-2.0

//! A process's table, as the dispatcher reads it.

use super::{Half, Process};
use crate::bytes::{number, part, words};
use crate::{DebugInfo, Field, Kernel, Result, VirtAddr};

pub struct TableLayout {
    limit: Field,
    entries: Field,
    function: Field,
    constants: Field,
}

pub struct Table {
    /// Where the limit is, and its value. The dispatcher refuses an index that is not below it.
    pub limit: (VirtAddr, u64),
    /// By index. The shared empty space has none.
    pub entries: Vec<Entry>,
}

pub struct Entry {
    /// Where the function pointer is.
    pub address: VirtAddr,
    pub function: VirtAddr,
    pub constants: Vec<u64>,
}

impl TableLayout {
    pub fn resolve(debug: &DebugInfo) -> Result<Self> {
        Ok(Self {
            limit: debug.field("fastcall_table.limit")?,
            entries: debug.field("fastcall_table.entries")?,
            function: debug.field("fastcall_entry.function")?,
            constants: debug.field("fastcall_entry.constants")?,
        })
    }

    /// Reads the table at `start` through one of the process's page tables.
    pub fn read(
        &self,
        kernel: &Kernel,
        process: &Process,
        half: Half,
        start: VirtAddr,
    ) -> Result<Table> {
        let Self { limit, entries, function, constants } = *self;
        let at = start.plus(limit.offset);
        let limit = (at, number(&process.read(kernel, half, at, limit.size)?));
        if !process.own_space {
            return Ok(Table { limit, entries: Vec::new() });
        }
        let bytes = process.read(kernel, half, start.plus(entries.offset), entries.bytes())?;
        let entry = |index: u64| {
            let entry = part(&bytes, index.checked_mul(entries.size)?, entries.size)?;
            Some(Entry {
                address: start.plus(entries.element(index)).plus(function.offset),
                function: VirtAddr(number(part(entry, function.offset, function.size)?)),
                constants: words(part(entry, constants.offset, constants.bytes())?).collect(),
            })
        };
        Ok(Table { limit, entries: (0..entries.count).map_while(entry).collect() })
    }
}
