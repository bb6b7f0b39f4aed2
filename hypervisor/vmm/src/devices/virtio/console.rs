// SPDX-License-Identifier: MIT OR Apache-2.0

//! A multiport virtio console: named byte streams, none of which is a terminal.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_ids::VIRTIO_ID_CONSOLE;

use super::queues::QUEUE_SIZE;
use super::{Device, DriverError, Queues, Result};
use crate::persist::{Persist, same_count};
use crate::{Event, EventSink, SnapshotError};

const F_MULTIPORT: u64 = 1 << 1;
// The control queues lie between those of port 0 and port 1.
const CONTROL_RECEIVE: usize = 2;
const CONTROL_TRANSMIT: usize = 3;

/// A guest that leaves more than this unread on a port has stopped listening.
const UNREAD_MAX: usize = 16 << 20;

const DEVICE_READY: u16 = 0;
const DEVICE_ADD: u16 = 1;
const PORT_READY: u16 = 3;
const PORT_OPEN: u16 = 6;
const PORT_NAME: u16 = 7;

#[derive(Clone, Serialize, Deserialize)]
pub struct Port {
    name: String,
    /// Linux throws away what arrives while no process has the port open.
    is_open: bool,
    input: VecDeque<u8>,
}

pub struct Console {
    ports: Vec<Port>,
    control: VecDeque<Vec<u8>>,
    sink: EventSink,
}

impl Console {
    pub fn new(names: &[String], sink: EventSink) -> Self {
        let port =
            |name: &String| Port { name: name.clone(), is_open: false, input: VecDeque::new() };
        Self { ports: names.iter().map(port).collect(), control: VecDeque::new(), sink }
    }

    /// Queues `bytes` for the guest.
    pub fn send(&mut self, queues: &mut Queues, port: usize, bytes: &[u8]) -> Result<()> {
        if let Some(port) = self.ports.get_mut(port) {
            if port.input.len() + bytes.len() > UNREAD_MAX {
                port.input.clear();
                return Err(DriverError);
            }
            port.input.extend(bytes);
        }
        self.deliver(queues, port)
    }

    fn deliver(&mut self, queues: &mut Queues, index: usize) -> Result<()> {
        let Some(port) = self.ports.get_mut(index).filter(|port| port.is_open) else {
            return Ok(());
        };
        let queue = if index == 0 { 0 } else { 2 * index + 2 };
        while !port.input.is_empty()
            && let Some(chain) = queues.pop_empty(queue)?
        {
            match queues.finish(queue, chain, port.input.as_slices().0)? {
                0 => return Err(DriverError),
                length => drop(port.input.drain(..length)),
            }
        }
        Ok(())
    }

    fn deliver_control(&mut self, queues: &mut Queues) -> Result<()> {
        while let Some(message) = self.control.front()
            && let Some(chain) = queues.pop_empty(CONTROL_RECEIVE)?
        {
            queues.finish(CONTROL_RECEIVE, chain, message)?;
            self.control.pop_front();
        }
        Ok(())
    }

    fn on_control(&mut self, queues: &mut Queues, message: &[u8]) -> Result<()> {
        let &[a, b, c, d, e, f, g, h] = message else { return Err(DriverError) };
        let id = u32::from_le_bytes([a, b, c, d]);
        let is_yes = u16::from_le_bytes([g, h]) == 1;
        match (u16::from_le_bytes([e, f]), self.ports.get_mut(id as usize)) {
            (DEVICE_READY, _) if is_yes => {
                let ids = (0..).take(self.ports.len());
                self.control.extend(ids.map(|id| control_message(id, DEVICE_ADD, "")));
            }
            (PORT_READY, Some(port)) if is_yes => {
                // Open first: a process that finds the port by its name can then use it at once.
                self.control.push_back(control_message(id, PORT_OPEN, ""));
                self.control.push_back(control_message(id, PORT_NAME, &port.name));
            }
            (PORT_OPEN, Some(port)) => {
                port.is_open = is_yes;
                self.deliver(queues, id as usize)?;
            }
            _ => {}
        }
        // A driver that keeps asking and never listens must not fill the host's memory.
        if self.control.len() > 3 * self.ports.len() + usize::from(QUEUE_SIZE) {
            return Err(DriverError);
        }
        self.deliver_control(queues)
    }
}

fn control_message(id: u32, event: u16, text: &str) -> Vec<u8> {
    [&id.to_le_bytes()[..], &event.to_le_bytes(), &1u16.to_le_bytes(), text.as_bytes()].concat()
}

impl Persist for Console {
    type State = (Vec<Port>, VecDeque<Vec<u8>>);

    fn save(&self) -> Self::State {
        (self.ports.clone(), self.control.clone())
    }

    fn restore(&mut self, state: &Self::State) -> std::result::Result<(), SnapshotError> {
        same_count("console ports", &self.ports, &state.0)?;
        (self.ports, self.control) = state.clone();
        Ok(())
    }
}

impl Device for Console {
    const ID: u32 = VIRTIO_ID_CONSOLE;

    fn features(&self) -> u64 {
        F_MULTIPORT
    }

    fn queue_count(&self) -> usize {
        2 * self.ports.len() + 2
    }

    fn config(&self) -> Vec<u8> {
        let columns_and_rows = [0; 4];
        let ports = u32::try_from(self.ports.len()).unwrap_or(u32::MAX);
        [columns_and_rows, ports.to_le_bytes()].concat()
    }

    fn notify(&mut self, queues: &mut Queues, queue: usize) -> Result<()> {
        let port = (queue / 2).saturating_sub(1);
        if queue.is_multiple_of(2) {
            // Linux notifies for each buffer that it adds, and each time is an exit.
            queues.disable_notification(queue)?;
            return match queue {
                CONTROL_RECEIVE => self.deliver_control(queues),
                _ => self.deliver(queues, port),
            };
        }
        // Another vCPU could refill the queue for ever. It would notify again.
        for _ in 0..QUEUE_SIZE {
            let Some(chain) = queues.pop(queue)? else { break };
            let bytes = queues.read(&chain)?;
            // Linux takes the buffer back before it sends the next, and so never waits for it. An
            // interrupt would take three more exits, and perhaps wake another vCPU.
            queues.add_used_quietly(queue, chain.head_index(), 0)?;
            if queue == CONTROL_TRANSMIT {
                self.on_control(queues, &bytes)?;
            } else {
                (self.sink)(Event::Port { port, bytes });
            }
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.control.clear();
        self.ports.iter_mut().for_each(|port| port.is_open = false);
    }
}
