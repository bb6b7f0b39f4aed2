// SPDX-License-Identifier: MIT OR Apache-2.0

//! The other processes that this binary can be.

use std::env;

use crate::engine::{outer, vmm_process};

/// The guest's init.
pub const AGENT: &str = "/fclab-agent";
/// The init of the emulated machine that hosts the VMM.
pub const OUTER: &str = "/fclab-outer";
/// The VMM on the host's own KVM.
pub const VMM: &str = "fclab-vmm";

/// Never returns if this process was started as a guest's init or as a VMM.
///
/// The role is in `argv[0]`, since the kernel hands init whatever arguments it does not know.
pub fn take_hidden_role() {
    let is_init = rustix::process::getpid().is_init();
    match env::args_os().next().as_ref().and_then(|name| name.to_str()) {
        Some(AGENT) if is_init => fclab_agent::main(),
        Some(OUTER) if is_init => outer::main(),
        Some(VMM) => vmm_process::main(),
        _ => {}
    }
}
