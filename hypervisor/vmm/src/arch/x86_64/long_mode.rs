// SPDX-License-Identifier: MIT OR Apache-2.0

//! The state in which the first vCPU starts.
//!
//! It starts with paging on. That saves a trampoline.

use kvm_bindings::{kvm_dtable, kvm_regs, kvm_segment, kvm_sregs};
use kvm_ioctls::VcpuFd;
use vm_memory::{Bytes, GuestAddress, GuestMemoryError};

use super::layout::{BOOT_PARAMS, BOOT_STACK_TOP, GDT, PAGE_SIZE, PAGE_TABLES};
use super::registers::{RFLAGS_FIXED, get_sregs, set_regs};
use crate::KvmError;
use crate::ram::Ram;

// The boot protocol fixes the first two selectors.
const CODE_SELECTOR: u16 = 0x10;
const DATA_SELECTOR: u16 = 0x18;
const TSS_SELECTOR: u16 = 0x20;
const GDT_ENTRIES: [u64; 6] =
    [0, 0, 0x00af_9b00_0000_ffff, 0x00cf_9300_0000_ffff, 0x0000_8b00_0000_0067, 0];

const PRESENT_WRITABLE: u64 = 0b11;
const LARGE_PAGE: u64 = 1 << 7;
const MAPPED_GIB: u64 = 4;

const CR0_PE_MP_ET_NE_PG: u64 = 1 | 1 << 1 | 1 << 4 | 1 << 5 | 1 << 31;
const CR4_PAE: u64 = 1 << 5;
const EFER_LME_LMA: u64 = 1 << 8 | 1 << 10;

/// Writes the GDT, and page tables that map the low 4 GiB to themselves.
pub fn write_tables(ram: &Ram) -> Result<(), GuestMemoryError> {
    let table = |index: u64| PAGE_TABLES.0 + index * PAGE_SIZE;
    write_entries(ram, GDT.0, GDT_ENTRIES)?;
    write_entries(ram, table(0), [table(1) | PRESENT_WRITABLE])?;
    write_entries(ram, table(1), (0..MAPPED_GIB).map(|gib| table(2 + gib) | PRESENT_WRITABLE))?;
    let pages = (0..MAPPED_GIB * 512).map(|page| page << 21 | LARGE_PAGE | PRESENT_WRITABLE);
    write_entries(ram, table(2), pages)
}

fn write_entries(
    ram: &Ram,
    address: u64,
    entries: impl IntoIterator<Item = u64>,
) -> Result<(), GuestMemoryError> {
    let bytes: Vec<u8> = entries.into_iter().flat_map(u64::to_le_bytes).collect();
    ram.write_slice(&bytes, GuestAddress(address))
}

/// Turns the reset state into long mode.
fn special_registers(reset: kvm_sregs) -> kvm_sregs {
    let data = segment(DATA_SELECTOR);
    kvm_sregs {
        cs: segment(CODE_SELECTOR),
        ds: data,
        es: data,
        fs: data,
        gs: data,
        ss: data,
        // Intel refuses to enter long mode without a busy 64-bit TSS. AMD does not look.
        tr: segment(TSS_SELECTOR),
        gdt: kvm_dtable { base: GDT.0, limit: TSS_SELECTOR + 15, ..Default::default() },
        idt: kvm_dtable::default(),
        cr0: CR0_PE_MP_ET_NE_PG,
        cr3: PAGE_TABLES.0,
        cr4: CR4_PAE,
        efer: EFER_LME_LMA,
        ..reset
    }
}

/// The same registers with flat 64-bit segments for code and stack, in ring 0.
pub fn with_kernel_segments(sregs: kvm_sregs) -> kvm_sregs {
    kvm_sregs { cs: segment(CODE_SELECTOR), ss: segment(DATA_SELECTOR), ..sregs }
}

/// Makes a vCPU start at `entry` in long mode.
pub fn set_entry_point(fd: &VcpuFd, entry: GuestAddress) -> Result<(), KvmError> {
    fd.set_sregs(&special_registers(get_sregs(fd)?)).map_err(KvmError::of("KVM_SET_SREGS"))?;
    let (rip, rsp, rsi) = (entry.0, BOOT_STACK_TOP.0, BOOT_PARAMS.0);
    set_regs(fd, &kvm_regs { rip, rsp, rsi, rflags: RFLAGS_FIXED, ..Default::default() })
}

/// What the CPU would cache on loading `selector`. Every base in the GDT is 0.
fn segment(selector: u16) -> kvm_segment {
    let [limit_low, limit_middle, _, _, _, access, flags, _] =
        GDT_ENTRIES[usize::from(selector / 8)].to_le_bytes();
    let limit = u32::from_le_bytes([limit_low, limit_middle, flags & 0xf, 0]);
    let in_pages = flags >> 7;
    kvm_segment {
        selector,
        limit: if in_pages == 1 { limit << 12 | 0xfff } else { limit },
        type_: access & 0xf,
        s: access >> 4 & 1,
        present: access >> 7,
        l: flags >> 5 & 1,
        db: flags >> 6 & 1,
        g: in_pages,
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The checks of the Intel SDM, volume 3, "Checks on Guest Segment Registers", which no AMD
    /// host would catch.
    #[test]
    fn segments_pass_the_vmx_entry_checks() {
        let kvm_sregs { cs, ss, tr, .. } = special_registers(kvm_sregs::default());
        assert_eq!((cs.type_, cs.s, cs.present, cs.l, cs.db), (11, 1, 1, 1, 0));
        assert_eq!((ss.type_, ss.s, ss.present, ss.dpl), (3, 1, 1, cs.dpl));
        assert_eq!((tr.type_, tr.s, tr.present, tr.unusable), (11, 0, 1, 0));
        assert_eq!([(cs.limit, cs.g), (ss.limit, ss.g)], [(u32::MAX, 1); 2]);
        assert_eq!((tr.limit, tr.g), (0x67, 0));
    }
}
