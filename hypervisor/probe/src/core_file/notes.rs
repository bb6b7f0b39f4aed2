// SPDX-License-Identifier: MIT OR Apache-2.0

//! The notes of a core file.

use serde::{Deserialize, Serialize};

use crate::{Arm64Registers, DebugFiles, Registers};

/// The name and type of each kind.
pub const PRSTATUS: (&str, u32) = ("CORE", object::elf::NT_PRSTATUS);
/// One for each vCPU. crash takes the registers of running tasks from these alone.
pub const QEMU_CPU_STATE: (&str, u32) = ("QEMU", 0);
pub const VMCOREINFO: (&str, u32) = ("VMCOREINFO", 0);
/// Its type is the version of [`FclabNote`], which is raised only for more than a new key. gdb
/// goes by the type alone, so it is far from those that Linux uses.
pub const FCLAB: (&str, u32) = ("FCLAB", 0xfca1_0001);
/// The mini debug information. A reader that does not know it can do without it, so it has
/// a name of its own.
pub const MINI_DEBUG_INFO: (&str, u32) = ("FCLAB-DEBUG", 0xfca1_0002);

/// Of all notes together.
pub const SIZE_LIMIT: u64 = 16 << 20;

/// Our own note, as JSON: what `NT_PRSTATUS` has no room for.
#[derive(Default, Serialize, Deserialize)]
pub struct FclabNote {
    pub registers: Vec<Registers>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arm64_registers: Vec<Arm64Registers>,
    pub build_id: Option<String>,
    #[serde(flatten)]
    pub files: DebugFiles,
}

pub fn append(notes: &mut Vec<u8>, (name, kind): (&str, u32), contents: &[u8]) {
    let name = [name.as_bytes(), &[0]].concat();
    let size = |bytes: &[u8]| u32::try_from(bytes.len()).unwrap_or(u32::MAX);
    notes.extend([size(&name), size(contents), kind].into_iter().flat_map(u32::to_le_bytes));
    for part in [&name, contents] {
        notes.extend(part);
        notes.resize(notes.len().next_multiple_of(4), 0);
    }
}
