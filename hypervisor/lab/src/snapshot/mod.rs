// SPDX-License-Identifier: MIT OR Apache-2.0

//! Guests in files: those that the cache keeps for warm starts, and those that the user saves.

mod manifest;
mod restore;
mod warm;

use serde::{Deserialize, Serialize};

pub use self::manifest::{Conversation, Manifest, Media, Surroundings};
pub use self::restore::{Restore, RestoreError};
pub use self::warm::{BootLogs, WarmCache, WarmSlot};

/// A snapshot that was written.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SnapshotSummary {
    /// The file's length.
    pub size_bytes: u64,
    /// Its space on disk, without its holes.
    pub stored_bytes: u64,
}
