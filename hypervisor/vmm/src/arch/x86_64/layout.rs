// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where everything is on the board.

use std::ops::Range;

use vm_memory::GuestAddress;

pub const PAGE_SIZE: u64 = 0x1000;

// The first mebibyte holds what firmware would leave behind.
pub const GDT: GuestAddress = GuestAddress(0x1000);
pub const BOOT_PARAMS: GuestAddress = GuestAddress(0x2000);
pub const BOOT_STACK_TOP: GuestAddress = GuestAddress(0x8000);
/// One PML4, one PDPT and four page directories.
pub const PAGE_TABLES: GuestAddress = GuestAddress(0x8000);
pub const CMDLINE: GuestAddress = GuestAddress(0x2_0000);
pub const BASE_RAM_END: GuestAddress = GuestAddress(0x9_fc00);
/// In the BIOS area, where a kernel that ignores the boot parameters searches for the RSDP.
pub const ACPI_TABLES: GuestAddress = GuestAddress(0xe_0000);
pub const HIGH_RAM: GuestAddress = GuestAddress(0x10_0000);

// RAM that does not fit below the device hole continues above it.
pub const HOLE_START: GuestAddress = GuestAddress(0xc000_0000);
pub const HOLE_END: GuestAddress = GuestAddress(0x1_0000_0000);
// `fclab_arch::solo::SCRATCH` ends where the devices begin.
pub const VIRTIO_BASE: u32 = 0xd000_0000;
pub const VIRTIO_STRIDE: u32 = 0x1000;
pub const PMEM_BASE: u32 = 0xe000_0000;
/// The most persistent memory that a machine can have, in bytes.
pub const PMEM_MAX: u32 = 256 << 20;
pub const IO_APIC: u32 = 0xfec0_0000;
pub const LOCAL_APIC: u32 = 0xfee0_0000;
/// Three pages that Intel's KVM needs to run real mode, in which secondary CPUs start. Its
/// identity map takes the page below, unless told otherwise.
pub const KVM_TSS: usize = 0xfffb_d000;

pub const SERIAL_PORT: u16 = 0x3f8;
pub const SERIAL_PORTS: u8 = 8;
/// The I/O port of the pvpanic device.
pub const PANIC_PORT: u16 = 0x505;
pub const SLEEP_PORT: u16 = 0x600;
pub const RESET_PORT: u16 = 0x601;

pub const IO_APIC_PINS: u32 = 24;
pub const SERIAL_IRQ: u32 = 4;
const VIRTIO_IRQS: [u32; 21] =
    [16, 17, 18, 19, 20, 21, 22, 23, 9, 10, 11, 12, 5, 6, 7, 14, 15, 3, 13, 1, 8];

/// The registers and the interrupt of one virtio device.
#[derive(Clone, Copy)]
pub struct VirtioSlot {
    pub base: u32,
    pub irq: u32,
}

/// Every slot on the board, in address order.
pub fn virtio_slots() -> impl ExactSizeIterator<Item = VirtioSlot> {
    let bases = (VIRTIO_BASE..PMEM_BASE).step_by(VIRTIO_STRIDE as usize);
    bases.zip(VIRTIO_IRQS).map(|(base, irq)| VirtioSlot { base, irq })
}

/// The guest-physical ranges that are RAM in a machine with `size` bytes of it.
pub fn ram_ranges(size: u64) -> Vec<Range<u64>> {
    ram_regions(size).into_iter().map(|(start, length)| start.0..start.0 + length as u64).collect()
}

/// Lays `size` bytes out around the device hole.
#[allow(clippy::cast_possible_truncation, reason = "KVM on x86-64 has a 64-bit usize")]
pub fn ram_regions(size: u64) -> Vec<(GuestAddress, usize)> {
    let low = size.min(HOLE_START.0);
    [(GuestAddress(0), low as usize), (HOLE_END, (size - low) as usize)]
        .into_iter()
        .filter(|&(_, length)| length > 0)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ram_skips_the_device_hole() {
        assert_eq!(ram_regions(3 << 30), [(GuestAddress(0), 3 << 30)]);
        assert_eq!(ram_regions(4 << 30), [(GuestAddress(0), 3 << 30), (HOLE_END, 1 << 30)]);
    }
}
