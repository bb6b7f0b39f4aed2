// SPDX-License-Identifier: MIT OR Apache-2.0

//! A virtio-9p device. It only carries messages: the file server is the machine's owner.

use std::collections::HashMap;

use virtio_bindings::virtio_ids::VIRTIO_ID_9P;

use super::{Chain, Device, DriverError, Queues};
use crate::{Event, EventSink};

const F_MOUNT_TAG: u64 = 1;
const REQUESTS: usize = 0;
/// Bounds the memory that a guest can tie up in the file server.
pub const UNANSWERED_MAX: usize = 32;

pub struct Share {
    index: usize,
    tag: String,
    next_ticket: u64,
    /// Where each answer goes. A reset forgets the place, but the request still counts.
    unanswered: HashMap<u64, Option<Chain>>,
    sink: EventSink,
}

impl Share {
    pub fn new(index: usize, tag: &str, sink: EventSink) -> Self {
        Self { index, tag: tag.into(), next_ticket: 0, unanswered: HashMap::new(), sink }
    }

    pub fn answer(
        &mut self,
        queues: &mut Queues,
        ticket: u64,
        reply: &[u8],
    ) -> Result<(), DriverError> {
        if let Some(Some(chain)) = self.unanswered.remove(&ticket) {
            queues.finish(REQUESTS, chain, reply)?;
        }
        self.notify(queues, REQUESTS)
    }
}

impl Device for Share {
    const ID: u32 = VIRTIO_ID_9P;

    fn features(&self) -> u64 {
        F_MOUNT_TAG
    }

    fn queue_count(&self) -> usize {
        1
    }

    fn config(&self) -> Vec<u8> {
        let length = u16::try_from(self.tag.len()).unwrap_or(u16::MAX);
        [&length.to_le_bytes(), self.tag.as_bytes()].concat()
    }

    fn notify(&mut self, queues: &mut Queues, _: usize) -> Result<(), DriverError> {
        while self.unanswered.len() < UNANSWERED_MAX
            && let Some(chain) = queues.pop(REQUESTS)?
        {
            let bytes = queues.read(&chain)?;
            let ticket = self.next_ticket;
            self.next_ticket += 1;
            self.unanswered.insert(ticket, Some(chain));
            (self.sink)(Event::ShareRequest { share: self.index, ticket, bytes });
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.unanswered.values_mut().for_each(|chain| *chain = None);
    }
}
