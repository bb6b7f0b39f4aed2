// SPDX-License-Identifier: MIT OR Apache-2.0

//! Starts a machine on `kvm`, `emulated-kvm` or `qemu`.
//!
//! A [`Backend`] turns a [`VmSpec`] into an [`Instance`]: one child process, which reports
//! [`Event`]s. What the events mean for a run is the business of `fclab-lab`.

mod agent_link;
mod backend;
mod debug_port;
mod descriptors;
mod devices;
mod error;
mod event;
mod exit_watch;
mod initramfs;
mod instance;
mod kind;
mod process;
mod qemu;
pub mod snapshot;
mod spec;
mod vmm;

pub use self::agent_link::AgentLink;
pub use self::backend::{Backend, EmulatedKvm, Kvm, Qemu};
pub use self::debug_port::DebugPort;
pub use self::descriptors::{DescriptorReader, send_with};
pub use self::devices::options::{Disk, Forward, Net, NetPeer, Pmem, UserNet, VirtualFunction};
pub use self::devices::{DeviceError, Devices};
pub use self::error::Error;
pub use self::event::{Event, EventSink};
pub use self::initramfs::Initramfs;
pub use self::instance::Instance;
pub use self::kind::Engine;
pub use self::process::Process;
pub use self::qemu::{QemuCpu, is_clock_argument, ram_ranges, version as qemu_version};
pub use self::snapshot::BootSaver;
pub use self::spec::{
    ARM64_CONSOLE_ARGUMENTS, CONSOLE_ARGUMENTS, Linux, QUIET_ARGUMENT, Start, VmSpec,
};
pub use self::vmm::Vmm;
