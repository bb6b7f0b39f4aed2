// SPDX-License-Identifier: MIT OR Apache-2.0

//! The least XDP program that leads to a socket. It checks nothing, unlike the fastcall.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use crate::checked;

// From <linux/bpf.h> and <linux/if_link.h>.
const MAP_CREATE: u32 = 0;
const MAP_UPDATE_ELEM: u32 = 2;
const PROG_LOAD: u32 = 5;
const LINK_CREATE: u32 = 28;
const MAP_TYPE_XSKMAP: u32 = 17;
const PROG_TYPE_XDP: u32 = 6;
const ATTACH_XDP: u32 = 37;
const XDP_FLAGS_DRV_MODE: u32 = 1 << 2;

/// Two 32-bit fields of `union bpf_attr`.
fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

fn number(file: &OwnedFd) -> u32 {
    file.as_raw_fd().cast_unsigned()
}

/// # Safety
///
/// Each address among the attributes must lead to what the command reads there.
unsafe fn bpf(command: u32, attributes: &[u64]) -> io::Result<i32> {
    // SAFETY: these commands only read, and the caller has promised the rest.
    let result = unsafe {
        libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes))
    };
    checked(result).and_then(|it| it.try_into().map_err(io::Error::other))
}

/// Sends the interface's frames to `socket`, for as long as the result is open.
pub fn redirect(interface: u32, socket: &OwnedFd) -> io::Result<OwnedFd> {
    let (key, value) = (0u32, number(socket));
    // SAFETY: the addresses are those of locals of the right sizes, and each command but the update
    // returns a new descriptor.
    unsafe {
        let map = OwnedFd::from_raw_fd(bpf(MAP_CREATE, &[pair(MAP_TYPE_XSKMAP, 4), pair(4, 1)])?);
        bpf(
            MAP_UPDATE_ELEM,
            &[number(&map).into(), &raw const key as u64, &raw const value as u64],
        )?;
        let code = [
            pair(0x1118, number(&map)), // r1 = map
            0,
            pair(0x02b7, 0),  // r2 = 0, the key
            pair(0x03b7, 0),  // r3 = 0, the flags
            pair(0x0085, 51), // call bpf_redirect_map
            pair(0x0095, 0),  // exit
        ];
        let load = [pair(PROG_TYPE_XDP, 6), code.as_ptr() as u64, c"Dual MIT/GPL".as_ptr() as u64];
        let program = OwnedFd::from_raw_fd(bpf(PROG_LOAD, &load)?);
        let link = [pair(number(&program), interface), pair(ATTACH_XDP, XDP_FLAGS_DRV_MODE)];
        bpf(LINK_CREATE, &link).map(|link| OwnedFd::from_raw_fd(link))
    }
}
