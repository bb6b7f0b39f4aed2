// SPDX-License-Identifier: MIT OR Apache-2.0

//! An arm64 vCPU's registers.

use serde::{Deserialize, Serialize};

/// What QEMU's monitor tells of one vCPU. Its JSON is part of the core format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "they are the architecture's names")]
pub struct Arm64Registers {
    pub x: [u64; 31],
    /// The one that is in use.
    pub sp: u64,
    pub pc: u64,
    pub pstate: u64,
}

impl Arm64Registers {
    /// Whether the vCPU is at EL0.
    pub fn is_user(&self) -> bool {
        self.pstate >> 2 & 3 == 0
    }
}
