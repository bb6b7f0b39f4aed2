// SPDX-License-Identifier: MIT OR Apache-2.0
//! Bounds on what a guest can make the host spend.

/// The most names in a path.
pub const MAX_DEPTH: usize = 256;

/// The longest name, in bytes.
pub(crate) const MAX_NAME: usize = 255;

/// The most bytes of requests that may wait. The agent sends one at a time.
pub(crate) const MAX_BACKLOG: usize = 16 << 20;

/// The most files held open, if the process's own limit allows as many.
pub(crate) const MAX_OPEN: u64 = 16_384;

/// The most directory entries read in one listing, or in one search for hard links.
pub(crate) const MAX_SEARCH: usize = 1 << 20;

/// The most memory, in bytes, for remembering what the guest has cached.
pub(crate) const MAX_REMEMBERED: usize = 256 << 20;

/// The most directories watched with inotify. The user's other programs need watches too.
pub(crate) const MAX_WATCHES: usize = 8192;

/// The largest snapshot of a file, and the most bytes in all of them.
pub(crate) const MAX_SNAPSHOT: u64 = 256 << 20;
pub(crate) const MAX_SNAPSHOTS: u64 = 1 << 30;
