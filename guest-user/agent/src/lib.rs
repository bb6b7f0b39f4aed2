// SPDX-License-Identifier: MIT OR Apache-2.0

//! The guest's first process.
//!
//! It makes the host's files the root file system, loads modules, and then runs the commands that
//! the host sends, carrying their streams, signals and status over a virtio port.

mod error;
mod files;
mod grants;
mod host;
mod init;
mod job;
mod kernel_log;
mod modules;
mod mount;
mod network;
mod port;
mod provider;
mod pump;
mod root;
mod spawn;
mod system;

pub use error::{AgentError, Context};
pub use init::main;
pub use modules::reload;
pub use mount::mount_kernel_file_systems;
pub use port::open_port;
