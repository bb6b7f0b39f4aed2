// SPDX-License-Identifier: MIT OR Apache-2.0

//! Cores of a machine with a hole in its RAM, and no kernel.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use proptest::prelude::*;
use tempfile::{TempDir, tempdir};

use super::*;
use crate::{DebugFiles, Error, PhysAddr, PhysicalMemory, Registers, Target, TargetError};

/// Each byte is the number of its page. Reads from `ends_at` on fail.
struct Machine {
    ends_at: u64,
}

impl PhysicalMemory for Machine {
    fn ram(&self) -> Vec<Range<u64>> {
        vec![0..0x2000, 0x5000..0x7000]
    }

    fn read(&self, address: PhysAddr, buffer: &mut [u8]) -> Result<(), TargetError> {
        for (at, byte) in (address.0..).zip(buffer) {
            *byte = u8::try_from(at >> 12).unwrap();
        }
        if address.0 < self.ends_at { Ok(()) } else { Err(TargetError::Gone("ended".into())) }
    }
}

impl Target for Machine {
    fn cpus(&self) -> Result<crate::Cpus, TargetError> {
        Ok(crate::Cpus::X86_64(vec![Registers { cr3: u64::MAX, ..Registers::default() }]))
    }
}

fn saved() -> (TempDir, PathBuf, CoreSummary) {
    let folder = tempdir().unwrap();
    let path = folder.path().join("core");
    let written = write_core(&Machine { ends_at: u64::MAX }, &DebugFiles::default(), &path);
    (folder, path, written.unwrap())
}

#[test]
fn a_machine_without_a_kernel_is_saved_all_the_same() {
    let (_folder, path, written) = saved();
    assert!(matches!(written.no_vmcoreinfo, Some(Error::NoKernel(_))));
    assert_eq!(written.stored_bytes, 0x3000);
    let core = Core::open(&path).unwrap();
    let mut bytes = [0xff; 2];
    for (address, expected) in [(0xfff, [0, 1]), (0x5fff, [5, 6])] {
        core.read(PhysAddr(address), &mut bytes).unwrap();
        assert_eq!(bytes, expected);
    }
    assert!(matches!(core.read(PhysAddr(0x1fff), &mut bytes), Err(TargetError::NoRam(_))));
    assert_eq!(core.registers().unwrap()[0].cr3, u64::MAX);
}

#[test]
fn a_failed_dump_leaves_the_old_file_and_no_other() {
    let (folder, path, _) = saved();
    let before = fs::read(&path).unwrap();
    let failed = write_core(&Machine { ends_at: 0x5000 }, &DebugFiles::default(), &path);
    assert!(matches!(failed, Err(Error::Target(TargetError::Gone(_)))));
    assert_eq!(fs::read(&path).unwrap(), before);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

proptest! {
    #[test]
    fn a_mangled_core_is_refused_or_marked_or_can_be_read(
        changes in prop::collection::vec((0..700_usize, any::<u8>()), 0..4),
        size in prop_oneof![0..0x5000_usize, Just(0x5000)],
    ) {
        static WHOLE: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| {
            let (_folder, path, _) = saved();
            fs::read(path).unwrap()
        });
        let mut bytes = WHOLE.clone();
        changes.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, &bytes[..size]).unwrap();
        if let Ok(core) = Core::open(file.path()) {
            prop_assert!(core.ram().is_sorted_by(|first, second| first.end <= second.start));
            let whole = core.ram().iter().all(|it| core.read(PhysAddr(it.end - 1), &mut [0]).is_ok());
            prop_assert!(whole || !core.damage().is_empty());
        }
    }
}
