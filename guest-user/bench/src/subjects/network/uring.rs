// SPDX-License-Identifier: MIT OR Apache-2.0

//! io_uring on a UDP socket: batches of sends, and one multishot receive with a ring of buffers.

use std::alloc::{Layout, alloc_zeroed};
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU16, Ordering};

use fastcall::abi::FASTCALL_NET_SLOT_SIZE;
use fclab_protocol::bench::network::BATCH;
use io_uring::types::{BufRingEntry, Fixed};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};

use super::{Way, sockets};
use crate::subjects::devices::frames::HEADERS;

const BUFFERS: u16 = 256;
const GROUP: u16 = 0;
/// Longer than any pause between two calls.
const POLL_IDLE_MS: u32 = 1000;

#[repr(C, align(4096))]
struct Buffers {
    ring: [BufRingEntry; BUFFERS as usize],
    data: [[u8; FASTCALL_NET_SLOT_SIZE]; BUFFERS as usize],
    payload: [u8; FASTCALL_NET_SLOT_SIZE],
    tail: u16,
}

impl Buffers {
    #[allow(clippy::cast_possible_truncation, reason = "a slot is small")]
    fn give_back(&mut self, id: u16) {
        let entry = &mut self.ring[usize::from(self.tail % BUFFERS)];
        entry.set_addr(self.data[usize::from(id)].as_ptr() as u64);
        entry.set_len(FASTCALL_NET_SLOT_SIZE as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
    }

    fn publish(&mut self) {
        // SAFETY: the tail is an aligned word in the first entry, which the kernel only reads.
        let tail =
            unsafe { AtomicU16::from_ptr(BufRingEntry::tail(self.ring.as_mut_ptr()).cast_mut()) };
        tail.store(self.tail, Ordering::Release);
    }
}

pub struct Ring {
    ring: IoUring,
    port: u16,
    is_polled: bool,
    /// Never freed, since the kernel tears a ring down in the background.
    buffers: &'static mut Buffers,
    send: squeue::Entry,
    /// Sends that have not completed, and datagrams that have but were not yet asked for.
    in_flight: usize,
    arrived: usize,
}

const SEND: u64 = 0;
const RECEIVE: u64 = 1;

impl Ring {
    /// With `is_polled`, a kernel thread takes the submissions. Otherwise work waits for this thread.
    pub fn new(is_polled: bool) -> io::Result<Self> {
        let mut builder = IoUring::builder();
        match is_polled {
            true => builder.setup_sqpoll(POLL_IDLE_MS),
            false => builder.setup_single_issuer().setup_defer_taskrun(),
        };
        // An earlier ring may still hold its socket.
        let (ring, port) =
            (builder.build(BUFFERS.into())?, sockets::PORT + 1 + u16::from(is_polled));
        ring.submitter().register_files(&[sockets::connect(port)?.as_raw_fd()])?;
        // SAFETY: the memory has the struct's layout, is never freed, and zeros are valid in it.
        let buffers = unsafe { alloc_zeroed(Layout::new::<Buffers>()).cast::<Buffers>().as_mut() };
        let buffers = buffers.ok_or(io::ErrorKind::OutOfMemory)?;
        // SAFETY: the ring is aligned to a page, has that many entries, and is never freed.
        unsafe {
            ring.submitter().register_buf_ring_with_flags(
                buffers.ring.as_ptr() as u64,
                BUFFERS,
                GROUP,
                0,
            )
        }?;
        let send = opcode::Nop::new().build();
        let mut this = Self { ring, port, is_polled, buffers, send, in_flight: 0, arrived: 0 };
        (0..BUFFERS).for_each(|id| this.buffers.give_back(id));
        this.buffers.publish();
        this.push(&opcode::RecvMulti::new(Fixed(0), GROUP).build().user_data(RECEIVE), 1)?;
        this.ring.submit().map(|_| this)
    }

    fn push(&mut self, entry: &squeue::Entry, count: usize) -> io::Result<()> {
        let mut queue = self.ring.submission();
        // SAFETY: an entry points only into `buffers`, which is never freed.
        (0..count).try_for_each(|_| unsafe { queue.push(entry) }).map_err(io::Error::other)
    }

    /// Submits, runs the work that is due, and takes the completions.
    fn turn(&mut self, submissions: usize) -> io::Result<()> {
        if self.is_polled {
            self.ring.submit()?;
        } else {
            let (count, flags) =
                (submissions.try_into().unwrap_or(0), EnterFlags::GETEVENTS.bits());
            // SAFETY: there is no argument to read.
            unsafe { self.ring.submitter().enter::<()>(count, 0, flags, None) }?;
        }
        for completion in self.ring.completion() {
            if completion.result() < 0 {
                return Err(io::Error::from_raw_os_error(-completion.result()));
            }
            match cqueue::buffer_select(completion.flags()) {
                Some(id) if cqueue::more(completion.flags()) => {
                    self.buffers.give_back(id);
                    self.arrived += 1;
                }
                Some(_) => return Err(io::Error::other("the multishot receive has ended")),
                None => self.in_flight -= 1,
            }
        }
        self.buffers.publish();
        Ok(())
    }
}

impl Way for Ring {
    fn port(&self) -> u16 {
        self.port
    }

    fn load(&mut self, frame: &[u8]) {
        while self.in_flight > 0 && self.turn(0).is_ok() {
            std::thread::yield_now();
        }
        let payload = &mut self.buffers.payload[..frame.len() - HEADERS];
        payload.copy_from_slice(&frame[HEADERS..]);
        let size = payload.len().try_into().unwrap_or(0);
        self.send = opcode::Send::new(Fixed(0), payload.as_ptr(), size).build().user_data(SEND);
    }

    fn send(&mut self, count: usize) -> io::Result<usize> {
        let count = count.min(2 * BATCH - self.in_flight);
        self.push(&self.send.clone(), count)?;
        self.in_flight += count;
        self.turn(count).map(|()| count)
    }

    fn receive(&mut self, count: usize) -> io::Result<usize> {
        // One turn takes a limited number of datagrams.
        while self.arrived < count {
            let before = self.arrived;
            self.turn(0)?;
            if self.arrived == before {
                break;
            }
        }
        let count = count.min(self.arrived);
        self.arrived -= count;
        Ok(count)
    }
}
