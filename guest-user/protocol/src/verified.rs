// SPDX-License-Identifier: MIT OR Apache-2.0

//! What `fclab-provide` reads on its stdin: functions that the host has checked and compiled.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The daemon among the guest's tools. Its one argument is the path of its socket.
pub const DAEMON: &str = "fclab-provide";
/// The line that it prints once clients can connect.
pub const READY: &str = "ready";

/// The functions that a daemon offers. They hold code for ring 0, which is not checked again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Catalog {
    /// The policies and source files that they came from.
    #[serde(skip)]
    pub files: Vec<PathBuf>,
    /// Their symbols and source lines, as an ELF file for the host's tools.
    #[serde(skip)]
    pub symbols: Vec<u8>,
    /// A client gets the first one that has the name and admits its user.
    pub functions: Vec<Function>,
}

/// One verified fastcall.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Function {
    /// What clients ask for.
    pub name: String,
    /// Who may have it. `None` is everybody.
    pub users: Option<Vec<u32>>,
    /// Its machine code.
    #[serde(with = "serde_bytes")]
    pub code: Vec<u8>,
    /// Whether the code leaves RCX, R9 and R11 alone. The kernel relies on that.
    pub is_light: bool,
    /// Its memory.
    pub regions: Vec<Region>,
}

/// See `struct fastcall_verified_region`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the kernel's header has them")]
pub struct Region {
    pub name: String,
    pub role: u64,
    pub offset: u64,
    pub size: u64,
    pub address: Option<u64>,
    #[serde(with = "serde_bytes")]
    pub contents: Vec<u8>,
}

impl Catalog {
    /// The daemon's input.
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("every sequence has a length")
    }

    /// The reverse of [`Self::encode`].
    pub fn decode(bytes: &[u8]) -> std::io::Result<Self> {
        postcard::from_bytes(bytes).map_err(std::io::Error::other)
    }
}
