// SPDX-License-Identifier: MIT OR Apache-2.0
//! The 9P2000.L server that shows the host's files to a guest.
//!
//! The guest, its kernel included, is untrusted. Three rules keep its changes inside the
//! writable folders:
//!
//! - A fid stands for a path, which each request resolves afresh, one checked name at a time
//!   and never through a symlink. The path alone decides whether a file is writable.
//! - A file is first held by an `O_PATH` descriptor, which opens nothing. It is checked and
//!   then used through that descriptor, so it cannot be swapped in between.
//! - Whatever changes a file gets its descriptor from `server::guard`.
//!
//! Failures that the guest sees are plain errno values, as the protocol carries nothing else.
//!
//! ```no_run
//! use std::io::{stdin, stdout};
//!
//! use fclab_share::{Export, serve};
//!
//! // All of the host to read, and one folder to write.
//! serve(Export::new(&["out".into()])?, stdin(), stdout())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod export;
mod handle;
mod hidden;
mod host;
mod limits;
mod links;
mod name;
mod qid;
mod server;
mod stream;
mod tree;
mod wire;

pub use export::{Export, ExportError};
pub use limits::{MAX_DEPTH, MAX_FIDS, MAX_MESSAGE};
pub use server::Server;
pub use stream::serve;
