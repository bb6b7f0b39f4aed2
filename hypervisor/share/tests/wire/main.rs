// SPDX-License-Identifier: MIT OR Apache-2.0
//! The server as a guest meets it: through the wire protocol, on real temporary directories.

#![allow(clippy::unwrap_used)]

mod changes;
mod client;
mod everyday;
mod export;
mod fuzz;
mod host;
mod limits;
mod locks;
mod mounts;
mod other_root;
mod private;
mod protocol;
mod read_only;
mod special;
