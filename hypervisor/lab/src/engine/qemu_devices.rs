// SPDX-License-Identifier: MIT OR Apache-2.0

//! QEMU's own devices for `--net`, `--disk` and `--pmem`. QEMU gets descriptors, never a user's path.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Lifeline;
use super::qemu::Qemu;
use crate::devices::disk::Image;
use crate::devices::link::{self, Link};

const PMEM_SLOT: &str = "01.0";

impl Qemu {
    /// Linux finds devices of a kind in the order in which they are added.
    pub fn add_nic(&mut self, index: usize, link: &Arc<Link>) -> io::Result<()> {
        let socket = if link.is_socket { link.file.try_clone()?.into() } else { self.tap(link)? };
        let number = self.launcher.inherit(socket);
        let mac = link.mac.map(|byte| format!("{byte:02x}")).join(":");
        self.args(["-netdev", &format!("socket,id=net{index},fd={number}")]);
        // With a link status to read, Linux silently drops what is sent just after `ip link set up`.
        self.args([
            "-device",
            &format!("virtio-net-device,netdev=net{index},mac={mac},status=off"),
        ]);
        Ok(())
    }

    /// A socket that leads to a capture. QEMU's own `filter-dump` cannot hold the guest back.
    fn tap(&mut self, link: &Arc<Link>) -> io::Result<OwnedFd> {
        let (ours, theirs) = UnixDatagram::pair()?;
        ours.set_nonblocking(true)?;
        let (ours, link) = (File::from(OwnedFd::from(ours)), Arc::clone(link));
        let engine = Lifeline::to(&mut self.launcher)?;
        self.launcher.read_with(move |news| {
            link.carry(link::frames(&ours, &engine), &engine, news, || {})
        })?;
        Ok(theirs.into())
    }

    pub fn add_disk(&mut self, index: usize, image: &Image) -> io::Result<()> {
        let path = self.launcher.lend(&image.file)?;
        let read_only = if image.config.is_read_only { "on" } else { "off" };
        let iops = image.iops.map_or(0, u32::from);
        // By default a full host disk would pause the VM, and merged requests would count as one.
        let drive = format!(
            "if=none,id=disk{index},format=raw,file={path},file.locking=off,readonly={read_only},\
             werror=report,throttling.iops-total={iops}"
        );
        let serial = &image.config.serial;
        let device =
            format!("virtio-blk-device,drive=disk{index},serial={serial},request-merging=off");
        self.args(["-drive", &drive, "-device", &device]);
        Ok(())
    }

    /// Makes `file` BAR 2 of an ivshmem device, on a PCI bus that is there only for this.
    pub fn add_pmem(&mut self, file: &File) -> io::Result<()> {
        let (path, size) = (self.launcher.lend(file)?, file.metadata()?.len());
        let memory = format!("memory-backend-file,id=pmem,share=on,mem-path={path},size={size}");
        self.args(["-machine", "pcie=on", "-object", &memory]);
        self.args(["-device", &format!("ivshmem-plain,memdev=pmem,addr={PMEM_SLOT}")]);
        Ok(())
    }
}

/// The file by which a Linux in QEMU maps the persistent memory.
pub fn pmem_bar() -> PathBuf {
    Path::new("/sys/bus/pci/devices").join(format!("0000:00:{PMEM_SLOT}/resource2"))
}

/// In that Linux, makes the BAR answer if it is there. No driver does.
pub fn enable_pmem_bar() -> io::Result<()> {
    let bar = pmem_bar();
    if bar.exists() { fs::write(bar.with_file_name("enable"), "1") } else { Ok(()) }
}
