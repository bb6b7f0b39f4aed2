// SPDX-License-Identifier: MIT OR Apache-2.0

//! Hands code to the kernel, on a client's descriptor.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use fastcall::abi::{
    self, FASTCALL_VERIFIED_PATH, fastcall_verified_region, fastcall_verified_stage,
};
use fclab_protocol::verified::Function;
use rustix::fs::{AtFlags, CWD, FileType, Statx, StatxFlags, statx};
use rustix::thread::{CapabilitySet, capabilities};

/// The numbers of a character device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Device(u32, u32);

impl Device {
    /// That of verified fastcalls, if this process may stage on it.
    pub fn find() -> Result<Self, &'static str> {
        let file = statx(CWD, FASTCALL_VERIFIED_PATH, AtFlags::empty(), StatxFlags::TYPE);
        let is_able =
            capabilities(None).is_ok_and(|it| it.effective.contains(CapabilitySet::SYS_RAWIO));
        match file.ok().and_then(Self::of) {
            None => Err("it is missing; run this in a guest that was booted with --verified"),
            Some(_) if !is_able => Err("that needs CAP_SYS_RAWIO"),
            Some(device) => Ok(device),
        }
    }

    /// Whether `descriptor` is of this device.
    pub fn has_open(self, descriptor: BorrowedFd<'_>) -> bool {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        statx(descriptor, "", flags, StatxFlags::TYPE).ok().and_then(Self::of) == Some(self)
    }

    fn of(file: Statx) -> Option<Self> {
        let is_device = FileType::from_raw_mode(file.stx_mode.into()) == FileType::CharacterDevice;
        is_device.then_some(Self(file.stx_rdev_major, file.stx_rdev_minor))
    }
}

fn padded(name: &str) -> [u8; abi::FASTCALL_VERIFIED_NAME_LEN] {
    std::array::from_fn(|index| name.as_bytes().get(index).copied().unwrap_or(0))
}

/// The kernel refuses unless `client` opened the descriptor, in an address space that still exists.
///
/// # Safety
///
/// `descriptor` must be of the device: to another driver the request could mean anything.
pub unsafe fn stage(
    function: &Function,
    descriptor: BorrowedFd<'_>,
    client: libc::ucred,
) -> io::Result<()> {
    let mut request = fastcall_verified_stage {
        name: padded(&function.name),
        uid: client.uid,
        pid: client.pid,
        code: function.code.as_ptr() as u64,
        code_size: function.code.len() as u64,
        ..Default::default()
    };
    assert!(function.regions.len() <= request.regions.len(), "the checks limit them");
    for (slot, region) in request.regions.iter_mut().zip(&function.regions) {
        *slot = fastcall_verified_region {
            name: padded(&region.name),
            role: region.role,
            offset: region.offset,
            size: region.size,
            source: region.address.unwrap_or(region.contents.as_ptr() as u64),
            source_size: region.contents.len() as u64,
        };
    }
    let command = match function.is_light {
        true => abi::FASTCALL_VERIFIED_STAGE_LIGHT.into(),
        false => abi::FASTCALL_VERIFIED_STAGE.into(),
    };
    // SAFETY: it is the device, which only reads the struct and the buffers that it points to.
    match unsafe { libc::ioctl(descriptor.as_raw_fd(), command, &raw const request) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
