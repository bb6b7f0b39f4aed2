// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a policy fixes about a function.

use std::collections::BTreeMap;

use serde::Deserialize;

/// The most x86 instructions that a call may take, unless the terms say otherwise.
pub const DEFAULT_LIMIT: u32 = 10_000;
/// The most that they can say.
pub const LIMIT_MAX: u32 = 100_000;

/// The constants, device registers and limit with which a function is checked and compiled.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Terms {
    /// Values for `FASTCALL_CONSTANT` variables. The rest of an array becomes zero.
    pub constants: BTreeMap<String, Vec<i128>>,
    /// Where each `FASTCALL_MMIO` variable is.
    pub regions: BTreeMap<String, Window>,
    /// In place of [`DEFAULT_LIMIT`].
    pub max_instructions: Option<u32>,
}

/// Device registers.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Window {
    pub(crate) address: u64,
    pub(crate) registers: Vec<Register>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Register {
    pub offset: u32,
    /// In bytes.
    pub width: u32,
    pub access: Permission,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(crate) enum Permission {
    #[serde(rename = "r")]
    Read,
    #[serde(rename = "w")]
    Write,
    #[serde(rename = "rw")]
    Both,
}

impl Window {
    /// Whether it fits a variable of `size` bytes.
    pub(crate) fn check(&self, size: usize) -> Result<(), String> {
        for &Register { offset, width, .. } in &self.registers {
            let address = self.address.wrapping_add(offset.into());
            if !matches!(width, 1 | 2 | 4 | 8) || !address.is_multiple_of(width.into()) {
                return Err(format!(
                    "the register at {offset:#x} must be 1, 2, 4 or 8 bytes wide, and so aligned"
                ));
            } else if offset as usize + width as usize > size {
                return Err(format!("the register at {offset:#x} is beyond its {size} bytes"));
            }
        }
        Ok(())
    }
}
