// SPDX-License-Identifier: MIT OR Apache-2.0

//! The wire of a network device: a capture file, a datagram socket or a router.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fclab_vmm::FRAME_MAX;
use parking_lot::Mutex;
use rustix::event::PollFlags;
use rustix::fs::{Mode, OFlags};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use tracing::warn;

use super::DeviceError;
use super::pcap::{self, Capture};
use super::user_net::Router;
use crate::event::{Event, EventSink};
use crate::exit_watch::ExitWatch;
use crate::{Net, NetPeer};

/// How long a slow reader has for the last frames, once the VM has ended.
const LINGER: Duration = Duration::from_secs(1);

/// A network device whose guest has not started, so that its capture is still untouched.
pub struct Port {
    pub mac: [u8; 6],
    peer: Peer,
    path: PathBuf,
}

enum Peer {
    Capture(Capture),
    Socket(File),
    Router(Router),
}

impl Port {
    /// `number` counts from 1.
    pub fn claim(number: u8, net: &Net) -> Result<Self, DeviceError> {
        let (peer, path) = match &net.peer {
            NetPeer::Pcap(path) => (Peer::Capture(Capture::claim(path)?), path.clone()),
            NetPeer::Socket(path) => {
                let fix = "bind a Unix datagram socket there first";
                (Peer::Socket(connect(path).map_err(DeviceError::open(path, fix))?), path.clone())
            }
            NetPeer::User(ports) => (
                Peer::Router(Router::start(ports).map_err(DeviceError::UserNet)?),
                "--net user".into(),
            ),
        };
        let mac = net.mac.unwrap_or([0x52, 0x54, 0, 0xfc, 0, number]);
        Ok(Self { mac, peer, path })
    }

    pub fn open_ports(&self) {
        if let Peer::Router(router) = &self.peer {
            router.open_ports();
        }
    }

    pub fn start(&self) -> Result<Link, DeviceError> {
        let (file, is_socket) = match &self.peer {
            Peer::Capture(capture) => (capture.start(), false),
            Peer::Socket(socket) | Peer::Router(Router { socket, .. }) => {
                (socket.try_clone(), true)
            }
        };
        let file = file.map_err(DeviceError::open(&self.path, pcap::FIX))?;
        let wire = Wire { is_socket, file, path: self.path.clone(), turn: Mutex::default() };
        let feed = if is_socket { Feed::Wire } else { Feed::Nothing };
        Ok(Link { mac: self.mac, wire: wire.into(), feed })
    }
}

/// One of the guest's network devices, as the host sees it.
pub struct Link {
    pub mac: [u8; 6],
    /// Where its frames go.
    pub wire: Arc<Wire>,
    pub feed: Feed,
}

/// Where a device's frames come from.
pub enum Feed {
    Nothing,
    /// It has the wire's socket to itself.
    Wire,
    /// A switch writes them to the host's end.
    Switch(Cable),
}

/// Two joined datagram sockets, neither of which blocks.
pub struct Cable {
    pub host: File,
    pub device: File,
}

impl Cable {
    pub fn new() -> io::Result<Self> {
        let (host, device) = UnixDatagram::pair()?;
        let end = |it: UnixDatagram| it.set_nonblocking(true).map(|()| OwnedFd::from(it).into());
        Ok(Self { host: end(host)?, device: end(device)? })
    }
}

impl Link {
    /// Another device that sends on the same wire.
    pub fn beside(&self) -> Self {
        Self { mac: self.mac, wire: Arc::clone(&self.wire), feed: Feed::Nothing }
    }

    /// The socket on which its frames arrive.
    pub fn incoming(&self) -> Option<&File> {
        match &self.feed {
            Feed::Nothing => None,
            Feed::Wire => Some(&self.wire.file),
            Feed::Switch(cable) => Some(&cable.device),
        }
    }
}

pub struct Wire {
    is_socket: bool,
    /// It never blocks.
    pub file: File,
    path: PathBuf,
    /// Keeps the records of two devices apart, where a pipe takes one in pieces.
    turn: Mutex<()>,
}

impl Wire {
    /// Sends the guest's `frames`, waiting for room, and calls `sent` after each.
    pub fn carry(
        &self,
        frames: impl Iterator<Item = Vec<u8>>,
        engine: &ExitWatch,
        events: &EventSink,
        mut sent: impl FnMut(),
    ) {
        let mut is_plugged = true;
        for frame in frames {
            let bytes = if self.is_socket { frame } else { pcap::record(&frame) };
            match if is_plugged { self.write(&bytes, engine) } else { Ok(()) } {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let path = &self.path;
                    return warn!("nobody reads {path:?}, so the last frames are lost");
                }
                // The reader has left, as if it had pulled the cable.
                Err(error) if self.is_socket || error.kind() == ErrorKind::BrokenPipe => {
                    is_plugged = false;
                }
                Err(error) => {
                    let reason = format!("cannot write {:?}: {error}; frames are lost", self.path);
                    match engine.has_ended() {
                        true => warn!("{reason}"),
                        false => _ = events(Event::Failed(reason)),
                    }
                    return;
                }
            }
            sent();
        }
    }

    fn write(&self, mut bytes: &[u8], engine: &ExitWatch) -> io::Result<()> {
        let _turn = self.turn.lock();
        while !bytes.is_empty() {
            match (&self.file).write(bytes) {
                Ok(length) => bytes = &bytes[length..],
                Err(error)
                    if error.kind() == ErrorKind::WouldBlock
                        && engine.wait(&self.file, PollFlags::OUT, LINGER) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// The frames that arrive on `socket`, which must not block, until the engine has ended and none is
/// left. A datagram that is empty or too long is no frame.
pub fn frames(mut socket: &File, engine: &ExitWatch) -> impl Iterator<Item = Vec<u8>> {
    let mut buffer = vec![0; FRAME_MAX + 1];
    std::iter::from_fn(move || {
        while engine.wait(socket, PollFlags::IN, Duration::ZERO) {
            if let Ok(length @ 1..=FRAME_MAX) = socket.read(&mut buffer) {
                return Some(buffer[..length].to_vec());
            }
        }
        None
    })
}

fn connect(path: &Path) -> io::Result<File> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, flags, None)?;
    // The kernel picks an abstract name, to which only the peer can answer.
    net::bind(&socket, &SocketAddrUnix::new_unnamed())?;
    // An address has room for only 107 bytes of a path.
    let peer = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    net::connect(&socket, &SocketAddrUnix::new(format!("/proc/self/fd/{}", peer.as_raw_fd()))?)?;
    Ok(socket.into())
}
