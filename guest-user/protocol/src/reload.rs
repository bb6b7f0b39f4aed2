// SPDX-License-Identifier: MIT OR Apache-2.0

//! How the host has the agent replace modules.
//!
//! It runs the agent's own program as a command. That reads a [`Reload`] from its stdin, and then
//! the bytes of each module.

use serde::{Deserialize, Serialize};

/// That program, whatever the guest's root is.
pub const PROGRAM: &str = "/proc/1/exe";
/// Its exit status if it has failed with all the old modules still in place.
pub const UNCHANGED: u8 = 3;

/// What to replace.
#[derive(Debug, Serialize, Deserialize)]
pub struct Reload {
    /// The names of the modules to remove, in order. They need not be loaded.
    pub old: Vec<String>,
    /// The modules to load then, in order.
    pub new: Vec<NewModule>,
}

/// A module whose bytes follow.
#[derive(Debug, Serialize, Deserialize)]
pub struct NewModule {
    /// What the user calls it.
    pub label: String,
    /// As `insmod` takes them.
    pub parameters: String,
    /// In bytes.
    pub size: u64,
}
