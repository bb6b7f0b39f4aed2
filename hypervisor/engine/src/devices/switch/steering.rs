// SPDX-License-Identifier: MIT OR Apache-2.0

//! Decides whose a frame from the wire is.
//!
//! Whatever Linux could take for a datagram of a grant must never reach Linux, where any user may
//! have bound that port. So a frame that names a grant's flow is that grant's, however odd it is.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use etherparse::{
    ArpEthIpv4Packet, ArpOperation, ArpPacket, EtherType, Ethernet2Header, IpNumber,
    Ipv4HeaderSlice, SingleVlanHeader, UdpSlice,
};
use fastcall::abi::{FASTCALL_NET_MAX_FRAME, fastcall_net_policy};

/// How many datagrams can be in pieces at a time.
const FRAGMENTED_MAX: usize = 256;
/// After this, the same ID belongs to another datagram.
const FRAGMENTED_LIFETIME: Duration = Duration::from_secs(1);

/// Grants are numbered as their policies were given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Linux,
    Grant(usize),
    /// It is malformed or too long, or several grants have a right to it. Each counts it.
    Drop(Vec<usize>),
}

/// The source, the destination and the ID, which all fragments of a datagram share.
type DatagramId = ([u8; 4], [u8; 4], u16);

pub struct Steering {
    mac: [u8; 6],
    policies: Vec<fastcall_net_policy>,
    /// The owners of the last datagrams that came in fragments. Only the first fragment has ports.
    fragmented: VecDeque<(DatagramId, Instant, Vec<usize>)>,
}

impl Steering {
    pub fn new(mac: [u8; 6], policies: Vec<fastcall_net_policy>) -> Self {
        Self { mac, policies, fragmented: VecDeque::new() }
    }

    pub fn judge(&mut self, frame: &[u8]) -> Verdict {
        let Some((EtherType::IPV4, packet)) = self.contents(frame) else { return Verdict::Linux };
        let Ok(header) = Ipv4HeaderSlice::from_slice(packet) else { return Verdict::Linux };
        let rest = &packet[header.slice().len()..];
        let is_plain = frame.len() == Ethernet2Header::LEN + packet.len()
            && frame.len() <= FASTCALL_NET_MAX_FRAME
            && header.options().is_empty();
        match self.owners(&header, rest)[..] {
            [] => Verdict::Linux,
            [grant] if is_plain && is_intact(&header, rest) => Verdict::Grant(grant),
            ref grants => Verdict::Drop(grants.into()),
        }
    }

    /// The reply to a request for a grant's address, which Linux need not have.
    pub fn answer_arp(&self, frame: &[u8]) -> Option<Vec<u8>> {
        let (EtherType::ARP, packet) = self.contents(frame)? else { return None };
        let request = ArpPacket::from_slice(packet).ok()?.try_eth_ipv4().ok()?;
        let is_ours = self.policies.iter().any(|policy| policy.source == request.target_ipv4);
        (is_ours && request.operation == ArpOperation::REQUEST).then_some(())?;
        let reply = ArpEthIpv4Packet {
            operation: ArpOperation::REPLY,
            sender_mac: self.mac,
            sender_ipv4: request.target_ipv4,
            target_mac: request.sender_mac,
            target_ipv4: request.sender_ipv4,
        };
        let (source, destination) = (self.mac, request.sender_mac);
        let link = Ethernet2Header { source, destination, ether_type: EtherType::ARP };
        Some([&link.to_bytes()[..], &reply.to_bytes()].concat())
    }

    /// What a frame for this station holds. Linux ignores a VLAN tag with an ID of 0.
    fn contents<'a>(&self, frame: &'a [u8]) -> Option<(EtherType, &'a [u8])> {
        let (link, mut rest) = Ethernet2Header::from_slice(frame).ok()?;
        let is_for_a_group = link.destination[0] & 1 == 1;
        (is_for_a_group || link.destination == self.mac).then_some(())?;
        let mut kind = link.ether_type;
        while [EtherType::VLAN_TAGGED_FRAME, EtherType::PROVIDER_BRIDGING].contains(&kind) {
            let (tag, inner) = SingleVlanHeader::from_slice(rest).ok()?;
            (kind, rest) = (tag.vlan_id.value() == 0).then_some((tag.ether_type, inner))?;
        }
        Some((kind, rest))
    }

    fn owners(&mut self, header: &Ipv4HeaderSlice<'_>, rest: &[u8]) -> Vec<usize> {
        if header.protocol() != IpNumber::UDP {
            return Vec::new();
        }
        let id = (header.source(), header.destination(), header.identification());
        if header.fragments_offset().value() > 0 {
            self.fragmented.retain(|(_, since, _)| since.elapsed() < FRAGMENTED_LIFETIME);
            let known = self.fragmented.iter().find(|(known, ..)| *known == id);
            return known.map(|(.., owners)| owners.clone()).unwrap_or_default();
        }
        let Some(&[a, b, c, d]) = rest.first_chunk() else { return Vec::new() };
        let ports = [u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d])];
        let is_owner = |&grant: &usize| is_answer(&self.policies[grant], header, ports);
        let owners: Vec<_> = (0..self.policies.len()).filter(is_owner).collect();
        if header.more_fragments() {
            self.fragmented.push_front((id, Instant::now(), owners.clone()));
            self.fragmented.truncate(FRAGMENTED_MAX);
        }
        owners
    }
}

/// Whether the packet goes the opposite way of one that `policy` allows.
fn is_answer(policy: &fastcall_net_policy, ip: &Ipv4HeaderSlice<'_>, [from, to]: [u16; 2]) -> bool {
    let has = |[first, last]: [u16; 2], port| (first..=last).contains(&port);
    let difference = u32::from_be_bytes(ip.source()) ^ u32::from_be_bytes(policy.destination);
    ip.destination() == policy.source
        && difference.leading_zeros() >= policy.prefix_len.into()
        && has(policy.source_ports, to)
        && has(policy.destination_ports, from)
}

/// A NIC's checksum offload. The sum of a fragmented datagram is for whoever reassembles it.
fn is_intact(header: &Ipv4HeaderSlice<'_>, rest: &[u8]) -> bool {
    let Some(payload) = header.payload_len().ok().and_then(|it| rest.get(..it.into())) else {
        return false;
    };
    let has_right_sum = |udp: UdpSlice<'_>| {
        let (source, destination) = (header.source(), header.destination());
        let sum = udp.to_header().calc_checksum_ipv4_raw(source, destination, udp.payload());
        udp.checksum() == 0 || sum == Ok(udp.checksum())
    };
    header.to_header().calc_header_checksum() == header.header_checksum()
        && (header.is_fragmenting_payload()
            || UdpSlice::from_slice(payload).is_ok_and(has_right_sum))
}
