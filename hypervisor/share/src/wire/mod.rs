// SPDX-License-Identifier: MIT OR Apache-2.0
//! The 9P2000.L wire format: little-endian fields after `size[4] type[1] tag[2]`.

mod fields;
mod reply;
mod request;

pub(crate) use reply::Reply;
pub(crate) use request::{Attributes, Request};

/// The size of the header that starts every message.
pub(crate) const HEADER: usize = 7;
