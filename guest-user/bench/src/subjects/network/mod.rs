// SPDX-License-Identifier: MIT OR Apache-2.0

//! `network`: UDP frames by fastcall, and by each of Linux's fast paths.
//!
//! The host's peer answers a frame with as many copies as its first byte of payload says.

mod fastcalls;
mod sockets;
mod uring;
mod window;
mod xdp;

use std::io;
use std::time::{Duration, Instant};

use fclab_protocol::bench::network::{BATCH, SIZES, STREAM, STREAMING, WAYS};

use self::fastcalls::{Fastcalls, Trigger};
use self::window::Window;
use super::devices::frames;
use crate::{Doing, Meter, Result};

const PATIENCE: Duration = Duration::from_secs(60);

/// One way to the wire. Each copies a frame once, to or from memory of the process.
trait Way {
    /// Its UDP port.
    fn port(&self) -> u16;
    /// Makes `frame` what is sent.
    fn load(&mut self, frame: &[u8]);
    /// Hands over up to `count` frames, and says how many.
    fn send(&mut self, count: usize) -> io::Result<usize>;
    /// Takes up to `count` frames without waiting, and says how many.
    fn receive(&mut self, count: usize) -> io::Result<usize>;
}

pub fn measure(meter: &mut Meter) -> Result {
    frames::bring_up().doing("bring eth0 up")?;
    let trigger = Trigger::open()?;
    let has_spare_cpu = std::thread::available_parallelism().is_ok_and(|it| it.get() > 1);
    for name in WAYS {
        let mut way: Box<dyn Way> = match name {
            "fastcall" => Box::new(Fastcalls::open()?),
            "syscall" => Box::new(sockets::Single::new().doing("make a socket")?),
            "mmsg" => Box::new(sockets::Batched::new().doing("make a socket")?),
            "io_uring" => Box::new(uring::Ring::new(false).doing("set up an io_uring")?),
            // Its thread does the work of `io_uring`, and spins between. A guest that counts has one CPU.
            "sqpoll" if meter.is_counting => continue,
            "sqpoll" if has_spare_cpu => Box::new(uring::Ring::new(true).doing("set up SQPOLL")?),
            "sqpoll" => {
                meter.omit("sqpoll, whose thread needs a second CPU".into());
                continue;
            }
            _ => Box::new(xdp::Socket::new().doing("set up AF_XDP")?),
        };
        let sizes = if meter.is_quick { &[SIZES[0], SIZES[SIZES.len() - 1]][..] } else { &SIZES };
        for &size in sizes {
            let mut subject = Subject { way: &mut *way, name, size, trigger: &trigger };
            let measure = if meter.is_counting { Subject::count } else { Subject::time };
            measure(&mut subject, meter).map_err(|error| format!("{name}/{size}: {error}"))?;
        }
    }
    Ok(())
}

struct Subject<'a> {
    way: &'a mut dyn Way,
    name: &'a str,
    size: usize,
    trigger: &'a Trigger,
}

impl Subject<'_> {
    fn frame(&self, copies: usize) -> Vec<u8> {
        let mut frame = frames::build(self.way.port(), self.size);
        frame[frames::HEADERS] = copies.try_into().unwrap_or(u8::MAX);
        frame
    }

    fn load(&mut self, copies: usize) {
        let frame = self.frame(copies);
        self.way.load(&frame);
    }

    fn named(&self, operation: &str) -> String {
        format!("{operation}/{}/{}", self.name, self.size)
    }

    /// Polls, as the networking paper's programs do.
    fn all(&mut self, count: usize, step: fn(&mut dyn Way, usize) -> io::Result<usize>) -> Result {
        let (mut left, mut since) = (count, None);
        while left > 0 {
            match step(self.way, left.min(BATCH)).doing("move frames")? {
                0 if since.get_or_insert_with(Instant::now).elapsed() > PATIENCE => {
                    return Err(format!("{left} of {count} frames are lost").into());
                }
                // vCPUs that take turns would otherwise starve SQPOLL's thread.
                0 => std::thread::yield_now(),
                moved => left -= moved,
            }
        }
        Ok(())
    }

    fn send_all(&mut self, count: usize) -> Result {
        self.all(count, |way, count| way.send(count))
    }

    fn receive_all(&mut self, count: usize) -> Result {
        self.all(count, |way, count| way.receive(count))
    }

    /// AF_XDP polls the device in place of its interrupts. That does not lower the sockets' counts.
    fn poll_device(&self, polls: bool) -> Result {
        xdp::defer_interrupts(polls && self.name == "af_xdp").doing("set up busy polling")
    }

    fn time(&mut self, meter: &mut Meter) -> Result {
        self.poll_device(true)?;
        self.load(1);
        meter.iter(&self.named("round-trip"), || {
            self.send_all(1).and_then(|()| self.receive_all(1))
        })?;

        // Only an interrupt restarts a queue that is full.
        self.poll_device(false)?;
        self.load(STREAMING.into());
        meter.iter_custom(&self.named("send"), |clock| {
            let (outcome, cost) =
                clock.span(|| self.send_all(STREAM).and_then(|()| self.receive_all(1)));
            outcome.map(|()| cost / STREAM as u64)
        })?;

        self.poll_device(true)?;
        self.trigger.load(&self.frame(STREAM));
        let name = self.named("receive");
        let stream = |clock: crate::clock::Clock| {
            let (outcome, cost) =
                clock.span(|| self.trigger.pull().and_then(|()| self.receive_all(STREAM)));
            outcome.map(|()| cost / STREAM as u64)
        };
        meter.iter_custom(&name, stream).map(drop)
    }

    fn count(&mut self, meter: &mut Meter) -> Result {
        self.poll_device(true)?;
        let mut cases = vec![
            (self.named("round-trip"), 1, 1),
            (self.named("send"), BATCH, 0),
            (self.named("receive"), 0, BATCH),
        ];
        if self.size == SIZES[0] {
            let alone = |operation| format!("{operation}-one/{}", self.name);
            cases.extend([(alone("send"), 1, 0), (alone("receive"), 0, 1)]);
        }
        for (name, sends, receives) in cases {
            let samples = self.count_case(meter.is_quick, sends, receives)?;
            // How many interrupts a batch takes is up to the host.
            meter.record(&name, "instructions", samples).has_host_noise =
                Some(self.name != "fastcall");
        }
        Ok(())
    }

    /// Gives instructions for each frame. Each sample is the least of several runs, which favours a
    /// way that takes interrupts.
    fn count_case(&mut self, is_quick: bool, sends: usize, receives: usize) -> Result<Vec<f64>> {
        let (samples, runs) = if is_quick { (3, 6) } else { (5, 24) };
        self.load(receives);
        self.trigger.load(&self.frame(receives));
        let (mut window, frames) = (Window::new(), sends.max(receives) as f64);
        let mut least = || {
            let costs = (0..runs).map(|_| self.count_run(&mut window, sends, receives));
            Ok(costs.collect::<Result<Vec<_>>>()?.into_iter().min().unwrap_or(0) as f64 / frames)
        };
        (0..samples).map(|_| least()).collect()
    }

    /// Repeats a run, with a longer wait, until all its frames have come in time.
    fn count_run(&mut self, window: &mut Window, sends: usize, receives: usize) -> Result<u64> {
        loop {
            let (way, trigger) = (&mut *self.way, self.trigger);
            let ((sent, received), cost) = window.around(
                way,
                |way| if sends > 0 { way.send(sends) } else { Ok(0) },
                || if sends == 0 { trigger.pull() } else { Ok(()) },
                |way| if receives > 0 { way.receive(receives) } else { Ok(0) },
            )?;
            let (sent, received) = (sent.doing("send")?, received.doing("receive")?);
            if (sent, received) == (sends, receives) {
                return Ok(cost);
            }
            self.send_all(sends - sent).and_then(|()| self.receive_all(receives - received))?;
            window.widen()?;
        }
    }
}
