// SPDX-License-Identifier: MIT OR Apache-2.0
//! Open host files, and the budgets that they are counted against.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::{OFlags, Stat};
use rustix::io::{Errno, Result};
use rustix::process::{Resource, getrlimit};

use crate::host::HostFile;
use crate::limits::MAX_OPEN;

/// How much more of something may be held.
pub(crate) struct Budget(Arc<AtomicU64>);

impl Budget {
    pub fn new(amount: u64) -> Self {
        Self(Arc::new(amount.into()))
    }

    /// Leaves half of the process's descriptors to the rest of the program.
    pub fn of_descriptors() -> Self {
        Self::new(getrlimit(Resource::Nofile).current.map_or(MAX_OPEN, |n| MAX_OPEN.min(n / 2)))
    }

    pub fn take(&self, amount: u64) -> Result<Permit> {
        self.0
            .fetch_update(Relaxed, Relaxed, |n| n.checked_sub(amount))
            .map_err(|_| Errno::NFILE)?;
        Ok(Permit(Arc::clone(&self.0), amount))
    }
}

/// A part of a budget, given back on drop.
pub(crate) struct Permit(Arc<AtomicU64>, u64);

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_add(self.1, Relaxed);
    }
}

/// An open regular file.
pub(crate) struct OpenFile {
    pub fd: OwnedFd,
    /// `RDONLY`, `WRONLY` or `RDWR`.
    pub access: OFlags,
    /// Where it was when it was opened.
    pub path: PathBuf,
    /// The status that a substitute file claims.
    pub claimed: Option<Stat>,
    /// To be read instead.
    pub copy: Option<FileCopy>,
    pub _permit: Permit,
}

/// A file's contents at one moment.
pub(crate) struct FileCopy {
    pub fd: OwnedFd,
    /// The file's status then.
    pub of: Stat,
    /// For its descriptor and its bytes.
    pub _permits: [Permit; 2],
}

impl OpenFile {
    pub fn writes(&self) -> bool {
        self.access != OFlags::RDONLY
    }

    pub fn stat(&self) -> Result<Stat> {
        self.claimed.map_or_else(|| rustix::fs::fstat(&self.fd), Ok)
    }

    pub fn file(&self) -> Result<HostFile> {
        Ok(HostFile { stat: self.stat()?, ..HostFile::duplicate(&self.fd)? })
    }
}
