// SPDX-License-Identifier: MIT OR Apache-2.0

//! The link that the network benchmarks use, and their frames.

use std::net::{SocketAddrV4, UdpSocket};
use std::os::fd::AsRawFd;
use std::{io, mem};

use crate::checked;

pub const HEADERS: usize = 42;
pub const FROM: SocketAddrV4 = SocketAddrV4::new(std::net::Ipv4Addr::new(10, 0, 0, 2), 4000);
pub const TO: SocketAddrV4 = SocketAddrV4::new(std::net::Ipv4Addr::new(10, 0, 0, 1), 5000);
/// That of fclab's first device, and the next hop in the grants' terms.
const OWN_MAC: [u8; 6] = [0x52, 0x54, 0, 0xfc, 0, 1];
const PEER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];

/// A frame of `size` bytes from `port`, with a payload of zeros and no UDP checksum.
#[allow(clippy::cast_possible_truncation, reason = "a frame is short, and the sum is folded")]
pub fn build(port: u16, size: usize) -> Vec<u8> {
    let length = |headers: usize| ((size - headers) as u16).to_be_bytes();
    let (from, to) = (FROM.ip().octets(), TO.ip().octets());
    let mut ip = [&[0x45, 0][..], &length(14), &[0, 0, 0x40, 0, 64, 17, 0, 0], &from, &to].concat();
    let sum: u32 = ip.chunks(2).map(|it| u32::from(it[0]) << 8 | u32::from(it[1])).sum();
    ip[10..12].copy_from_slice(&(!((sum % 0xffff) as u16)).to_be_bytes());
    let udp = [port.to_be_bytes(), TO.port().to_be_bytes(), length(34)].concat();
    let mut frame = [&PEER_MAC[..], &OWN_MAC, &[8, 0], &ip, &udp].concat();
    frame.resize(size, 0);
    frame
}

/// Without ARP, since nobody would answer.
#[allow(clippy::cast_possible_truncation, reason = "these constants are small")]
pub fn bring_up() -> io::Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    // SAFETY: zeros are a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    request.ifr_name[..4].copy_from_slice(&b"eth0".map(u8::cast_signed));
    let mut address = libc::sockaddr { sa_family: libc::AF_INET as u16, sa_data: [0; 14] };
    address.sa_data[2..6].copy_from_slice(&FROM.ip().octets().map(u8::cast_signed));

    request.ifr_ifru.ifru_addr = address;
    // SAFETY: the request reads an `ifreq`.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFADDR, &raw const request) })?;
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_NOARP) as i16;
    // SAFETY: likewise.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &raw const request) })?;
    Ok(())
}
