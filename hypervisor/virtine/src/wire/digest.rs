// SPDX-License-Identifier: MIT OR Apache-2.0

//! Summaries by which a value is compared with its copy. Each takes constant memory.

use std::fmt::{self, Debug, Write as _};
use std::hash::{DefaultHasher, Hasher};
use std::io;

use serde::Serialize;

use super::failed;
use crate::Result;

/// Hashes what serde sees of a value, in order.
pub fn of_encoding<T: Serialize + ?Sized>(value: &T) -> Result<u64> {
    let mut hasher = DefaultHasher::new();
    stream(value, |bytes| hasher.write(bytes)).map(|()| hasher.finish())
}

/// How often each byte occurs in the encoding that has the names of fields and variants. The order
/// cannot count, since the copy of a hash table has its own.
pub fn histogram<T: Serialize + ?Sized>(value: &T) -> Result<[u32; 256]> {
    let mut counts = [0u32; 256];
    stream(value, |bytes| {
        for &byte in bytes {
            counts[usize::from(byte)] = counts[usize::from(byte)].wrapping_add(1);
        }
    })?;
    Ok(counts)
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
    rmp_serde::encode::write_named(&mut Sink(take), value).map_err(failed)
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
