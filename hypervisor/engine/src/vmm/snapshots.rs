// SPDX-License-Identifier: MIT OR Apache-2.0

//! Saves and resets the VMM's machine, together with all that serves it.
//!
//! Each of these waits for the VMM, so the engine's events must be read meanwhile. Nobody else may
//! send it a request. Each calls `cut` when every event from before its moment is delivered, and none
//! from after.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use fclab_share::SavedFiles;
use fclab_vmm::{Chunk, DebugReply, DebugRequest, SECTOR};

use super::{Services, Vmm};
use crate::devices::undo::{Mirror, UndoLog};
use crate::snapshot::{MachineImage, Writer};
use crate::{BootSaver, DebugPort};

/// So that a part of RAM that is all zero need not cross the stream.
const PIECE: usize = 64 << 10;

/// The front end's half. The VMM has the machine's, and each disk its own log.
pub struct Checkpoint {
    files: SavedFiles,
    pmem: Option<Mirror>,
}

impl Vmm {
    fn ask(&self, request: DebugRequest) -> io::Result<DebugReply> {
        self.request(request).map_err(io::Error::other)
    }

    fn services(&self) -> io::Result<Arc<Services>> {
        self.services.upgrade().ok_or_else(|| io::Error::other("the VMM has ended"))
    }

    /// Does `work` while the machine is paused, and its disks have answered every request.
    pub(crate) fn while_settled<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let services = self.services()?;
        self.ask(DebugRequest::Pause)?;
        let settle = || {
            // An answer makes room for the next request in the guest's queue.
            while !services.disks.is_empty() {
                self.ask(DebugRequest::FlushEvents)?;
                if !services.backends.drain_disks() {
                    break;
                }
            }
            Ok(())
        };
        let result = settle().and_then(|()| work());
        services.files.go_on();
        self.ask(DebugRequest::Resume).and(result)
    }

    /// Writes the guest's memory. `cut` may then add what must be of the same moment, such as disks.
    pub fn save<T>(
        &self,
        writer: &mut Writer<'_>,
        cut: impl FnOnce(&mut Writer<'_>) -> io::Result<T>,
    ) -> io::Result<(MachineImage, SavedFiles, T)> {
        self.while_settled(|| {
            let files = self.services()?.files.save().map_err(io::Error::other)?;
            let image = self.save_machine(writer)?;
            Ok((image, files, cut(writer)?))
        })
    }

    fn save_machine(&self, writer: &mut Writer<'_>) -> io::Result<MachineImage> {
        let _closed = self.wire.devices.lock();
        let DebugReply::Save { state, used } = self.ask(DebugRequest::Save)? else {
            return Err(out_of_turn());
        };
        let length = used.last().map_or(0, |range| range.end);
        let memory = writer.add(length, &used, |address, buffer| self.read(address, buffer))?;
        Ok(MachineImage { memory, state })
    }

    fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        let ranges = (address..).step_by(PIECE).zip(buffer.chunks(PIECE).map(<[u8]>::len));
        let DebugReply::Read(chunks) = self.ask(DebugRequest::Read(ranges.collect()))? else {
            return Err(out_of_turn());
        };
        let mut chunks = chunks.into_iter();
        for place in buffer.chunks_mut(PIECE) {
            match chunks.next() {
                Some(Chunk::Bytes(it)) if it.len() == place.len() => place.copy_from_slice(&it),
                Some(Chunk::Zeros) => place.fill(0),
                _ => return Err(out_of_turn()),
            }
        }
        Ok(())
    }

    /// Keeps this moment for [`Self::reset`], in place of an earlier one.
    pub fn checkpoint(&self, cut: impl FnOnce()) -> io::Result<()> {
        let services = self.services()?;
        self.while_settled(|| {
            let files = services.files.save().map_err(io::Error::other)?;
            let pmem = services.pmem.as_ref().map(Mirror::of).transpose()?;
            let logs = services.disks.iter().map(|disk| UndoLog::new(disk.config.sectors * SECTOR));
            let logs = logs.collect::<io::Result<Vec<_>>>()?;
            self.ask(DebugRequest::Checkpoint)?;
            services.disks.iter().zip(logs).for_each(|(disk, log)| *disk.undo.lock() = Some(log));
            *self.checkpoint.lock() = Some(Checkpoint { files, pmem });
            cut();
            Ok(())
        })
    }

    /// Takes the machine, its disks and its persistent memory back to the checkpoint. Gives the
    /// number of pages of RAM that had changed. After an error, the machine stays paused for good.
    pub fn reset(&self, cut: impl FnOnce()) -> io::Result<u64> {
        let (services, checkpoint) = (self.services()?, self.checkpoint.lock());
        let checkpoint =
            checkpoint.as_ref().ok_or_else(|| io::Error::other("it has no checkpoint"))?;
        let rewind = || {
            services.files.restore(checkpoint.files.clone()).map_err(io::Error::other)?;
            for disk in &services.disks {
                disk.undo.lock().iter_mut().try_for_each(|log| log.undo(&disk.file))?;
            }
            let mut pmem = checkpoint.pmem.iter().zip(&services.pmem);
            pmem.try_for_each(|(mirror, file)| mirror.put_back(file))?;
            match self.ask(DebugRequest::Reset)? {
                DebugReply::Reset(pages) => Ok(pages),
                _ => Err(out_of_turn()),
            }
        };
        self.while_settled(|| {
            // Half of a reset must not run, least of all on the user's disks.
            rewind().inspect(|_| cut()).inspect_err(|_| _ = self.ask(DebugRequest::Pause))
        })
    }
}

impl BootSaver for Vmm {
    fn save(&self, writer: &mut Writer<'_>) -> io::Result<MachineImage> {
        self.while_settled(|| self.save_machine(writer))
    }

    fn reveal_disks(&self) -> io::Result<()> {
        let disks = &self.services()?.disks;
        disks.iter().for_each(|disk| disk.is_blank.store(false, Ordering::Release));
        Ok(())
    }
}

fn out_of_turn() -> io::Error {
    io::Error::other("the VMM answered out of turn")
}
