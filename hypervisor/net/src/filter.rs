// SPDX-License-Identifier: MIT OR Apache-2.0

//! Decides which of the guest's frames libslirp gets to see.
//!
//! libslirp can close the gateway's ports only all at once. And it would connect to any other
//! address that the guest writes into a packet, 127.0.0.1 included.

use std::collections::VecDeque;
use std::net::Ipv4Addr;

use etherparse::{
    EtherType, Ethernet2Slice, IpNumber, Ipv4HeaderSlice, Ipv4Slice, PacketBuilder, TcpHeaderSlice,
    UdpHeaderSlice,
};
use fclab_protocol::user_net::{GATEWAY, NAME_SERVER, NETMASK, NETWORK};

const DNS_PORT: u16 = 53;
const DHCP_PORT: u16 = 67;
/// A fragment that starts here or later cannot change the ports or TCP's flags.
const HEADER_END: u16 = 24;
const UDP_CLIENTS_MAX: usize = 1024;
const TIME_TO_LIVE: u8 = 64;

/// What becomes of a frame.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Pass,
    Drop,
    /// It is dropped, and the guest gets this frame.
    Answer(Vec<u8>),
}

#[derive(Default)]
pub struct Filter {
    /// The addresses of the host's interfaces, which lead to its services as loopback does.
    pub host_addresses: Vec<Ipv4Addr>,
    open_ports: Vec<u16>,
    /// The ports of the host and of the guest between which the host has lately sent a datagram.
    udp_clients: VecDeque<(u16, u16)>,
}

/// Where an address leads.
#[derive(Clone, Copy, PartialEq)]
enum Destination {
    Host,
    NameServer,
    Broadcast,
    Closed,
    Outside,
}

impl Filter {
    /// Opens a TCP and UDP port of the host to the guest.
    pub fn open(&mut self, port: u16) {
        self.open_ports.push(port);
    }

    /// Lets the guest answer a datagram that has come through a forwarded port.
    pub fn note_incoming(&mut self, frame: &[u8]) -> Option<()> {
        let (_, packet) = parse(frame)?;
        let header = packet.header();
        let is_first = header.fragments_offset().value() == 0;
        (is_first && header.protocol() == IpNumber::UDP && header.source_addr() == GATEWAY)
            .then_some(())?;
        let udp = UdpHeaderSlice::from_slice(packet.payload().payload).ok()?;
        let ports = (udp.source_port(), udp.destination_port());
        self.udp_clients.retain(|known| *known != ports);
        self.udp_clients.push_front(ports);
        self.udp_clients.truncate(UDP_CLIENTS_MAX);
        Some(())
    }

    pub fn judge(&self, frame: &[u8]) -> Verdict {
        if Ethernet2Slice::from_slice_without_fcs(frame)
            .is_ok_and(|it| it.ether_type() == EtherType::ARP)
        {
            return Verdict::Pass;
        }
        let Some((link, packet)) = parse(frame) else { return Verdict::Drop };
        let (header, payload) = (packet.header(), packet.payload().payload);
        let (destination, offset) =
            (self.destination(header.destination_addr()), header.fragments_offset().byte_offset());
        let passes = match header.protocol() {
            _ if destination == Destination::Outside => true,
            _ if offset > 0 => offset >= HEADER_END && destination != Destination::Closed,
            IpNumber::ICMP => [GATEWAY, NAME_SERVER].contains(&header.destination_addr()),
            IpNumber::UDP => UdpHeaderSlice::from_slice(payload).is_ok_and(|udp| {
                let ports = (udp.destination_port(), udp.source_port());
                let is_gateway = header.destination_addr() == GATEWAY;
                self.is_open(destination, ports.0)
                    || is_gateway && self.udp_clients.contains(&ports)
                    || ports.0 == DHCP_PORT && (is_gateway || destination == Destination::Broadcast)
            }),
            IpNumber::TCP => {
                let Ok(tcp) = TcpHeaderSlice::from_slice(payload) else { return Verdict::Drop };
                // Only this makes libslirp connect. The rest belongs to connections that exist.
                if tcp.syn() && !tcp.ack() && !self.is_open(destination, tcp.destination_port()) {
                    return reset(&link, &header, &tcp).map_or(Verdict::Drop, Verdict::Answer);
                }
                matches!(destination, Destination::Host | Destination::NameServer)
            }
            _ => false,
        };
        if passes { Verdict::Pass } else { Verdict::Drop }
    }

    fn destination(&self, address: Ipv4Addr) -> Destination {
        match address {
            GATEWAY => Destination::Host,
            NAME_SERVER => Destination::NameServer,
            Ipv4Addr::BROADCAST => Destination::Broadcast,
            // Linux takes 0.0.0.0 for loopback. A cloud's link-local service hands out credentials.
            _ if address.octets()[0] == 0 || address.is_loopback() || address.is_link_local() => {
                Destination::Closed
            }
            _ if address.is_multicast() || address & NETMASK == NETWORK => Destination::Closed,
            _ if self.host_addresses.contains(&address) => Destination::Host,
            _ => Destination::Outside,
        }
    }

    fn is_open(&self, destination: Destination, port: u16) -> bool {
        match destination {
            Destination::Host => self.open_ports.contains(&port),
            Destination::NameServer => port == DNS_PORT,
            _ => false,
        }
    }
}

fn parse(frame: &[u8]) -> Option<(Ethernet2Slice<'_>, Ipv4Slice<'_>)> {
    let link = Ethernet2Slice::from_slice_without_fcs(frame).ok();
    let link = link.filter(|link| link.ether_type() == EtherType::IPV4)?;
    // libslirp 4.7 takes the length of a packet's header from its last fragment. With options in the
    // first, it would read those as the ports.
    let packet = Ipv4Slice::from_slice(link.payload_slice()).ok();
    let packet = packet.filter(|packet| packet.header().options().is_empty())?;
    Some((link, packet))
}

/// What a closed port answers to a SYN.
fn reset(link: &Ethernet2Slice, ip: &Ipv4HeaderSlice, tcp: &TcpHeaderSlice) -> Option<Vec<u8>> {
    let answer = PacketBuilder::ethernet2(link.destination(), link.source())
        .ipv4(ip.destination(), ip.source(), TIME_TO_LIVE)
        .tcp(tcp.destination_port(), tcp.source_port(), 0, 0)
        .rst()
        .ack(tcp.sequence_number().wrapping_add(1));
    let mut frame = Vec::new();
    answer.write(&mut frame, &[]).ok().map(|()| frame)
}

#[cfg(test)]
mod tests {
    use etherparse::{IpHeaders, PacketBuilderStep};
    use fclab_protocol::user_net::GUEST;

    use super::*;

    const OWN: &str = "192.0.2.7";

    fn filter() -> Filter {
        let mut filter = Filter { host_addresses: vec![OWN.parse().unwrap()], ..Filter::default() };
        filter.open(80);
        filter
    }

    fn packet(from: Ipv4Addr, to: &str) -> PacketBuilderStep<IpHeaders> {
        let to = to.parse::<Ipv4Addr>().unwrap().octets();
        PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4(from.octets(), to, 64)
    }

    fn syn(to: &str, port: u16) -> Vec<u8> {
        let mut frame = Vec::new();
        packet(GUEST, to).tcp(9000, port, 7, 100).syn().write(&mut frame, &[]).unwrap();
        frame
    }

    fn udp(from: (Ipv4Addr, u16), to: &str, port: u16) -> Vec<u8> {
        let mut frame = Vec::new();
        packet(from.0, to).udp(from.1, port).write(&mut frame, b"text").unwrap();
        frame
    }

    #[test]
    fn only_named_ports_of_the_host_are_open_by_any_of_its_addresses() {
        let open = [("10.0.2.2", 80), (OWN, 80), ("10.0.2.3", 53), ("192.0.2.8", 22)];
        let never = ["127.0.0.1", "127.9.9.9", "0.0.0.0", "10.0.2.4", "10.0.2.255", "169.254.1.1"];
        let never = never.into_iter().chain(["224.0.0.1", "255.255.255.255", "10.0.2.3"]);
        let closed = [("10.0.2.2", 81), (OWN, 81)].into_iter().chain(never.map(|it| (it, 80)));
        for (to, port) in open {
            assert_eq!(filter().judge(&syn(to, port)), Verdict::Pass, "{to}");
            assert_eq!(filter().judge(&udp((GUEST, 9000), to, port)), Verdict::Pass, "{to}");
        }
        for (to, port) in closed {
            let Verdict::Answer(frame) = filter().judge(&syn(to, port)) else { panic!("{to}") };
            let tcp = TcpHeaderSlice::from_slice(&frame[34..]).unwrap();
            assert_eq!((tcp.rst(), tcp.acknowledgment_number()), (true, 8));
            assert_eq!(filter().judge(&udp((GUEST, 9000), to, port)), Verdict::Drop, "{to}");
        }
    }

    #[test]
    fn a_datagram_from_the_host_can_be_answered_from_its_port_only() {
        let (mut filter, answer) = (filter(), udp((GUEST, 7), "10.0.2.2", 40000));
        assert_eq!(filter.judge(&answer), Verdict::Drop);
        filter.note_incoming(&udp((GATEWAY, 40000), "10.0.2.15", 7));
        assert_eq!(filter.judge(&answer), Verdict::Pass);
        assert_eq!(filter.judge(&udp((GUEST, 8), "10.0.2.2", 40000)), Verdict::Drop);
    }

    #[test]
    fn no_cut_fragment_or_other_protocol_hides_a_port() {
        let frame = syn("10.0.2.2", 81);
        let changed = |at: usize, bytes: [u8; 2]| {
            let mut frame = frame.clone();
            frame[at..at + 2].copy_from_slice(&bytes);
            frame
        };
        let cuts = (0..frame.len()).map(|length| frame[..length].to_vec());
        let lengths = (0..40).map(|length| changed(16, [0, length]));
        // Fragments at 8 and 16 bytes, IPv6, and a VLAN's tag.
        let others = [(20, [0, 1]), (20, [0, 2]), (12, [0x86, 0xdd]), (12, [0x81, 0])];
        for frame in cuts.chain(lengths).chain(others.map(|(at, bytes)| changed(at, bytes))) {
            assert_eq!(filter().judge(&frame), Verdict::Drop, "{frame:x?}");
        }
        assert_eq!(filter().judge(&changed(20, [0, 3])), Verdict::Pass);

        let mut with_options = udp((GUEST, 9000), "10.0.2.2", 80);
        with_options.splice(34..34, [1; 4]);
        (with_options[14], with_options[17]) = (0x46, with_options[17] + 4);
        assert_eq!(filter().judge(&with_options), Verdict::Drop);
    }
}
