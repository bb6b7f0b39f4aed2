// SPDX-License-Identifier: MIT OR Apache-2.0

//! The image behind a disk, and the server that our VMM's requests go to.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::num::NonZeroU32;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use fclab_vmm::{DiskConfig, DiskRequest, SECTOR};
use parking_lot::Mutex;

use super::undo::UndoLog;
use super::{DeviceError, file};
use crate::Disk;

const FIX: &str = "give --disk a raw image, as FILE[,ro][,iops=N]";

pub struct Image {
    pub config: DiskConfig,
    pub iops: Option<NonZeroU32>,
    /// Open for reading only if the disk is read-only.
    pub file: File,
    /// While it is set, the server gives zeros and takes no writes.
    pub is_blank: AtomicBool,
    /// Since the checkpoint, if there is one.
    pub undo: Mutex<Option<UndoLog>>,
}

/// What the server hears from the device.
pub enum DiskCommand {
    Request(u64, DiskRequest),
    Reset,
    /// Answer all at once, and say whether there was any request since the last time.
    Drain(Sender<bool>),
}

impl Image {
    /// `number` counts from 1.
    pub fn open(number: u8, disk: &Disk) -> Result<Self, DeviceError> {
        let (file, size) = file::claim(&disk.path, !disk.read_only, false, FIX)?;
        if size == 0 || !size.is_multiple_of(SECTOR) {
            return Err(DeviceError::DiskSize { path: disk.path.clone(), size });
        }
        let serial = format!("fclab-disk-{number}");
        let config = DiskConfig { sectors: size / SECTOR, is_read_only: disk.read_only, serial };
        Ok(Self { config, iops: disk.iops, file, is_blank: false.into(), undo: None.into() })
    }

    /// Serves requests in order until `commands` closes. `answer` gets `None` for one that failed.
    pub fn serve(
        &self,
        commands: &Receiver<DiskCommand>,
        mut answer: impl FnMut(u64, Option<Vec<u8>>),
    ) {
        let interval = self.iops.map_or(Duration::ZERO, |iops| Duration::from_secs(1) / iops.get());
        let mut held = VecDeque::<(Instant, u64, DiskRequest)>::new();
        let mut was_asked = false;
        loop {
            let command = match held.front() {
                Some((due, ..)) => commands.recv_timeout(*due - Instant::now()),
                None => commands.recv().map_err(Into::into),
            };
            let mut drainer = None;
            let count = match command {
                Ok(DiskCommand::Drain(reply)) => {
                    drainer = Some(reply);
                    held.len()
                }
                Ok(DiskCommand::Request(ticket, request)) => {
                    was_asked = true;
                    let start = held.back().map_or_else(Instant::now, |(due, ..)| *due);
                    held.push_back((start + interval, ticket, request));
                    0
                }
                // As in QEMU, the next driver does not wait for the last one's throttled requests.
                Ok(DiskCommand::Reset) => held.len(),
                Err(RecvTimeoutError::Timeout) => 1,
                Err(RecvTimeoutError::Disconnected) => return,
            };
            for (_, ticket, request) in held.drain(..count) {
                answer(ticket, self.execute(&request).ok());
            }
            drainer.map(|reply| reply.send(std::mem::take(&mut was_asked)));
        }
    }

    fn execute(&self, request: &DiskRequest) -> io::Result<Vec<u8>> {
        let mut data = Vec::new();
        let is_blank = self.is_blank.load(Ordering::Acquire);
        match *request {
            DiskRequest::Read { length, .. } if is_blank => data.resize(length, 0),
            DiskRequest::Write { .. } if is_blank => return Err(io::ErrorKind::Unsupported.into()),
            DiskRequest::Read { offset, length } => {
                data.resize(length, 0);
                self.file.read_exact_at(&mut data, offset)?;
            }
            DiskRequest::Write { offset, ref bytes, flush } => {
                if let Some(log) = &mut *self.undo.lock() {
                    log.note(&self.file, offset..offset.saturating_add(bytes.len() as u64))?;
                }
                self.file.write_all_at(bytes, offset)?;
                if flush {
                    self.file.sync_data()?;
                }
            }
            DiskRequest::Flush => self.file.sync_data()?,
        }
        Ok(data)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_reset_ends_the_throttles_wait_and_the_host_refuses_writes() {
        let path = std::env::temp_dir().join(format!("fclab-disk-{}", std::process::id()));
        std::fs::write(&path, [7; 512]).unwrap();
        let disk = Disk { read_only: true, iops: Some(NonZeroU32::MIN), ..Disk::new(&path) };
        let image = Image::open(1, &disk).unwrap();
        std::fs::remove_file(path).unwrap();

        let read = || DiskRequest::Read { offset: 510, length: 2 };
        let write = DiskRequest::Write { offset: 510, bytes: vec![0; 2], flush: false };
        let (sender, commands) = mpsc::channel();
        [
            DiskCommand::Request(0, write),
            DiskCommand::Request(1, read()),
            DiskCommand::Reset,
            DiskCommand::Request(2, read()),
        ]
        .into_iter()
        .for_each(move |command| sender.send(command).unwrap());
        let mut answers = Vec::new();
        image.serve(&commands, |ticket, data| answers.push((ticket, data)));
        assert_eq!(answers, [(0, None), (1, Some(vec![7; 2]))]);
    }
}
