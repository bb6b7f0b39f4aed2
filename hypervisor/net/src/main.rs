// SPDX-License-Identifier: MIT OR Apache-2.0

//! The router behind `--net user`. It turns the guest's frames into calls on the host's sockets.
//!
//! It is a process of its own, since libslirp is C that parses what the guest sends, and may abort.
//!
//! Its arguments are `host=PORT` and `forward=HOSTPORT:GUESTPORT`. Its stdout is a datagram socket
//! for frames in both directions. On stderr it says that it is ready, or why not. A byte on stdin
//! says that the guest has booted, and the end of stdin ends it.

mod filter;
mod slirp;

use std::net::Ipv4Addr;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, io};

use fclab_protocol::user_net::READY;
use rustix::net::{RecvFlags, SendFlags, recv, send, sockopt};
use rustix::stdio::{stdin, stdout};

use crate::filter::{Filter, Verdict};
use crate::slirp::Slirp;

const FRAME_MAX: usize = 64 << 10;
/// Frames of the guest's, before the host's sockets get their turn.
const BATCH: usize = 64;
/// Linux gives as much of it as its settings allow.
const SEND_BUFFER: usize = 4 << 20;
/// For how long the list of the host's addresses is believed.
const ADDRESSES_LIFETIME: Duration = Duration::from_secs(1);

fn main() -> ExitCode {
    // A program that runs from memory starts with a number for a name.
    let _ = rustix::thread::set_name(c"fclab-net");
    start().and_then(|(slirp, filter)| route(slirp, filter)).map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn start() -> io::Result<(Slirp, Filter)> {
    let (mut slirp, mut filter) = (Slirp::new()?, Filter::default());
    let port = |text: &str| text.parse::<u16>().map_err(io::Error::other);
    for argument in env::args().skip(1) {
        match argument.split(['=', ':']).collect::<Vec<_>>()[..] {
            ["host", open] => filter.open(port(open)?),
            ["forward", host, guest] => slirp.forward(port(host)?, port(guest)?)?,
            _ => return Err(io::Error::other(format!("{argument} is no setting"))),
        }
    }
    sockopt::set_socket_send_buffer_size(stdout(), SEND_BUFFER)?;
    eprintln!("{READY}");
    Ok((slirp, filter))
}

fn route(mut slirp: Slirp, mut filter: Filter) -> io::Result<()> {
    let (mut buffer, mut addresses_read) = (vec![0; FRAME_MAX], None::<Instant>);
    // A guest that is still booting may be saved for later runs, so it must get no frame unasked.
    let mut is_up = false;
    loop {
        let [has_input, _] = slirp.wait([stdin(), stdout()], is_up)?;
        if has_input && rustix::io::read(stdin(), &mut buffer)? == 0 {
            return Ok(());
        }
        is_up |= has_input;
        for _ in 0..BATCH {
            let Ok((length, _)) = recv(stdout(), &mut buffer, RecvFlags::DONTWAIT) else { break };
            if addresses_read.is_none_or(|then| then.elapsed() > ADDRESSES_LIFETIME) {
                (filter.host_addresses, addresses_read) = (host_addresses()?, Some(Instant::now()));
            }
            is_up = true;
            match filter.judge(&buffer[..length]) {
                Verdict::Pass => slirp.input(&buffer[..length]),
                Verdict::Answer(frame) => to_guest(&frame),
                Verdict::Drop => {}
            }
        }
        for frame in slirp.take_output() {
            filter.note_incoming(&frame);
            to_guest(&frame);
        }
    }
}

/// As on a real link, a frame for which there is no room is lost.
fn to_guest(frame: &[u8]) {
    let _ = send(stdout(), frame, SendFlags::DONTWAIT);
}

fn host_addresses() -> io::Result<Vec<Ipv4Addr>> {
    let interfaces = nix::ifaddrs::getifaddrs()?;
    Ok(interfaces.filter_map(|it| Some(it.address?.as_sockaddr_in()?.ip())).collect())
}
