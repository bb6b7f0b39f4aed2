// SPDX-License-Identifier: MIT OR Apache-2.0

//! The fastcalls that drive devices.
//!
//! Root takes a [`Device`] from its driver and grants parts of it on [`Terms`], as
//! `fclab run --grant` does. A client opens its [`Grant`] by name.
//!
//! ```no_run
//! use fastcall::abi::FASTCALL_PMEM_UPDATE;
//! use fastcall::devices::{Device, Grant, Terms};
//!
//! let terms: Terms = "pmem,records=0-9,name=notes".parse()?;
//! Device::take(&terms)?.grant(&terms)?;
//!
//! let notes = Grant::open("notes")?;
//! notes.write(0, b"durable on return");
//! notes.call([FASTCALL_PMEM_UPDATE, 3, 0])?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod control;
mod event;
mod grant;
mod terms;

pub use self::control::Device;
pub use self::event::Event;
pub use self::grant::Grant;
pub use self::terms::{Terms, TermsError};
