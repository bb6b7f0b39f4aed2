// SPDX-License-Identifier: MIT OR Apache-2.0

use etherparse::{Ipv4Header, PacketBuilder};
use fastcall::devices::Terms;

use super::steering::{Steering, Verdict};

const MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
const PEER: [u8; 6] = [2, 0, 0, 0, 0, 1];

fn steering() -> Steering {
    let policy = |ports| {
        let text = format!("net,source=10.0.0.2,to=10.0.0.0/24,ports=1-999,source-ports={ports}");
        text.parse::<Terms>().unwrap().raw().net
    };
    Steering::new(MAC, ["7-9", "9-10"].map(policy).into())
}

fn udp(from: [u8; 4], ports: [u16; 2], size: usize) -> Vec<u8> {
    let builder = PacketBuilder::ethernet2(PEER, MAC).ipv4(from, [10, 0, 0, 2], 64);
    let mut frame = Vec::new();
    builder.udp(ports[0], ports[1]).write(&mut frame, &vec![7; size]).unwrap();
    frame
}

fn to(port: u16) -> Vec<u8> {
    udp([10, 0, 0, 1], [5, port], 16)
}

fn with_ip(frame: &[u8], change: impl FnOnce(&mut Ipv4Header)) -> Vec<u8> {
    let (mut header, rest) = Ipv4Header::from_slice(&frame[14..]).unwrap();
    change(&mut header);
    header.header_checksum = header.calc_header_checksum();
    [&frame[..14], &header.to_bytes(), rest].concat()
}

#[test]
fn a_frame_goes_to_its_one_owner() {
    let verdicts = [6, 7, 8, 9, 10, 11].map(|port| steering().judge(&to(port)));
    let [first, second] = [0, 1].map(Verdict::Grant);
    let both = Verdict::Drop(vec![0, 1]);
    assert_eq!(verdicts, [Verdict::Linux, first.clone(), first, both, second, Verdict::Linux]);
    for stranger in [udp([10, 0, 1, 1], [5, 7], 1), udp([10, 0, 0, 1], [1000, 7], 1)] {
        assert_eq!(steering().judge(&stranger), Verdict::Linux);
    }
    assert_eq!(steering().judge(&[to(7), vec![0; 9]].concat()), Verdict::Grant(0), "padding");
}

#[test]
fn no_disguise_takes_a_grants_datagram_to_linux() {
    let tagged = |tags: &[u8]| [&to(7)[..12], tags, &to(7)[12..]].concat();
    let mut damaged = to(7);
    damaged[50] ^= 1;
    let with_option = with_ip(&to(7), |header| {
        (header.options, header.total_len) = ([1; 4].into(), header.total_len + 4);
    });
    let tags = [tagged(&[0x81, 0, 0xe0, 0]), tagged(&[0x88, 0xa8, 0, 0, 0x81, 0, 0, 0])];
    let sizes = [udp([10, 0, 0, 1], [5, 7], 1473), to(7)[..40].into()];
    for frame in [damaged, with_option].iter().chain(&tags).chain(&sizes) {
        assert_eq!(steering().judge(frame), Verdict::Drop(vec![0]), "{frame:x?}");
    }
    assert_eq!(steering().judge(&tagged(&[0x81, 0, 0, 5])), Verdict::Linux, "another network");
}

#[test]
fn fragments_follow_the_first_one() {
    let piece = |port, offset: u16| {
        with_ip(&to(port), |header| {
            (header.more_fragments, header.fragment_offset) = (true, offset.try_into().unwrap());
        })
    };
    let mut steering = steering();
    let pieces = [(7, 3), (7, 0), (10, 3), (6, 0), (7, 3)];
    let verdicts = pieces.map(|(port, offset)| steering.judge(&piece(port, offset)));
    let (linux, first) = (|| Verdict::Linux, || Verdict::Grant(0));
    assert_eq!(verdicts, [linux(), first(), first(), linux(), linux()]);
}

#[test]
fn arp_is_answered_for_a_granted_address_only() {
    let arp = |operation, [from, to]: [(&[u8; 6], u8); 2]| {
        let start = [8, 6, 0, 1, 8, 0, 6, 4, 0, operation];
        [&to.0[..], from.0, &start, from.0, &[10, 0, 0, from.1], to.0, &[10, 0, 0, to.1]].concat()
    };
    let answer =
        |operation, host| steering().answer_arp(&arp(operation, [(&PEER, 1), (&[255; 6], host)]));
    assert_eq!(answer(1, 2), Some(arp(2, [(&MAC, 2), (&PEER, 1)])));
    assert_eq!([answer(1, 3), answer(2, 2)], [None, None]);
}
