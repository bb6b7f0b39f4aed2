// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tests of the checks and the compiler that need no guest. The compiled code runs in this process.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]
#![allow(clippy::cast_possible_truncation, reason = "the tests' numbers are small, or random")]

mod agreement;
mod cases;
mod drivers;
mod gcc;
mod generated;
mod input;
mod native;
mod random;
mod stored;

use std::fs;
use std::path::{Path, PathBuf};

use fclab_verify::{Error, Offer, Verified};

fn write(folder: &Path, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    fs::write(folder.join(name), contents).unwrap();
    folder.join(name)
}

/// Checks the first function of a file.
fn verify(path: &Path) -> Result<Verified, Error> {
    Offer::read(path)?[0].verify()
}

fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../guest-user/examples/verified").join(name)
}
