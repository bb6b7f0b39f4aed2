// SPDX-License-Identifier: MIT OR Apache-2.0

//! A virtio-net device without offloads. It only carries frames: the wire is the machine's owner.
//!
//! Neither direction loses a frame. Each has a window, which the other side opens a batch at a time.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use virtio_bindings::virtio_ids::VIRTIO_ID_NET;
use virtio_bindings::virtio_net::VIRTIO_NET_F_MAC;

use super::{Buffers, Device, DriverError, Queues, Result};
use crate::persist::Persist;
use crate::{Event, EventSink, SnapshotError};

/// The longest frame: the largest IP packet, with an Ethernet header and a VLAN tag.
pub const FRAME_MAX: usize = 65_535 + 18;
/// How many frames may be on their way in each direction.
pub const FRAME_WINDOW: usize = 256;
/// How many frames one acknowledgement stands for.
pub const FRAME_BATCH: usize = 64;

const RECEIVE: usize = 0;
const TRANSMIT: usize = 1;
/// A `virtio_net_hdr` that says only that the frame is in one buffer.
const HEADER: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0];

pub struct Net {
    index: usize,
    mac: [u8; 6],
    is_started: bool,
    /// Frames that the owner has not acknowledged. They count across a reset.
    sent: usize,
    incoming: VecDeque<Vec<u8>>,
    /// How many of those, at the front, came with a snapshot, and so are not in the owner's window.
    restored: usize,
    /// Frames that have left `incoming` since the owner was last told.
    taken: usize,
    /// A receive buffer that the last frame did not fit.
    spare: Option<Buffers>,
    post: EventSink,
}

impl Net {
    pub fn new(index: usize, mac: [u8; 6], post: EventSink) -> Self {
        let (sent, incoming, restored, taken) = Default::default();
        Self { index, mac, is_started: false, sent, incoming, restored, taken, spare: None, post }
    }

    /// Queues `frame` for the guest.
    pub fn receive(&mut self, queues: &mut Queues, frame: Vec<u8>) -> Result<()> {
        if self.incoming.len() - self.restored < FRAME_WINDOW {
            self.incoming.push_back(frame);
        }
        self.deliver(queues)
    }

    /// The owner is done with a batch of frames.
    pub fn acknowledge(&mut self, queues: &mut Queues) -> Result<()> {
        self.sent = self.sent.saturating_sub(FRAME_BATCH);
        self.transmit(queues)
    }

    fn deliver(&mut self, queues: &mut Queues) -> Result<()> {
        while self.is_started
            && let Some(frame) = self.incoming.front()
        {
            let buffers = match self.spare.take() {
                Some(buffers) => buffers,
                None => match queues.pop_empty(RECEIVE)? {
                    Some(chain) => chain.try_into()?,
                    None => break,
                },
            };
            if buffers.readable.size() > 0 {
                return Err(DriverError);
            }
            let packet = [&HEADER[..], frame].concat();
            if packet.len() <= buffers.writable.size() {
                buffers.writable.write(queues.ram(), 0, &packet)?;
                queues.add_used(RECEIVE, buffers.head, packet.len())?;
            } else {
                self.spare = Some(buffers);
            }
            self.take_frame();
        }
        Ok(())
    }

    fn take_frame(&mut self) {
        self.incoming.pop_front();
        if self.restored > 0 {
            self.restored -= 1;
            return;
        }
        self.taken = (self.taken + 1) % FRAME_BATCH;
        if self.taken == 0 {
            (self.post)(Event::FramesTaken { nic: self.index });
        }
    }

    pub fn transmit(&mut self, queues: &mut Queues) -> Result<()> {
        while self.is_started
            && self.sent < FRAME_WINDOW
            && let Some(chain) = queues.pop(TRANSMIT)?
        {
            let Buffers { head, readable, writable } = chain.try_into()?;
            let length = readable.size().saturating_sub(HEADER.len());
            if !(1..=FRAME_MAX).contains(&length) || writable.size() > 0 {
                return Err(DriverError);
            }
            let mut bytes = vec![0; length];
            readable.read(queues.ram(), HEADER.len(), &mut bytes)?;
            self.sent += 1;
            // First, since another vCPU may act on the used ring at once.
            (self.post)(Event::Frame { nic: self.index, bytes });
            queues.add_used(TRANSMIT, head, 0)?;
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub struct NetState {
    is_started: bool,
    incoming: Vec<ByteBuf>,
    spare: Option<Buffers>,
}

/// The windows are between the device and its owner, for whom time goes on.
impl Persist for Net {
    type State = NetState;

    fn save(&self) -> NetState {
        let incoming = self.incoming.iter().cloned().map(Into::into).collect();
        NetState { is_started: self.is_started, incoming, spare: self.spare.clone() }
    }

    fn restore(&mut self, state: &NetState) -> std::result::Result<(), SnapshotError> {
        (0..self.incoming.len()).for_each(|_| self.take_frame());
        self.incoming = state.incoming.iter().map(|frame| frame.to_vec()).collect();
        self.restored = self.incoming.len();
        (self.is_started, self.spare) = (state.is_started, state.spare.clone());
        Ok(())
    }
}

impl Device for Net {
    const ID: u32 = VIRTIO_ID_NET;

    fn features(&self) -> u64 {
        1 << VIRTIO_NET_F_MAC
    }

    fn queue_count(&self) -> usize {
        2
    }

    fn config(&self) -> Vec<u8> {
        self.mac.into()
    }

    fn start(&mut self, _: u64) {
        self.is_started = true;
    }

    fn notify(&mut self, queues: &mut Queues, queue: usize) -> Result<()> {
        match queue {
            RECEIVE => queues.disable_notification(RECEIVE).and_then(|()| self.deliver(queues)),
            _ => self.transmit(queues),
        }
    }

    fn reset(&mut self) {
        (self.is_started, self.spare) = (false, None);
    }
}
