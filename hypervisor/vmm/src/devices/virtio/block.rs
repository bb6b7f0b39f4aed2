// SPDX-License-Identifier: MIT OR Apache-2.0

//! A virtio-blk device. It checks requests and carries them: the image is with the machine's owner.

use std::collections::HashMap;

use virtio_bindings::virtio_blk::{
    VIRTIO_BLK_F_FLUSH, VIRTIO_BLK_F_RO, VIRTIO_BLK_F_SEG_MAX, VIRTIO_BLK_F_SIZE_MAX,
    VIRTIO_BLK_ID_BYTES, VIRTIO_BLK_S_IOERR, VIRTIO_BLK_S_OK, VIRTIO_BLK_S_UNSUPP,
    VIRTIO_BLK_T_FLUSH, VIRTIO_BLK_T_GET_ID, VIRTIO_BLK_T_IN, VIRTIO_BLK_T_OUT,
};
use virtio_bindings::virtio_ids::VIRTIO_ID_BLOCK;

use super::queues::QUEUE_SIZE;
use super::{Buffers, Device, DriverError, Queues, Result};
use crate::persist::Persist;
use crate::{DiskConfig, DiskRequest, Event, EventSink, SnapshotError};

/// The unit of a disk's size and of every transfer, in bytes.
pub const SECTOR: u64 = 512;
/// Bounds the memory that a guest can tie up in the owner.
pub const UNANSWERED_MAX: usize = 32;

const REQUESTS: usize = 0;
const HEADER_SIZE: usize = 16;
const SEGMENT_SIZE_MAX: u32 = 64 << 10;
const SEGMENTS_MAX: u32 = 64;
/// Only the product counts, for the sake of drivers that do not read the two limits.
const TRANSFER_MAX: usize = (SEGMENT_SIZE_MAX * SEGMENTS_MAX) as usize;

pub struct Block {
    index: usize,
    config: DiskConfig,
    /// A driver that cannot flush is owed writes that are stable when they complete.
    writes_through: bool,
    next_ticket: u64,
    /// Where each answer goes. A reset forgets the place, but the request still counts.
    unanswered: HashMap<u64, Option<Buffers>>,
    post: EventSink,
}

/// What becomes of a request.
enum Action {
    Forward(DiskRequest),
    Identify,
    Refuse(u32),
}

impl Block {
    pub fn new(index: usize, config: &DiskConfig, post: EventSink) -> Self {
        let (config, unanswered) = (config.clone(), HashMap::new());
        Self { index, config, writes_through: true, next_ticket: 0, unanswered, post }
    }

    /// `data` is what was read, and `None` if the request failed.
    pub fn answer(&mut self, queues: &mut Queues, ticket: u64, data: Option<&[u8]>) -> Result<()> {
        if let Some(Some(buffers)) = self.unanswered.remove(&ticket) {
            let status = if data.is_some() { VIRTIO_BLK_S_OK } else { VIRTIO_BLK_S_IOERR };
            complete(queues, &buffers, data.unwrap_or_default(), status)?;
        }
        self.notify(queues, REQUESTS)
    }

    pub fn is_answered(&self) -> bool {
        self.unanswered.is_empty()
    }

    fn parse(&self, queues: &Queues, buffers: &Buffers) -> Result<Action> {
        let (mut kind, mut sector) = ([0; 4], [0; 8]);
        buffers.readable.read(queues.ram(), 0, &mut kind)?;
        buffers.readable.read(queues.ram(), 8, &mut sector)?;
        let given = buffers.readable.size() - HEADER_SIZE;
        // The last byte is for the status.
        let wanted = buffers.writable.size().checked_sub(1).ok_or(DriverError)?;
        let place = |length| self.offset_of(u64::from_le_bytes(sector), length);

        let request = match u32::from_le_bytes(kind) {
            VIRTIO_BLK_T_IN if given == 0 => {
                place(wanted).map(|offset| DiskRequest::Read { offset, length: wanted })
            }
            VIRTIO_BLK_T_OUT if wanted == 0 && !self.config.is_read_only => match place(given) {
                Some(offset) => {
                    let mut bytes = vec![0; given];
                    buffers.readable.read(queues.ram(), HEADER_SIZE, &mut bytes)?;
                    Some(DiskRequest::Write { offset, bytes, flush: self.writes_through })
                }
                None => None,
            },
            VIRTIO_BLK_T_IN | VIRTIO_BLK_T_OUT => None,
            VIRTIO_BLK_T_FLUSH => Some(DiskRequest::Flush),
            VIRTIO_BLK_T_GET_ID => return Ok(Action::Identify),
            _ => return Ok(Action::Refuse(VIRTIO_BLK_S_UNSUPP)),
        };
        Ok(request.map_or(Action::Refuse(VIRTIO_BLK_S_IOERR), Action::Forward))
    }

    /// Where a transfer starts in the image, if it is of whole sectors that are all there.
    fn offset_of(&self, sector: u64, length: usize) -> Option<u64> {
        let end = sector.checked_add(length as u64 / SECTOR)?;
        let is_whole = length <= TRANSFER_MAX && (length as u64).is_multiple_of(SECTOR);
        sector.checked_mul(SECTOR).filter(|_| is_whole && end <= self.config.sectors)
    }
}

fn complete(queues: &mut Queues, buffers: &Buffers, data: &[u8], status: u32) -> Result<()> {
    let last = buffers.writable.size() - 1;
    let data = &data[..data.len().min(last)];
    buffers.writable.write(queues.ram(), 0, data)?;
    buffers.writable.write(queues.ram(), last, &status.to_le_bytes()[..1])?;
    queues.add_used(REQUESTS, buffers.head, data.len() + 1)
}

/// Only while it [is answered](Self::is_answered).
impl Persist for Block {
    type State = bool;

    fn save(&self) -> bool {
        self.writes_through
    }

    fn restore(&mut self, &writes_through: &bool) -> std::result::Result<(), SnapshotError> {
        self.writes_through = writes_through;
        Ok(())
    }
}

impl Device for Block {
    const ID: u32 = VIRTIO_ID_BLOCK;

    fn features(&self) -> u64 {
        let limits = 1 << VIRTIO_BLK_F_SIZE_MAX | 1 << VIRTIO_BLK_F_SEG_MAX;
        limits | 1 << VIRTIO_BLK_F_FLUSH | u64::from(self.config.is_read_only) << VIRTIO_BLK_F_RO
    }

    fn queue_count(&self) -> usize {
        1
    }

    fn config(&self) -> Vec<u8> {
        let capacity = self.config.sectors.to_le_bytes();
        [&capacity[..], &SEGMENT_SIZE_MAX.to_le_bytes(), &SEGMENTS_MAX.to_le_bytes()].concat()
    }

    fn start(&mut self, features: u64) {
        self.writes_through = features & 1 << VIRTIO_BLK_F_FLUSH == 0;
    }

    fn notify(&mut self, queues: &mut Queues, _: usize) -> Result<()> {
        // Another vCPU could refill the queue with bad requests for ever. It would notify again.
        for _ in 0..QUEUE_SIZE {
            if self.unanswered.len() == UNANSWERED_MAX {
                break;
            }
            let Some(chain) = queues.pop(REQUESTS)? else { break };
            let buffers = chain.try_into()?;
            match self.parse(queues, &buffers)? {
                Action::Refuse(status) => complete(queues, &buffers, &[], status)?,
                Action::Identify => {
                    let mut id = self.config.serial.clone().into_bytes();
                    id.resize(VIRTIO_BLK_ID_BYTES as usize, 0);
                    complete(queues, &buffers, &id, VIRTIO_BLK_S_OK)?;
                }
                Action::Forward(request) => {
                    let ticket = self.next_ticket;
                    self.next_ticket += 1;
                    self.unanswered.insert(ticket, Some(buffers));
                    (self.post)(Event::DiskRequest { disk: self.index, ticket, request });
                }
            }
        }
        Ok(())
    }

    fn reset(&mut self) {
        if self.unanswered.values_mut().filter_map(Option::take).count() > 0 {
            (self.post)(Event::DiskReset { disk: self.index });
        }
    }
}
