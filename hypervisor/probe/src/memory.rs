// SPDX-License-Identifier: MIT OR Apache-2.0

//! A guest's physical memory.

use std::ops::Range;

use crate::bytes::length;
use crate::{PhysAddr, TargetError};

/// The RAM of a live VM or of a core file.
pub trait PhysicalMemory {
    /// The guest-physical ranges that are RAM, in order.
    fn ram(&self) -> Vec<Range<u64>>;

    /// Sorted parts of those, outside which RAM is all zero.
    fn used(&self) -> Vec<Range<u64>> {
        self.ram()
    }

    /// Fills `buffer` from RAM. No breakpoint shows in it.
    fn read(&self, address: PhysAddr, buffer: &mut [u8]) -> Result<(), TargetError>;

    /// Says that these pages are about to be read. A stopped VM fetches them in one round trip.
    fn prefetch(&self, _pages: &[PhysAddr]) {}

    /// The `size` bytes at `address`.
    fn read_bytes(&self, address: PhysAddr, size: u64) -> Result<Vec<u8>, TargetError> {
        let mut bytes = vec![0; length(size)];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    /// The 64-bit word at `address`.
    fn read_word(&self, address: PhysAddr) -> Result<u64, TargetError> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes).map(|()| u64::from_le_bytes(bytes))
    }
}
