// SPDX-License-Identifier: MIT OR Apache-2.0

//! Drives the devices through their registers, as a guest with a broken driver would.

mod block;
mod net;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use proptest::prelude::*;
use virtio_bindings::virtio_config::VIRTIO_CONFIG_S_NEEDS_RESET;
use virtio_bindings::virtio_mmio::*;
use vm_memory::{Bytes, GuestAddress};

use super::Device;
use super::console::Console;
use super::mmio::{Registers, Transport};
use crate::devices::irq::Line;
use crate::ram::Ram;
use crate::{Event, EventSink};

const RAM_SIZE: usize = 0x4_0000;
const BUFFERS: u64 = 0x2_0000;
const RING_SIZE: u16 = 128;
const NEXT: u16 = 1;
const WRITE: u16 = 2;
const INDIRECT: u16 = 4;
/// Not a flag: makes [`Driver::offer`] link a descriptor to the head of its chain.
const LOOP: u16 = 0x100;

/// Chains that no device accepts.
const MALFORMED: [&[(u64, u32, u16)]; 7] = [
    &[(BUFFERS, 16, NEXT | LOOP)],
    &[(BUFFERS, 16, NEXT), (BUFFERS, 1, WRITE | NEXT | LOOP)],
    &[(BUFFERS, 1, WRITE | NEXT), (BUFFERS, 16, 0)],
    &[(RAM_SIZE as u64 - 15, 16, NEXT), (BUFFERS, 1, WRITE)],
    &[(u64::MAX - 7, 16, NEXT), (BUFFERS, 1, WRITE)],
    &[(BUFFERS, 16, NEXT), (BUFFERS, u32::MAX, WRITE)],
    &[(RAM_SIZE as u64, 32, INDIRECT)],
];

/// A table of (address, length, flags, next), some heads, and the index that publishes them.
type Rings = (Vec<(u64, u32, u16, u16)>, Vec<u16>, u16);

/// Most values are plausible, so that the device gets some way into them.
fn rings() -> impl Strategy<Value = Rings> {
    let address = prop_oneof![8 => Just(BUFFERS), 2 => 0..RAM_SIZE as u64, 1 => any::<u64>()];
    let length =
        prop_oneof![12 => prop::sample::select(&[1, 16, 512, 513, 528][..]), 1 => any::<u32>()];
    let flags = prop_oneof![12 => 0..4u16, 1 => any::<u16>()];
    let index = || prop_oneof![12 => 0..8u16, 1 => any::<u16>()];
    let table = prop::collection::vec((address, length, flags, index()), 8);
    (table, prop::collection::vec(index(), 8), index())
}

impl Line for Arc<AtomicBool> {
    fn set(&self, asserted: bool) {
        self.store(asserted, Ordering::Relaxed);
    }
}

struct Driver<D> {
    transport: Transport<D>,
    ram: Ram,
    events: Arc<Mutex<Vec<Event>>>,
    line: Arc<AtomicBool>,
    offered: [u16; 4],
}

impl<D: Device> Driver<D> {
    fn new(device: impl FnOnce(EventSink) -> D) -> Self {
        let ram = Ram::from_ranges(&[(GuestAddress(0), RAM_SIZE)]).unwrap();
        let (events, line) = (Arc::new(Mutex::new(Vec::new())), Arc::<AtomicBool>::default());
        let log = Arc::clone(&events);
        let device = device(Arc::new(move |event| log.lock().push(event)));
        let transport = Transport::new(device, ram.clone(), Box::new(Arc::clone(&line)));
        let mut driver = Self { transport, ram, events, line, offered: [0; 4] };
        driver.initialise();
        driver
    }

    fn initialise(&mut self) {
        self.set(VIRTIO_MMIO_STATUS, 0);
        self.ram.write_slice(&vec![0; RAM_SIZE], GuestAddress(0)).unwrap();
        self.offered = [0; 4];
        self.set(VIRTIO_MMIO_DRIVER_FEATURES_SEL, 1);
        self.set(VIRTIO_MMIO_DRIVER_FEATURES, 1);
        for queue in 0..4 {
            self.set(VIRTIO_MMIO_QUEUE_SEL, queue);
            self.set(VIRTIO_MMIO_QUEUE_NUM, RING_SIZE.into());
            self.set(VIRTIO_MMIO_QUEUE_DESC_LOW, queue * 0x4000 + 0x1000);
            self.set(VIRTIO_MMIO_QUEUE_AVAIL_LOW, queue * 0x4000 + 0x2000);
            self.set(VIRTIO_MMIO_QUEUE_USED_LOW, queue * 0x4000 + 0x3000);
            self.set(VIRTIO_MMIO_QUEUE_READY, 1);
        }
        self.set(VIRTIO_MMIO_STATUS, 0xf);
    }

    fn set(&mut self, register: u32, value: u32) {
        self.transport.write(register, &value.to_le_bytes());
    }

    fn needs_reset(&mut self) -> bool {
        let mut status = [0; 4];
        self.transport.read(VIRTIO_MMIO_STATUS, &mut status);
        u32::from_le_bytes(status) & VIRTIO_CONFIG_S_NEEDS_RESET != 0
    }

    /// Offers a chain of (address, length, flags) descriptors. More than four overlap the next one.
    fn offer(&mut self, queue: u8, chain: &[(u64, u32, u16)]) {
        let base = u64::from(queue) * 0x4000;
        let count = &mut self.offered[usize::from(queue)];
        let head = *count * 4 % RING_SIZE;
        for (index, &(address, length, flags)) in (head..).zip(chain) {
            let next = if flags & LOOP == 0 { index + 1 } else { head };
            describe(&self.ram, base, index, (address, length, flags & !LOOP, next));
        }
        let entry = base + 0x2004 + 2 * u64::from(*count % RING_SIZE);
        self.ram.write_obj(head, GuestAddress(entry)).unwrap();
        *count += 1;
        self.ram.write_obj(*count, GuestAddress(base + 0x2002)).unwrap();
        self.set(VIRTIO_MMIO_QUEUE_NOTIFY, queue.into());
    }

    fn scribble(&mut self, queue: u8, (table, heads, published): &Rings) {
        let base = u64::from(queue) * 0x4000;
        (0..).zip(table).for_each(|(index, entry)| describe(&self.ram, base, index, *entry));
        let ring: Vec<_> =
            [published].into_iter().chain(heads).flat_map(|it| it.to_le_bytes()).collect();
        self.ram.write_slice(&ring, GuestAddress(base + 0x2002)).unwrap();
        self.set(VIRTIO_MMIO_QUEUE_NOTIFY, queue.into());
    }

    /// How many chains have come back.
    fn used(&self, queue: u64) -> usize {
        self.ram.read_obj::<u16>(GuestAddress(queue * 0x4000 + 0x3002)).unwrap().into()
    }

    fn snapshot(&self) -> Vec<u8> {
        let mut bytes = vec![0; RAM_SIZE];
        self.ram.read_slice(&mut bytes, GuestAddress(0)).unwrap();
        bytes
    }

    fn buffer(&self) -> [u8; 4] {
        self.ram.read_obj(GuestAddress(BUFFERS)).unwrap()
    }

    fn control(&mut self, event: u8) {
        let place = BUFFERS + 0x100;
        self.ram.write_slice(&[0, 0, 0, 0, event, 0, 1, 0], GuestAddress(place)).unwrap();
        self.offer(3, &[(place, 8, 0)]);
    }
}

fn describe(ram: &Ram, base: u64, index: u16, entry: (u64, u32, u16, u16)) {
    let (address, length, flags, next) = entry;
    let rest = u64::from(length) | u64::from(flags) << 32 | u64::from(next) << 48;
    ram.write_obj([address, rest], GuestAddress(base + 0x1000 + 16 * u64::from(index))).unwrap();
}

fn console() -> Driver<Console> {
    Driver::new(|sink| Console::new(&["port".into()], sink))
}

const TRANSMIT: [(u64, u32, u16); 1] = [(BUFFERS + 0x100, 7, 0)];

#[test]
fn an_interrupt_holds_the_line_until_it_is_acknowledged() {
    let mut driver = console();
    driver.control(6);
    driver.offer(1, &TRANSMIT);
    driver.offer(0, &[(BUFFERS, 4, WRITE)]);
    assert!(!driver.line.load(Ordering::Relaxed));
    driver.transport.with(|console, queues| console.send(queues, 0, b"news"));
    assert!(driver.line.load(Ordering::Relaxed));
    driver.set(VIRTIO_MMIO_INTERRUPT_ACK, 1);
    assert!(!driver.line.load(Ordering::Relaxed));
}

#[test]
fn a_buffer_outside_ram_stops_the_device_until_it_is_reset() {
    let mut driver = console();
    driver.offer(1, &[(RAM_SIZE as u64 - 1, 2, 0)]);
    assert!(driver.needs_reset());
    driver.offer(1, &TRANSMIT);
    assert!(driver.events.lock().is_empty());
    driver.initialise();
    driver.offer(1, &TRANSMIT);
    assert_eq!(driver.events.lock().len(), 1);
}

#[test]
fn input_waits_until_the_guest_opens_the_port() {
    let mut driver = console();
    driver.offer(0, &[(BUFFERS, 4, WRITE)]);
    driver.transport.with(|console, queues| console.send(queues, 0, b"abcdefgh"));
    assert_eq!(driver.buffer(), [0; 4]);
    driver.control(6);
    assert_eq!(&driver.buffer(), b"abcd");
    driver.offer(0, &[(BUFFERS, 4, WRITE)]);
    assert_eq!(&driver.buffer(), b"efgh");
}

#[test]
fn unread_control_messages_are_limited() {
    let mut driver = console();
    (0..100).for_each(|_| driver.control(0));
    assert!(!driver.needs_reset());
    (0..200).for_each(|_| driver.control(0));
    assert!(driver.needs_reset());
}

proptest! {
    #[test]
    fn a_reset_recovers_from_any_abuse(
        writes in prop::collection::vec((0..0x48u32, prop_oneof![0..8u32, any::<u32>()]), 0..8),
        chains in prop::collection::vec(
            (0..4u8, 0..2 * RAM_SIZE as u64, prop_oneof![0..64u32, any::<u32>()], 0..8u16),
            0..16,
        ),
    ) {
        let mut driver = console();
        driver.control(6);
        for (register, value) in writes {
            driver.set(4 * register, value);
        }
        for (queue, address, length, flags) in chains {
            driver.offer(queue, &[(address, length, flags); 2]);
            driver.transport.with(|console, queues| console.send(queues, 0, b"data"));
        }
        driver.initialise();
        driver.offer(1, &[(BUFFERS, 3, 0)]);
        let last = driver.events.lock().pop();
        prop_assert_eq!(last, Some(Event::Port { port: 0, bytes: vec![0; 3] }));
    }
}
