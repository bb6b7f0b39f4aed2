// SPDX-License-Identifier: MIT OR Apache-2.0

use super::*;
use crate::devices::virtio::net::Net;
use crate::{FRAME_BATCH, FRAME_MAX, FRAME_WINDOW};

const FRAME: [(u64, u32, u16); 1] = [(BUFFERS, 12 + 60, 0)];

fn net() -> Driver<Net> {
    Driver::new(|sink| Net::new(0, [2, 0, 0, 0, 0, 1], sink))
}

impl Driver<Net> {
    fn receive(&mut self, frame: &[u8]) {
        self.transport.with(|net, queues| net.receive(queues, frame.into()));
    }
}

#[test]
fn a_frame_may_be_split_anywhere() {
    let mut driver = net();
    driver.ram.write_slice(b"twelve bytesframe", GuestAddress(BUFFERS)).unwrap();
    for cut in 0..=17 {
        driver.offer(1, &[(BUFFERS, cut, NEXT), (BUFFERS + u64::from(cut), 17 - cut, 0)]);
        let sent = driver.events.lock().pop();
        assert_eq!(sent, Some(Event::Frame { nic: 0, bytes: b"frame".into() }));
    }
}

#[test]
fn a_driver_can_do_without_interrupts() {
    let mut driver = net();
    for flags in [1u16, 0] {
        driver.ram.write_obj(flags, GuestAddress(0x6000)).unwrap();
        driver.offer(1, &FRAME);
        assert_eq!(driver.line.load(Ordering::Relaxed), flags == 0);
    }
}

#[test]
fn a_full_window_stalls_the_queue_even_across_a_reset() {
    let mut driver = net();
    (0..FRAME_WINDOW + 100).for_each(|_| driver.offer(1, &FRAME));
    assert_eq!(driver.used(1), FRAME_WINDOW);
    driver.transport.with(Net::acknowledge);
    assert_eq!(driver.used(1), FRAME_WINDOW + FRAME_BATCH);
    driver.initialise();
    driver.offer(1, &FRAME);
    assert_eq!(driver.used(1), 0);
    driver.transport.with(Net::acknowledge);
    assert_eq!(driver.used(1), 1);
    assert_eq!(driver.events.lock().len(), FRAME_WINDOW + FRAME_BATCH + 1);
}

#[test]
fn a_frame_that_does_not_fit_leaves_the_buffer_to_the_next() {
    let mut driver = net();
    driver.offer(0, &[(BUFFERS - 12, 16, WRITE)]);
    driver.receive(b"too long");
    assert_eq!((driver.used(0), driver.buffer()), (0, [0; 4]));
    driver.receive(b"fits");
    assert_eq!((driver.used(0), &driver.buffer()), (1, b"fits"));
}

#[test]
fn nothing_is_written_after_a_reset() {
    let mut driver = net();
    (0..2).for_each(|_| driver.offer(0, &[(BUFFERS, 16, WRITE)]));
    driver.receive(b"too long");
    (0..=FRAME_WINDOW).for_each(|_| driver.offer(1, &FRAME));
    driver.set(VIRTIO_MMIO_STATUS, 0);
    let before = driver.snapshot();
    driver.receive(b"fits");
    driver.transport.with(Net::acknowledge);
    assert!(driver.snapshot() == before);
}

#[test]
fn a_malformed_chain_stops_the_device_and_sends_nothing() {
    let too_long = u32::try_from(12 + FRAME_MAX + 1).unwrap();
    let more: [&[_]; 4] = [
        &[(BUFFERS, 12, 0)],
        &[(BUFFERS, too_long, 0)],
        &[(BUFFERS, 72, WRITE)],
        &[(BUFFERS, 72, NEXT), (BUFFERS, 1, WRITE)],
    ];
    for chain in MALFORMED.into_iter().chain(more) {
        let mut driver = net();
        driver.offer(1, chain);
        assert!(driver.needs_reset() && driver.events.lock().is_empty(), "{chain:?}");
    }
    let mut driver = net();
    driver.offer(0, &[(BUFFERS, 72, 0)]);
    driver.receive(b"frame");
    assert!(driver.needs_reset());
}

proptest! {
    #[test]
    fn a_reset_recovers_from_any_rings(rounds in prop::collection::vec((0..2u8, rings()), 1..4)) {
        let mut driver = net();
        for (queue, rings) in rounds {
            driver.initialise();
            driver.scribble(queue, &rings);
            driver.receive(b"frame");
        }
        driver.initialise();
        driver.offer(1, &FRAME);
        let last = driver.events.lock().pop();
        prop_assert_eq!(last, Some(Event::Frame { nic: 0, bytes: vec![0; 60] }));
    }
}
