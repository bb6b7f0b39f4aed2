// SPDX-License-Identifier: MIT OR Apache-2.0

//! The guest's first process.
//!
//! It makes the host's files the root file system, loads modules, and then runs the commands that
//! the host sends, carrying their streams, signals and status over a virtio port. Both ends are the
//! same binary, so the [`protocol`] needs no version.
//!
//! ```
//! use fclab_agent::protocol::Exit;
//! use fclab_agent::wire;
//!
//! let mut port = Vec::new();
//! wire::send(&mut port, &Exit::Code(3))?;
//! assert!(matches!(wire::receive(port.as_slice())?, Exit::Code(3)));
//! # Ok::<(), std::io::Error>(())
//! ```

mod error;
pub mod files;
mod grants;
mod init;
mod job;
mod kernel_log;
mod port;
pub mod protocol;
mod provider;
mod pump;
mod root;
mod spawn;
mod system;
pub mod window;
pub mod wire;

pub use error::{AgentError, Context};
pub use init::main;
pub use port::open_port;
pub use root::mount_kernel_file_systems;
