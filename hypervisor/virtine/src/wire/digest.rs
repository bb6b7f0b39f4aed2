// SPDX-License-Identifier: MIT OR Apache-2.0

//! Summaries by which a value is compared with its copy. Each takes constant memory.

use std::fmt::{self, Debug, Write as _};
use std::hash::{DefaultHasher, Hasher};
use std::io;

use serde::Serialize;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::bulk::Bulk;
use super::failed;
use crate::Result;

/// A string or a vector of so many bytes is hashed whole, and not counted byte by byte.
const LONG: usize = 256;

/// Hashes what serde sees of a value, in order.
pub fn of_encoding<T: Serialize + ?Sized>(value: &T) -> Result<u64> {
    let mut hasher = Xxh3::new();
    stream(value, |bytes| hasher.update(bytes)).map(|()| hasher.digest())
}

/// How often each byte occurs in the encoding that has the names of fields and variants. The order
/// cannot count, since the copy of a hash table has its own. Long runs of bytes are summed apart:
/// their hashes if `reads_long_runs` is set, and else their lengths.
pub fn histogram<T>(value: &T, reads_long_runs: bool) -> Result<([u32; 256], u64)>
where
    T: Serialize + ?Sized,
{
    let (mut counts, mut runs) = ([0u32; 256], 0u64);
    stream(value, |bytes| match bytes.len() {
        LONG.. if reads_long_runs => runs = runs.wrapping_add(xxh3_64(bytes)),
        length @ LONG.. => runs = runs.wrapping_add(length as u64),
        _ => {
            for &byte in bytes {
                counts[usize::from(byte)] = counts[usize::from(byte)].wrapping_add(1);
            }
        }
    })?;
    Ok((counts, runs))
}

fn stream<T: Serialize + ?Sized>(value: &T, take: impl FnMut(&[u8])) -> Result<()> {
    struct Sink<F>(F);
    impl<F: FnMut(&[u8])> io::Write for Sink<F> {
        #[inline]
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0(bytes);
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    rmp_serde::encode::write_named(&mut Sink(take), &Bulk(value)).map_err(failed)
}

/// Sums the hashes of the items in the `Debug` text, so that their order does not count either.
pub fn of_debug<T: Debug + ?Sized>(value: &T) -> u64 {
    let mut items = Items::default();
    // A `Debug` that fails is summed as far as it got.
    let _ = write!(items, "{value:?}");
    items.sum.wrapping_add(items.hasher.finish())
}

#[derive(Default)]
struct Items {
    sum: u64,
    hasher: DefaultHasher,
    is_in_item: bool,
}

impl fmt::Write for Items {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            match byte {
                b',' | b'[' | b']' | b'{' | b'}' => {
                    let sum = self.sum.wrapping_add(self.hasher.finish());
                    *self = Self { sum, ..Self::default() };
                }
                b' ' if !self.is_in_item => {}
                _ => {
                    self.hasher.write_u8(byte);
                    self.is_in_item = true;
                }
            }
        }
        Ok(())
    }
}
