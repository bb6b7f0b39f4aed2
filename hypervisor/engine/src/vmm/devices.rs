// SPDX-License-Identifier: MIT OR Apache-2.0

//! The front end's threads behind our VMM's network devices and disks.
//!
//! The devices limit what can wait in each channel. The engine counts as gone only once the threads
//! have ended, so the last frames are in the capture by then.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use fclab_vmm::{Event, FRAME_BATCH, FRAME_WINDOW};
use fclab_vmm_program::ToVmm;

use super::Wire;
use crate::devices::Devices;
use crate::devices::disk::{DiskCommand, Image};
use crate::devices::link::{self, Link};
use crate::exit_watch::ExitWatch;
use crate::process::Launcher;

/// The threads end when this is dropped.
pub struct Backends {
    nics: Vec<Nic>,
    disks: Vec<Sender<DiskCommand>>,
}

struct Nic {
    frames: Sender<Vec<u8>>,
    taken: Sender<()>,
}

impl Backends {
    pub fn start(
        launcher: &mut Launcher,
        devices: &Devices,
        output: &Arc<Wire>,
    ) -> io::Result<Self> {
        let nics = (devices.links.iter().enumerate())
            .map(|(nic, link)| serve_nic(launcher, nic, link, output))
            .collect::<io::Result<_>>()?;
        let disks = (devices.disks.iter().enumerate())
            .map(|(disk, image)| serve_disk(launcher, disk, image, output))
            .collect::<io::Result<_>>()?;
        Ok(Self { nics, disks })
    }

    /// Waits until the disks have answered all requests so far. Says whether there were new ones.
    pub fn drain_disks(&self) -> bool {
        let (reply, replies) = mpsc::channel();
        self.disks.iter().for_each(|disk| _ = disk.send(DiskCommand::Drain(reply.clone())));
        drop(reply);
        replies.into_iter().filter(|&was_asked| was_asked).count() > 0
    }

    /// Passes on an event of these devices, without waiting.
    pub fn handle(&self, event: Event) -> Option<()> {
        match event {
            Event::Frame { nic, bytes } => self.nics.get(nic)?.frames.send(bytes).ok(),
            Event::FramesTaken { nic } => self.nics.get(nic)?.taken.send(()).ok(),
            Event::DiskRequest { disk, ticket, request } => {
                self.disks.get(disk)?.send(DiskCommand::Request(ticket, request)).ok()
            }
            Event::DiskReset { disk } => self.disks.get(disk)?.send(DiskCommand::Reset).ok(),
            _ => None,
        }
    }
}

fn serve_nic(
    launcher: &mut Launcher,
    nic: usize,
    link: &Arc<Link>,
    output: &Arc<Wire>,
) -> io::Result<Nic> {
    let ((frames, outgoing), (taken, batches)) = (mpsc::channel(), mpsc::channel());
    let engine = Arc::new(ExitWatch::new(launcher)?);
    if let Some(socket) = link.incoming().map(File::try_clone).transpose()? {
        let (output, engine) = (Arc::clone(output), Arc::clone(&engine));
        launcher.read_with(move |_| {
            // Nobody sends before the guest has, since only that tells the peer our address.
            let room = std::iter::repeat_n((), FRAME_WINDOW)
                .chain(batches.into_iter().flat_map(|()| [(); FRAME_BATCH]));
            let _ = room
                .zip(link::frames(&socket, &engine))
                .try_for_each(|((), bytes)| output.to_device(&ToVmm::Frame { nic, bytes }));
        })?;
    }
    let (link, output, mut count) = (Arc::clone(link), Arc::clone(output), 0);
    launcher.read_with(move |events| {
        link.wire.carry(outgoing.into_iter(), &engine, events, || {
            count = (count + 1) % FRAME_BATCH;
            if count == 0 {
                let _ = output.to_device(&ToVmm::FramesSent { nic });
            }
        });
    })?;
    Ok(Nic { frames, taken })
}

fn serve_disk(
    launcher: &mut Launcher,
    disk: usize,
    image: &Arc<Image>,
    output: &Arc<Wire>,
) -> io::Result<Sender<DiskCommand>> {
    let (sender, commands) = mpsc::channel();
    let (image, output) = (Arc::clone(image), Arc::clone(output));
    launcher.read_with(move |_| {
        image.serve(&commands, |ticket, data| {
            let _ = output.to_device(&ToVmm::DiskAnswer { disk, ticket, data });
        });
    })?;
    Ok(sender)
}
