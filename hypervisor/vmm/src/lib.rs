// SPDX-License-Identifier: MIT OR Apache-2.0

//! A small KVM machine that boots x86-64 Linux.
//!
//! The board is hardware-reduced ACPI with no PCI and no firmware: local APICs and an I/O APIC in
//! the host kernel, a 16550 serial port, power, reset and panic ports, persistent memory, and
//! virtio-mmio console, network and block devices. The crate owns only the machine. Whatever the
//! guest emits becomes an [`Event`], and the caller decides what a terminal, a wire or a disk is.
//!
//! ```no_run
//! use std::sync::{Arc, mpsc};
//!
//! use fclab_vmm::{Event, Host, KernelImage, MIB, Machine, MachineConfig, Payload};
//!
//! let kernel = KernelImage::open("bzImage".as_ref())?;
//! let initramfs = std::fs::read("initramfs.cpio")?;
//! let linux = Payload::Linux { kernel: &kernel, initramfs: &initramfs, cmdline: "console=ttyS0" };
//! let (sender, events) = mpsc::channel();
//! let sink = Arc::new(move |event| drop(sender.send(event)));
//! let _machine = Machine::start(&Host::open()?, &MachineConfig::bare(2, 512 * MIB), linux, sink)?;
//! for event in events {
//!     match event {
//!         Event::Serial(bytes) => print!("{}", String::from_utf8_lossy(&bytes)),
//!         Event::Stopped(_) => break,
//!         _ => {}
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod arch;
mod config;
mod cpu;
mod debug;
mod devices;
mod elf;
mod error;
mod event;
mod host;
mod machine;
mod memory;
mod persist;
mod ram;
mod ring0_check;
mod snapshot;

pub use arch::layout::{PANIC_PORT, PMEM_MAX, ram_ranges};
pub use arch::{CpuFeatures, FeatureError, ImageError, KernelFormat, KernelImage, is_cpu_emulated};
pub use config::{DiskConfig, MAX_CPUS, MachineConfig, Payload};
pub use debug::{Chunk, DebugReply, DebugRequest, READ_MAX, Sample};
pub use devices::virtio::block::SECTOR;
pub use devices::virtio::net::{FRAME_BATCH, FRAME_MAX, FRAME_WINDOW};
pub use elf::loadable_part;
pub use error::{
    BootError, CpuError, DebugError, HostError, KvmError, MachineError, SnapshotError,
};
pub use event::{DiskRequest, Event, EventSink, Stop};
pub use fclab_arch::{Register, Registers};
pub use host::Host;
pub use machine::Machine;
pub use memory::{Extent, Locate, MemoryImage, Pagemap, join_ranges};

/// One mebibyte, in bytes.
pub const MIB: u64 = 1 << 20;
