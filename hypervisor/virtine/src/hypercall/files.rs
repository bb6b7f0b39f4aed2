// SPDX-License-Identifier: MIT OR Apache-2.0

//! A virtine's file system, which has random bytes and nothing else.
//!
//! Libraries look for optional files, such as OpenSSL's configuration, and do without them. So a
//! file is missing rather than forbidden. A call that wants to write one still ends.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Request;
use crate::abi::failure;
use crate::machine::Memory;
use crate::{Error, Result};

/// The descriptor of the random devices. No host has so many, so no grant can be for it.
pub const RANDOM: i32 = i32::MAX - 1;
const MAX_PATH: u64 = 4096;

/// `None` if the request is not a look at a file.
pub fn answer(request: &Request<'_>) -> Result<Option<i64>> {
    let open = |place: usize| {
        if request.int(place + 1) & (libc::O_ACCMODE | libc::O_CREAT) != libc::O_RDONLY {
            return Ok(None);
        }
        let path = path(&request.vm.memory, request.args[place])?;
        let is_random = ["/dev/urandom", "/dev/random"].map(Path::new).contains(&&*path);
        Ok(Some(if is_random { RANDOM.into() } else { failure(libc::ENOENT) }))
    };
    Ok(Some(match request.number() {
        libc::SYS_open => return open(0),
        libc::SYS_openat => return open(1),
        libc::SYS_close if request.int(0) == RANDOM => 0,
        // stdio asks, to choose a buffer, and Rust does without `statx`.
        libc::SYS_fstat | libc::SYS_statx => failure(libc::ENOSYS),
        libc::SYS_newfstatat if request.args[1] == 0 => failure(libc::EFAULT),
        libc::SYS_newfstatat if request.bytes(request.args[1], 1)? == [0] => failure(libc::ENOSYS),
        libc::SYS_stat
        | libc::SYS_lstat
        | libc::SYS_newfstatat
        | libc::SYS_access
        | libc::SYS_faccessat
        | libc::SYS_faccessat2
        | libc::SYS_readlink
        | libc::SYS_readlinkat
        | libc::SYS_getcwd => failure(libc::ENOENT),
        // `dprintf`, `perror`, `isatty` and `fdopen` ask. To them every descriptor is a pipe.
        libc::SYS_lseek => failure(libc::ESPIPE),
        libc::SYS_dup => failure(libc::EMFILE),
        libc::SYS_ioctl if u64::try_from(request.int(1)) == Ok(libc::TCGETS) => {
            failure(libc::ENOTTY)
        }
        libc::SYS_fcntl if request.int(1) == libc::F_GETFL => libc::O_RDWR.into(),
        _ => return Ok(None),
    }))
}

pub fn path(memory: &Memory, address: u64) -> Result<PathBuf> {
    for length in 0..MAX_PATH {
        if let [path @ .., 0] = memory.bytes(address, length + 1)? {
            return Ok(OsStr::from_bytes(path).into());
        }
    }
    Err(Error::BadBuffer { address, length: MAX_PATH })
}
