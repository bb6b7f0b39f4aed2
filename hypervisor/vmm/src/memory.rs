// SPDX-License-Identifier: MIT OR Apache-2.0

//! Guest RAM.

use std::ops::Range;
use std::sync::Arc;

use kvm_bindings::kvm_userspace_memory_region;
use kvm_ioctls::VmFd;
use vm_memory::{GuestAddress, GuestMemoryBackend, GuestMemoryMmap, GuestMemoryRegion};

use crate::layout::{HOLE_END, HOLE_START};
use crate::{KvmError, MIB, MachineError};

/// A KVM VM together with the RAM that it points into.
pub struct Vm {
    // Declared first, so that it closes before the RAM is unmapped.
    pub fd: VmFd,
    pub ram: GuestMemoryMmap,
}

impl Vm {
    /// Gives `fd` its RAM. Whatever holds one of its vCPUs must also hold the result.
    pub fn new(fd: VmFd, size: u64) -> Result<Arc<Self>, MachineError> {
        let ram = GuestMemoryMmap::from_ranges(&ranges(size))
            .map_err(|cause| MachineError::Ram { mib: size / MIB, cause: cause.to_string() })?;
        let vm = Self { fd, ram };
        for (slot, region) in (0..).zip(vm.ram.iter()) {
            // Huge pages spare the guest most of its nested page faults. The advice is optional.
            // SAFETY: the range is exactly one live mapping, whose contents this does not change.
            unsafe { libc::madvise(region.as_ptr().cast(), region.size(), libc::MADV_HUGEPAGE) };
            let slot = kvm_userspace_memory_region {
                slot,
                flags: 0,
                guest_phys_addr: region.start_addr().0,
                memory_size: region.len(),
                userspace_addr: region.as_ptr() as u64,
            };
            // SAFETY: the regions do not overlap, and `Vm` keeps them mapped for as long as the VM
            // can run. Rust code reaches them only through volatile accessors.
            unsafe { vm.fd.set_user_memory_region(slot) }
                .map_err(KvmError::of("KVM_SET_USER_MEMORY_REGION"))?;
        }
        Ok(Arc::new(vm))
    }
}

/// The guest-physical ranges that are RAM in a machine with `size` bytes of it.
pub fn ram_ranges(size: u64) -> Vec<Range<u64>> {
    ranges(size).into_iter().map(|(start, length)| start.0..start.0 + length as u64).collect()
}

/// Lays `size` bytes out around the device hole.
#[allow(clippy::cast_possible_truncation, reason = "KVM on x86-64 has a 64-bit usize")]
pub fn ranges(size: u64) -> Vec<(GuestAddress, usize)> {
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
        assert_eq!(ranges(3 << 30), [(GuestAddress(0), 3 << 30)]);
        assert_eq!(ranges(4 << 30), [(GuestAddress(0), 3 << 30), (HOLE_END, 1 << 30)]);
    }
}
