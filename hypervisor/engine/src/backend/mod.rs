// SPDX-License-Identifier: MIT OR Apache-2.0

//! The three ways to start a machine.

mod emulated_kvm;
mod kvm;
mod qemu;

use std::io;

pub use self::emulated_kvm::EmulatedKvm;
pub use self::kvm::Kvm;
pub use self::qemu::Qemu;
use crate::{EventSink, Instance, Start, VmSpec};

/// An engine, with the settings that only it has.
pub trait Backend: Send {
    /// Starts the machine in a child process, which dies with the calling thread.
    fn launch(&self, spec: &VmSpec, start: Start<'_>, events: &EventSink) -> io::Result<Instance>;

    /// All of the engine and its settings that a warm start depends on, as text.
    fn identity(&self) -> String;
}
