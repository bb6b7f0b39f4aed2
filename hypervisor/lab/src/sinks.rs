// SPDX-License-Identifier: MIT OR Apache-2.0

//! Bounded places for a command's output.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

const OUTPUT_MAX: usize = 16 << 20;
const PIECE_MAX: usize = 1 << 20;

/// Keeps the last bytes in memory. A detached command may write for ever.
#[derive(Clone, Default)]
pub struct Tail(Arc<Mutex<Buffer>>);

#[derive(Default)]
struct Buffer {
    bytes: VecDeque<u8>,
    dropped: u64,
}

/// A part of a command's output.
#[derive(Serialize, Deserialize)]
pub struct Piece {
    /// How many bytes the command wrote before these.
    pub start: u64,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    /// How many it has written in all.
    pub total: u64,
}

impl Tail {
    /// The first bytes that are still kept, from `position` on.
    pub fn piece(&self, position: u64) -> Piece {
        let Buffer { bytes, dropped } = &*self.0.lock();
        let skipped = usize::try_from(position.saturating_sub(*dropped)).unwrap_or(usize::MAX);
        let skipped = skipped.min(bytes.len());
        Piece {
            start: dropped + skipped as u64,
            bytes: bytes.range(skipped..).take(PIECE_MAX).copied().collect(),
            total: dropped + bytes.len() as u64,
        }
    }

    /// How many bytes it was given.
    pub fn total(&self) -> u64 {
        let Buffer { bytes, dropped } = &*self.0.lock();
        dropped + bytes.len() as u64
    }

    /// Writes all that is kept, after a line that says how much is not.
    pub fn save(&self, mut file: impl Write) -> io::Result<()> {
        let Buffer { bytes, dropped } = &mut *self.0.lock();
        if *dropped > 0 {
            writeln!(file, "fclab: {}", gap_message(*dropped))?;
        }
        file.write_all(bytes.make_contiguous())
    }
}

/// Says that a [`Tail`] has dropped so many bytes.
pub fn gap_message(bytes: u64) -> String {
    format!(
        "{bytes} bytes of output are missing here, since only the last {} MiB are kept; to keep \
         all, have the command write to a file in a --rwdir",
        OUTPUT_MAX >> 20
    )
}

impl Write for Tail {
    fn write(&mut self, new: &[u8]) -> io::Result<usize> {
        let Buffer { bytes, dropped } = &mut *self.0.lock();
        let new = &new[..new.len().min(OUTPUT_MAX)];
        let excess = (bytes.len() + new.len()).saturating_sub(OUTPUT_MAX);
        bytes.drain(..excess);
        *dropped += excess as u64;
        bytes.write(new)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Keeps all in memory, and fails beyond the limit.
#[derive(Clone, Default)]
pub struct Capture(Arc<Mutex<Vec<u8>>>);

impl Capture {
    pub fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.0.lock())
    }

    /// Takes the first line, without its end, if it is complete.
    pub fn take_line(&self) -> Option<Vec<u8>> {
        let mut kept = self.0.lock();
        let length = kept.iter().position(|&byte| byte == b'\n')?;
        Some(kept.drain(..=length).take(length).collect())
    }
}

impl Write for Capture {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut kept = self.0.lock();
        if kept.len() + bytes.len() > OUTPUT_MAX {
            return Err(io::Error::other(format!("it exceeds {} MiB", OUTPUT_MAX >> 20)));
        }
        kept.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
