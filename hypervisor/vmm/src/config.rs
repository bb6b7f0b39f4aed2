// SPDX-License-Identifier: MIT OR Apache-2.0

//! What to build, and what to run on it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{CpuFeatures, KernelImage, MemoryImage};

/// The most vCPUs that a machine can have.
pub const MAX_CPUS: u8 = 64;

/// The hardware of a machine.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MachineConfig {
    /// The number of vCPUs, from 1 to [`MAX_CPUS`].
    pub cpus: u8,
    /// The size of RAM, a multiple of the page size.
    pub memory_bytes: u64,
    /// Changes to the features that KVM offers.
    pub cpu_features: CpuFeatures,
    /// The name of each virtio-console port. Events number them in this order.
    pub ports: Vec<String>,
    /// The MAC address of each virtio-net device. Events number them in this order.
    pub nics: Vec<[u8; 6]>,
    /// The virtio-blk devices. Events number them in this order.
    pub disks: Vec<DiskConfig>,
    /// A file to map as persistent memory: whole pages, up to [`PMEM_MAX`](crate::PMEM_MAX).
    pub pmem: Option<PathBuf>,
    /// Whether the first vCPU to read a virtio device traps. By then a kernel has found its place
    /// and patched itself, and it has run no user code.
    pub trap_at_first_device: bool,
}

/// What the guest is told of a disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DiskConfig {
    /// Its size, in units of [`SECTOR`](crate::SECTOR).
    pub sectors: u64,
    /// Whether writes fail.
    pub is_read_only: bool,
    /// Its serial number, of up to 20 bytes.
    pub serial: String,
}

impl MachineConfig {
    /// A machine with no virtio devices and KVM's own CPU features.
    pub fn bare(cpus: u8, memory_bytes: u64) -> Self {
        Self { cpus, memory_bytes, ..Self::default() }
    }
}

/// What a machine runs. Unless it was saved, its first vCPU starts in long mode, with the low 4 GiB
/// identity-mapped.
#[derive(Clone, Copy)]
pub enum Payload<'a> {
    /// A kernel, entered by the 64-bit boot protocol.
    Linux {
        /// The kernel.
        kernel: &'a KernelImage,
        /// Its initial RAM file system.
        initramfs: &'a [u8],
        /// Its command line.
        cmdline: &'a str,
    },
    /// Position-independent ring-0 code, with a stack and no interrupt table.
    Code(&'a [u8]),
    /// A machine of the same configuration, which goes on where it was.
    Saved {
        /// As [`DebugRequest::Save`](crate::DebugRequest::Save) gave it.
        state: &'a [u8],
        /// Its RAM at that moment.
        memory: &'a MemoryImage,
    },
}
