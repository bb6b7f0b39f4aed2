// SPDX-License-Identifier: MIT OR Apache-2.0
//! File names that are safe to hand to the host's `*at` calls.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rustix::io::{Errno, Result};

use crate::limits::MAX_NAME;

/// One entry of a directory: any bytes, but nothing that leads out of that directory.
#[derive(Clone, Copy)]
pub(crate) struct Name<'a>(&'a OsStr);

impl<'a> Name<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        if matches!(bytes, b"" | b"." | b"..") || bytes.contains(&b'/') || bytes.contains(&0) {
            Err(Errno::INVAL)
        } else if bytes.len() > MAX_NAME {
            Err(Errno::NAMETOOLONG)
        } else {
            Ok(Self(OsStr::from_bytes(bytes)))
        }
    }

    pub fn get(self) -> &'a OsStr {
        self.0
    }
}
