// SPDX-License-Identifier: MIT OR Apache-2.0

//! A core file as a [`Target`].

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader};

use super::notes::{self, FclabNote};
use crate::arch::arm64;
use crate::arch::core_file::{ELF_MACHINE, PHYSICAL_LIMIT};
use crate::bytes::length;
use crate::debug::{VmcoreInfo, open_regular};
use crate::{
    Cpus, Damage, DebugFiles, DebugInfo, Error, PhysAddr, PhysicalMemory, Result, Target,
    TargetError,
};

const SEGMENT_LIMIT: u16 = 4096;

struct Segment {
    frames: Range<u64>,
    offset: u64,
}

/// An ELF core of a whole machine: one of ours, of kdump, or of QEMU. Only ours have registers.
pub struct Core {
    file: File,
    size: u64,
    /// By frame, with no overlap.
    segments: Vec<Segment>,
    note: FclabNote,
    mini: Option<Vec<u8>>,
    damage: Damage,
}

impl Core {
    /// Reads the headers and notes. A file that is cut off behind them can still be used.
    pub fn open(path: &Path) -> Result<Self> {
        let file = open_regular(path)?;
        let size = file.metadata().map_err(|error| Error::unreadable(path, error))?.len();
        let (segments, note, mini, damage) = Default::default();
        let mut core = Self { file, size, segments, note, mini, damage };
        core.parse().map_err(|reason| Error::unreadable(path, reason))?;
        Ok(core)
    }

    /// The debug information that it carries, unless it has none.
    pub fn debug_info(&self) -> Result<Option<DebugInfo>> {
        let damaged =
            |error| Error::Damaged(format!("the core's debug information is damaged: {error}"));
        self.mini.as_deref().map(DebugInfo::unpack).transpose().map_err(damaged)
    }

    /// The files of debug information that the VM had. They may be gone by now.
    pub fn files(&self) -> &DebugFiles {
        &self.note.files
    }

    /// The kernel's build ID in hex, if a note has it.
    pub fn build_id(&self) -> Option<&str> {
        self.note.build_id.as_deref()
    }

    /// What is wrong with the file.
    pub fn damage(&self) -> &Damage {
        &self.damage
    }

    fn bytes(&self, what: &str, offset: u64, size: u64) -> Result<Vec<u8>, String> {
        if offset.saturating_add(size) > self.size {
            return Err(format!(
                "it is cut off after {} bytes, before the end of {what}",
                self.size
            ));
        }
        let mut bytes = vec![0; length(size)];
        self.file.read_exact_at(&mut bytes, offset).map_err(|error| error.to_string())?;
        Ok(bytes)
    }

    fn parse(&mut self) -> Result<(), String> {
        let start = self.bytes("", 0, self.size.min(size_of::<FileHeader64<LE>>() as u64))?;
        let header = FileHeader64::<LE>::parse(start.as_slice()).map_err(|_| not_elf(&start))?;
        if header.e_type(LE) != elf::ET_CORE
            || ![ELF_MACHINE, arm64::ELF_MACHINE].contains(&header.e_machine(LE))
        {
            return Err(
                "it is an ELF file, but no x86-64 or arm64 core; `fclab dump` writes one".into()
            );
        }
        let count = header.e_phnum(LE);
        if count > SEGMENT_LIMIT {
            return Err(format!("it has {count} segments, and at most {SEGMENT_LIMIT} are read"));
        }
        let size = u64::from(count) * size_of::<ProgramHeader64<LE>>() as u64;
        let table = self.bytes("its segment table", header.e_phoff(LE), size)?;
        let table: &[ProgramHeader64<LE>] =
            object::slice_from_all_bytes(&table).map_err(|()| "its segment table is damaged")?;

        if let Some(entry) = table.iter().find(|entry| entry.p_type(LE) == elf::PT_NOTE) {
            let size = entry.p_filesz(LE).min(notes::SIZE_LIMIT);
            self.parse_notes(&self.bytes("its notes", entry.p_offset(LE), size)?)?;
        }
        let mut needed = 0;
        for load in table.iter().filter(|entry| entry.p_type(LE) == elf::PT_LOAD) {
            let (start, size, offset) = (load.p_paddr(LE), load.p_filesz(LE), load.p_offset(LE));
            if start.max(size).max(offset) >= PHYSICAL_LIMIT {
                return Err("its segment table is damaged".into());
            }
            needed = needed.max(offset + size);
            self.segments.push(Segment { frames: start..start + size, offset });
        }
        // The kernel's image is listed twice.
        self.segments.sort_by_key(|segment| (segment.frames.start, !segment.frames.end));
        let mut end = 0;
        self.segments.retain(|Segment { frames, .. }| {
            let keep = frames.start >= end && !frames.is_empty();
            end = if keep { frames.end } else { end };
            keep
        });
        if self.segments.is_empty() {
            return Err("it holds no memory".into());
        }
        if needed > self.size {
            self.damage
                .add(format_args!("the core file is cut off at {} of {needed} bytes", self.size));
        }
        Ok(())
    }

    fn parse_notes(&mut self, bytes: &[u8]) -> Result<(), String> {
        let damaged = |error: &dyn std::fmt::Display| format!("its notes are damaged ({error})");
        let mut notes =
            NoteIterator::<FileHeader64<LE>>::new(LE, 4, bytes).map_err(|it| damaged(&it))?;
        let mut build_id = None;
        while let Some(note) = notes.next().map_err(|error| damaged(&error))? {
            match (str::from_utf8(note.name()).unwrap_or_default(), note.n_type(LE)) {
                notes::FCLAB => {
                    self.note = serde_json::from_slice(note.desc()).map_err(|it| damaged(&it))?;
                }
                notes::MINI_DEBUG_INFO => self.mini = Some(note.desc().into()),
                notes::VMCOREINFO => {
                    build_id = VmcoreInfo::new(note.desc()).text("BUILD-ID").map(Into::into);
                }
                ("CORE", elf::NT_AUXV) => {
                    return Err("it is the core of a process, not of a machine".into());
                }
                (name, _) if name == notes::FCLAB.0 => {
                    return Err("a newer fclab wrote it; use that one".into());
                }
                _ => {}
            }
        }
        self.note.build_id = self.note.build_id.take().or(build_id);
        Ok(())
    }
}

fn not_elf(start: &[u8]) -> &'static str {
    const PACKED: [&[u8]; 5] = [b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh", b"PK"];
    match start {
        [] => "it is empty",
        _ if PACKED.iter().any(|magic| start.starts_with(magic)) => "it is compressed; unpack it",
        _ if start.starts_with(&elf::ELFMAG) => "its ELF header is cut off or damaged",
        _ => "it is not an ELF core file; `fclab dump` writes one",
    }
}

impl PhysicalMemory for Core {
    fn ram(&self) -> Vec<Range<u64>> {
        self.segments.iter().map(|segment| segment.frames.clone()).collect()
    }

    fn read(&self, mut address: PhysAddr, buffer: &mut [u8]) -> Result<(), TargetError> {
        let mut rest = buffer;
        while !rest.is_empty() {
            let found = self.segments.partition_point(|segment| segment.frames.end <= address.0);
            let found = self.segments.get(found).filter(|it| it.frames.contains(&address.0));
            let Segment { frames, offset } = found.ok_or(TargetError::NoRam(address))?;
            let (now, later) = rest.split_at_mut(rest.len().min(length(frames.end - address.0)));
            self.file.read_exact_at(now, offset + (address.0 - frames.start)).map_err(|error| {
                TargetError::Failed(match error.kind() {
                    std::io::ErrorKind::UnexpectedEof => {
                        format!("the core file is cut off before the memory at {address}")
                    }
                    _ => format!("cannot read the core file: {error}"),
                })
            })?;
            (address, rest) = (PhysAddr(frames.end), later);
        }
        Ok(())
    }
}

impl Target for Core {
    fn cpus(&self) -> Result<Cpus, TargetError> {
        Ok(match self.note.arm64_registers.as_slice() {
            [] => Cpus::X86_64(self.note.registers.clone()),
            all => Cpus::Arm64(all.into()),
        })
    }
}
