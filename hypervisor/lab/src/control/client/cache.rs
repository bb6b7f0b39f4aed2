// SPDX-License-Identifier: MIT OR Apache-2.0

//! Spares round trips to the VMM, each of which takes about a millisecond under emulation.
//!
//! A debugger that stops at one place again and again follows the same pointers each time. So the
//! first read after a stop also fetches what earlier stops needed, and a chain of dependent reads
//! costs one round trip.

use std::collections::{HashMap, VecDeque};

const LINE: usize = 128;
const LINE_BYTES: u64 = LINE as u64;
const PAGE: u64 = 4096;
/// Longer reads are sweeps, which do not come back.
pub const CACHED_READ_MAX: usize = 1024;
const RECENT_MAX: usize = 64;
const LINES_MAX: usize = 1 << 16;

/// What to fetch along with a line that is missing.
#[derive(Clone, Copy)]
pub enum Prefetch {
    /// The rest of its page.
    Page,
    /// The lines that earlier stops used.
    Recent,
}

#[derive(Default)]
pub struct LineCache {
    lines: HashMap<u64, [u8; LINE]>,
    /// Those that were asked for in advance.
    pages: HashMap<u64, Vec<u8>>,
    /// The latest last.
    recent: VecDeque<u64>,
}

impl LineCache {
    /// Forgets the contents, since the guest has run.
    pub fn clear(&mut self) {
        self.lines.clear();
        self.pages.clear();
    }

    pub fn add_page(&mut self, address: u64, bytes: Vec<u8>) {
        self.pages.insert(address, bytes);
    }

    /// The bytes, if they are all in one page that was added.
    pub fn in_page(&self, address: u64, length: usize) -> Option<&[u8]> {
        let offset = usize::try_from(address % PAGE).ok()?;
        self.pages.get(&(address / PAGE * PAGE))?.get(offset..)?.get(..length)
    }

    /// Fills `buffer`, and says whether all of it was RAM. `fetch` gives the contents of each
    /// (address, length), or `None` where there is no RAM.
    pub fn read<E>(
        &mut self,
        address: u64,
        buffer: &mut [u8],
        prefetch: Prefetch,
        fetch: impl FnOnce(Vec<(u64, usize)>) -> Result<Vec<Option<Vec<u8>>>, E>,
    ) -> Result<bool, E> {
        let Some(end) = address.checked_add(buffer.len() as u64) else { return Ok(false) };
        let needed = (address / LINE_BYTES..end.div_ceil(LINE_BYTES)).map(|line| line * LINE_BYTES);
        if self.lines.len() > LINES_MAX {
            self.clear();
        }
        for line in needed.clone() {
            self.recent.retain(|&other| other != line);
            self.recent.push_back(line);
        }
        self.recent.drain(..self.recent.len().saturating_sub(RECENT_MAX));

        let is_missing = |line: &u64| !self.lines.contains_key(line);
        if needed.clone().any(|line| is_missing(&line)) {
            let mut ranges: Vec<_> = match prefetch {
                Prefetch::Recent => {
                    self.recent.iter().copied().filter(is_missing).map(|it| (it, LINE)).collect()
                }
                Prefetch::Page => needed.clone().map(|it| (it / PAGE * PAGE, 32 * LINE)).collect(),
            };
            ranges.dedup();
            for (&(start, _), bytes) in ranges.iter().zip(fetch(ranges.clone())?) {
                let lines = bytes.as_deref().unwrap_or_default().as_chunks().0.iter();
                self.lines.extend(
                    lines.zip(0..).map(|(line, index)| (start + index * LINE_BYTES, *line)),
                );
            }
        }

        let lines: Option<Vec<_>> = needed.map(|line| self.lines.get(&line)).collect();
        let Some(lines) = lines else { return Ok(false) };
        let skipped = usize::try_from(address % LINE_BYTES).unwrap_or_default();
        let bytes = lines.into_iter().flatten().skip(skipped);
        buffer.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    const RAM_END: u64 = 4 * PAGE;

    /// Reads 8 bytes from a RAM whose bytes are their addresses plus `epoch`.
    fn read(cache: &mut LineCache, address: u64, epoch: u64, trips: &Cell<u32>) -> Option<[u8; 8]> {
        let contents = |(start, length): (u64, usize)| {
            let bytes = (start..).take(length).map(|at| (at + epoch).to_le_bytes()[0]);
            (start < RAM_END).then(|| bytes.collect())
        };
        let fetch = |ranges: Vec<_>| {
            trips.set(trips.get() + 1);
            Ok::<_, ()>(ranges.into_iter().map(contents).collect())
        };
        let mut bytes = [0; 8];
        cache.read(address, &mut bytes, Prefetch::Recent, fetch).unwrap().then_some(bytes)
    }

    #[test]
    fn a_repeated_chain_is_fresh_and_takes_one_round_trip() {
        let (mut cache, trips) = (LineCache::default(), Cell::new(0));
        for (epoch, expected_trips) in [(0, 3), (1, 1)] {
            cache.clear();
            trips.set(0);
            for address in [0x7c, 0x1000, 0x2345] {
                let expected =
                    std::array::from_fn(|at| (address + at as u64 + epoch).to_le_bytes()[0]);
                assert_eq!(read(&mut cache, address, epoch, &trips), Some(expected));
            }
            assert_eq!(trips.get(), expected_trips);
        }
        assert_eq!(read(&mut cache, RAM_END - 4, 1, &trips), None);
        assert_eq!(read(&mut cache, u64::MAX - 3, 1, &trips), None);
    }
}
