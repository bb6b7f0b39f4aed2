// SPDX-License-Identifier: MIT OR Apache-2.0

//! The parts of Linux that are particular to arm64.

use super::Kernel;
use crate::arch::arm64::HIGH_START;
use crate::arch::paging::{Found, Sweep};
use crate::{Damage, PAGE_SIZE, PageTables, Result, VirtAddr};

/// The distance from the image's frames to its addresses. No other architecture has the symbol.
pub const IMAGE_OFFSET: &str = "kimage_voffset";
pub const KERNEL_TABLES: &str = "swapper_pg_dir";
/// Each CPU's current task, for the entry code. SP_EL0 has it only while the kernel proper runs.
pub const CURRENT_TASK: &str = "__entry_task";
/// What TTBR1 points to under KPTI, while a process or a fastcall runs.
const TRAMPOLINE_TABLES: &str = "tramp_pg_dir";

impl Kernel<'_> {
    /// Where physical address 0 would be in the direct map.
    pub(super) fn arm64_direct_map(&self) -> Result<u64> {
        Ok(HIGH_START.wrapping_sub(self.word(self.symbol("memstart_addr")?)?))
    }

    /// The tables that map only the entry trampoline. They are empty unless KPTI is on.
    pub(super) fn trampoline_tables(&self) -> Result<Option<PageTables>> {
        let Ok(table) = self.symbol(TRAMPOLINE_TABLES) else { return Ok(None) };
        let tables = PageTables::of_arm64_kernel(self.translate(table)?);
        Ok((self.word(table.plus(PAGE_SIZE - 8))? != 0).then_some(tables))
    }

    /// The second address of a symbol in the trampoline, at which it runs under KPTI.
    pub(crate) fn in_trampoline(&self, name: &str) -> Option<VirtAddr> {
        let frame = self.translate(self.symbol(name).ok()?).ok()?;
        let (tables, mut alias) = (self.trampoline_tables().ok()??, None);
        let mut visit = |found| {
            if let Found::Page(page) = found {
                alias =
                    alias.or(frame.offset_in(page.frame, page.size).map(|it| page.start.plus(it)));
            }
        };
        let all = HIGH_START..=u64::MAX;
        Sweep::new(self.target).run(tables, all, &mut Damage::default(), &mut visit).ok().and(alias)
    }
}
