// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finding the kernel's image, which KASLR moves in both address spaces.

use std::collections::BTreeSet;

use super::arm64;
use crate::arch::IMAGE_AREA;
use crate::arch::paging::{Found, Sweep};
use crate::bytes::length;
use crate::{
    Arch, Damage, DebugInfo, Error, PAGE_SIZE, PageTables, PhysAddr, Result, Target, TargetError,
    VirtAddr,
};

const IMAGE_AREA_SIZE: u64 = 1 << 30;
/// The boot protocol's least alignment.
const ALIGNMENT: u64 = 2 << 20;

/// Covers 2 TiB. A damaged core can claim far more.
const PROBE_LIMIT: usize = 1 << 20;

/// Where a kernel is.
#[derive(Clone, Copy)]
pub struct Image {
    pub arch: Arch,
    pub start: VirtAddr,
    pub size: u64,
    pub frame: PhysAddr,
    pub kaslr_offset: u64,
    pub tables: PageTables,
}

/// The symbols that the search needs, as offsets into the image.
struct ImageOffsets<'a> {
    arch: Arch,
    build_id: &'a [u8],
    linked: u64,
    size: u64,
    notes: u64,
    notes_size: u64,
    /// The variable from which the image's address follows.
    anchor: u64,
    tables: u64,
}

pub fn locate(target: &dyn Target, debug: &DebugInfo) -> Result<Image> {
    let linked = debug.symbol("_text")?;
    let offset = |name| Ok::<_, Error>(debug.symbol(name)?.wrapping_sub(linked));
    let notes = offset("__start_notes")?;
    let (arch, anchor, tables) = match debug.symbol(arm64::IMAGE_OFFSET) {
        Ok(_) => (Arch::Arm64, arm64::IMAGE_OFFSET, arm64::KERNEL_TABLES),
        Err(_) => (Arch::X86_64, "phys_base", "init_top_pgt"),
    };
    let offsets = ImageOffsets {
        arch,
        build_id: &debug.elf.build_id,
        linked,
        size: offset("_end")?.min(IMAGE_AREA_SIZE),
        notes,
        notes_size: offset("__stop_notes")?.wrapping_sub(notes).min(PAGE_SIZE),
        anchor: offset(anchor)?,
        tables: offset(tables)?,
    };

    // KPTI's user tables map only some of the image, so it may start before what they show.
    let mapped = mapped_frames(target)?;
    let steps = 0..=offsets.size / ALIGNMENT;
    let likely = steps.flat_map(|step| {
        mapped.iter().filter_map(move |frame| frame.checked_sub(step * ALIGNMENT))
    });
    // On arm64, and when no vCPU has page tables left: one small read for each 2 MiB.
    let anywhere = target.ram().into_iter().flat_map(|range| {
        let first = range.start.checked_next_multiple_of(ALIGNMENT).unwrap_or(range.end);
        (first..range.end).step_by(length(ALIGNMENT))
    });

    let mut failure = None;
    for frame in likely.chain(anywhere.take(PROBE_LIMIT)) {
        match offsets.check(target, PhysAddr(frame)) {
            Ok(Some(image)) => return Ok(image),
            Ok(None) => {}
            Err(error @ Error::Target(TargetError::Gone(_))) => return Err(error),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    Err(match failure {
        Some(error) => Error::NoKernel(error.to_string()),
        None if mapped.is_empty() => Error::NoKernel(format!(
            "it has not started yet, or it is not the one of {}",
            debug.origin()
        )),
        None => Error::WrongKernel { origin: debug.origin().into(), build_id: debug.build_id() },
    })
}

/// For each vCPU, the first 2 MiB of physical memory that it has in the image's area.
fn mapped_frames(target: &dyn Target) -> Result<BTreeSet<u64>> {
    let mut frames = BTreeSet::new();
    let registers = match target.registers() {
        Err(error @ TargetError::Gone(_)) => return Err(error.into()),
        other => other.unwrap_or_default(),
    };
    let mut sweep = Sweep::new(target);
    for tables in registers.iter().filter_map(PageTables::of) {
        let mut first = None;
        let area = IMAGE_AREA..=IMAGE_AREA + (IMAGE_AREA_SIZE - 1);
        sweep.run(tables, area, &mut Damage::default(), &mut |found| {
            if let Found::Page(page) = found {
                first.get_or_insert(page.frame.0 & !(ALIGNMENT - 1));
            }
        })?;
        frames.extend(first);
    }
    Ok(frames)
}

impl ImageOffsets<'_> {
    fn check(&self, target: &dyn Target, frame: PhysAddr) -> Result<Option<Image>> {
        let notes = match target.read_bytes(frame.plus(self.notes), self.notes_size) {
            Err(TargetError::NoRam(_)) => return Ok(None),
            other => other?,
        };
        if memchr::memmem::find(&notes, self.build_id).is_none() {
            return Ok(None);
        }

        let (anchor, root) = (target.read_word(frame.plus(self.anchor))?, frame.plus(self.tables));
        let (start, candidates) = match self.arch {
            Arch::X86_64 => (
                VirtAddr(IMAGE_AREA).plus(frame.0.wrapping_sub(anchor)),
                [false, true].map(|five_levels| PageTables::new(root.0, five_levels)).into(),
            ),
            Arch::Arm64 => {
                (VirtAddr(anchor).plus(frame.0), vec![PageTables::of_arm64_kernel(root)])
            }
        };
        // Only the true depth leads back to the image, and only in a kernel that has started. That
        // also rules out a copy that the decompressor has left behind.
        for tables in candidates {
            match tables.translate(target, start) {
                Ok(found) if found == frame => {
                    let kaslr_offset = start.0.wrapping_sub(self.linked);
                    return Ok(Some(Image {
                        arch: self.arch,
                        start,
                        size: self.size,
                        frame,
                        kaslr_offset,
                        tables,
                    }));
                }
                Ok(_) | Err(Error::Unmapped(_) | Error::Target(TargetError::NoRam(_))) => {}
                Err(error) => return Err(error),
            }
        }
        Err(Error::Damaged(format!(
            "its image is at {frame}, but its page tables are damaged or not set up yet"
        )))
    }
}
