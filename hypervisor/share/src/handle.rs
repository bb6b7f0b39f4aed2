// SPDX-License-Identifier: MIT OR Apache-2.0
//! Open host files, and the budget that they are counted against.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use rustix::process::{Resource, getrlimit};

use crate::limits::MAX_OPEN;

/// How many more files may be held open.
pub(crate) struct Budget(AtomicUsize);

impl Budget {
    /// Leaves half of the process's descriptors to the rest of the program.
    pub fn from_rlimit() -> Arc<Self> {
        let limit = getrlimit(Resource::Nofile).current.and_then(|n| usize::try_from(n).ok());
        Arc::new(Self(AtomicUsize::new(limit.map_or(MAX_OPEN, |n| MAX_OPEN.min(n / 2)))))
    }

    pub fn take(self: &Arc<Self>) -> Result<Slot> {
        self.0.fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1)).map_err(|_| Errno::NFILE)?;
        Ok(Slot(Arc::clone(self)))
    }
}

/// The right to hold one file open, given back on drop.
pub(crate) struct Slot(Arc<Budget>);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.0.fetch_add(1, Relaxed);
    }
}

/// An open regular file or directory. Fids that open one path in one way share a handle.
pub(crate) struct Handle {
    pub fd: OwnedFd,
    /// `RDONLY`, `WRONLY` or `RDWR`.
    pub access: OFlags,
    /// Whether the file was in a writable folder when it was opened.
    pub in_writable_folder: bool,
    pub _slot: Slot,
}

impl Handle {
    pub fn writes(&self) -> bool {
        self.access != OFlags::RDONLY
    }
}
