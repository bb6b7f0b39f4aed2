// SPDX-License-Identifier: MIT OR Apache-2.0

//! Hands code to the kernel, on a client's descriptor.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use fastcall::abi::{
    self, FASTCALL_VERIFIED_PATH, fastcall_verified_region, fastcall_verified_stage,
};
use rustix::fs::{AtFlags, CWD, FileType, Statx, StatxFlags, statx};
use rustix::thread::{CapabilitySet, capabilities};
use serde::{Deserialize, Serialize};

use crate::{Error, Kind, Verified};

/// The numbers of a character device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Device(u32, u32);

impl Device {
    /// That of verified fastcalls, if this process may stage on it.
    pub fn find() -> Result<Self, Error> {
        let file = statx(CWD, FASTCALL_VERIFIED_PATH, AtFlags::empty(), StatxFlags::TYPE);
        let is_able =
            capabilities(None).is_ok_and(|it| it.effective.contains(CapabilitySet::SYS_RAWIO));
        match file.ok().and_then(Self::of) {
            None => Err("it is missing; run this in a guest that was booted with --verified"),
            Some(_) if !is_able => Err("that needs CAP_SYS_RAWIO"),
            Some(device) => Ok(device),
        }
        .map_err(io::Error::other)
        .map_err(Error::system(format!("use {FASTCALL_VERIFIED_PATH}")))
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

/// What the kernel needs of a function.
#[derive(Serialize, Deserialize)]
pub struct Image {
    #[serde(with = "serde_bytes")]
    code: Vec<u8>,
    regions: Vec<Mapping>,
}

#[derive(Serialize, Deserialize)]
struct Mapping {
    name: String,
    role: u64,
    offset: u64,
    size: u64,
    address: Option<u64>,
    #[serde(with = "serde_bytes")]
    contents: Vec<u8>,
}

fn padded(name: &str) -> [u8; abi::FASTCALL_VERIFIED_NAME_LEN] {
    std::array::from_fn(|index| name.as_bytes().get(index).copied().unwrap_or(0))
}

impl Image {
    pub fn of(function: &Verified) -> Self {
        let regions = function.regions.iter().map(|region| Mapping {
            name: region.name.clone(),
            role: match region.kind {
                Kind::Stack | Kind::Private => abi::FASTCALL_VERIFIED_PRIVATE,
                Kind::Input | Kind::Shared => abi::FASTCALL_VERIFIED_SHARED,
                Kind::Output => abi::FASTCALL_VERIFIED_SHARED_RO,
                Kind::Mmio => abi::FASTCALL_VERIFIED_MMIO,
            },
            offset: region.offset,
            size: region.mapped_bytes,
            address: region.address,
            contents: region.contents.clone(),
        });
        Self { code: function.code().into(), regions: regions.collect() }
    }

    /// The kernel refuses unless `client` opened the descriptor, in an address space that still exists.
    ///
    /// # Safety
    ///
    /// `descriptor` must be of the device: to another driver the request could mean anything.
    pub unsafe fn stage(
        &self,
        descriptor: BorrowedFd<'_>,
        client: libc::ucred,
        name: &str,
    ) -> io::Result<()> {
        let mut request = fastcall_verified_stage {
            name: padded(name),
            uid: client.uid,
            pid: client.pid,
            code: self.code.as_ptr() as u64,
            code_size: self.code.len() as u64,
            ..Default::default()
        };
        assert!(self.regions.len() <= request.regions.len(), "the checks limit them");
        for (slot, region) in request.regions.iter_mut().zip(&self.regions) {
            *slot = fastcall_verified_region {
                name: padded(&region.name),
                role: region.role,
                offset: region.offset,
                size: region.size,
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
}
