// SPDX-License-Identifier: MIT OR Apache-2.0
//! Tells whether a file has changed.

use std::time::{Duration, SystemTime};

use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};

use crate::host::{CLOCK_SLACK, Identity, ctime};

/// The step of the coarsest file times, which are FAT's.
const COARSE_STEP: Duration = Duration::from_secs(2);

/// The default is no file's.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    identity: Identity,
    mode: u32,
    size: i64,
    mtime: (i64, u64),
    ctime: Duration,
    /// Whether the file had changed so recently that a second change might get the same times.
    is_racy: bool,
}

impl Stamp {
    pub fn of(stat: &Stat) -> Self {
        let (now, stamp) = (SystemTime::UNIX_EPOCH.elapsed(), Self::of_status(stat));
        let step = if stamp.ctime.subsec_nanos() == 0 { COARSE_STEP } else { CLOCK_SLACK };
        Self { is_racy: now.unwrap_or_default().abs_diff(stamp.ctime) < step, ..stamp }
    }

    /// For a file whose contents the guest does not cache.
    pub fn of_status(stat: &Stat) -> Self {
        let (identity, mode, size) = (Identity::of(stat), stat.st_mode, stat.st_size);
        let mtime = (stat.st_mtime, stat.st_mtime_nsec);
        Self { identity, mode, size, mtime, ctime: ctime(stat), is_racy: false }
    }

    /// A racy stamp fits nothing.
    pub fn fits(&self, stat: &Stat) -> bool {
        *self == Self::of_status(stat)
    }

    /// Whether it is still the same directory, though perhaps with other entries.
    pub fn fits_directory(&self, stat: &Stat) -> bool {
        FileType::from_raw_mode(self.mode).is_dir()
            && (self.identity, self.mode) == (Identity::of(stat), stat.st_mode)
    }
}
