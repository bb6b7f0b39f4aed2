// SPDX-License-Identifier: MIT OR Apache-2.0

//! The register file of "Virtio Over MMIO", version 2.

use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_config::{
    VIRTIO_CONFIG_S_DRIVER_OK, VIRTIO_CONFIG_S_FEATURES_OK, VIRTIO_CONFIG_S_NEEDS_RESET,
    VIRTIO_F_VERSION_1,
};
use virtio_bindings::virtio_mmio as reg;
use virtio_queue::{Queue, QueueT};

use super::{Device, Queues, Result};
use crate::SnapshotError;
use crate::devices::irq::Line;
use crate::persist::Persist;
use crate::ram::Ram;

const MAGIC: u32 = u32::from_le_bytes(*b"virt");
const VERSION: u32 = 2;
const VENDOR: u32 = u32::from_le_bytes(*b"fclb");

/// A device as the bus sees it.
pub trait Registers: Send {
    fn read(&mut self, offset: u32, data: &mut [u8]);
    fn write(&mut self, offset: u32, data: &[u8]);
}

/// The registers that a reset clears.
#[derive(Clone, Default, Serialize, Deserialize)]
struct State {
    status: u32,
    device_features_word: u32,
    driver_features_word: u32,
    driver_features: u64,
    queue: u32,
}

pub struct Transport<D> {
    device: D,
    queues: Queues,
    state: State,
    /// The causes of the interrupt. The line is level-triggered, and follows them.
    causes: u32,
    line: Box<dyn Line>,
}

impl<D: Device> Transport<D> {
    pub fn new(device: D, ram: Ram, line: Box<dyn Line>) -> Self {
        let queues = Queues::new(ram, device.queue_count());
        Self { device, queues, state: State::default(), causes: 0, line }
    }

    pub fn device(&self) -> &D {
        &self.device
    }

    /// Lets the device work, then interrupts the driver if it has used a buffer or failed.
    pub fn with(&mut self, work: impl FnOnce(&mut D, &mut Queues) -> Result<()>) {
        let mut causes = self.causes;
        if work(&mut self.device, &mut self.queues).is_err() {
            self.queues.reset();
            self.device.reset();
            self.state.status |= VIRTIO_CONFIG_S_NEEDS_RESET;
            causes |= reg::VIRTIO_MMIO_INT_CONFIG;
        }
        if self.queues.take_interrupt() {
            causes |= reg::VIRTIO_MMIO_INT_VRING;
        }
        self.set_causes(causes);
    }

    fn features(&self) -> u64 {
        self.device.features() | 1 << VIRTIO_F_VERSION_1
    }

    fn set_causes(&mut self, causes: u32) {
        if (causes != 0) != (self.causes != 0) {
            self.line.set(causes != 0);
        }
        self.causes = causes;
    }

    fn set_status(&mut self, mut status: u32) {
        if status == 0 {
            self.state = State::default();
            self.queues.reset();
            self.device.reset();
            return self.set_causes(0);
        }
        let wanted = self.state.driver_features;
        if wanted & !self.features() != 0 || wanted & 1 << VIRTIO_F_VERSION_1 == 0 {
            status &= !VIRTIO_CONFIG_S_FEATURES_OK;
        }
        self.state.status = status | self.state.status & VIRTIO_CONFIG_S_NEEDS_RESET;
        if self.is_live() {
            self.device.start(wanted);
        }
    }

    fn is_live(&self) -> bool {
        let bits = VIRTIO_CONFIG_S_DRIVER_OK | VIRTIO_CONFIG_S_NEEDS_RESET;
        self.state.status & bits == VIRTIO_CONFIG_S_DRIVER_OK
    }

    fn register(&mut self, offset: u32) -> u32 {
        let features = self.features();
        let ring = self.queues.ring(self.state.queue);
        match offset {
            reg::VIRTIO_MMIO_MAGIC_VALUE => MAGIC,
            reg::VIRTIO_MMIO_VERSION => VERSION,
            reg::VIRTIO_MMIO_DEVICE_ID => D::ID,
            reg::VIRTIO_MMIO_VENDOR_ID => VENDOR,
            #[allow(clippy::cast_possible_truncation, reason = "the register shows one half")]
            reg::VIRTIO_MMIO_DEVICE_FEATURES => match self.state.device_features_word {
                word @ (0 | 1) => (features >> (32 * word)) as u32,
                _ => 0,
            },
            reg::VIRTIO_MMIO_QUEUE_NUM_MAX => ring.map_or(0, |ring| ring.max_size().into()),
            reg::VIRTIO_MMIO_QUEUE_READY => ring.is_some_and(|ring| ring.ready()).into(),
            reg::VIRTIO_MMIO_INTERRUPT_STATUS => self.causes,
            reg::VIRTIO_MMIO_STATUS => self.state.status,
            // A length of all ones says that there is no shared memory region.
            reg::VIRTIO_MMIO_SHM_LEN_LOW | reg::VIRTIO_MMIO_SHM_LEN_HIGH => u32::MAX,
            _ => 0,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct TransportState<S> {
    registers: State,
    causes: u32,
    queues: <Queues as Persist>::State,
    device: S,
}

impl<D: Device> Persist for Transport<D> {
    type State = TransportState<D::State>;

    fn save(&self) -> Self::State {
        let (queues, device) = (self.queues.save(), self.device.save());
        TransportState { registers: self.state.clone(), causes: self.causes, queues, device }
    }

    fn restore(&mut self, state: &Self::State) -> std::result::Result<(), SnapshotError> {
        self.queues.restore(&state.queues)?;
        self.device.restore(&state.device)?;
        self.state = state.registers.clone();
        self.set_causes(state.causes);
        Ok(())
    }
}

impl<D: Device> Registers for Transport<D> {
    fn read(&mut self, offset: u32, data: &mut [u8]) {
        let source = match offset.checked_sub(reg::VIRTIO_MMIO_CONFIG) {
            Some(offset) => self.device.config().get(offset as usize..).unwrap_or(&[]).to_vec(),
            None => self.register(offset).to_le_bytes().to_vec(),
        };
        let mut source = source.into_iter();
        data.fill_with(|| source.next().unwrap_or(0));
    }

    fn write(&mut self, offset: u32, data: &[u8]) {
        let Ok(value) = data.try_into().map(u32::from_le_bytes) else { return };
        match offset {
            reg::VIRTIO_MMIO_DEVICE_FEATURES_SEL => self.state.device_features_word = value,
            reg::VIRTIO_MMIO_DRIVER_FEATURES_SEL => self.state.driver_features_word = value,
            reg::VIRTIO_MMIO_DRIVER_FEATURES if self.state.driver_features_word < 2 => {
                let shift = 32 * self.state.driver_features_word;
                self.state.driver_features &= !(u64::from(u32::MAX) << shift);
                self.state.driver_features |= u64::from(value) << shift;
            }
            reg::VIRTIO_MMIO_QUEUE_SEL => self.state.queue = value,
            reg::VIRTIO_MMIO_QUEUE_NOTIFY if self.is_live() => {
                self.with(|device, queues| device.notify(queues, value as usize));
            }
            reg::VIRTIO_MMIO_INTERRUPT_ACK => self.set_causes(self.causes & !value),
            reg::VIRTIO_MMIO_STATUS => self.set_status(value),
            _ => {
                if let Some(ring) = self.queues.ring(self.state.queue) {
                    configure(ring, offset, value);
                }
            }
        }
    }
}

/// The queue ignores a size or an alignment that is not valid.
fn configure(ring: &mut Queue, offset: u32, value: u32) {
    match offset {
        reg::VIRTIO_MMIO_QUEUE_NUM => ring.set_size(u16::try_from(value).unwrap_or(0)),
        reg::VIRTIO_MMIO_QUEUE_READY => ring.set_ready(value == 1),
        reg::VIRTIO_MMIO_QUEUE_DESC_LOW => ring.set_desc_table_address(Some(value), None),
        reg::VIRTIO_MMIO_QUEUE_DESC_HIGH => ring.set_desc_table_address(None, Some(value)),
        reg::VIRTIO_MMIO_QUEUE_AVAIL_LOW => ring.set_avail_ring_address(Some(value), None),
        reg::VIRTIO_MMIO_QUEUE_AVAIL_HIGH => ring.set_avail_ring_address(None, Some(value)),
        reg::VIRTIO_MMIO_QUEUE_USED_LOW => ring.set_used_ring_address(Some(value), None),
        reg::VIRTIO_MMIO_QUEUE_USED_HIGH => ring.set_used_ring_address(None, Some(value)),
        _ => {}
    }
}
