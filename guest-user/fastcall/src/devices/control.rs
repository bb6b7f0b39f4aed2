// SPDX-License-Identifier: MIT OR Apache-2.0

//! Root's side: taking a device from its driver, and granting parts of it.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use super::Terms;
use crate::abi::{self, fastcall_device_info};
use crate::raw::ioctl;

const DRIVER: &str = "fastcall";

/// A device that a provider owns. It stays so, with its grants, when this is dropped.
#[derive(Debug)]
pub struct Device {
    node: File,
    /// The virtio-mmio device in sysfs.
    transport: Option<PathBuf>,
}

impl Device {
    /// Opens the device that `terms` name. A network interface or a disk is taken from its driver,
    /// and vanishes as if it were unplugged.
    pub fn take(terms: &Terms) -> io::Result<Self> {
        let name = terms.device();
        let class = match terms.raw().kind {
            abi::FASTCALL_KIND_NET => "/sys/class/net",
            abi::FASTCALL_KIND_BLK => "/sys/block",
            _ => return Self::open(&format!("fastcall-{name}"), None),
        };
        let transport = Path::new(class).join(name).join("device/..").canonicalize();
        let transport = transport.map_err(because(format!("there is no virtio device {name}")))?;
        let driver = fs::read_link(transport.join("driver")).unwrap_or_default();
        if !driver.ends_with("platform/drivers/virtio-mmio") {
            return Err(io::Error::other(format!("{name} is not a virtio-mmio device")));
        }
        if !Path::new("/sys/bus/platform/drivers").join(DRIVER).exists() {
            return Err(io::Error::other("the module fastcall_devices is not loaded"));
        }
        rebind(&transport, DRIVER)?;
        match fs::read_dir(transport.join("misc")).ok().and_then(|mut nodes| nodes.next()?.ok()) {
            Some(node) => Self::open(&node.file_name().to_string_lossy(), Some(transport)),
            None => {
                rebind(&transport, "\n")?;
                Err(io::Error::other(format!("the provider refused {name}; dmesg says why")))
            }
        }
    }

    fn open(name: &str, transport: Option<PathBuf>) -> io::Result<Self> {
        let path = Path::new("/dev").join(name);
        let node = File::options().read(true).write(true).open(&path);
        Ok(Self {
            node: node.map_err(because(format!("cannot open {}", path.display())))?,
            transport,
        })
    }

    /// Its size and its layout.
    pub fn info(&self) -> io::Result<fastcall_device_info> {
        let mut info = fastcall_device_info::default();
        // SAFETY: the request fills this struct.
        unsafe { ioctl(&self.node, abi::FASTCALL_DEVICE_INFO, &mut info) }.map(|_| info)
    }

    /// Makes `/dev/fastcall/NAME`, for the user that `terms` name or else for root.
    pub fn grant(&self, terms: &Terms) -> io::Result<()> {
        // SAFETY: the request reads this struct.
        let result =
            unsafe { ioctl(&self.node, abi::FASTCALL_DEVICE_GRANT, &mut { *terms.raw() }) };
        result.map_err(|error| self.explain(error))?;
        chown(Path::new(abi::FASTCALL_GRANT_DIR).join(terms.name()), terms.uid(), None)
    }

    /// Ends a grant. Its fastcall gives `ENODEV` from then on.
    pub fn revoke(&self, terms: &Terms) -> io::Result<()> {
        // SAFETY: the request reads a name of this size.
        unsafe { ioctl(&self.node, abi::FASTCALL_DEVICE_REVOKE, &mut { terms.raw().name }) }
            .map(drop)
    }

    /// Gives a network interface or a disk back to its driver, which revokes every grant.
    pub fn give_back(self) -> io::Result<()> {
        self.transport.map_or(Ok(()), |transport| rebind(&transport, "\n"))
    }

    fn explain(&self, error: io::Error) -> io::Error {
        let info = self.info().unwrap_or_default();
        let cause = match error.raw_os_error().unwrap_or_default() {
            libc::ERANGE if info.kind == abi::FASTCALL_KIND_PMEM => format!(
                "the memory has {} records, and a grant at most {}; name fewer with records=",
                info.capacity,
                abi::FASTCALL_PMEM_GRANT_RECORDS
            ),
            libc::ERANGE => format!("the disk has {} sectors, counted from 0", info.capacity),
            libc::EROFS => "the disk is read-only; add ro".into(),
            libc::EBUSY => "another grant has some of these records".into(),
            libc::EEXIST => "another grant has this name; add name=".into(),
            libc::ENOSPC => "the device has all the grants that it can".into(),
            libc::EMEDIUMTYPE => format!(
                "the memory holds something other than records of version {}; use a blank file",
                abi::FASTCALL_PMEM_VERSION
            ),
            libc::EOPNOTSUPP => "a rate needs a stable TSC; boot with tsc=reliable".into(),
            _ => return error,
        };
        io::Error::new(error.kind(), cause)
    }
}

/// The control node, which can be mapped for kernel bypass.
impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.node.as_fd()
    }
}

/// A lone newline lifts the override.
fn rebind(device: &Path, driver: &str) -> io::Result<()> {
    let name = device.file_name().unwrap_or_default().as_encoded_bytes();
    let failed = || because(format!("cannot rebind {}", device.display()));
    fs::write(device.join("driver_override"), driver).map_err(failed())?;
    match fs::write(device.join("driver/unbind"), name) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => fs::write("/sys/bus/platform/drivers_probe", name),
    }
    .map_err(failed())
}

fn because(what: String) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{what}: {error}"))
}
