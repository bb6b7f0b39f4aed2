// SPDX-License-Identifier: MIT OR Apache-2.0

//! Does the work of firmware and boot loader.

mod acpi;
pub mod elf;
pub mod image;
mod linux;
pub mod long_mode;

use vm_memory::{Bytes, GuestAddress, GuestMemoryError};

use crate::layout::{ACPI_TABLES, HIGH_RAM};
use crate::memory::Vm;
use crate::{MachineConfig, Payload};

/// Why a payload could not be loaded.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum BootError {
    #[error("the kernel and its initramfs need {needed_mib} MiB of memory; give the guest more")]
    TooLittleMemory { needed_mib: u64 },
    #[error("the kernel command line has {length} bytes and the limit is {max}; shorten it")]
    CmdlineTooLong { length: usize, max: usize },
    #[error("cannot load the kernel: {0}; build it again")]
    Loader(#[from] linux_loader::loader::Error),
    #[error("the boot data does not fit the guest's memory: {0}; give the guest more")]
    Memory(#[from] GuestMemoryError),
}

/// Writes `payload` and all that it expects into RAM, and returns its entry point.
pub fn load(
    vm: &Vm,
    config: &MachineConfig,
    payload: Payload<'_>,
    virtio_devices: usize,
) -> Result<GuestAddress, BootError> {
    let ram = &vm.ram;
    let pmem_bytes = vm.pmem.as_ref().and_then(|pmem| pmem.size().try_into().ok());
    long_mode::write_tables(ram)?;
    ram.write_slice(&acpi::tables(config.cpus, virtio_devices, pmem_bytes), ACPI_TABLES)?;
    match payload {
        Payload::Linux { kernel, initramfs, cmdline } => {
            linux::load(ram, config.memory_bytes, kernel, initramfs, cmdline)
        }
        Payload::Code(code) => {
            ram.write_slice(code, HIGH_RAM)?;
            Ok(HIGH_RAM)
        }
    }
}
