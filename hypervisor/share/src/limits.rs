// SPDX-License-Identifier: MIT OR Apache-2.0
//! Bounds on what a guest can make the host spend.

/// The largest message in either direction, in bytes.
pub const MAX_MESSAGE: usize = 512 * 1024;

/// The most fids on one connection, and the most paths that they keep known. A caching client
/// holds a fid for each of its dentries, so this is large, and a fid costs no descriptor.
pub const MAX_FIDS: usize = 1 << 20;

/// The most names in a path.
pub const MAX_DEPTH: usize = 256;

/// The smallest message size that can be negotiated, which is also Linux's.
pub(crate) const MIN_MESSAGE: usize = 4096;

/// The longest name, in bytes.
pub(crate) const MAX_NAME: usize = 255;

/// The most names in one walk, fixed by the protocol.
pub(crate) const MAX_WALK: usize = 16;

/// The most files held open for one export, if the process's own limit allows as many.
pub(crate) const MAX_OPEN: usize = 16_384;

/// The most directory entries read in one search for hard links.
pub(crate) const MAX_SEARCH: usize = 1 << 20;
