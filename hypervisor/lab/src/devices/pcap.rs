// SPDX-License-Identifier: MIT OR Apache-2.0

//! Capture files, in the classic pcap format with microseconds.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::{DeviceError, file};
use crate::plan::now;

const MAGIC: u32 = 0xa1b2_c3d4;
/// With those of pcap with nanoseconds, and of pcapng.
const ALL_MAGIC: [u32; 3] = [MAGIC, 0xa1b2_3c4d, 0x0a0d_0d0a];
/// 2.4, as two 16-bit numbers.
const VERSION: u32 = 2 | 4 << 16;
const SNAP_LENGTH: u32 = 256 << 10;
const LINK_TYPE_ETHERNET: u32 = 1;
const FIX: &str = "give --net a file to write, a pipe that has a reader, or socket=PATH";

/// Starts a capture. A file is overwritten only if it is one, since `--net ./my-test` is an easy slip.
pub fn create(path: &Path) -> Result<File, DeviceError> {
    let failed = DeviceError::open(path, FIX);
    let mut file = if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        file::open(path, File::options().write(true)).map_err(failed)?
    } else {
        let (file, size) = file::claim(path, true, true, FIX)?;
        let mut start = [0; 4];
        file.read_at(&mut start, 0).map_err(failed)?;
        if size > 0 && !ALL_MAGIC.contains(&u32::from_le_bytes(start)) {
            return Err(DeviceError::NotACapture(path.into()));
        }
        file.set_len(0).map(|()| file).map_err(failed)?
    };
    let header = [MAGIC, VERSION, 0, 0, SNAP_LENGTH, LINK_TYPE_ETHERNET];
    file.write_all(header.map(u32::to_le_bytes).as_flattened()).map_err(failed)?;
    Ok(file)
}

/// `frame` with its header, stamped with the host's time.
#[allow(clippy::cast_possible_truncation, reason = "frames are short, and seconds last until 2106")]
pub fn record(frame: &[u8]) -> Vec<u8> {
    let (time, length) = (now(), frame.len() as u32);
    let header = [time.as_secs() as u32, time.subsec_micros(), length, length];
    [header.map(u32::to_le_bytes).as_flattened(), frame].concat()
}
