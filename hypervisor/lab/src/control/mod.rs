// SPDX-License-Identifier: MIT OR Apache-2.0

//! A running VM as other processes, and other threads, see it.
//!
//! The process that booted a VM is its *owner*. It listens on a socket under the VM's name, and
//! passes requests on to the agent and to the engine. Whatever a client holds is given back when
//! its socket closes, so a debugger that is killed leaves no breakpoint and no pause behind.

mod cache;
mod connection;
mod machine;
mod outbox;
pub mod owner;
pub mod protocol;
pub mod registry;
mod session;

pub use self::connection::{Connection, running_vms};
