// SPDX-License-Identifier: MIT OR Apache-2.0

//! The process behind `--net user`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use fclab_protocol::user_net::READY;
use fclab_util::embedded;
use fclab_util::program::Program;

use super::options::UserNet;

static PROGRAM: Program = embedded!("fclab-net");

/// It also ends by itself with its stdin, and so with this process.
pub struct Router {
    process: Child,
    /// Each datagram is a frame. It never blocks.
    pub socket: File,
}

impl Router {
    /// Returns once it has the forwarded ports.
    pub fn start(net: &UserNet) -> io::Result<Self> {
        let (ours, theirs) = UnixDatagram::pair()?;
        ours.set_nonblocking(true)?;
        let mut command = PROGRAM.command()?;
        command.args(net.settings()).process_group(0);
        command.stdin(Stdio::piped()).stdout(OwnedFd::from(theirs)).stderr(Stdio::piped());
        let mut router = Self { process: command.spawn()?, socket: OwnedFd::from(ours).into() };
        let answer = router.process.stderr.take().and_then(|it| BufReader::new(it).lines().next());
        match answer.transpose()? {
            Some(line) if line == READY => Ok(router),
            line => Err(io::Error::other(line.unwrap_or("fclab-net has ended".into()))),
        }
    }

    /// Lets connections to the forwarded ports in. Until now they have waited.
    pub fn open_ports(&self) {
        // If it is gone, so is the network.
        let _ = self.process.stdin.as_ref().map(|mut pipe| pipe.write_all(b"\n"));
    }
}

impl Drop for Router {
    /// The next guest may want the same ports.
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
