// SPDX-License-Identifier: MIT OR Apache-2.0

//! The switch between a wire and the guest's devices on it: Linux's, and one for each grant.
//!
//! It never waits for a device, so a slow receiver loses only its own frames. A grant's device
//! learns how many from a report, which follows the frames that did fit.

mod steering;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use fastcall::abi::{FASTCALL_NET_DROPS_ETHERTYPE, FASTCALL_NET_DROPS_OFFSET, fastcall_net_policy};
use fclab_vmm::FRAME_MAX;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use self::steering::{Steering, Verdict};
use super::link::{Cable, Feed, Link, Wire};

/// The frames that are read in a row, before the switch looks whether it should stop.
const BATCH: usize = 256;
const ETHER_TYPE_OFFSET: usize = 12;

/// It stops when this is dropped.
pub struct Switch(Option<(PipeWriter, JoinHandle<()>)>);

impl Switch {
    /// Takes the wire from `links[own]`. Each receiver is another index, with its policy.
    pub fn start(
        links: &mut [Link],
        own: usize,
        receivers: &[(usize, fastcall_net_policy)],
    ) -> io::Result<Self> {
        let (wire, mac) = (Arc::clone(&links[own].wire), links[own].mac);
        let mut plug = |nic: usize| {
            let cable = Cable::new()?;
            let socket = cable.host.try_clone()?;
            links[nic].feed = Feed::Switch(cable);
            io::Result::Ok(socket)
        };
        let linux = plug(own)?;
        let queues = receivers.iter().map(|&(nic, _)| Ok(Queue { socket: plug(nic)?, dropped: 0 }));
        let queues = queues.collect::<io::Result<_>>()?;
        let steering = Steering::new(mac, receivers.iter().map(|&(_, policy)| policy).collect());
        let (stop, stopper) = io::pipe()?;
        let mut fabric = Fabric { wire, linux, queues, steering };
        let thread = thread::Builder::new().spawn(move || fabric.run(&stop))?;
        Ok(Self(Some((stopper, thread))))
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        if let Some((mut stopper, thread)) = self.0.take() {
            // A child between its fork and its exec may have the pipe too.
            let _ = stopper.write_all(&[0]).map(|()| thread.join());
        }
    }
}

/// The way to one grant's device.
struct Queue {
    socket: File,
    /// Frames that the guest has not been told of.
    dropped: u64,
}

impl Queue {
    fn deliver(&mut self, frame: &[u8]) {
        self.report();
        self.dropped += u64::from(self.socket.write(frame).is_err());
    }

    fn report(&mut self) {
        if self.dropped == 0 {
            return;
        }
        let mut frame = [0; 64];
        frame[ETHER_TYPE_OFFSET..][..2]
            .copy_from_slice(&FASTCALL_NET_DROPS_ETHERTYPE.to_be_bytes());
        frame[FASTCALL_NET_DROPS_OFFSET..][..8].copy_from_slice(&self.dropped.to_le_bytes());
        if self.socket.write(&frame).is_ok() {
            self.dropped = 0;
        }
    }
}

struct Fabric {
    wire: Arc<Wire>,
    linux: File,
    queues: Vec<Queue>,
    steering: Steering,
}

impl Fabric {
    fn run(&mut self, stop: &PipeReader) {
        let mut buffer = vec![0; FRAME_MAX + 1];
        while self.wait(stop) {
            for _ in 0..BATCH {
                match (&self.wire.file).read(&mut buffer) {
                    Ok(length @ 1..=FRAME_MAX) => self.forward(&buffer[..length]),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    _ => {}
                }
            }
            self.queues.iter_mut().for_each(Queue::report);
        }
    }

    /// Waits for a frame, or for room for a report. Says whether to go on.
    fn wait(&self, stop: &PipeReader) -> bool {
        let mut files =
            vec![PollFd::new(stop, PollFlags::IN), PollFd::new(&self.wire.file, PollFlags::IN)];
        let reporters = self.queues.iter().filter(|queue| queue.dropped > 0);
        files.extend(reporters.map(|queue| PollFd::new(&queue.socket, PollFlags::OUT)));
        retry_on_intr(|| poll(&mut files, None)).is_ok() && files[0].revents().is_empty()
    }

    /// As on a real link, a frame for Linux or for the peer is lost if there is no room.
    fn forward(&mut self, frame: &[u8]) {
        match self.steering.judge(frame) {
            Verdict::Grant(grant) => self.queues[grant].deliver(frame),
            Verdict::Drop(grants) => grants.into_iter().for_each(|it| self.queues[it].dropped += 1),
            Verdict::Linux => {
                if let Some(reply) = self.steering.answer_arp(frame) {
                    let _ = (&self.wire.file).write(&reply);
                }
                let _ = self.linux.write(frame);
            }
        }
    }
}
