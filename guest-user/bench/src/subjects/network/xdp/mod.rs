// SPDX-License-Identifier: MIT OR Apache-2.0

//! AF_XDP on `eth0`, with the driver's own XDP hook. It copies: virtio-net has no zero-copy without
//! the DMA API.

mod program;
mod ring;

use std::os::fd::{AsRawFd, OwnedFd};
use std::{fs, io, mem, ptr};

use fclab_protocol::bench::network::BATCH;
use libc::{SOL_XDP, xdp_desc};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, netdevice, recv, send, socket};

use self::ring::{ENTRIES, Ring};
use super::Way;
use super::sockets::{self, or_none, set_option};
use crate::checked;

const CHUNK: u32 = 2048;
/// The first chunks receive, and the last holds the frame to send.
const SEND_CHUNK: u64 = ENTRIES as u64 * CHUNK as u64;

pub struct Socket {
    socket: OwnedFd,
    memory: *mut u8,
    size: u32,
    fill: Ring<u64>,
    completion: Ring<u64>,
    receive: Ring<xdp_desc>,
    transmit: Ring<xdp_desc>,
    _link: OwnedFd,
}

impl Socket {
    /// It takes all of the interface's frames.
    pub fn new() -> io::Result<Self> {
        let socket = socket(AddressFamily::XDP, SocketType::RAW, None)?;
        let (size, access) =
            ((ENTRIES as usize + 2) * CHUNK as usize, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel picks the address, so nothing is replaced. It is never unmapped.
        let memory = unsafe { mmap_anonymous(ptr::null_mut(), size, access, MapFlags::PRIVATE) }?;
        // SAFETY: it holds only numbers.
        let mut area: libc::xdp_umem_reg = unsafe { mem::zeroed() };
        (area.addr, area.len, area.chunk_size) = (memory as u64, size as u64, CHUNK);
        set_option(&socket, SOL_XDP, libc::XDP_UMEM_REG, &area)?;
        let (mut fill, completion, receive, transmit) = ring::map_all(&socket)?;
        fill.produce((0..ENTRIES).map(|chunk| u64::from(chunk * CHUNK)));

        let interface = netdevice::name_to_index(sockets::connect(0)?, "eth0")?;
        bind(&socket, interface)?;
        prefer_busy_polling(&socket)?;
        let (_link, memory) = (program::redirect(interface, &socket)?, memory.cast());
        Ok(Self { socket, memory, size: 0, fill, completion, receive, transmit, _link })
    }
}

#[allow(clippy::cast_possible_truncation, reason = "these constants are small")]
fn bind(socket: &OwnedFd, interface: u32) -> io::Result<()> {
    let address = libc::sockaddr_xdp {
        sxdp_family: libc::AF_XDP as u16,
        sxdp_flags: libc::XDP_COPY,
        sxdp_ifindex: interface,
        sxdp_queue_id: 0,
        sxdp_shared_umem_fd: 0,
    };
    let size = size_of_val(&address) as u32;
    // SAFETY: the kernel reads an address of that size.
    checked(unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), size) }).map(drop)
}

/// A receive then runs the driver's poll function itself.
fn prefer_busy_polling(socket: &impl AsRawFd) -> io::Result<()> {
    [(libc::SO_PREFER_BUSY_POLL, 1), (libc::SO_BUSY_POLL, 1), (libc::SO_BUSY_POLL_BUDGET, 64)]
        .into_iter()
        .try_for_each(|(name, value)| set_option(socket, libc::SOL_SOCKET, name, &value))
}

/// Keeps the interrupts of `eth0` off for as long as it is polled every 20 ms.
pub fn defer_interrupts(defers: bool) -> io::Result<()> {
    [("napi_defer_hard_irqs", "1000"), ("gro_flush_timeout", "20000000")].into_iter().try_for_each(
        |(name, value)| {
            fs::write(format!("/sys/class/net/eth0/{name}"), if defers { value } else { "0" })
        },
    )
}

impl Way for Socket {
    fn port(&self) -> u16 {
        sockets::PORT
    }

    #[allow(clippy::cast_possible_truncation, reason = "a frame and the memory are small")]
    fn load(&mut self, frame: &[u8]) {
        while self.transmit.filled() > 0 && self.send(0).is_ok() {}
        self.size = frame[..frame.len().min(CHUNK as usize)].len() as u32;
        // SAFETY: that chunk is in the mapping, and the kernel has nothing left to read in it.
        unsafe {
            self.memory.add(SEND_CHUNK as usize).copy_from(frame.as_ptr(), self.size as usize)
        };
    }

    fn send(&mut self, count: usize) -> io::Result<usize> {
        self.completion.consume(usize::MAX, drop);
        let count = count.min(BATCH - self.transmit.filled());
        let frame = xdp_desc { addr: SEND_CHUNK, len: self.size, options: 0 };
        self.transmit.produce(std::iter::repeat_n(frame, count));
        match send(&self.socket, &[], SendFlags::DONTWAIT) {
            Ok(_) | Err(rustix::io::Errno::AGAIN) => Ok(count),
            Err(error) => Err(error.into()),
        }
    }

    fn receive(&mut self, count: usize) -> io::Result<usize> {
        if self.transmit.filled() > 0 {
            self.send(0)?;
        }
        if self.receive.filled() < count {
            or_none(
                recv(&self.socket, &mut [0; 0], RecvFlags::DONTWAIT).map(|_| 0).map_err(Into::into),
            )?;
        }
        let (mut chunks, mut taken) = ([0; BATCH], 0);
        self.receive.consume(count, |frame| {
            chunks[taken] = frame.addr;
            taken += 1;
        });
        self.fill.produce(chunks[..taken].iter().copied());
        Ok(taken)
    }
}
