// SPDX-License-Identifier: MIT OR Apache-2.0

//! The guest's init. As any other process, it replaces modules for `fclab reload`.

use std::process::{self, ExitCode};

fn main() -> ExitCode {
    if process::id() == 1 { fclab_agent::main() } else { fclab_agent::reload() }
}
