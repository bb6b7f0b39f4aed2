// SPDX-License-Identifier: MIT OR Apache-2.0

//! The messages between the host and the guest's programs: the only code that the two share.
//!
//! The host embeds the programs that it talks to, so no message needs a version.
//!
//! ```
//! use fclab_protocol::agent::Exit;
//! use fclab_protocol::wire;
//!
//! let mut port = Vec::new();
//! wire::send(&mut port, &Exit::Code(3))?;
//! assert!(matches!(wire::receive(port.as_slice())?, Exit::Code(3)));
//! # Ok::<(), std::io::Error>(())
//! ```

pub mod agent;
pub mod bench;
pub mod demo;
pub mod files;
pub mod outer;
pub mod reload;
pub mod user_net;
pub mod verified;
pub mod window;
pub mod wire;
pub mod witness;
