// SPDX-License-Identifier: MIT OR Apache-2.0

//! A server for gdb, with a thread for each vCPU, and modules and fastcalls as shared libraries.
//!
//! Fastcall text gets no real breakpoint: each process has its own copy, which may be freed at any
//! time, at addresses that other processes use for other code. So the server stops at the
//! dispatcher, tells gdb whose code the call will run, and steps through it if gdb has a breakpoint
//! there.

mod arm64;
mod breakpoints;
mod debugger;
mod faults;
mod libraries;
mod memory;
mod run;
mod run_state;
mod script;
mod stub;
mod wire;

use std::os::unix::net::UnixStream;

pub use self::arm64::{STUB_SOCKET, arm64_gdb_script, serve_symbols};
use self::debugger::Debugger;
pub use self::script::gdb_script;
use crate::{Control, DebuggerFolder, Kernel, Result};

/// Why a guest runs no more.
#[derive(Clone, Debug)]
pub struct GuestEnd {
    /// For the user.
    pub reason: String,
    /// Whether its kernel crashed or hung.
    pub is_crash: bool,
    /// What gdb is told otherwise: 0, unless the VM was stopped or ran out of time.
    pub status: u8,
}

/// What the server needs beyond [`Control`].
pub trait GdbHost {
    /// The vCPU that last reached a breakpoint. gdb starts on it.
    fn trapped_cpu(&self) -> Option<usize>;

    /// Why the guest runs no more, if it has come to that. It may still be readable.
    fn end(&self) -> Option<GuestEnd>;

    /// Tells the user what gdb's protocol has no words for. The text may quote the guest.
    fn tell(&self, message: &str);
}

/// Serves the gdb at `stream` until it leaves or the VM ends. Dropping `control` then lets the
/// guest go on.
pub fn serve_gdb(
    kernel: &Kernel<'_>,
    control: &dyn Control,
    host: &dyn GdbHost,
    folder: &DebuggerFolder,
    stream: UnixStream,
) -> Result<()> {
    wire::serve(&mut Debugger::attach(kernel, control, host, folder)?, stream)
}
