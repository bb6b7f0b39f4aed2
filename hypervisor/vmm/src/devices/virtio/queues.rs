// SPDX-License-Identifier: MIT OR Apache-2.0

//! A device's virtqueues. All that is in them comes from the guest, and is checked.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_ring::VRING_AVAIL_F_NO_INTERRUPT;
use virtio_queue::{DescriptorChain, Queue, QueueOwnedT, QueueState, QueueT};
use vm_memory::{Bytes, GuestAddress};

use crate::SnapshotError;
use crate::persist::{Persist, same_count};
use crate::ram::Ram;

/// The most descriptors in a queue.
pub const QUEUE_SIZE: u16 = 256;
/// The most bytes that a driver may hand over in one chain.
const CHAIN_MAX: usize = 2 << 20;

pub type Chain = DescriptorChain<Arc<Ram>>;

/// The driver broke the specification, so the device stops until it is reset.
#[derive(Debug)]
pub struct DriverError;

pub type Result<T> = std::result::Result<T, DriverError>;

/// Whatever fails on a ring or a buffer fails because of where the driver has put it.
impl<E: std::error::Error> From<E> for DriverError {
    fn from(_: E) -> Self {
        Self
    }
}

pub struct Queues {
    ram: Arc<Ram>,
    rings: Vec<Queue>,
    /// Whether the driver is owed an interrupt.
    used: bool,
}

impl Queues {
    pub fn new(ram: Ram, count: usize) -> Self {
        let ring = |_| Queue::new(QUEUE_SIZE).expect("the size is a power of two");
        Self { ram: ram.into(), rings: (0..count).map(ring).collect(), used: false }
    }

    pub fn ram(&self) -> &Ram {
        &self.ram
    }

    pub(super) fn ring(&mut self, queue: u32) -> Option<&mut Queue> {
        self.rings.get_mut(queue as usize)
    }

    pub(super) fn reset(&mut self) {
        self.rings.iter_mut().for_each(Queue::reset);
    }

    pub(super) fn take_interrupt(&mut self) -> bool {
        std::mem::take(&mut self.used)
    }

    /// Takes the next chain that the driver offers.
    pub fn pop(&mut self, queue: usize) -> Result<Option<Chain>> {
        match self.rings.get_mut(queue).filter(|ring| ring.ready()) {
            Some(ring) => Ok(ring.iter(self.ram.clone())?.next()),
            None => Ok(None),
        }
    }

    /// Like [`pop`](Self::pop), for a queue of empty buffers. If there is none, the driver is asked
    /// to notify of the next.
    pub fn pop_empty(&mut self, queue: usize) -> Result<Option<Chain>> {
        let Some(ring) = self.rings.get_mut(queue).filter(|ring| ring.ready()) else {
            return Ok(None);
        };
        let mut chain = ring.iter(self.ram.clone())?.next();
        // A buffer may have arrived just before the request.
        if chain.is_none() && ring.enable_notification(&*self.ram)? {
            chain = ring.iter(self.ram.clone())?.next();
        }
        Ok(chain)
    }

    /// Asks the driver not to notify of empty buffers until [`pop_empty`](Self::pop_empty) runs out.
    pub fn disable_notification(&mut self, queue: usize) -> Result<()> {
        match self.rings.get_mut(queue).filter(|ring| ring.ready()) {
            Some(ring) => Ok(ring.disable_notification(&*self.ram)?),
            None => Ok(()),
        }
    }

    /// Copies what the driver wrote into `chain`.
    pub fn read(&self, chain: &Chain) -> Result<Vec<u8>> {
        let mut reader = chain.clone().reader(&*self.ram)?;
        if reader.available_bytes() > CHAIN_MAX {
            return Err(DriverError);
        }
        let mut bytes = vec![0; reader.available_bytes()];
        reader.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// Fills `chain` with as much of `bytes` as fits, returns it, and says how much that was.
    pub fn finish(&mut self, queue: usize, chain: Chain, bytes: &[u8]) -> Result<usize> {
        let head = chain.head_index();
        let mut writer = chain.writer(&*self.ram)?;
        let length = bytes.len().min(writer.available_bytes());
        writer.write_all(&bytes[..length])?;
        self.add_used(queue, head, length).map(|()| length)
    }

    /// Returns the chain at `head`, into which `length` bytes were written.
    pub fn add_used(&mut self, queue: usize, head: u16, length: usize) -> Result<()> {
        self.add_used_quietly(queue, head, length)?;
        // A driver clears the flag and then looks at the ring. One of us must see the other's store.
        fence(Ordering::SeqCst);
        let flags: u16 =
            self.ram.load(GuestAddress(self.rings[queue].avail_ring()), Ordering::Relaxed)?;
        self.used |= u32::from(flags) & VRING_AVAIL_F_NO_INTERRUPT == 0;
        Ok(())
    }

    /// The same without an interrupt.
    pub fn add_used_quietly(&mut self, queue: usize, head: u16, length: usize) -> Result<()> {
        let ring = self.rings.get_mut(queue).filter(|ring| ring.ready()).ok_or(DriverError)?;
        Ok(ring.add_used(&*self.ram, head, length.try_into()?)?)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "QueueState")]
struct Fields {
    max_size: u16,
    next_avail: u16,
    next_used: u16,
    event_idx_enabled: bool,
    size: u16,
    ready: bool,
    desc_table: u64,
    avail_ring: u64,
    used_ring: u64,
}

#[derive(Serialize, Deserialize)]
pub struct RingState(#[serde(with = "Fields")] QueueState);

impl Persist for Queues {
    type State = Vec<RingState>;

    fn save(&self) -> Self::State {
        self.rings.iter().map(|ring| RingState(ring.state())).collect()
    }

    fn restore(&mut self, state: &Self::State) -> std::result::Result<(), SnapshotError> {
        same_count("virtqueues", &self.rings, state)?;
        for (ring, RingState(state)) in self.rings.iter_mut().zip(state) {
            *ring = Queue::try_from(*state).map_err(|_| SnapshotError::Mismatch("virtqueues"))?;
        }
        Ok(())
    }
}
