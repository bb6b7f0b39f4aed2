// SPDX-License-Identifier: MIT OR Apache-2.0

//! The host's side of `--net`, `--disk` and `--pmem`. Every engine gets the same open files.

pub mod disk;
mod file;
pub mod grants;
pub mod link;
pub mod options;
mod pcap;
mod pmem;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::disk::Image;
use self::link::{Link, Port};
use crate::VmOptions;

/// Of network devices, and of disks.
const COUNT_MAX: usize = 4;

/// Why a device cannot be added. Each message gives the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum DeviceError {
    #[error("a guest can have {COUNT_MAX} devices of a kind; give {0} at most {COUNT_MAX} times")]
    TooMany(&'static str),
    #[error("cannot open {path:?}: {cause}; {fix}")]
    Open { path: PathBuf, cause: io::Error, fix: &'static str },
    #[error("{0:?} is in use by another VM or device; stop that one, or give this one a copy")]
    InUse(PathBuf),
    #[error("{path:?} has {size} bytes; a disk needs a multiple of 512, as from `truncate -s 64M`")]
    DiskSize { path: PathBuf, size: u64 },
    #[error("{path:?} cannot be persistent memory of {size} bytes; use a power of two, 4K to 256M")]
    PmemSize { path: PathBuf, size: u64 },
    #[error("{path:?} has {size} bytes, not {asked}; leave size= out, or remove the file")]
    PmemResize { path: PathBuf, size: u64, asked: u64 },
    #[error("{0:?} holds something other than a capture; remove it, or name another file")]
    NotACapture(PathBuf),
    #[error("the grant {name} needs {device}, which the guest lacks; add {option}")]
    NothingToGrant { name: String, device: String, option: &'static str },
    #[error("two grants are called {0}; add name= to one")]
    GrantName(String),
}

impl DeviceError {
    /// For `map_err`.
    fn open(path: &Path, fix: &'static str) -> impl Fn(io::Error) -> Self + Copy {
        move |cause| Self::Open { path: path.into(), cause, fix }
    }
}

/// The files stay locked for as long as this lives.
#[derive(Default)]
pub struct Devices {
    pub ports: Vec<Port>,
    /// One for each port, from the start on.
    pub links: Vec<Arc<Link>>,
    pub disks: Vec<Arc<Image>>,
    pub pmem: Option<File>,
}

impl Devices {
    pub fn open(options: &VmOptions) -> Result<Self, DeviceError> {
        for (option, count) in [("--net", options.nets.len()), ("--disk", options.disks.len())] {
            if count > COUNT_MAX {
                return Err(DeviceError::TooMany(option));
            }
        }
        let disks = (1..).zip(&options.disks).map(|(n, disk)| Image::open(n, disk).map(Arc::new));
        let disks = disks.collect::<Result<_, _>>()?;
        let pmem = options.pmem.as_ref().map(pmem::open).transpose()?;
        let ports = (1..).zip(&options.nets).map(|(n, net)| Port::claim(n, net));
        Ok(Self { ports: ports.collect::<Result<_, _>>()?, links: Vec::new(), disks, pmem })
    }

    /// Sets old captures aside, and starts new ones.
    pub fn start(&mut self) -> Result<(), DeviceError> {
        let links = self.ports.iter().map(|port| port.start().map(Arc::new));
        self.links = links.collect::<Result<_, _>>()?;
        Ok(())
    }
}

/// Whether a bundled provider has anything to drive. Each one that is loaded slows the boot.
pub fn is_wanted(provider: &Path, options: &VmOptions) -> bool {
    if provider.ends_with("fastcall_verified.ko") {
        return options.verified.is_some();
    }
    let VmOptions { nets, disks, pmem, grants, .. } = options;
    let has_device = !(nets.is_empty() && disks.is_empty() && pmem.is_none() && grants.is_empty());
    has_device || !provider.ends_with("fastcall_devices.ko")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Disk;

    #[test]
    fn the_device_providers_come_only_with_a_device() {
        let wanted = |options: VmOptions| {
            ["devices", "examples"]
                .map(|name| is_wanted(format!("/a/fastcall_{name}.ko").as_ref(), &options))
        };
        assert_eq!(wanted(VmOptions::default()), [false, true]);
        let disks = vec![Disk::new("image")];
        assert_eq!(wanted(VmOptions { disks, ..Default::default() }), [true, true]);
    }
}
