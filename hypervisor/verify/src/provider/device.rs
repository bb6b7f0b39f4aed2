// SPDX-License-Identifier: MIT OR Apache-2.0

//! Hands code to the kernel, on a client's descriptor.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use fastcall::abi::{self, fastcall_verified_region, fastcall_verified_stage};
use rustix::net::UCred;

use crate::{Kind, Verified};

fn padded(name: &str) -> [u8; abi::FASTCALL_VERIFIED_NAME_LEN] {
    std::array::from_fn(|index| name.as_bytes().get(index).copied().unwrap_or(0))
}

/// The kernel refuses unless `client` opened the descriptor, in an address space that still exists.
///
/// # Safety
///
/// `descriptor` must be of the device: to another driver the request could mean anything.
pub unsafe fn stage(
    descriptor: BorrowedFd<'_>,
    client: UCred,
    name: &str,
    function: &Verified,
) -> io::Result<()> {
    let mut request = fastcall_verified_stage {
        name: padded(name),
        uid: client.uid.as_raw(),
        pid: client.pid.as_raw_nonzero().get(),
        code: function.code().as_ptr() as u64,
        code_size: function.code().len() as u64,
        ..Default::default()
    };
    assert!(function.regions.len() <= request.regions.len(), "the checks limit them");
    for (slot, region) in request.regions.iter_mut().zip(&function.regions) {
        *slot = fastcall_verified_region {
            name: padded(&region.name),
            role: match region.kind {
                Kind::Stack | Kind::Private => abi::FASTCALL_VERIFIED_PRIVATE,
                Kind::Input | Kind::Shared => abi::FASTCALL_VERIFIED_SHARED,
                Kind::Output => abi::FASTCALL_VERIFIED_SHARED_RO,
                Kind::Mmio => abi::FASTCALL_VERIFIED_MMIO,
            },
            offset: region.offset,
            size: region.mapped_bytes,
            source: region.address.unwrap_or(region.contents.as_ptr() as u64),
            source_size: region.contents.len() as u64,
        };
    }
    let command = abi::FASTCALL_VERIFIED_STAGE.into();
    // SAFETY: it is the device, which only reads the struct and the buffers that it points to.
    match unsafe { libc::ioctl(descriptor.as_raw_fd(), command, &raw const request) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
