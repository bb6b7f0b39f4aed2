// SPDX-License-Identifier: MIT OR Apache-2.0

//! A process's table, as the dispatcher reads it.

use super::layout::{HeaderLayout, TableLayout};
use super::process::{Pgd, Process};
use crate::bytes::{number, part, words};
use crate::{Fastcall, Field, Kernel, Result, Role, Space, VirtAddr};

pub struct Table {
    /// Where the limit is, and its value. The dispatcher refuses an index that is not below it.
    pub limit: (VirtAddr, u64),
    /// The same for the full path, by the lowest byte of an index. Some kernels have none.
    pub full_limits: Vec<(VirtAddr, u64)>,
    /// By index, the pointers that lead the dispatcher to the constants, and where each is.
    pub pointers: Vec<(VirtAddr, u64)>,
    /// By index. The shared empty space has none.
    pub entries: Vec<Entry>,
}

pub struct Entry {
    /// Where the function pointer is.
    pub address: VirtAddr,
    pub function: VirtAddr,
    pub constants_address: VirtAddr,
    pub constants: Vec<u64>,
}

impl Table {
    /// Reads the table at `start` through one of the process's page tables.
    pub fn read(kernel: &Kernel, process: &Process, pgd: Pgd, start: VirtAddr) -> Result<Table> {
        let TableLayout { limit, entries, function, constants } =
            TableLayout::resolve(kernel.fastcall_types()?)?;
        let at = start.plus(limit.offset);
        let limit = (at, number(&process.read(kernel, pgd, at, limit.size)?));
        let array = |field: Field| -> Result<Vec<_>> {
            let bytes = process.read(kernel, pgd, start.plus(field.offset), field.bytes())?;
            Ok((0..).map(|index| start.plus(field.element(index))).zip(words(&bytes)).collect())
        };
        let (full_limits, pointers) = match HeaderLayout::resolve(kernel.fastcall_types()?) {
            Ok(header) => (array(header.full_limits)?, array(header.constants)?),
            Err(_) => Default::default(),
        };
        if !process.own_space {
            return Ok(Table { limit, full_limits, pointers, entries: Vec::new() });
        }
        let bytes = process.read(kernel, pgd, start.plus(entries.offset), entries.bytes())?;
        let entry = |index: u64| {
            let entry = part(&bytes, index.checked_mul(entries.size)?, entries.size)?;
            Some(Entry {
                address: start.plus(entries.element(index)).plus(function.offset),
                function: VirtAddr(number(part(entry, function.offset, function.size)?)),
                constants_address: start.plus(entries.element(index)).plus(constants.offset),
                constants: words(part(entry, constants.offset, constants.bytes())?).collect(),
            })
        };
        let entries = (0..entries.count).map_while(entry).collect();
        Ok(Table { limit, full_limits, pointers, entries })
    }
}

impl Kernel<'_> {
    /// Where a fastcall's entry is. `None` if the space has no table.
    pub(crate) fn table_entry(&self, space: &Space, of: &Fastcall) -> Result<Option<VirtAddr>> {
        let offset = TableLayout::resolve(self.fastcall_types()?)?.entries.element(of.index);
        Ok(space.with_role(&Role::Table).next().map(|table| table.start.plus(offset)))
    }

    /// What the dispatcher gives a fastcall as its first argument. `None` if the space has no table.
    pub fn constants(&self, space: &Space, of: &Fastcall) -> Result<Option<VirtAddr>> {
        let offset = TableLayout::resolve(self.fastcall_types()?)?.constants.offset;
        Ok(self.table_entry(space, of)?.map(|entry| entry.plus(offset)))
    }

    /// Whether the byte at `offset` in a table entry is part of its function pointer.
    pub(crate) fn is_in_function_pointer(&self, offset: u64) -> Result<bool> {
        let function = TableLayout::resolve(self.fastcall_types()?)?.function;
        Ok(offset.wrapping_sub(function.offset) < function.size)
    }
}
