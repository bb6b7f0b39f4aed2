// SPDX-License-Identifier: MIT OR Apache-2.0

//! The machine to start, and the kernel arguments that suit every engine's serial port and reset.

use std::io;
use std::sync::Arc;

use fclab_share::{Connection, Export, SavedFiles};
use fclab_vmm::{KernelImage, MachineConfig};

use crate::devices::Devices;
use crate::event::{Event, EventSink};
use crate::snapshot::{MachineImage, SnapshotFile};

/// Warnings and worse. Each character on the serial port costs two exits. It must come before
/// `earlyprintk`, which at once prints all that the level of the moment lets through.
pub const QUIET_ARGUMENT: &str = "loglevel=5";

/// What every kernel here starts with. After a panic it resets at once, which ends the VM.
pub const CONSOLE_ARGUMENTS: &str =
    "8250.nr_uarts=1 console=ttyS0,115200 earlyprintk=serial,ttyS0,115200 panic=-1";

/// The same for arm64. Its device tree names the serial port.
pub const ARM64_CONSOLE_ARGUMENTS: &str = "console=ttyAMA0 earlycon panic=-1";

/// The machine that a guest gets.
#[allow(missing_docs, reason = "the names say it")]
pub struct VmSpec {
    pub machine: MachineConfig,
    /// Whether there must be room for a [checkpoint](crate::Vmm::checkpoint).
    pub takes_checkpoints: bool,
    pub export: Export,
    pub devices: Devices,
}

/// What a guest boots.
#[allow(missing_docs, reason = "the names say it")]
pub struct Linux {
    pub kernel: KernelImage,
    pub initramfs: Vec<u8>,
    pub cmdline: String,
}

/// Where a machine starts.
#[derive(Clone, Copy)]
pub enum Start<'a> {
    /// At its kernel's first instruction.
    Boot {
        /// That kernel.
        linux: &'a Linux,
        /// Whether it is for the [`BootSaver`](crate::BootSaver). Its disks are then blank at first.
        will_save: bool,
    },
    /// Where the [`BootSaver`](crate::BootSaver) of an engine with the same identity has left it.
    Warm(&'a SnapshotFile, &'a MachineImage),
    /// Where [`Vmm::save`](crate::Vmm::save) has left it.
    Saved(&'a SnapshotFile, &'a MachineImage, &'a SavedFiles),
}

impl Start<'_> {
    pub(crate) fn will_save(self) -> bool {
        matches!(self, Self::Boot { will_save: true, .. })
    }
}

impl VmSpec {
    /// Starts the file server, whose answers go to `write`.
    pub(crate) fn serve_files(
        &self,
        events: &EventSink,
        mut write: impl FnMut(Vec<u8>) -> io::Result<()> + Send + 'static,
    ) -> io::Result<Connection> {
        let events = Arc::clone(events);
        Connection::new(self.export.clone(), move |frame| match frame {
            // If the engine is gone, another thread reports it.
            Ok(frame) => _ = write(frame),
            Err(error) => _ = events(Event::ProtocolError(error.to_string())),
        })
    }
}
