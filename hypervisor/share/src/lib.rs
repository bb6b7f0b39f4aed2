// SPDX-License-Identifier: MIT OR Apache-2.0
//! The server that shows the host's files to a guest, by [`fclab_protocol::files`].
//!
//! The guest, its kernel included, is untrusted. Three rules keep it to what it may read and change:
//!
//! - Each request resolves its path afresh, one checked name at a time and never through a symlink.
//!   The path alone decides whether a file is writable.
//! - A file is first held by an `O_PATH` descriptor, which opens nothing. It is checked and
//!   then used through that descriptor, so it cannot be swapped in between.
//! - Whatever reads or changes a file gets its descriptor from `server::guard`.
//!
//! ```
//! use fclab_protocol::files::{FromHost, Question, Reply, Request};
//! use fclab_protocol::wire;
//! use fclab_share::{Connection, Export, Options};
//!
//! let (sender, frames) = std::sync::mpsc::channel();
//! let export = Export::new(&Options::default())?;
//! let connection = Connection::new(export, move |frame| drop(sender.send(frame)))?;
//!
//! let request = Request::Lookup(b"/etc".to_vec().into());
//! connection.push(wire::encode(&Question { closed: vec![], forgotten: vec![], request })?);
//! let answer = wire::receive(frames.recv()??.as_slice())?;
//! assert!(matches!(answer, FromHost::Answer { reply: Ok(Reply::Attr(_)), .. }));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod connection;
mod export;
mod grafts;
mod handle;
mod hidden;
mod host;
mod leases;
mod limits;
mod links;
mod options;
mod path;
mod privacy;
mod root;
mod server;
mod status;
mod substitutes;
mod system;
mod walk;

pub use connection::Connection;
pub use export::{Export, ExportError};
pub use limits::MAX_DEPTH;
pub use options::{FolderSource, Options};
pub use server::saved::{SavedError, SavedFiles};
