// SPDX-License-Identifier: MIT OR Apache-2.0
//! Tells whether a file has changed.

use std::time::{Duration, SystemTime};

use rustix::fs::{FileType, Stat};

use crate::host::{CLOCK_SLACK, Identity, ctime};

/// The step of the coarsest file times, which are FAT's.
const COARSE_STEP: Duration = Duration::from_secs(2);

/// The default is no file's.
#[derive(Clone, Copy, Default)]
pub(super) struct Stamp {
    identity: Identity,
    mode: u32,
    size: i64,
    mtime: (i64, u64),
    ctime: Duration,
    /// Whether the file had changed so recently that a second change might get the same times.
    is_in_doubt: bool,
}

impl Stamp {
    pub fn of(stat: &Stat) -> Self {
        let (now, ctime) = (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), ctime(stat));
        let step = if ctime.subsec_nanos() == 0 { COARSE_STEP } else { CLOCK_SLACK };
        Self {
            identity: Identity::of(stat),
            mode: stat.st_mode,
            size: stat.st_size,
            mtime: (stat.st_mtime, stat.st_mtime_nsec),
            ctime,
            is_in_doubt: now.abs_diff(ctime) < step,
        }
    }

    /// For a file whose contents the guest does not cache.
    pub fn of_status(stat: &Stat) -> Self {
        Self { is_in_doubt: false, ..Self::of(stat) }
    }

    pub fn fits(&self, stat: &Stat) -> bool {
        !self.is_in_doubt
            && (self.identity, self.mode, self.size)
                == (Identity::of(stat), stat.st_mode, stat.st_size)
            && (self.mtime, self.ctime) == ((stat.st_mtime, stat.st_mtime_nsec), ctime(stat))
    }

    /// Whether it is still the same directory, though perhaps with other entries.
    pub fn fits_directory(&self, stat: &Stat) -> bool {
        FileType::from_raw_mode(self.mode).is_dir()
            && (self.identity, self.mode) == (Identity::of(stat), stat.st_mode)
    }
}
