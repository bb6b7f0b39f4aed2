// SPDX-License-Identifier: MIT OR Apache-2.0

//! Sends a value only in an encoding that is seen to keep it whole.
//!
//! serde does not promise that a value decodes to itself. An attribute can drop a field without
//! the encoder ever hearing of it, and postcard, which has no names, then reads one field for
//! another. So the sender decodes its own bytes and compares. If postcard fails that test, it tries
//! MessagePack, which is larger but describes itself.

use std::any::type_name;
use std::borrow::Borrow;
use std::mem::needs_drop;

use postcard::ser_flavors::Flavor;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::Bytes;

use super::bulk::Bulk;
use super::meter::Meter;
use super::reader::decode_named;
use super::{COMPACT, IN_PLACE, LONG_RUN, MAX_MEMORY, NAMED, Traits, failed};
use crate::{Error, Result};

/// Puts the values of a message into a buffer. It counts on beyond the buffer's end, so that the
/// sender can start over with enough room.
#[derive(Debug)]
pub struct Writer<'a> {
    buffer: &'a mut [u8],
    length: usize,
    /// Whether the values outlive the message, and its reader can see them.
    pub(crate) may_lend: bool,
    /// Whether the present value is [`IN_PLACE`].
    is_lending: bool,
}

impl<'a> Writer<'a> {
    #[inline]
    pub(crate) fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, length: 0, may_lend: false, is_lending: false }
    }

    /// The message's length, as an error if it did not fit.
    #[inline]
    pub(crate) fn finish(self) -> Result<usize, usize> {
        if self.length <= self.buffer.len() { Ok(self.length) } else { Err(self.length) }
    }

    /// Adds a value that will be decoded as `Owned`.
    #[inline(always)]
    pub fn put<T, Owned>(&mut self, traits: Traits<T>, value: &T) -> Result<()>
    where
        T: Serialize + ?Sized,
        Owned: DeserializeOwned + Borrow<T>,
    {
        let start = self.length;
        // Another type's `Serialize` may hand over a temporary.
        self.is_lending = self.may_lend && traits.is_plain && needs_drop::<T>();
        let encoded = self.encode(if self.is_lending { IN_PLACE } else { COMPACT }, value);
        if traits.is_plain {
            encoded
        } else {
            self.check::<T, Owned>(traits, value, start, encoded)
        }
    }

    #[inline(always)]
    fn encode<T: Serialize + ?Sized>(&mut self, encoding: u8, value: &T) -> Result<()> {
        let mut encoder = postcard::Serializer { output: self };
        encoder
            .output
            .try_push(encoding)
            .and_then(|()| Bulk(value).serialize(&mut encoder))
            .map_err(failed)
    }

    fn check<T, Owned>(
        &mut self,
        traits: Traits<T>,
        value: &T,
        start: usize,
        encoded: Result<()>,
    ) -> Result<()>
    where
        T: Serialize + ?Sized,
        Owned: DeserializeOwned + Borrow<T>,
    {
        if encoded.is_ok() {
            // The sender will start over.
            let Some(bytes) = self.buffer.get(start + 1..self.length) else { return Ok(()) };
            let (meter, mut input) =
                (Meter::new(MAX_MEMORY), postcard::Deserializer::from_bytes(bytes));
            match meter.decode_compact::<Owned>(&mut input) {
                Err(error) if meter.went_too_deep() => return Err(error),
                Ok(copy)
                    if input.finalize().is_ok_and(<[u8]>::is_empty)
                        && traits.is_same(value, copy.borrow(), meter.saw_gap())? =>
                {
                    return Ok(());
                }
                _ => {}
            }
        }

        let name = type_name::<T>();
        // Names do not tell `Some(None)` from `None`, or one untagged variant from another.
        if traits.equal.is_none() && traits.debug.is_none() {
            return Err(Error::Encoding(format!(
                "serde may skip or change a part of `{name}`; derive `PartialEq` or `Debug` for \
                 it, so that the copy can be checked"
            )));
        }
        let bytes = rmp_serde::to_vec_named(value).map_err(failed)?;
        let copy: Owned = decode_named(&bytes, &Meter::new(MAX_MEMORY))?;
        if !traits.is_same(value, copy.borrow(), true)? {
            return Err(Error::Encoding(format!(
                "serde skips or changes a part of this `{name}`; remove the attribute that does, \
                 or pass that part by itself"
            )));
        }
        self.length = start;
        self.encode(NAMED, Bytes::new(&bytes))
    }
}

impl Flavor for &mut Writer<'_> {
    type Output = ();

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        if let Some(place) = self.buffer.get_mut(self.length) {
            *place = byte;
        }
        self.length += 1;
        Ok(())
    }

    /// Copies a number without `memcpy`. Each page that a call touches costs it a miss in the TLB,
    /// and that function is two pages away: its entry in the GOT, and its code.
    #[inline(always)]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        const MAX_VARINT: usize = 10;
        if bytes.len() <= MAX_VARINT {
            return bytes.iter().try_for_each(|&byte| self.try_push(byte));
        }
        let address = bytes.as_ptr().expose_provenance().to_le_bytes();
        let bytes = if self.is_lending && bytes.len() >= LONG_RUN { &address } else { bytes };
        if let Some(place) = self.buffer.get_mut(self.length..self.length + bytes.len()) {
            place.copy_from_slice(bytes);
        }
        self.length += bytes.len();
        Ok(())
    }

    #[inline(always)]
    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}
