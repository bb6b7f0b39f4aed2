// SPDX-License-Identifier: MIT OR Apache-2.0

//! A UDP socket, with a call for each frame or for each batch.

use std::io::{self, ErrorKind};
use std::net::{SocketAddrV4, UdpSocket};
use std::os::fd::AsRawFd;
use std::{mem, ptr};

use fastcall::abi::FASTCALL_NET_SLOT_SIZE;
use fclab_protocol::bench::network::BATCH;

use super::Way;
use crate::checked;
use crate::subjects::devices::frames::{FROM, HEADERS, TO};

pub const PORT: u16 = 4100;
const QUEUE_BYTES: libc::c_int = 4 << 20;

pub fn set_option<T>(socket: &impl AsRawFd, level: i32, name: i32, value: &T) -> io::Result<()> {
    let size = size_of::<T>().try_into().unwrap_or(0);
    // SAFETY: the kernel reads no more than the size that it is given.
    checked(unsafe {
        libc::setsockopt(socket.as_raw_fd(), level, name, ptr::from_ref(value).cast(), size)
    })
    .map(drop)
}

/// Connected, so that no send looks for a route. Like the fastcall, it computes no UDP checksum.
pub fn connect(port: u16) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind(SocketAddrV4::new(*FROM.ip(), port))?;
    set_option(&socket, libc::SOL_SOCKET, libc::SO_NO_CHECK, &1)?;
    set_option(&socket, libc::SOL_SOCKET, libc::SO_RCVBUFFORCE, &QUEUE_BYTES)?;
    socket.connect(TO).map(|()| socket)
}

/// A call that would have had to wait has moved nothing.
pub fn or_none(result: io::Result<usize>) -> io::Result<usize> {
    result.or_else(|error| if error.kind() == ErrorKind::WouldBlock { Ok(0) } else { Err(error) })
}

/// `send` and `recvfrom`.
pub struct Single {
    socket: UdpSocket,
    payload: Vec<u8>,
    buffer: Vec<u8>,
}

impl Single {
    pub fn new() -> io::Result<Self> {
        let socket = connect(PORT)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, payload: Vec::new(), buffer: vec![0; FASTCALL_NET_SLOT_SIZE] })
    }
}

fn repeat(count: usize, mut call: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    for done in 0..count {
        if or_none(call())? == 0 {
            return Ok(done);
        }
    }
    Ok(count)
}

impl Way for Single {
    fn port(&self) -> u16 {
        PORT
    }

    fn load(&mut self, frame: &[u8]) {
        self.payload = frame[HEADERS..].into();
    }

    fn send(&mut self, count: usize) -> io::Result<usize> {
        repeat(count, || self.socket.send(&self.payload))
    }

    fn receive(&mut self, count: usize) -> io::Result<usize> {
        repeat(count, || self.socket.recv_from(&mut self.buffer).map(|(size, _)| size))
    }
}

/// `sendmmsg` and `recvmmsg`.
pub struct Batched {
    socket: UdpSocket,
    outgoing: Messages,
    incoming: Messages,
}

/// Headers that point into the other two fields, whose contents never move.
struct Messages {
    headers: Vec<libc::mmsghdr>,
    _pieces: Vec<libc::iovec>,
    _buffers: Vec<Vec<u8>>,
}

impl Messages {
    fn new(payload: &[u8]) -> Self {
        let mut buffers = vec![payload.to_vec(); BATCH];
        let piece =
            |it: &mut Vec<u8>| libc::iovec { iov_base: it.as_mut_ptr().cast(), iov_len: it.len() };
        let mut pieces: Vec<_> = buffers.iter_mut().map(piece).collect();
        let header = |piece: &mut libc::iovec| {
            // SAFETY: it holds only numbers and pointers, which may be null.
            let mut header: libc::mmsghdr = unsafe { mem::zeroed() };
            (header.msg_hdr.msg_iov, header.msg_hdr.msg_iovlen) = (piece, 1);
            header
        };
        Self {
            headers: pieces.iter_mut().map(header).collect(),
            _pieces: pieces,
            _buffers: buffers,
        }
    }

    fn first(&mut self, count: usize) -> (*mut libc::mmsghdr, u32) {
        (self.headers[..count].as_mut_ptr(), count.try_into().unwrap_or(0))
    }
}

impl Batched {
    pub fn new() -> io::Result<Self> {
        let (outgoing, incoming) =
            (Messages::new(&[]), Messages::new(&[0; FASTCALL_NET_SLOT_SIZE]));
        Ok(Self { socket: connect(PORT)?, outgoing, incoming })
    }
}

fn moved(result: libc::c_int) -> io::Result<usize> {
    or_none(result.try_into().map_err(|_| io::Error::last_os_error()))
}

impl Way for Batched {
    fn port(&self) -> u16 {
        PORT
    }

    fn load(&mut self, frame: &[u8]) {
        self.outgoing = Messages::new(&frame[HEADERS..]);
    }

    fn send(&mut self, count: usize) -> io::Result<usize> {
        let (headers, count) = self.outgoing.first(count);
        // SAFETY: there are that many headers, and each leads to a buffer of its length.
        moved(unsafe {
            libc::sendmmsg(self.socket.as_raw_fd(), headers, count, libc::MSG_DONTWAIT)
        })
    }

    fn receive(&mut self, count: usize) -> io::Result<usize> {
        let ((headers, count), socket) = (self.incoming.first(count), self.socket.as_raw_fd());
        // SAFETY: likewise, and nothing else refers to those buffers.
        moved(unsafe {
            libc::recvmmsg(socket, headers, count, libc::MSG_DONTWAIT, ptr::null_mut())
        })
    }
}
