// SPDX-License-Identifier: MIT OR Apache-2.0

//! Reads a paused guest's RAM straight from the engine's process, with no round trip.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use fclab_vmm::{Extent, join_ranges};

/// It holds until a vCPU runs.
pub struct DirectRam {
    /// Sorted. Outside them, RAM is all zero.
    pub extents: Vec<Extent>,
    /// The engine's /proc/PID/mem, unless the host forbids that.
    pub memory: Option<File>,
}

impl DirectRam {
    pub fn used(&self) -> Vec<Range<u64>> {
        join_ranges(self.extents.iter().map(|extent| extent.range.clone()))
    }

    /// Fills `buffer`, all of which must be RAM. `None` if the engine has to be asked.
    pub fn read(&self, mut address: u64, mut buffer: &mut [u8]) -> Option<()> {
        while !buffer.is_empty() {
            let next = self.extents.get(self.extents.partition_point(|it| it.range.end <= address));
            let holder = next.filter(|extent| extent.range.start <= address);
            let end = holder.map(|it| it.range.end).or(next.map(|it| it.range.start));
            let length = end.unwrap_or(u64::MAX).checked_sub(address).filter(|&it| it > 0)?;
            let piece = buffer.split_off_mut(..buffer.len().min(length.try_into().ok()?))?;
            match holder {
                Some(Extent { range, at }) => {
                    let place = (*at)?.checked_add(address - range.start)?;
                    self.memory.as_ref()?.read_exact_at(piece, place).ok()?;
                }
                None => piece.fill(0),
            }
            address += piece.len() as u64;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_spans_extents_and_the_zeros_between_them() {
        let (source, mut buffer) = (*b"abcdef", [9; 7]);
        let at = |offset| Some(source.as_ptr() as u64 + offset);
        let extents = [(1..3, at(4)), (3..4, at(0)), (5..6, at(1)), (8..9, None)];
        let ram = DirectRam {
            extents: extents.map(|(range, at)| Extent { range, at }).into(),
            memory: File::open("/proc/self/mem").ok(),
        };
        assert_eq!((ram.read(0, &mut buffer), &buffer), (Some(()), b"\0efa\0b\0"));
        assert_eq!(ram.read(2, &mut buffer), None);
        assert_eq!(ram.used(), [1..4, 5..6, 8..9]);
    }
}
