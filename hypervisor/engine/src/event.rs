// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a running engine reports.

use std::sync::Arc;

use fclab_vmm::{Registers, Stop};

/// Something that the machine or the engine's process did.
pub enum Event {
    /// Output of the guest's serial port.
    Console(Vec<u8>),
    /// Output of QEMU, the outer kernel or the VMM process.
    Log(Vec<u8>),
    /// A piece of the agent's stream.
    Agent(Vec<u8>),
    /// The machine runs.
    Started,
    /// The guest's kernel has told its pvpanic device of a panic.
    Panicked,
    /// The guest broke the protocol of the file server, in this way.
    ProtocolError(String),
    /// This vCPU waits at a breakpoint.
    Trapped(usize, Box<Registers>),
    /// The machine has stopped by itself.
    Stopped(Stop),
    /// The engine cannot go on, for this reason.
    Failed(String),
    /// The engine's process has closed all its streams. It is the last event of every engine.
    Exited,
}

/// Takes events from the engine's threads. It may block, and gives `false` if nobody listens.
pub type EventSink = Arc<dyn Fn(Event) -> bool + Send + Sync>;
