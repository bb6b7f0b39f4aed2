// SPDX-License-Identifier: MIT OR Apache-2.0

//! The notes of a core file.

use serde::{Deserialize, Serialize};

use crate::{DebugFiles, Registers};

/// The name and type of each kind.
pub const PRSTATUS: (&str, u32) = ("CORE", object::elf::NT_PRSTATUS);
pub const VMCOREINFO: (&str, u32) = ("VMCOREINFO", 0);
/// Its type is the version of [`Own`], which is raised only for more than a new key. gdb goes by
/// the type alone, so it is far from those that Linux uses.
pub const OWN: (&str, u32) = ("FCLAB", 0xfca1_0001);
/// The digest of the debug information. A reader that does not know it can do without it, so it has
/// a name of its own.
pub const DIGEST: (&str, u32) = ("FCLAB-DEBUG", 0xfca1_0002);

/// Of all notes together.
pub const SIZE_LIMIT: u64 = 16 << 20;

/// Our own note, as JSON: what `NT_PRSTATUS` has no room for.
#[derive(Default, Serialize, Deserialize)]
pub struct Own {
    pub registers: Vec<Registers>,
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

/// `struct elf_prstatus`. As in QEMU's dumps, the PID is the vCPU's number plus one.
pub fn prstatus(cpu: u64, registers: &Registers) -> Vec<u8> {
    const SAVED_FIRST: [&str; 15] = [
        "r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8", "rax", "rcx", "rdx",
        "rsi", "rdi",
    ];
    let [cs, ss, ds, es, fs, gs] = registers.selectors.map(u64::from);
    let Registers { rip, rflags, fs_base, gs_base, .. } = *registers;
    let (no_signals, no_times, no_system_call, no_fpu) = ([0; 4], [0; 8], u64::MAX, 0);
    let words = [
        &no_signals[..],
        &[cpu + 1, 0],
        &no_times,
        &SAVED_FIRST.map(|name| registers.get(name)),
        &[no_system_call, rip, cs, rflags, registers.get("rsp"), ss, fs_base, gs_base],
        &[ds, es, fs, gs, no_fpu],
    ];
    words.concat().into_iter().flat_map(u64::to_le_bytes).collect()
}
