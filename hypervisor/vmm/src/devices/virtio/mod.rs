// SPDX-License-Identifier: MIT OR Apache-2.0

//! Virtio 1.x devices on the MMIO transport.

pub mod block;
mod buffers;
pub mod console;
pub mod mmio;
pub mod net;
mod queues;
#[cfg(test)]
mod tests;

use self::buffers::Buffers;
pub use self::queues::{Chain, DriverError, Queues, Result};
use crate::persist::Persist;

/// What is particular to one type of device.
pub trait Device: Persist + Send {
    /// The device type.
    const ID: u32;

    /// Its feature bits, below those of the transport.
    fn features(&self) -> u64;

    fn queue_count(&self) -> usize;

    /// The configuration space, which the driver cannot change.
    fn config(&self) -> Vec<u8>;

    /// The driver is ready, and has accepted these features.
    fn start(&mut self, _features: u64) {}

    /// The driver has added buffers to `queue`.
    fn notify(&mut self, queues: &mut Queues, queue: usize) -> Result<()>;

    /// The driver has reset the device, and taken all its buffers back.
    fn reset(&mut self);
}
