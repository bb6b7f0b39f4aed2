// SPDX-License-Identifier: MIT OR Apache-2.0

//! The pages that ring 3 cannot reach, and the registers that point at them.
//!
//! Ring 0 has no kernel: each exception's handler is one `out` to the port of its vector.

use kvm_bindings::{kvm_dtable, kvm_segment, kvm_sregs};

use super::Layout;
use super::host::Host;
use super::stubs::{self, USER_CS};
use crate::address::{EXECUTE, PAGE, STACK_OFFSET, SYSTEM, WRITE, index};

const GDT: u64 = SYSTEM;
const TSS: u64 = SYSTEM + 0x100;
const IDT: u64 = SYSTEM + 0x400;
const HANDLERS: u64 = SYSTEM + 0x800;
/// An exception's frame lies just below.
const STACK_TOP: u64 = SYSTEM + 2 * PAGE;
const PML4: u64 = STACK_TOP;
pub const VECTORS: u8 = 32;

/// Linux's selectors, which are the only ones that PVM runs natively.
const KERNEL_CS: u64 = 0x10;
const USER_SS: u16 = 0x2b;
const DESCRIPTORS: [u64; 7] = [
    0,
    0,
    0x00af_9b00_0000_ffff,
    0x00cf_9300_0000_ffff,
    0,
    0x00cf_f300_0000_ffff,
    0x00af_fb00_0000_ffff,
];
const IO_BITMAP: u16 = 104;
/// For 256 ports, with the closing byte.
const IO_BITMAP_SIZE: u16 = 33;

/// STAR, LSTAR and SFMASK, which clears TF, IF, DF, IOPL, NT and AC.
pub const MSRS: [(u32, u64); 3] = [
    (0xc000_0081, (USER_SS as u64 - 8) << 48 | KERNEL_CS << 32),
    (0xc000_0082, stubs::SYSCALL),
    (0xc000_0084, 0x4_7700),
];

/// Present, with the accessed and dirty bits set so that the CPU never writes a table.
const PRESENT: u64 = 0x61;
const WRITABLE: u64 = 1 << 1;
const USER: u64 = 1 << 2;
const LARGE: u64 = 1 << 7;
const NO_EXECUTE: u64 = 1 << 63;
const ENTRIES: usize = 512;
const LARGE_PAGE: u64 = ENTRIES as u64 * PAGE;

struct Pages(Vec<u8>);

/// The contents of memory from [`SYSTEM`] up.
pub fn build(layout: &Layout) -> Vec<u8> {
    let mut pages = Pages(vec![0; index(PML4 + PAGE - SYSTEM)]);
    pages.put(GDT, DESCRIPTORS.map(u64::to_le_bytes).as_flattened());
    pages.put(TSS + 4, &STACK_TOP.to_le_bytes());
    pages.put(TSS + 102, &IO_BITMAP.to_le_bytes());
    let mut closed = [0xff; IO_BITMAP_SIZE as usize];
    closed[usize::from(stubs::PORT / 8)] &= !(1 << (stubs::PORT % 8));
    pages.put(TSS + u64::from(IO_BITMAP), &closed);
    for vector in 0..VECTORS {
        let handler = HANDLERS + 4 * u64::from(vector);
        pages.put(handler, &[0xe6, vector, 0xf4]);
        let kind = if vector == 3 { 0xee } else { 0x8e }; // Ring 3 may use `int3`.
        let gate = handler & 0xffff | KERNEL_CS << 16 | kind << 40 | (handler >> 16) << 48;
        pages.put(IDT + 16 * u64::from(vector), &gate.to_le_bytes());
    }

    pages.map(SYSTEM, 1, PRESENT);
    pages.map(SYSTEM + PAGE, 1, PRESENT | WRITABLE | NO_EXECUTE);
    for (start, chunk) in (0..).step_by(ENTRIES * index(PAGE)).zip(layout.rights.chunks(ENTRIES)) {
        if chunk == [chunk[0]; ENTRIES] {
            pages.map_user(start, 2, chunk[0]);
        } else {
            for (address, &rights) in (start..).step_by(index(PAGE)).zip(chunk) {
                pages.map_user(address, 1, rights);
            }
        }
    }
    let mut address = layout.stack.start;
    while address < layout.stack.end {
        let is_large =
            address.is_multiple_of(LARGE_PAGE) && address + LARGE_PAGE <= layout.stack.end;
        pages.map_user(address, 1 + u64::from(is_large), WRITE);
        address += if is_large { LARGE_PAGE } else { PAGE };
    }
    pages.0
}

impl Pages {
    fn put(&mut self, address: u64, bytes: &[u8]) {
        self.0[index(address - SYSTEM)..][..bytes.len()].copy_from_slice(bytes);
    }

    fn map_user(&mut self, address: u64, level: u64, rights: u8) {
        let write = if rights & WRITE == 0 { 0 } else { WRITABLE };
        let execute = if rights & EXECUTE == 0 { NO_EXECUTE } else { 0 };
        let size = if level == 1 { 0 } else { LARGE };
        if rights != 0 {
            self.map(address, level, PRESENT | USER | write | execute | size);
        }
    }

    /// Maps a virtual `address` by an entry at `level`, where 1 is the lowest.
    fn map(&mut self, address: u64, level: u64, flags: u64) {
        let slot = |table: u64, level: u64| table + 8 * (address >> (3 + 9 * level) & 511);
        let mut table = PML4;
        for above in (level + 1..=4).rev() {
            let slot = slot(table, above);
            table = word(&self.0, slot) & !(PAGE - 1);
            if table == 0 {
                table = SYSTEM + self.0.len() as u64;
                self.0.resize(self.0.len() + index(PAGE), 0);
                self.put(slot, &(table | PRESENT | WRITABLE | USER).to_le_bytes());
            }
        }
        let physical = address.checked_sub(STACK_OFFSET).unwrap_or(address);
        self.put(slot(table, level), &(physical | flags).to_le_bytes());
    }
}

/// The instruction and stack pointers that an exception has saved, if `rip` is in its handler.
pub fn interrupted(pages: &[u8], rip: u64) -> Option<[u64; 2]> {
    (HANDLERS..SYSTEM + PAGE).contains(&rip).then(|| [40, 16].map(|at| word(pages, STACK_TOP - at)))
}

fn word(pages: &[u8], address: u64) -> u64 {
    pages[index(address - SYSTEM)..].first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes))
}

/// Turns a new vCPU's registers into those of long mode at ring 3.
pub fn enter_ring_3(sregs: &mut kvm_sregs, host: &Host) {
    let present = kvm_segment { present: 1, ..Default::default() };
    let flat = kvm_segment { limit: u32::MAX, dpl: 3, s: 1, g: 1, ..present };
    let null = kvm_segment { unusable: 1, ..Default::default() };
    let table = |base, size: u16| kvm_dtable { base, limit: size - 1, ..Default::default() };
    let limit = u32::from(IO_BITMAP + IO_BITMAP_SIZE - 1);
    // Intel wants a busy TSS. QEMU honours the I/O bitmap only of an available one.
    let tss_type = if host.is_emulated { 9 } else { 11 };
    *sregs = kvm_sregs {
        cs: kvm_segment { selector: USER_CS, type_: 11, l: 1, ..flat },
        ss: kvm_segment { selector: USER_SS, type_: 3, db: 1, ..flat },
        ds: null,
        es: null,
        fs: null,
        gs: null,
        ldt: null,
        tr: kvm_segment { base: TSS, limit, selector: 0x40, type_: tss_type, ..present },
        gdt: table(GDT, 8 * 7),
        idt: table(IDT, 16 * u16::from(VECTORS)),
        cr0: 0x8001_0033, // PG, WP, NE, ET, MP, PE
        cr3: PML4,
        cr4: 0x4_0620 | u64::from(host.has_fsgsbase) << 16, // OSXSAVE, OSXMMEXCPT, OSFXSR, PAE
        efer: 0xd01,                                        // NXE, LMA, LME, SCE
        ..*sregs
    };
}
