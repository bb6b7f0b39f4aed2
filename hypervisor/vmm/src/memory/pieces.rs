// SPDX-License-Identifier: MIT OR Apache-2.0

//! RAM in pieces of a huge page. One that has no data stays anonymous memory, and so can be huge.

use std::ops::Range;

use crate::MIB;

pub const PIECE: u64 = 2 * MIB;

pub fn pieces(Range { start, end }: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    (0..(end - start).div_ceil(PIECE))
        .map(move |n| start + n * PIECE..end.min(start + (n + 1) * PIECE))
}

pub fn overlaps(sorted: &[Range<u64>], piece: &Range<u64>) -> bool {
    let next = sorted.get(sorted.partition_point(|range| range.end <= piece.start));
    next.is_some_and(|range| range.start < piece.end)
}

/// Makes one range of each run that has no gap.
pub fn join(pieces: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut ranges = Vec::<Range<u64>>::new();
    for piece in pieces {
        match ranges.last_mut().filter(|last| last.end == piece.start) {
            Some(last) => last.end = piece.end,
            None => ranges.push(piece),
        }
    }
    ranges
}
