// SPDX-License-Identifier: MIT OR Apache-2.0

//! Values on their way between host and virtine. A message has, for each value, a byte that names
//! its encoding and then the value.

mod bulk;
mod compare;
mod digest;
mod in_place;
mod meter;
mod reader;
mod traits;
mod writer;

use std::fmt::Display;

pub use reader::Reader;
pub use traits::{Fallback, Probe, Traits};
pub use writer::Writer;

use crate::address::{MAX_HEAP, MAX_STACK, index};
use crate::machine::Memory;
use crate::{Error, Result};

/// In postcard.
const COMPACT: u8 = 0;
/// In MessagePack with the names of fields, after its length.
const NAMED: u8 = 1;
/// As [`COMPACT`], but each [`LONG_RUN`] of bytes is replaced by its address in the virtine.
const IN_PLACE: u8 = 2;
const LONG_RUN: usize = 4096;
/// A value from this side, or from the host, is not held to the limits of one pool.
pub const MAX_MEMORY: usize = MAX_HEAP + MAX_STACK;

pub fn failed(error: impl Display) -> Error {
    Error::Encoding(error.to_string())
}

/// The reply that a virtine with `room` bytes of heap and stack has returned. It could name far
/// more memory than it has ever written.
#[inline(always)]
pub fn reply(memory: &Memory, [address, length]: [u64; 2], room: usize) -> Result<&[u8]> {
    match index(length) / meter::MAX_GROWTH <= room {
        true => memory.bytes(address, length),
        false => Err(failed(meter::TOO_LARGE)),
    }
}

/// The message that `write` makes, in a buffer of its own that starts with `room` bytes.
pub fn to_vec(write: impl Fn(&mut Writer<'_>) -> Result<()>, mut room: usize) -> Result<Vec<u8>> {
    loop {
        let mut buffer = vec![0; room];
        let mut writer = Writer::new(&mut buffer);
        write(&mut writer)?;
        match writer.finish() {
            Ok(length) => {
                buffer.truncate(length);
                return Ok(buffer);
            }
            Err(length) => room = length,
        }
    }
}

/// Puts the guest's version of a `&mut [T]` in its place.
pub fn copy_back<T>(slice: &mut [T], mut changed: Vec<T>) -> Result<()> {
    if changed.len() != slice.len() {
        return Err(Error::Encoding("a slice came back with another length".into()));
    }
    slice.swap_with_slice(&mut changed);
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::de::{DeserializeOwned, SeqAccess, Visitor};
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use serde_bytes::Bytes;

    use super::bulk::Bulk;
    use super::*;

    const ROOM: usize = 1 << 20;

    fn message(encoding: u8, value: impl Serialize) -> Vec<u8> {
        postcard::to_stdvec(&(encoding, Bulk(&value))).unwrap()
    }

    fn decode<T: DeserializeOwned>(message: &[u8]) -> Result<T> {
        Reader::new(message, ROOM, None).take()
    }

    fn is_too_large<T: DeserializeOwned>(count: usize, zeros: usize) -> bool {
        let bytes = [message(COMPACT, count), vec![0; zeros]].concat();
        decode::<T>(&bytes).is_err_and(|it| it.to_string().contains("far larger"))
    }

    #[test]
    fn a_small_reply_cannot_claim_a_huge_value() {
        assert!(is_too_large::<Vec<()>>(usize::MAX, 0));
        assert!(is_too_large::<BTreeMap<(), ()>>(usize::MAX, 0));
        assert!(is_too_large::<Vec<Option<[u64; 32]>>>(100_000, 100_000));
        assert!(is_too_large::<Vec<Box<Option<[u64; 32]>>>>(100_000, 100_000));
        assert!(decode::<Vec<u8>>(&message(COMPACT, usize::MAX)).is_err());
    }

    #[test]
    fn a_reply_with_names_has_the_same_limits() {
        fn error<T: DeserializeOwned>(bytes: &[u8]) -> String {
            decode::<T>(&message(NAMED, Bytes::new(bytes))).err().unwrap().to_string()
        }
        let nones = rmp_serde::to_vec(&vec![None::<u8>; 1_000_000]).unwrap();
        assert!(error::<Vec<Option<[u64; 32]>>>(&nones).contains("far larger"));
        assert!(error::<serde_json::Value>(&nones).contains("far larger"));
        let lists_in_lists = vec![0x91; 100_000];
        assert!(error::<serde_json::Value>(&lists_in_lists).contains("depth"));
    }

    #[test]
    fn a_value_that_filled_the_heap_arrives() {
        type Item = std::result::Result<Option<(u32, [[u8; 2]; 2])>, u8>;
        let value: Vec<Item> = vec![Ok(Some((7, [[1, 2], [3, 4]]))); ROOM / size_of::<Item>()];
        assert_eq!(decode::<Vec<Item>>(&message(COMPACT, &value)).unwrap(), value);
    }

    #[test]
    fn bytes_at_any_depth_are_handed_over_whole() {
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        enum Part {
            Named { bytes: Vec<u8> },
            Pair(Box<[u8]>, BTreeMap<Vec<u8>, Option<Vec<u8>>>),
        }
        let bytes = || vec![200; 3];
        let map = [(bytes(), Some(bytes()))].into();
        let value = vec![Part::Named { bytes: bytes() }, Part::Pair(bytes().into(), map)];
        assert_eq!(message(COMPACT, &value), postcard::to_stdvec(&(COMPACT, &value)).unwrap());
        assert_eq!(decode::<Vec<Part>>(&message(COMPACT, &value)).unwrap(), value);
        // MessagePack shows the difference: it has a type for bytes.
        let named = rmp_serde::to_vec(&Bulk(&value)).unwrap();
        assert_eq!(named.windows(5).filter(|it| *it == [0xc4, 3, 200, 200, 200]).count(), 4);
        // The meter charges only for what comes one by one.
        assert!(Reader::new(&message(COMPACT, vec![1u8; 1000]), 1, None).take::<Vec<u8>>().is_ok());
    }

    #[test]
    fn a_vector_with_an_encoding_of_its_own_keeps_it() {
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        struct Wide(#[serde(serialize_with = "widen", deserialize_with = "narrow")] Vec<u8>);
        fn widen<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
            to.collect_seq(bytes.iter().map(|&byte| u32::from(byte) << 8))
        }
        fn narrow<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
            struct Narrow;
            impl<'de> Visitor<'de> for Narrow {
                type Value = Vec<u8>;
                fn expecting(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    Ok(())
                }
                fn visit_seq<A: SeqAccess<'de>>(self, mut all: A) -> Result<Vec<u8>, A::Error> {
                    let wide = std::iter::from_fn(|| all.next_element::<u32>().transpose());
                    wide.map(|it| it.map(|wide| wide.to_le_bytes()[1])).collect()
                }
            }
            from.deserialize_seq(Narrow)
        }
        let value = Wide(vec![1, 2, 255]);
        assert_eq!(decode::<Wide>(&message(COMPACT, &value)).unwrap(), value);
    }
}
