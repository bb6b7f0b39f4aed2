// SPDX-License-Identifier: MIT OR Apache-2.0

//! Reads the user's files, within limits.

use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::Error;

pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>, Error> {
    let attempt = || {
        // A FIFO that nobody writes to must not hang the command.
        let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        if !file.metadata()?.is_file() {
            return Err(std::io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::new();
        file.take(limit as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    match attempt() {
        Ok(bytes) if bytes.len() <= limit => Ok(bytes),
        Ok(_) => Err(format!("it is larger than the limit of {} KiB", limit >> 10)),
        Err(cause) => Err(cause.to_string()),
    }
    .map_err(Error::input(path))
}
