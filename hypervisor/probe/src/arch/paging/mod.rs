// SPDX-License-Identifier: MIT OR Apache-2.0

//! Page tables, walked as the CPU walks them. Both architectures have 512 entries in each.

mod sweep;
#[cfg(test)]
mod tests;

pub(crate) use self::sweep::{Found, Sweep};
pub use super::access::Access;
use super::access::Meaning;
use super::arm64::{self, HIGH_START, LOW_END};
use super::x86_64::paging::{self as x86, CR0_PAGING, CR4_LA57, FRAME};
pub(crate) use super::x86_64::paging::{USER, WRITABLE};
use crate::bytes::{length, words};
use crate::{Error, PAGE_SIZE, PhysAddr, PhysicalMemory, Registers, Result, VirtAddr};

pub(crate) const PRESENT: u64 = 1;

/// A page of any size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Page {
    /// Where it is mapped.
    pub start: VirtAddr,
    /// Its bytes: 4 KiB, 2 MiB or 1 GiB.
    pub size: u64,
    /// What is mapped there.
    pub frame: PhysAddr,
    /// What can be done with it.
    pub access: Access,
    /// Whether its own entry lets user mode in, whatever those above it say.
    pub marked_user: bool,
}

impl Page {
    /// The physical address of `address`, which lies in this page.
    pub fn translate(&self, address: VirtAddr) -> PhysAddr {
        self.frame.plus(address.0 % self.size)
    }
}

/// The bytes that one entry covers, with the lowest tables at level 1.
fn span(level: u32) -> u64 {
    PAGE_SIZE << (9 * (level - 1))
}

/// A present entry, with what the walk to it has established.
#[derive(Clone, Copy)]
struct Entry {
    value: u64,
    level: u32,
    start: VirtAddr,
    above: Access,
}

enum Next {
    Page(Page),
    Table(PhysAddr, Access),
    /// It has a reserved bit set, so the CPU would fault.
    Invalid,
}

impl Entry {
    fn follow(self, tables: PageTables) -> Next {
        let (meaning, frame) = match tables.format {
            Format::X86_64 => (x86::meaning(self.value, self.level), self.value & FRAME),
            Format::Arm64 { .. } => {
                (arm64::paging::meaning(self.value, self.level), self.value & arm64::paging::FRAME)
            }
        };
        match meaning {
            Meaning::Table(own) => Next::Table(PhysAddr(frame), self.above.through(own)),
            Meaning::Page(own) => Next::Page(Page {
                start: self.start,
                size: span(self.level),
                frame: PhysAddr(frame & !(span(self.level) - 1)),
                access: Access { global: own.global, ..self.above.through(own) },
                marked_user: own.user,
            }),
            Meaning::Invalid => Next::Invalid,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    X86_64,
    /// The kernel's half has a top-level table of its own. Tables with the same root have no other.
    Arm64 {
        high: PhysAddr,
    },
}

/// One address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageTables {
    root: PhysAddr,
    levels: u32,
    format: Format,
}

impl PageTables {
    /// The tables that `cr3` names. Its PCID and flags do not matter.
    pub fn new(cr3: u64, five_levels: bool) -> Self {
        Self {
            root: PhysAddr(cr3 & FRAME),
            levels: if five_levels { 5 } else { 4 },
            format: Format::X86_64,
        }
    }

    /// arm64's tables for the kernel's half alone. [`Self::with_root`] adds those of a process.
    pub fn of_arm64_kernel(high: PhysAddr) -> Self {
        Self { root: high.page(), levels: 4, format: Format::Arm64 { high: high.page() } }
    }

    /// Each top-level table, with the first address that it covers.
    fn tops(self) -> impl Iterator<Item = (PhysAddr, VirtAddr)> {
        let high = match self.format {
            Format::X86_64 => None,
            Format::Arm64 { high } => Some((high, VirtAddr(HIGH_START))),
        };
        let low = (self.root, VirtAddr(0));
        high.is_none_or(|(high, _)| high != self.root).then_some(low).into_iter().chain(high)
    }

    /// The top-level table for a canonical address.
    fn top(self, address: VirtAddr) -> Option<PhysAddr> {
        self.tops().filter(|(_, start)| *start <= address).last().map(|(table, _)| table)
    }

    /// Whether the page of this entry may have been written through it. On arm64, Linux gives the
    /// kernel's pages dirty entries from the start.
    pub(crate) fn is_dirty(self, entry: u64) -> bool {
        self.format != Format::X86_64 || entry & x86::DIRTY != 0
    }

    /// The tables that a vCPU uses, unless its paging is off.
    pub fn of(registers: &Registers) -> Option<Self> {
        (registers.cr0 & CR0_PAGING != 0)
            .then(|| Self::new(registers.cr3, registers.cr4 & CR4_LA57 != 0))
    }

    /// Other tables of the same depth.
    #[must_use]
    pub fn with_root(self, cr3: u64) -> Self {
        Self { root: PhysAddr(cr3 & FRAME), ..self }
    }

    /// The top-level table.
    pub fn root(self) -> PhysAddr {
        self.root
    }

    /// 4 or 5.
    pub fn levels(self) -> u32 {
        self.levels
    }

    /// The bytes that one top-level entry covers.
    pub(crate) fn slot_size(self) -> u64 {
        span(self.levels)
    }

    /// The top-level entry for `address`.
    pub(crate) fn slot(self, memory: &dyn PhysicalMemory, address: VirtAddr) -> Result<u64> {
        Ok(memory.read_word(self.root.plus(address.0 / self.slot_size() % 512 * 8))?)
    }

    /// The first address of the top-level entry that leads to `table`.
    pub(crate) fn slot_of(
        self,
        memory: &dyn PhysicalMemory,
        table: PhysAddr,
    ) -> Result<Option<VirtAddr>> {
        let bytes = memory.read_bytes(self.root, PAGE_SIZE)?;
        let slot = (0..).zip(words(&bytes)).find(|(_, entry)| entry & FRAME == table.0);
        Ok(slot.map(|(index, _)| self.canonical(index * self.slot_size())))
    }

    /// `address` with its highest significant bit copied upwards.
    pub(crate) fn canonical(self, address: u64) -> VirtAddr {
        if self.format != Format::X86_64 {
            return VirtAddr(if address >> 63 == 1 {
                address | HIGH_START
            } else {
                address % LOW_END
            });
        }
        let unused = 64 - 12 - 9 * self.levels;
        VirtAddr(((address << unused).cast_signed() >> unused).cast_unsigned())
    }

    /// The page that holds `address`.
    pub fn page(self, memory: &dyn PhysicalMemory, address: VirtAddr) -> Result<Page> {
        self.walk(memory, address, |_, _| {})
    }

    /// The same, showing `visit` the place and value of each entry on the way.
    pub(crate) fn walk(
        self,
        memory: &dyn PhysicalMemory,
        address: VirtAddr,
        mut visit: impl FnMut(PhysAddr, u64),
    ) -> Result<Page> {
        let unmapped = Err(Error::Unmapped(address));
        let top = self.top(address).filter(|_| self.canonical(address.0) == address);
        let (Some(mut table), mut above) = (top, Access::ALL) else { return unmapped };
        for level in (1..=self.levels).rev() {
            let at = table.plus(address.0 / span(level) % 512 * 8);
            let value = memory.read_word(at)?;
            if value & PRESENT == 0 {
                break;
            }
            visit(at, value);
            let start = VirtAddr(address.0 & !(span(level) - 1));
            match (Entry { value, level, start, above }).follow(self) {
                Next::Page(page) => return Ok(page),
                Next::Table(next, access) => (table, above) = (next, access),
                Next::Invalid => break,
            }
        }
        unmapped
    }

    /// The physical address of `address`.
    pub fn translate(self, memory: &dyn PhysicalMemory, address: VirtAddr) -> Result<PhysAddr> {
        Ok(self.page(memory, address)?.translate(address))
    }

    /// Fills `buffer` from `address` on, whatever the permissions.
    pub fn read(
        self,
        memory: &dyn PhysicalMemory,
        mut address: VirtAddr,
        buffer: &mut [u8],
    ) -> Result<()> {
        let mut rest = buffer;
        while !rest.is_empty() {
            let page = self.page(memory, address)?;
            let offset = address.0 % page.size;
            let (now, later) = rest.split_at_mut(rest.len().min(length(page.size - offset)));
            memory.read(page.frame.plus(offset), now)?;
            (address, rest) = (page.start.plus(page.size), later);
        }
        Ok(())
    }
}
