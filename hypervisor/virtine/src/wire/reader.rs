// SPDX-License-Identifier: MIT OR Apache-2.0

//! Takes the values of a message apart again.

use std::fmt;
use std::mem::needs_drop;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::in_place::{Input, Lender};
use super::meter::{MAX_GROWTH, Meter};
use super::{COMPACT, IN_PLACE, failed};
use crate::Result;
use crate::machine::Memory;

/// serde buffers an untagged or flattened value, and then recurses where no [`Meter`] sees it.
const MAX_NAMED_DEPTH: usize = 128;

/// Gives the values in the order of [`Writer::put`](super::Writer::put).
pub struct Reader<'a> {
    rest: &'a [u8],
    meter: Meter,
    lender: Lender<'a>,
}

impl<'a> Reader<'a> {
    /// For a message from a sender whose heap and stack are `room` bytes. It may refer to `memory`.
    #[inline]
    pub(crate) fn new(message: &'a [u8], room: usize, memory: Option<&'a Memory>) -> Self {
        Self {
            rest: message,
            meter: Meter::new(room),
            lender: Lender { memory, room: MAX_GROWTH * room },
        }
    }

    /// A copy of the next value.
    #[inline(always)]
    pub fn take<T: DeserializeOwned>(&mut self) -> Result<T> {
        match self.rest.split_off_first() {
            Some(&COMPACT) => {
                let mut input = postcard::Deserializer::from_bytes(self.rest);
                let value = self.meter.decode_compact(&mut input)?;
                self.rest = input.finalize().map_err(failed)?;
                Ok(value)
            }
            Some(&IN_PLACE) if needs_drop::<T>() => self.take_in_place(),
            _ => decode_named(self.next()?, &self.meter),
        }
    }

    fn take_in_place<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut input =
            postcard::Deserializer::from_flavor(Input { rest: self.rest, lender: self.lender });
        let value = self.meter.decode_compact(&mut input)?;
        Input { rest: self.rest, lender: self.lender } = input.finalize().map_err(failed)?;
        Ok(value)
    }

    /// The next value, a `&[u8]` or a `&str`, where it lies in the message.
    #[inline]
    pub fn lend<T: Deserialize<'a>>(&mut self) -> Result<T> {
        self.next::<(u8, T)>().map(|(_, value)| value)
    }

    #[inline]
    fn next<T: Deserialize<'a>>(&mut self) -> Result<T> {
        let value;
        (value, self.rest) = postcard::take_from_bytes(self.rest).map_err(failed)?;
        Ok(value)
    }
}

impl fmt::Debug for Reader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").finish_non_exhaustive()
    }
}

#[cold]
pub fn decode_named<T: DeserializeOwned>(bytes: &[u8], meter: &Meter) -> Result<T> {
    let mut input = rmp_serde::Deserializer::from_read_ref(bytes);
    input.set_max_depth(MAX_NAMED_DEPTH);
    meter.decode(&mut input)
}
