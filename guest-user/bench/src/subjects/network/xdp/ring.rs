// SPDX-License-Identifier: MIT OR Apache-2.0

//! The four rings that an AF_XDP socket shares with the kernel.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{io, mem, ptr};

use libc::{SOL_XDP, xdp_desc, xdp_ring_offset};
use rustix::mm::{MapFlags, ProtFlags, mmap};

use crate::checked;
use crate::subjects::network::sockets::set_option;

pub const ENTRIES: u32 = 512;

/// It stays mapped until the process ends.
pub struct Ring<T> {
    producer: &'static AtomicU32,
    consumer: &'static AtomicU32,
    entries: *mut T,
}

type Rings = (Ring<u64>, Ring<u64>, Ring<xdp_desc>, Ring<xdp_desc>);

/// Fill, completion, receive and transmit.
#[allow(clippy::cast_possible_truncation, reason = "the struct is small")]
pub fn map_all(socket: &OwnedFd) -> io::Result<Rings> {
    use libc::{XDP_RX_RING, XDP_TX_RING, XDP_UMEM_COMPLETION_RING, XDP_UMEM_FILL_RING};
    for ring in [XDP_UMEM_FILL_RING, XDP_UMEM_COMPLETION_RING, XDP_RX_RING, XDP_TX_RING] {
        set_option(socket, SOL_XDP, ring, &ENTRIES)?;
    }
    // SAFETY: it holds only numbers, and the kernel writes no more than its size.
    let offsets = unsafe {
        let mut offsets: libc::xdp_mmap_offsets = mem::zeroed();
        let (mut size, value) = (size_of_val(&offsets) as u32, (&raw mut offsets).cast());
        checked(libc::getsockopt(
            socket.as_raw_fd(),
            SOL_XDP,
            libc::XDP_MMAP_OFFSETS,
            value,
            &raw mut size,
        ))?;
        offsets
    };
    Ok((
        Ring::map(socket, libc::XDP_UMEM_PGOFF_FILL_RING, offsets.fr)?,
        Ring::map(socket, libc::XDP_UMEM_PGOFF_COMPLETION_RING, offsets.cr)?,
        Ring::map(socket, libc::XDP_PGOFF_RX_RING.cast_unsigned(), offsets.rx)?,
        Ring::map(socket, libc::XDP_PGOFF_TX_RING.cast_unsigned(), offsets.tx)?,
    ))
}

#[allow(clippy::cast_possible_truncation, reason = "a ring is small")]
impl<T: Copy> Ring<T> {
    fn map(socket: &OwnedFd, place: u64, offsets: xdp_ring_offset) -> io::Result<Self> {
        let size = offsets.desc as usize + ENTRIES as usize * size_of::<T>();
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, and has said where the aligned fields are in it.
        unsafe {
            let start = mmap(ptr::null_mut(), size, access, MapFlags::SHARED, socket, place)?;
            let index = |offset: u64| AtomicU32::from_ptr(start.add(offset as usize).cast());
            let (producer, consumer) = (index(offsets.producer), index(offsets.consumer));
            Ok(Self { producer, consumer, entries: start.add(offsets.desc as usize).cast() })
        }
    }

    pub fn filled(&self) -> usize {
        let produced = self.producer.load(Ordering::Acquire);
        produced.wrapping_sub(self.consumer.load(Ordering::Acquire)) as usize
    }

    /// The ring must have room.
    pub fn produce(&mut self, entries: impl Iterator<Item = T>) {
        let mut position = self.producer.load(Ordering::Relaxed);
        for entry in entries {
            // SAFETY: it is within the ring, and the kernel reads it only once the index has passed it.
            unsafe { self.entries.add((position % ENTRIES) as usize).write(entry) };
            position = position.wrapping_add(1);
        }
        self.producer.store(position, Ordering::Release);
    }

    pub fn consume(&mut self, most: usize, mut take: impl FnMut(T)) {
        let mut position = self.consumer.load(Ordering::Relaxed);
        for _ in 0..self.filled().min(most) {
            // SAFETY: it is within the ring, and the kernel leaves it until the index has passed it.
            take(unsafe { self.entries.add((position % ENTRIES) as usize).read() });
            position = position.wrapping_add(1);
        }
        self.consumer.store(position, Ordering::Release);
    }
}
