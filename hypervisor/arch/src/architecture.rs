// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which instruction set a guest has.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use crate::{Arm64Registers, Registers};

/// A guest's architecture. The host's is always x86-64.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Display, EnumString, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
#[strum(ascii_case_insensitive)]
pub enum Arch {
    /// x86-64.
    #[default]
    #[strum(to_string = "x86_64", serialize = "x86-64", serialize = "x86", serialize = "amd64")]
    X86_64,
    /// 64-bit Arm, which is emulated.
    #[strum(to_string = "arm64", serialize = "aarch64")]
    Arm64,
}

impl Arch {
    /// Whether the host's own programs and tools suit it.
    pub fn is_native(&self) -> bool {
        *self == Self::X86_64
    }

    /// Its folder under arch/ in Linux.
    pub fn linux_name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86",
            Self::Arm64 => "arm64",
        }
    }

    /// The name of one of GCC's or Binutils' programs for it.
    pub fn tool(self, name: &str) -> String {
        match self {
            Self::X86_64 => name.into(),
            Self::Arm64 => format!("aarch64-linux-gnu-{name}"),
        }
    }
}

/// The registers of all of a guest's vCPUs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "they are the architectures' names")]
pub enum Cpus {
    X86_64(Vec<Registers>),
    Arm64(Vec<Arm64Registers>),
}
