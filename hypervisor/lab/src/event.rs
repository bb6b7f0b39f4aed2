// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a VM's supervisor hears.

use std::path::PathBuf;
use std::sync::mpsc::Sender;

use serde::{Deserialize, Serialize};

use crate::kernel::LoadedModule;
use crate::outcome::Failure;

/// Gets the result of a request, or the reason why it failed.
pub type Reply<T> = Sender<Result<T, String>>;

pub enum Event {
    Engine(fclab_engine::Event),
    /// A vCPU does not come back from a fastcall.
    Stuck(Failure),
    /// This signal is on its way to the command, to end it.
    Signalled(u8),
    /// The VM is to end, for this reason.
    Stop(Failure),
    Snapshot(PathBuf, Reply<SnapshotSummary>),
    /// The user's modules are these now.
    Modules(Vec<LoadedModule>, Reply<()>),
    Checkpoint(Reply<()>),
    Reset(Reply<u64>),
    /// The moment of a save or a reset, among the engine's events.
    Cut,
    /// The work for which the supervisor waits is over.
    Done,
}

/// A snapshot that was written.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SnapshotSummary {
    /// The file's length.
    pub size_bytes: u64,
    /// Its space on disk, without its holes.
    pub stored_bytes: u64,
}
