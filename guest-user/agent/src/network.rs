// SPDX-License-Identifier: MIT OR Apache-2.0

//! Sets the guest's network devices up.

use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;

use fclab_protocol::user_net::{GATEWAY, GUEST, NETMASK};
use libc::{__c_anonymous_ifr_ifru as Setting, Ioctl};

use crate::{AgentError, Context};

#[allow(clippy::cast_possible_truncation, reason = "the flags of a device have 16 bits")]
const UP: i16 = (libc::IFF_UP | libc::IFF_MULTICAST) as i16;

pub fn raise_loopback() -> io::Result<()> {
    set(&socket()?, "lo", libc::SIOCSIFFLAGS, Setting { ifru_flags: UP })
}

/// Gives the device of `--net user` its address, and makes it the default route.
pub fn join_user_network(device: &str) -> Result<(), AgentError> {
    let attempt = || {
        let socket = socket()?;
        set(&socket, device, libc::SIOCSIFADDR, Setting { ifru_addr: address(GUEST) })?;
        set(&socket, device, libc::SIOCSIFNETMASK, Setting { ifru_netmask: address(NETMASK) })?;
        set(&socket, device, libc::SIOCSIFFLAGS, Setting { ifru_flags: UP })?;
        add_default_route(&socket)
    };
    attempt().doing(format!("give {device} its address (is CONFIG_INET=y?)"))
}

fn socket() -> io::Result<UdpSocket> {
    UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))
}

/// It is signed on x86-64, and unsigned on arm64.
fn c_char_of(byte: u8) -> libc::c_char {
    libc::c_char::from_ne_bytes([byte])
}

/// A `sockaddr_in` with no port.
fn address(address: Ipv4Addr) -> libc::sockaddr {
    let mut sa_data = [0; 14];
    sa_data[2..6].copy_from_slice(&address.octets().map(c_char_of));
    libc::sockaddr { sa_family: rustix::net::AddressFamily::INET.as_raw(), sa_data }
}

fn set(socket: &UdpSocket, device: &str, request: Ioctl, setting: Setting) -> io::Result<()> {
    let mut argument = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru: setting };
    argument.ifr_name.iter_mut().zip(device.bytes()).for_each(|(to, it)| *to = c_char_of(it));
    // SAFETY: each of this file's requests reads one `ifreq`, in which it follows no pointer.
    match unsafe { libc::ioctl(socket.as_raw_fd(), request, &raw mut argument) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn add_default_route(socket: &UdpSocket) -> io::Result<()> {
    // SAFETY: it holds only numbers and a pointer, which may be null.
    let mut route: libc::rtentry = unsafe { std::mem::zeroed() };
    (route.rt_dst, route.rt_genmask) = (address(0.into()), address(0.into()));
    (route.rt_gateway, route.rt_flags) = (address(GATEWAY), libc::RTF_UP | libc::RTF_GATEWAY);
    // SAFETY: it reads one `rtentry`, whose only pointer is null.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCADDRT, &raw mut route) };
    match io::Error::last_os_error() {
        // `ip=dhcp` has set it already.
        error if result != 0 && error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}
