// SPDX-License-Identifier: MIT OR Apache-2.0

//! The host's files in the guest: the overlay, and the folders of `--rwdir`.

mod changes;
mod hostile;
mod like_local;
mod private;
mod writes;

use std::path::Path;
use std::process::Command;

use crate::support::*;

/// For a test that sets `HOME`.
fn cache() -> &'static Path {
    KERNEL.ancestors().nth(3).unwrap()
}

/// Runs `script` on the host, and gives its stdout.
#[track_caller]
fn on_host(folder: impl AsRef<Path>, script: &str) -> String {
    Command::new("sh").args(["-ec", script]).current_dir(folder).finish().expect(0)
}
