// SPDX-License-Identifier: MIT OR Apache-2.0

//! Writing a core file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use fclab_util::output::Output;
use object::write::elf::{FileHeader, ProgramHeader, Writer};
use object::{Endianness, elf};

use super::notes::{self, FclabNote};
use crate::arch::arm64;
use crate::arch::core_file::{ELF_MACHINE, prstatus, qemu_cpu_state};
use crate::bytes::length;
use crate::linux::Image;
use crate::{
    Cpus, DebugFiles, Error, Kernel, PAGE_BYTES, PAGE_SIZE, PhysAddr, Result, Target, TargetError,
};

const CHUNK: u64 = 1 << 20;

/// What [`write_core`] has done.
#[derive(Debug)]
pub struct CoreSummary {
    /// The file's length.
    pub size_bytes: u64,
    /// The pages in it that are not holes.
    pub stored_bytes: u64,
    /// Why it has no VMCOREINFO, without which drgn and crash cannot use it.
    pub no_vmcoreinfo: Option<Error>,
    /// Why it carries no debug information, and so needs the kernel's files.
    pub no_debug_info: Option<Error>,
}

/// Saves a machine that stands still. The file is sparse, only its owner can read it, and it
/// appears at `path` once it is whole. A kernel that cannot be found is no reason to fail.
pub fn write_core(target: &dyn Target, files: &DebugFiles, path: &Path) -> Result<CoreSummary> {
    let unwritable =
        |error: io::Error| Error::Unwritable { path: path.into(), reason: error.to_string() };
    // Opening a FIFO would wait for its reader.
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        return Err(unwritable(io::Error::other("it exists, and is not a regular file")));
    }
    let output = Output::claim_private(path).map_err(|error| unwritable(error.cause))?;
    if !output.is_regular() {
        return Err(unwritable(io::Error::other("it is a descriptor, and not a regular file")));
    }
    let kernel = Kernel::open(target, files);
    let vmcoreinfo = kernel.as_ref().map_err(Error::clone).and_then(Kernel::vmcoreinfo);
    let mini = kernel.as_ref().map_err(Error::clone).and_then(mini);
    let kernel = kernel.ok();

    let (machine, registers, arm64_registers) = match target.cpus()? {
        Cpus::X86_64(all) => (ELF_MACHINE, all, Vec::new()),
        Cpus::Arm64(all) => (arm64::ELF_MACHINE, Vec::new(), all),
    };
    let note = FclabNote {
        registers,
        arm64_registers,
        build_id: kernel.as_ref().map(|kernel| kernel.debug().build_id()),
        files: DebugFiles {
            vmlinux: files.vmlinux.as_deref().and_then(portable),
            modules: files.modules.iter().filter_map(|path| portable(path)).collect(),
        },
    };
    let mut all = Vec::new();
    for (cpu, registers) in (0..).zip(&note.registers) {
        notes::append(&mut all, notes::PRSTATUS, &prstatus(cpu, registers));
    }
    for (cpu, registers) in (0..).zip(&note.arm64_registers) {
        notes::append(&mut all, notes::PRSTATUS, &arm64::prstatus(cpu, registers));
    }
    for registers in &note.registers {
        notes::append(&mut all, notes::QEMU_CPU_STATE, &qemu_cpu_state(registers));
    }
    if let Ok(text) = &vmcoreinfo {
        notes::append(&mut all, notes::VMCOREINFO, text);
    }
    let note = serde_json::to_vec(&note).map_err(|error| unwritable(error.into()))?;
    notes::append(&mut all, notes::FCLAB, &note);
    if let Ok(mini) = &mini {
        notes::append(&mut all, notes::MINI_DEBUG_INFO, mini);
    }

    let (head, ram) = head(machine, target, kernel.as_ref(), &all);
    let saved = output.write_with(|file| fill(file, &head, &ram, target));
    let (size_bytes, stored_bytes) = saved.map_err(|error| {
        error.cause.downcast::<TargetError>().map_or_else(unwritable, Error::Target)
    })?;
    Ok(CoreSummary {
        size_bytes,
        stored_bytes,
        no_vmcoreinfo: vmcoreinfo.err(),
        no_debug_info: mini.err(),
    })
}

fn mini(kernel: &Kernel) -> Result<Vec<u8>> {
    /// Leaves room for the other notes.
    const SIZE_LIMIT: u64 = notes::SIZE_LIMIT - (2 << 20);

    let types = [kernel.core_types(), kernel.fastcall_core_types()].concat();
    match kernel.debug().pack(&types) {
        Ok(mini) if mini.len() as u64 <= SIZE_LIMIT => Ok(mini),
        Ok(_) => Err(Error::Damaged(format!("it takes more than {} MiB", SIZE_LIMIT >> 20))),
        Err(error) => Err(Error::Damaged(error.to_string())),
    }
}

/// Gives the file's length, and the bytes of RAM that are not holes.
fn fill(file: &File, head: &[u8], ram: &[Segment], target: &dyn Target) -> io::Result<(u64, u64)> {
    file.write_all_at(head, 0)?;
    let (mut end, mut stored) = (head.len() as u64, 0);
    let used = target.used();
    for &Segment { frame, size, offset, .. } in ram {
        for part in used.iter().map(|it| it.start.max(frame)..it.end.min(frame + size)) {
            for start in part.clone().step_by(length(CHUNK)) {
                let bytes = target.read_bytes(PhysAddr(start), CHUNK.min(part.end - start));
                stored += write_sparse(
                    file,
                    &bytes.map_err(io::Error::other)?,
                    offset + (start - frame),
                )?;
            }
        }
        end = offset + size;
    }
    file.set_len(end).map(|()| (end, stored))
}

/// The path as it can be used from any folder, if JSON can hold it.
fn portable(path: &Path) -> Option<PathBuf> {
    std::path::absolute(path).ok().filter(|path| path.to_str().is_some())
}

#[derive(Clone, Copy, Default)]
struct Segment {
    address: u64,
    frame: u64,
    size: u64,
    offset: u64,
}

/// The headers and notes, and where the RAM goes behind them.
fn head(
    machine: u16,
    target: &dyn Target,
    kernel: Option<&Kernel>,
    notes: &[u8],
) -> (Vec<u8>, Vec<Segment>) {
    let ranges = target.ram();
    let notes_offset = size_of::<elf::FileHeader64<Endianness>>()
        + size_of::<elf::ProgramHeader64<Endianness>>() * (ranges.len() + 2);

    let direct_map = kernel.and_then(Kernel::direct_map);
    let mut end = (notes_offset + notes.len()) as u64;
    let mut ram = Vec::new();
    for range in ranges {
        let (offset, size) = (end.next_multiple_of(PAGE_SIZE), range.end - range.start);
        let address = direct_map.map_or(0, |base| base.plus(range.start).0);
        ram.push(Segment { address, frame: range.start, size, offset });
        end = offset + size;
    }
    // The image appears a second time, at its own addresses, but its bytes are stored once.
    let image = kernel.map(|it| it.image).and_then(|Image { start, frame, size, .. }| {
        ram.iter().find_map(|ram| {
            let into = frame.offset_in(PhysAddr(ram.frame), ram.size)?;
            let (size, offset) = (size.min(ram.size - into), ram.offset + into);
            Some(Segment { address: start.0, frame: frame.0, size, offset })
        })
    });

    let note =
        Segment { size: notes.len() as u64, offset: notes_offset as u64, ..Segment::default() };
    let mut table = vec![program_header(elf::PT_NOTE, &note)];
    table.extend(image.iter().chain(&ram).map(|load| program_header(elf::PT_LOAD, load)));
    let header = FileHeader {
        os_abi: elf::ELFOSABI_NONE,
        abi_version: 0,
        e_type: elf::ET_CORE,
        e_machine: machine,
        e_entry: 0,
        e_flags: 0,
    };
    let mut head = Vec::new();
    let mut writer = Writer::new(Endianness::Little, true, &mut head);
    writer.reserve_file_header();
    writer.reserve_program_headers(table.len().try_into().unwrap_or(u32::MAX));
    writer.write_file_header(&header).expect("a vector can grow");
    table.iter().for_each(|entry| writer.write_program_header(entry));
    head.resize(notes_offset, 0);
    head.extend(notes);
    (head, ram)
}

fn program_header(kind: u32, segment: &Segment) -> ProgramHeader {
    ProgramHeader {
        p_type: kind,
        p_flags: if kind == elf::PT_LOAD { elf::PF_R | elf::PF_W | elf::PF_X } else { 0 },
        p_offset: segment.offset,
        p_vaddr: segment.address,
        p_paddr: segment.frame,
        p_filesz: segment.size,
        p_memsz: segment.size,
        p_align: 0,
    }
}

/// Leaves out the pages of zeros. Returns the bytes that it wrote.
fn write_sparse(file: &File, bytes: &[u8], offset: u64) -> io::Result<u64> {
    let (pages, mut at) = (bytes.chunks(PAGE_BYTES).map(|page| page == [0; PAGE_BYTES]), 0);
    let mut written = 0;
    for run in pages.collect::<Vec<_>>().chunk_by(PartialEq::eq) {
        let end = bytes.len().min(at + run.len() * PAGE_BYTES);
        if run.first() == Some(&false) {
            file.write_all_at(&bytes[at..end], offset + at as u64)?;
            written += (end - at) as u64;
        }
        at = end;
    }
    Ok(written)
}
