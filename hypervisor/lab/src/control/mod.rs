// SPDX-License-Identifier: MIT OR Apache-2.0

//! A running VM as other processes, and other threads, see it.
//!
//! The process that booted a VM runs a [`server::Server`], which listens on a socket under the VM's name, and
//! passes requests on to the agent and to the engine. Whatever a client holds is given back when
//! its socket closes, so a debugger that is killed leaves no breakpoint and no pause behind.

mod client;
pub mod protocol;
pub mod registry;
pub mod server;

pub use self::client::{Connection, Process, RebuiltModules, running_vms};
