// SPDX-License-Identifier: MIT OR Apache-2.0

use virtio_bindings::virtio_blk::*;

use super::*;
use crate::devices::virtio::block::{self, Block};
use crate::{DiskConfig, DiskRequest, SECTOR};

const SECTORS: u64 = 16;
const HEADER: u64 = BUFFERS - 0x100;
const STATUS: u64 = BUFFERS - 1;
const PENDING: u8 = 0xff;

fn disk(is_read_only: bool) -> Driver<Block> {
    let config = DiskConfig { sectors: SECTORS, is_read_only, serial: "name".into() };
    Driver::new(|sink| Block::new(0, &config, sink))
}

impl Driver<Block> {
    /// Gives the status.
    fn request(&mut self, kind: u32, sector: u64, length: u32, direction: u16) -> u32 {
        self.ram.write_obj([kind.into(), sector], GuestAddress(HEADER)).unwrap();
        self.ram.write_obj(PENDING, GuestAddress(STATUS)).unwrap();
        self.offer(
            0,
            &[(HEADER, 16, NEXT), (BUFFERS, length, direction | NEXT), (STATUS, 1, WRITE)],
        );
        self.status()
    }

    fn status(&self) -> u32 {
        self.ram.read_obj::<u8>(GuestAddress(STATUS)).unwrap().into()
    }

    fn answer(&mut self, ticket: u64, data: Option<&[u8]>) {
        self.transport.with(|disk, queues| disk.answer(queues, ticket, data));
    }

    /// The bytes of the image that each transfer since the last call touches.
    fn transfers(&self) -> Vec<(u128, u128)> {
        let span = |offset, length| (u128::from(offset), u128::from(offset) + length as u128);
        let transfer = |event| match event {
            Event::DiskRequest { request: DiskRequest::Read { offset, length }, .. } => {
                Some(span(offset, length))
            }
            Event::DiskRequest { request: DiskRequest::Write { offset, bytes, .. }, .. } => {
                Some(span(offset, bytes.len()))
            }
            _ => None,
        };
        self.events.lock().drain(..).filter_map(transfer).collect()
    }
}

#[test]
fn an_answer_fills_the_buffer_and_the_status() {
    let mut driver = disk(true);
    assert_eq!(driver.request(VIRTIO_BLK_T_IN, 15, 512, WRITE), u32::from(PENDING));
    assert_eq!(driver.transfers(), [(15 * 512, 16 * 512)]);
    driver.answer(0, Some(&[7; 512]));
    assert_eq!((driver.status(), driver.buffer()), (VIRTIO_BLK_S_OK, [7; 4]));
    driver.request(VIRTIO_BLK_T_FLUSH, 0, 0, 0);
    driver.answer(1, None);
    assert_eq!(driver.status(), VIRTIO_BLK_S_IOERR);
    assert_eq!(driver.request(VIRTIO_BLK_T_GET_ID, 0, 20, WRITE), VIRTIO_BLK_S_OK);
    assert_eq!(&driver.buffer(), b"name");
}

#[test]
fn a_driver_that_cannot_flush_writes_through() {
    let mut driver = disk(false);
    for features in [0, 1 << VIRTIO_BLK_F_FLUSH] {
        driver.set(VIRTIO_MMIO_DRIVER_FEATURES_SEL, 0);
        driver.set(VIRTIO_MMIO_DRIVER_FEATURES, features);
        driver.set(VIRTIO_MMIO_STATUS, 0xf);
        driver.request(VIRTIO_BLK_T_OUT, 0, 512, 0);
        let Some(Event::DiskRequest { request, .. }) = driver.events.lock().pop() else { panic!() };
        let flush = features == 0;
        assert_eq!(request, DiskRequest::Write { offset: 0, bytes: vec![0; 512], flush });
    }
}

#[test]
fn a_bad_request_fails_and_never_reaches_the_image() {
    let mut driver = disk(false);
    for (kind, direction) in [(VIRTIO_BLK_T_IN, WRITE), (VIRTIO_BLK_T_OUT, 0)] {
        for (sector, length) in [(16, 512), (15, 1024), (0, 511), (1 << 55, 512), (u64::MAX, 512)] {
            assert_eq!(driver.request(kind, sector, length, direction), VIRTIO_BLK_S_IOERR);
        }
        assert_eq!(driver.request(kind, 0, 512, direction ^ WRITE), VIRTIO_BLK_S_IOERR);
    }
    assert_eq!(driver.request(VIRTIO_BLK_T_DISCARD, 0, 16, 0), VIRTIO_BLK_S_UNSUPP);
    assert!(driver.events.lock().is_empty());
    assert_eq!(disk(true).request(VIRTIO_BLK_T_OUT, 0, 512, 0), VIRTIO_BLK_S_IOERR);
}

#[test]
fn a_huge_transfer_fails_even_within_the_disk() {
    let config = DiskConfig { sectors: 1 << 40, is_read_only: false, serial: String::new() };
    for (count, transfers) in [(32, 1), (33, 0)] {
        let mut driver = Driver::new(|sink| Block::new(0, &config, sink));
        let mut chain = vec![(BUFFERS, 128 << 10, WRITE | NEXT); count];
        chain.insert(0, (HEADER, 16, NEXT));
        chain.push((STATUS, 1, WRITE));
        driver.offer(0, &chain);
        assert_eq!((driver.transfers().len(), driver.used(0)), (transfers, 1 - transfers));
    }
}

#[test]
fn a_malformed_chain_stops_the_device() {
    let more: [&[_]; 2] = [&[(HEADER, 16, 0)], &[(HEADER, 15, NEXT), (STATUS, 1, WRITE)]];
    for chain in MALFORMED.into_iter().chain(more) {
        let mut driver = disk(false);
        driver.offer(0, chain);
        assert!(driver.needs_reset() && driver.events.lock().is_empty(), "{chain:?}");
    }
}

#[test]
fn a_reset_drops_the_answers_but_keeps_the_limit() {
    let mut driver = disk(false);
    for _ in 0..3 {
        driver.initialise();
        (0..40).for_each(|_| _ = driver.request(VIRTIO_BLK_T_IN, 0, 512, WRITE));
    }
    assert_eq!(driver.events.lock().pop(), Some(Event::DiskReset { disk: 0 }));
    assert_eq!(driver.transfers().len(), block::UNANSWERED_MAX);
    let before = driver.snapshot();
    driver.answer(0, Some(&[7; 512]));
    assert!(driver.snapshot() == before);
    assert_eq!(driver.transfers().len(), 1);
}

proptest! {
    #[test]
    fn only_transfers_within_the_disk_reach_it(
        is_write: bool,
        sector in prop_oneof![0..20u64, (0..20u64).prop_map(|n| u64::MAX - n), (1u64 << 55)..(1 << 55) + 20],
        length in prop_oneof![(0..20u32).prop_map(|n| n * 512), 0..10_000u32],
    ) {
        let mut driver = disk(false);
        driver.request(is_write.into(), sector, length, if is_write { 0 } else { WRITE });
        let start = u128::from(sector) * 512;
        let end = start + u128::from(length);
        let is_good = length % 512 == 0 && end <= (SECTORS * SECTOR).into();
        prop_assert_eq!(driver.transfers(), Vec::from_iter(is_good.then_some((start, end))));
    }

    #[test]
    fn a_reset_recovers_from_any_rings(rings in rings(), kind in 0..2u64, sector in 0..20u64) {
        let mut driver = disk(false);
        driver.ram.write_obj([kind, sector], GuestAddress(BUFFERS)).unwrap();
        driver.scribble(0, &rings);
        (0..8).for_each(|ticket| driver.answer(ticket, Some(&[7; 512])));
        prop_assert!(driver.transfers().iter().all(|&(_, end)| end <= (SECTORS * SECTOR).into()));
        driver.initialise();
        driver.request(VIRTIO_BLK_T_IN, 0, 512, WRITE);
        prop_assert_eq!(driver.transfers(), [(0, 512)]);
    }
}
