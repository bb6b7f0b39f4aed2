// SPDX-License-Identifier: MIT OR Apache-2.0

//! The devices that a user can ask for. Start from a constructor and change fields.

use std::num::NonZeroU32;
use std::path::PathBuf;

use fastcall::abi::fastcall_net_policy;

/// A virtio-net device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Net {
    /// Where its frames go.
    pub peer: NetPeer,
    /// `None` is 52:54:00:fc:00:0N for the Nth device, counted from 1.
    pub mac: Option<[u8; 6]>,
}

/// The other end of a network device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NetPeer {
    /// A capture file, which is written anew. Nothing comes back.
    Pcap(PathBuf),
    /// A Unix datagram socket that is bound already. Each datagram is a frame, either way.
    Socket(PathBuf),
    /// The host's network, through a router that needs no root. The guest gets an address.
    User(UserNet),
}

/// A further virtio-net device on the link of a [`Net`], with the same MAC address. As on a NIC
/// with SR-IOV, a switch decides which device gets each frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VirtualFunction {
    /// The index of that [`Net`].
    pub net: usize,
    /// It gets the answers to what this allows. Without one, it only sends.
    pub policy: Option<fastcall_net_policy>,
}

/// The ports that are open between the host's loopback and a guest. Each is both TCP and UDP.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct UserNet {
    /// Those of the host, which the guest reaches as `host.fclab.internal`.
    pub host_ports: Vec<u16>,
    /// Those of the guest.
    pub forwards: Vec<Forward>,
}

/// A port of the host's loopback that leads to a port of the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Forward {
    pub host: u16,
    pub guest: u16,
}

/// A virtio-blk device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Disk {
    /// A raw image of whole 512-byte sectors.
    pub path: PathBuf,
    /// Whether the host refuses writes.
    pub read_only: bool,
    /// The most requests in a second.
    pub iops: Option<NonZeroU32>,
}

/// Persistent memory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pmem {
    /// A file whose size is a power of two, from 4 KiB to 256 MiB.
    pub path: PathBuf,
    /// The size in bytes that the file must have. With one, a missing or empty file is made.
    pub size: Option<u64>,
}

impl Net {
    /// A device whose frames go to a capture file.
    pub fn pcap(path: impl Into<PathBuf>) -> Self {
        Self { peer: NetPeer::Pcap(path.into()), mac: None }
    }

    /// A device that is joined to a Unix datagram socket.
    pub fn socket(path: impl Into<PathBuf>) -> Self {
        Self { peer: NetPeer::Socket(path.into()), mac: None }
    }

    /// A device that leads to the host's network.
    pub fn user(ports: UserNet) -> Self {
        Self { peer: NetPeer::User(ports), mac: None }
    }

    /// Whether it is one of those.
    pub fn is_user(&self) -> bool {
        matches!(self.peer, NetPeer::User(_))
    }

    /// Whether its frames go to a capture, so that none comes back.
    pub fn is_capture(&self) -> bool {
        matches!(self.peer, NetPeer::Pcap(_))
    }
}

impl Disk {
    /// A writable disk at full speed.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), read_only: false, iops: None }
    }
}

impl Pmem {
    /// Persistent memory in a file that exists.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), size: None }
    }
}
