// SPDX-License-Identifier: MIT OR Apache-2.0

//! QEMU's own devices for `--net`, `--disk` and `--pmem`. QEMU gets descriptors, never a user's path.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use fclab_protocol::outer::PMEM_SLOT;
use fclab_vmm::SECTOR;
use serde_json::{Value, json};

use super::QemuCommand;
use crate::devices::disk::Image;
use crate::devices::link::{self, Cable, Feed, Link};
use crate::devices::syntax::mac_text;
use crate::exit_watch::ExitWatch;

impl QemuCommand {
    pub fn add_nic(&mut self, index: usize, link: &Link) -> io::Result<()> {
        let socket = match &link.feed {
            Feed::Wire => link.wire.file.try_clone()?.into(),
            Feed::Switch(cable) => self.tap(link, cable)?,
            Feed::Nothing => self.tap(link, &Cable::new()?)?,
        };
        let number = self.launcher.inherit(socket);
        let mac = mac_text(link.mac);
        self.args(["-netdev", &format!("socket,id=net{index},fd={number}")]);
        // With a link status to read, Linux silently drops what is sent just after `ip link set up`.
        // After a restore that announces nothing, QEMU 7.2 has freed a timer that a reset uses.
        let device =
            format!("virtio-net-device,netdev=net{index},mac={mac},status=off,guest_announce=off");
        self.add_virtio(&device);
        Ok(())
    }

    /// Leads a cable to the link's wire. QEMU's own `filter-dump` cannot hold the guest back.
    fn tap(&mut self, link: &Link, cable: &Cable) -> io::Result<OwnedFd> {
        let (ours, wire) = (cable.host.try_clone()?, Arc::clone(&link.wire));
        let engine = ExitWatch::new(&mut self.launcher)?;
        self.launcher.read_with(move |events| {
            wire.carry(link::frames(&ours, &engine), &engine, events, || {})
        })?;
        Ok(cable.device.try_clone()?.into())
    }

    /// For a disk that `is_blank`, gives the options of `blockdev-reopen` that put its image in.
    pub fn add_disk(
        &mut self,
        index: usize,
        image: &Image,
        is_blank: bool,
    ) -> io::Result<Option<Value>> {
        let path = self.launcher.share_file(&image.file)?;
        let read_only = if image.config.is_read_only { "on" } else { "off" };
        let mut file = format!("file={path},file.locking=off");
        if is_blank {
            let node = format!("file,node-name=image{index},filename={path},locking=off");
            self.args(["-blockdev", &format!("{node},read-only={read_only}")]);
            let size = image.config.sectors * SECTOR;
            file = format!("file.driver=null-co,file.read-zeroes=on,file.size={size}");
        }
        let iops = image.iops.map_or(0, u32::from);
        // By default a full host disk would pause the VM, and merged requests would count as one.
        let drive = format!(
            "if=none,id=disk{index},format=raw,node-name=raw{index},{file},readonly={read_only},\
             werror=report,throttling.iops-total={iops}"
        );
        let serial = &image.config.serial;
        let device =
            format!("virtio-blk-device,drive=disk{index},serial={serial},request-merging=off");
        self.args(["-drive", &drive]);
        self.add_virtio(&device);
        Ok(is_blank.then(|| {
            let (node, file) = (format!("raw{index}"), format!("image{index}"));
            let read_only = image.config.is_read_only;
            json!({ "driver": "raw", "node-name": node, "file": file, "read-only": read_only })
        }))
    }

    /// The one disk of an outer machine, from which its VMM maps the guest's memory.
    pub fn add_snapshot_disk(&mut self, file: &File) -> io::Result<()> {
        let path = self.launcher.share_file(file)?;
        let drive =
            format!("if=none,id=snapshot,format=raw,file={path},file.locking=off,readonly=on");
        self.args(["-drive", &drive, "-device", "virtio-blk-device,drive=snapshot"]);
        Ok(())
    }

    /// Makes `file` BAR 2 of an ivshmem device, on a PCI bus that is there only for this.
    pub fn add_pmem(&mut self, file: &File) -> io::Result<()> {
        let (path, size) = (self.launcher.share_file(file)?, file.metadata()?.len());
        let memory = format!("memory-backend-file,id=pmem,share=on,mem-path={path},size={size}");
        self.args(["-machine", "pcie=on", "-object", &memory]);
        // Only a master lets the machine be saved.
        self.args(["-device", &format!("ivshmem-plain,master=on,memdev=pmem,addr={PMEM_SLOT}")]);
        Ok(())
    }
}
