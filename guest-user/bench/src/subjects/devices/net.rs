// SPDX-License-Identifier: MIT OR Apache-2.0

//! Sending a frame of 64 bytes.

use std::io;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::thread;

use fclab_protocol::bench::network::GRANTS;

use super::bypass::{Descriptor, QUEUE_SIZE, Queue};
use super::frames::{self, FROM, HEADERS, TO, bring_up};
use crate::{Doing, Meter, Result};

const FRAME: usize = 64;
/// That of virtio-net, all zeros.
const PREFIX: u32 = 12;

pub fn measure(meter: &mut Meter) -> Result {
    bring_up().doing("bring eth0 up")?;
    let (socket, payload) = (UdpSocket::bind(FROM).doing("bind")?, [0; FRAME - HEADERS]);
    measure_send(meter, "send/syscall", || drain(&socket), || socket.send_to(&payload, TO))?;

    let (device, grant) = super::open(GRANTS[0].1)?;
    let queue = Queue::map(&device)?;
    let settle = || queue.settle();
    let frame = frames::build(FROM.port(), FRAME);
    grant.write(0, &frame);
    measure_send(meter, "send/fastcall", settle, || grant.call([0, FRAME as u64]))?;
    measure_send(meter, "send/ioctl", settle, || grant.call_by_ioctl([0, FRAME as u64, 0, 0]))?;

    // The frame is where the device reads it, so bypass copies nothing.
    queue.settle();
    // SAFETY: the buffers are far larger, and the device is idle.
    unsafe {
        queue.buffers.write_bytes(0, PREFIX as usize);
        queue.buffers.add(PREFIX as usize).copy_from(frame.as_ptr(), FRAME);
    }
    #[allow(clippy::cast_possible_truncation, reason = "the ring has 256 entries")]
    measure_send(meter, "send/bypass", settle, || {
        if usize::from(queue.pending()) == QUEUE_SIZE {
            return Err(io::Error::from_raw_os_error(libc::ENOBUFS));
        }
        let (head, length) = (queue.position() as u8, PREFIX + FRAME as u32);
        queue.describe(
            head,
            Descriptor { address: queue.buffers_address, length, flags: 0, next: 0 },
        );
        queue.submit(head);
        Ok(0)
    })
}

/// A count is of a send to an idle device. Times are of sends in a row, at the device's pace.
#[inline]
fn measure_send<T>(
    meter: &mut Meter,
    name: &str,
    settle: impl Fn(),
    send: impl Fn() -> io::Result<T>,
) -> Result {
    if meter.is_counting {
        meter.iter_custom(name, |clock| {
            settle();
            let (outcome, cost) = clock.span(&send);
            outcome.doing("send").map(|_| cost)
        })?;
    } else {
        meter.iter(name, || {
            loop {
                match send() {
                    Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {
                        thread::yield_now()
                    }
                    outcome => return outcome.map(drop).doing("send"),
                }
            }
        })?;
    }
    Ok(())
}

/// Waits until the driver has freed all that was sent, which it would otherwise do in the next send.
fn drain(socket: &UdpSocket) {
    let mut bytes: libc::c_int = 0;
    // SAFETY: the request writes an `int`.
    while unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) } == 0
        && bytes > 0
    {}
}
