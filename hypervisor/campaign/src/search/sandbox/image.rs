// SPDX-License-Identifier: MIT OR Apache-2.0

//! The harness's program, as it lies in memory.

use fclab_harness::IMAGE;
use fclab_util::embedded;
use fclab_util::program::Program;
use object::{Object, ObjectSegment};

static HARNESS: Program = embedded!("fclab-harness");

/// Its bytes from [`IMAGE`] on, and its entry point.
pub fn load() -> (Vec<u8>, u64) {
    let link = || {
        let (file, mut image) = (object::File::parse(HARNESS.bytes).ok()?, Vec::new());
        for segment in file.segments() {
            image.resize(segment.address().try_into().ok()?, 0);
            image.extend(segment.data().ok()?);
        }
        // It is a static executable, so each one only adds the address of the image.
        for (place, relocation) in file.dynamic_relocations()? {
            let value = IMAGE.wrapping_add_signed(relocation.addend()).to_le_bytes();
            image.get_mut(usize::try_from(place).ok()?..)?.get_mut(..8)?.copy_from_slice(&value);
        }
        Some((image, IMAGE + file.entry()))
    };
    link().expect("the build has made the harness")
}
