// SPDX-License-Identifier: MIT OR Apache-2.0

//! The way to look into a machine and to steer it.

use std::time::Duration;

use fclab_vmm::{DebugReply, DebugRequest, Extent};

/// How long an engine may take over a debugger's request. The slowest is a step that is retried.
pub const DEBUG_TIMEOUT: Duration = Duration::from_secs(20);

/// The machine, as an engine shows it to a debugger.
pub trait DebugPort: Send + Sync {
    /// Waits for the answer.
    fn request(&self, request: DebugRequest) -> Result<DebugReply, String>;

    /// The parts of a paused machine's RAM that are in use, with their addresses in the engine's
    /// `process`.
    fn locate(&self, process: u32) -> Result<Vec<Extent>, String>;

    /// Has QEMU's own stub listen for gdb at `socket`, until [`DebugRequest::Detach`].
    fn serve_gdb(&self, _socket: &str) -> Result<(), String> {
        Err("only the qemu engine has a gdb stub of its own".into())
    }
}
