// SPDX-License-Identifier: MIT OR Apache-2.0

//! Calls the fastcalls of a Linux with fastcall space.
//!
//! A provider's device registers a fastcall and gives out an index and a handle. A [`Fastcall`]
//! owns the two, and removes the fastcall when it is dropped.
//!
//! ```no_run
//! use fastcall::examples::Examples;
//!
//! let increment = Examples::open()?.private()?;
//! assert_eq!(increment.call([41])?, 42);
//! # Ok::<(), std::io::Error>(())
//! ```

pub mod abi;
pub mod devices;
mod eventfd;
pub mod examples;
mod handle;
mod raw;
pub mod verified;

pub use eventfd::EventFd;
pub use handle::{Fastcall, SharedPage};
pub use raw::{invoke, is_available, number};
