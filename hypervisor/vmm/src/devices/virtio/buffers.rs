// SPDX-License-Identifier: MIT OR Apache-2.0

//! A descriptor chain that is read once and checked whole, so that the driver cannot change it
//! while the device is at work.

use serde::{Deserialize, Serialize};
use vm_memory::{Bytes, GuestAddress, GuestMemoryBackend};

use super::queues::QUEUE_SIZE;
use super::{Chain, DriverError, Result};
use crate::ram::Ram;

#[derive(Clone, Serialize, Deserialize)]
pub struct Buffers {
    pub head: u16,
    pub readable: Segments,
    pub writable: Segments,
}

/// Pieces of RAM that count as one run of bytes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Segments(Vec<(u64, usize)>);

impl TryFrom<Chain> for Buffers {
    type Error = DriverError;

    fn try_from(chain: Chain) -> Result<Self> {
        let (mut readable, mut writable) = (Segments::default(), Segments::default());
        for descriptor in chain.clone().take(QUEUE_SIZE.into()) {
            let (address, length) = (descriptor.addr(), descriptor.len() as usize);
            let is_in_order = descriptor.is_write_only() || writable.0.is_empty();
            if !is_in_order || !chain.memory().check_range(address, length) {
                break;
            }
            let side = if descriptor.is_write_only() { &mut writable } else { &mut readable };
            side.0.push((address.0, length));
            if !descriptor.has_next() {
                return Ok(Self { head: chain.head_index(), readable, writable });
            }
        }
        // The walk also ends early, and silently, in a loop or at an index beyond the table.
        Err(DriverError)
    }
}

impl Segments {
    pub fn size(&self) -> usize {
        self.0.iter().map(|(_, length)| length).sum()
    }

    /// Fills `bytes` from `offset` on.
    pub fn read(&self, ram: &Ram, offset: usize, mut bytes: &mut [u8]) -> Result<()> {
        for (address, length) in self.pieces(offset, bytes.len())? {
            ram.read_slice(bytes.split_off_mut(..length).ok_or(DriverError)?, address)?;
        }
        Ok(())
    }

    /// Stores `bytes` from `offset` on.
    pub fn write(&self, ram: &Ram, offset: usize, mut bytes: &[u8]) -> Result<()> {
        for (address, length) in self.pieces(offset, bytes.len())? {
            ram.write_slice(bytes.split_off(..length).ok_or(DriverError)?, address)?;
        }
        Ok(())
    }

    /// Where the `count` bytes after the first `skip` are.
    fn pieces(
        &self,
        mut skip: usize,
        mut count: usize,
    ) -> Result<impl Iterator<Item = (GuestAddress, usize)>> {
        if skip + count > self.size() {
            return Err(DriverError);
        }
        Ok(self.0.iter().filter_map(move |&(address, length)| {
            let skipped = skip.min(length);
            let taken = count.min(length - skipped);
            (skip, count) = (skip - skipped, count - taken);
            (taken > 0).then(|| (GuestAddress(address + skipped as u64), taken))
        }))
    }
}
