// SPDX-License-Identifier: MIT OR Apache-2.0

//! Builds the programs that the engines start.

use fclab_embed::{Linking, Result, program};

fn main() -> Result {
    program("fclab-vmm-program", "fclab-vmm", "embedded", Linking::Static)?;
    program("fclab-net", "fclab-net", "embedded", Linking::Dynamic)?;
    program("fclab-agent", "fclab-outer-init", "embedded", Linking::Static)
}
