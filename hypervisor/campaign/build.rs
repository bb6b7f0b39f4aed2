// SPDX-License-Identifier: MIT OR Apache-2.0

//! Builds the program that runs in a sandbox.

use fclab_embed::{Linking, Result, program};

fn main() -> Result {
    program("fclab-harness", "fclab-harness", "embedded", Linking::Freestanding)
}
