// SPDX-License-Identifier: MIT OR Apache-2.0

//! Does the work of firmware and boot loader, by the 64-bit protocol of
//! `Documentation/arch/x86/boot.rst`.

use std::io::Cursor;

use linux_loader::loader::bootparam::{boot_e820_entry, boot_params, setup_header};
use linux_loader::loader::{BzImage, Elf, KernelLoader};
use vm_memory::{Bytes, GuestAddress};

use super::layout::{
    self, ACPI_TABLES, BASE_RAM_END, BOOT_PARAMS, CMDLINE, HIGH_RAM, HOLE_START, PAGE_SIZE,
};
use super::{acpi, long_mode};
use crate::ram::Ram;
use crate::{BootError, KernelFormat, KernelImage, MIB};

const BZIMAGE_ENTRY_64: u64 = 0x200;
const LOADER_UNREGISTERED: u8 = 0xff;
const E820_RAM: u32 = 1;
const E820_RESERVED: u32 = 2;
/// What a kernel allows when its header does not say.
const DEFAULT_INITRD_ADDR_MAX: u32 = 0x7fff_ffff;

/// Writes the tables that firmware would leave in RAM.
pub fn write_firmware_tables(
    ram: &Ram,
    cpus: u8,
    virtio_devices: usize,
    pmem_bytes: Option<u32>,
) -> Result<(), BootError> {
    long_mode::write_tables(ram)?;
    Ok(ram.write_slice(&acpi::tables(cpus, virtio_devices, pmem_bytes), ACPI_TABLES)?)
}

/// Loads position-independent code, and returns its entry point.
pub fn load_code(ram: &Ram, code: &[u8]) -> Result<GuestAddress, BootError> {
    Ok(ram.write_slice(code, HIGH_RAM).map(|()| HIGH_RAM)?)
}

/// Loads the kernel with its initramfs and parameters, and returns its entry point.
pub fn load_linux(
    ram: &Ram,
    ram_size: u64,
    kernel: &KernelImage,
    initramfs: &[u8],
    cmdline: &str,
) -> Result<GuestAddress, BootError> {
    kernel.check_cmdline(cmdline)?;
    let initramfs_size = (initramfs.len() as u64).next_multiple_of(PAGE_SIZE);
    let too_small =
        || BootError::TooLittleMemory { needed_mib: (kernel.end() + initramfs_size).div_ceil(MIB) };
    if ram_size < kernel.end() {
        return Err(too_small());
    }

    let mut file = Cursor::new(kernel.bytes());
    let (loaded, entry_offset) = match kernel.format() {
        KernelFormat::BzImage => {
            (BzImage::load(ram, None, &mut file, Some(HIGH_RAM))?, BZIMAGE_ENTRY_64)
        }
        // The loader refuses what is not ELF.
        KernelFormat::Vmlinux { .. } | KernelFormat::Arm64 => {
            (Elf::load(ram, None, &mut file, Some(HIGH_RAM))?, 0)
        }
    };
    let mut header = loaded
        .setup_header
        .unwrap_or(setup_header { initrd_addr_max: DEFAULT_INITRD_ADDR_MAX, ..Default::default() });

    let ceiling = ram_size.min(HOLE_START.0).min(u64::from(header.initrd_addr_max) + 1);
    let initramfs_start = (ceiling / PAGE_SIZE * PAGE_SIZE)
        .checked_sub(initramfs_size)
        .filter(|&start| start >= kernel.end().max(loaded.kernel_end))
        .ok_or_else(too_small)?;
    ram.write_slice(initramfs, GuestAddress(initramfs_start))?;
    // Fresh RAM supplies the terminator.
    ram.write_slice(cmdline.as_bytes(), CMDLINE)?;

    #[allow(clippy::cast_possible_truncation, reason = "all three lie below the device hole")]
    {
        header.cmd_line_ptr = CMDLINE.0 as u32;
        header.ramdisk_image = initramfs_start as u32;
        header.ramdisk_size = initramfs.len() as u32;
    }
    header.type_of_loader = LOADER_UNREGISTERED;

    let mut params =
        boot_params { hdr: header, acpi_rsdp_addr: ACPI_TABLES.0, ..Default::default() };
    for entry in memory_map(ram_size) {
        params.e820_table[usize::from(params.e820_entries)] = entry;
        params.e820_entries += 1;
    }
    ram.write_obj(params, BOOT_PARAMS)?;
    Ok(GuestAddress(loaded.kernel_load.0 + entry_offset))
}

fn memory_map(ram_size: u64) -> impl Iterator<Item = boot_e820_entry> {
    let entry = |addr, end: u64, kind| boot_e820_entry { addr, size: end - addr, r#type: kind };
    let first_mebibyte =
        [entry(0, BASE_RAM_END.0, E820_RAM), entry(BASE_RAM_END.0, HIGH_RAM.0, E820_RESERVED)];
    let rest = layout::ram_regions(ram_size)
        .into_iter()
        .map(move |(start, size)| entry(start.0.max(HIGH_RAM.0), start.0 + size as u64, E820_RAM));
    first_mebibyte.into_iter().chain(rest)
}
