// SPDX-License-Identifier: MIT OR Apache-2.0

//! The addresses of `--net user`. They are those that QEMU's users know.

use std::net::Ipv4Addr;

/// The network's own address.
pub const NETWORK: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 0);
/// Its mask.
pub const NETMASK: Ipv4Addr = Ipv4Addr::new(255, 255, 255, 0);
/// The router. Its open ports lead to the host's loopback.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
/// It passes queries on to the host's name server.
pub const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 3);
/// The guest.
pub const GUEST: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
/// What the guest calls the gateway.
pub const HOST_NAME: &str = "host.fclab.internal";
/// The line with which `fclab-net` says that it has its ports.
pub const READY: &str = "ready";
