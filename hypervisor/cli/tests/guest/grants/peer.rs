// SPDX-License-Identifier: MIT OR Apache-2.0

//! The other end of a guest's link: frames on a Unix socket, or datagrams on loopback.

use std::net::{Shutdown, TcpListener, UdpSocket};
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;
use std::thread;

use etherparse::PacketBuilder;

use crate::support::PATIENCE;

pub const GUEST_MAC: [u8; 6] = [0x52, 0x54, 0, 0xfc, 0, 1];
pub const PEER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub const PAYLOAD: usize = 42;

/// From 10.1.2.3:5000 to this port of 10.0.0.2.
pub fn datagram(port: u16, payload: &[u8]) -> Vec<u8> {
    let packet =
        PacketBuilder::ethernet2(PEER_MAC, GUEST_MAC).ipv4([10, 1, 2, 3], [10, 0, 0, 2], 64);
    let mut frame = Vec::new();
    packet.udp(5000, port).write(&mut frame, payload).unwrap();
    frame
}

pub fn source_port(frame: &[u8]) -> u16 {
    u16::from_be_bytes([frame[34], frame[35]])
}

pub struct Peer(UnixDatagram);

impl Peer {
    pub fn bind(path: &Path) -> Self {
        let socket = UnixDatagram::bind(path).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Self(socket)
    }

    pub fn receive(&self) -> (Vec<u8>, SocketAddr) {
        let mut frame = vec![0; 2048];
        let (size, guest) = self.0.recv_from(&mut frame).unwrap();
        frame.truncate(size);
        (frame, guest)
    }

    pub fn send(&self, frame: &[u8], guest: &SocketAddr) {
        self.0.send_to_addr(frame, guest).unwrap();
    }

    /// Answers each frame of any guest with what `answer` gives, until this is dropped.
    pub fn serve(self, answer: impl Fn(&[u8]) -> Vec<Vec<u8>> + Send + 'static) -> Self {
        let socket = self.0.try_clone().unwrap();
        socket.set_read_timeout(None).unwrap();
        thread::spawn(move || {
            let mut frame = [0; 2048];
            while let Ok((size @ 1.., guest)) = socket.recv_from(&mut frame) {
                answer(&frame[..size]).iter().for_each(|it| _ = socket.send_to_addr(it, &guest));
            }
        });
        self
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

/// A port of loopback that is free for both TCP and UDP.
pub fn free_port() -> u16 {
    let candidates = std::iter::repeat_with(|| TcpListener::bind("127.0.0.1:0").unwrap());
    let mut ports = candidates.map(|listener| listener.local_addr().unwrap().port());
    ports.find(|&port| UdpSocket::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

/// Starts a UDP echo server on loopback, and gives its port.
pub fn echo_on_loopback() -> u16 {
    let port = free_port();
    let socket = UdpSocket::bind(("127.0.0.1", port)).unwrap();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok((size, client)) = socket.recv_from(&mut buffer) {
            let _ = socket.send_to(&buffer[..size], client);
        }
    });
    port
}
