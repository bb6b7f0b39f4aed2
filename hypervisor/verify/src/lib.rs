// SPDX-License-Identifier: MIT OR Apache-2.0

//! Fastcalls that take a C file and no kernel module.
//!
//! An [`Offer`] is a function with its [`Terms`]. To become [`Verified`] it passes, in order:
//!
//! | module | does |
//! | --- | --- |
//! | `clang` | parses the C, and gives LLVM IR that is not optimised |
//! | `llvm`, `ebpf` | translate that or an eBPF object to `ir`, and lay the variables out in regions |
//! | `optimise` | makes it shorter, and keeps what the rules are about |
//! | `explore` | follows every path, and applies the rules |
//! | `x86` | compiles, with masks, and counts the longest path |
//! | `confine` | checks the machine code by itself |
//!
//! [`compile`] gives the result in the form that the guest's daemon takes.

mod catalog;
mod clang;
mod confine;
mod ebpf;
mod error;
mod explore;
mod file;
mod function;
mod ir;
mod limits;
mod llvm;
mod memory;
mod object;
mod optimise;
mod policy;
mod source;
mod symbols;
mod terms;
mod verified;
mod x86;

pub use self::catalog::{catalog, compile, read_offers};
pub use self::clang::headers;
pub use self::error::{Error, Place, Rejection, Rule};
pub use self::memory::Kind;
pub use self::policy::{Offer, Shadowed};
pub use self::terms::{DEFAULT_LIMIT, LIMIT_MAX, Terms, Window};
pub use self::verified::{Region, Verified};
