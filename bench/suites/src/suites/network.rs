// SPDX-License-Identifier: MIT OR Apache-2.0

//! `network`: UDP frames by fastcall and by Linux's fast paths, with a peer on the host.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixDatagram;
use std::thread;

use fclab_lab::Net;
use fclab_protocol::bench::Task;
use fclab_protocol::bench::network::{BATCH, GRANTS, SIZES, STREAM, STREAMING, WAYS};
use fclab_results::{DEFAULT_VARIANT, Noise, Target, unit};

use super::{Boot, Context, IoContext, Part, Step, Targets};
use crate::cleanup::TempDir;
use crate::worker;

pub const PART: Part = Part {
    path: "network",
    about: "UDP round trips and streams by size: fastcall, sockets, sendmmsg, io_uring and AF_XDP",
    steps: |_| Boot::each(&[DEFAULT_VARIANT]).map(step).collect(),
    applies: |option| !["--net", "--grant"].contains(&option),
    targets,
    ..Part::DEFAULT
};

/// The most instructions that a call may run with interrupts off, as the manual states it.
const BATCH_BOUND: f64 = 24_000.0;

fn targets(targets: &mut Targets<'_>) {
    let (count, [smallest, .., largest]) = (unit::INSTRUCTIONS, SIZES);
    let alone = ["receive-one/fastcall", "receive-one/syscall"];
    targets.ratio("receive-one/to-recvfrom", alone, count, Target::AtMost(0.1));
    for operation in ["send", "receive"] {
        let bound = Target::AtMost(BATCH_BOUND / BATCH as f64);
        targets.set(&format!("{operation}/fastcall/{largest}"), count, bound);
        for rival in &WAYS[1..] {
            let [ours, theirs] =
                ["fastcall", rival].map(|way| format!("{operation}/{way}/{smallest}"));
            let name = format!("batch-{operation}/to-{rival}");
            targets.ratio(&name, [&ours, &theirs], count, Target::AtMost(0.5));
        }
    }
}

fn step(boot: Boot) -> Step {
    let plain = Step::in_guest(boot.clone(), Vec::new());
    let action = move |context: &mut Context<'_>| {
        let folder = TempDir::in_memory()?;
        let path = folder.path.join("peer");
        let peer = UnixDatagram::bind(&path).doing("bind the peer's socket")?;
        let mut options = context.options(&boot)?;
        options.nets = vec![Net::socket(path)];
        let parse =
            |(name, terms)| format!("{terms},name={name}").parse().map_err(io::Error::other);
        options.grants =
            GRANTS.into_iter().map(parse).collect::<Result<_, _>>().doing("read a grant")?;
        thread::scope(|scope| {
            scope.spawn(|| reflect(&peer));
            let outcome = worker::boot(options)
                .and_then(|vm| context.work_in(&vm, boot.mode, &[Task::Network]));
            let _ = peer.shutdown(Shutdown::Both);
            outcome
        })
    };
    Step { action: Box::new(action), count_noise: Noise::Host, ..plain }
}

/// Sends each frame back as often as its first byte of payload says. The IP checksum stays right.
fn reflect(peer: &UnixDatagram) {
    const PAYLOAD: usize = 42;
    /// The offset and size of the first of each pair: Ethernet addresses, IP addresses and ports.
    const PAIRS: [(usize, usize); 3] = [(0, 6), (26, 4), (34, 2)];
    let (mut frame, mut streamed) = ([0; 2048], 0);
    while let Ok((size @ 1.., guest)) = peer.recv_from(&mut frame) {
        PAIRS.into_iter().for_each(|(at, half)| frame[at..][..2 * half].rotate_left(half));
        let is_udp = size > PAYLOAD && frame[12..14] == [8, 0] && frame[23] == 17;
        let copies = match frame[PAYLOAD] {
            _ if !is_udp => 0,
            STREAMING => {
                streamed += 1;
                u8::from(streamed % STREAM == 0)
            }
            copies => copies,
        };
        for _ in 0..copies {
            let _ = peer.send_to_addr(&frame[..size], &guest);
        }
    }
}
