// SPDX-License-Identifier: MIT OR Apache-2.0

//! Guests in files: those that the cache keeps for warm starts, and those that the user saves.

mod manifest;
mod restore;
mod warm;

pub use self::manifest::{Conversation, Manifest, Media, Surroundings};
pub use self::restore::Restore;
pub use self::warm::{BootLogs, WarmCache, WarmSlot};
