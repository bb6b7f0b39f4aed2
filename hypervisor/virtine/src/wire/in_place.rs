// SPDX-License-Identifier: MIT OR Apache-2.0

//! Decodes a reply whose long runs of bytes are still where the function left them. That saves the
//! virtine a copy, and the host the reset of that copy's pages.

use postcard::de_flavors::Flavor;
use postcard::{Error, Result};

use super::LONG_RUN;
use crate::machine::Memory;

#[derive(Clone, Copy)]
pub struct Lender<'a> {
    pub memory: Option<&'a Memory>,
    /// How many more bytes the reply may refer to. A hostile one names the same run again and again.
    pub room: usize,
}

pub struct Input<'a> {
    pub rest: &'a [u8],
    pub lender: Lender<'a>,
}

impl<'a> Flavor<'a> for Input<'a> {
    type Remainder = Self;
    type Source = &'a [u8];

    #[inline]
    fn pop(&mut self) -> Result<u8> {
        self.rest.split_off_first().copied().ok_or(Error::DeserializeUnexpectedEnd)
    }

    fn try_take_n(&mut self, length: usize) -> Result<&'a [u8]> {
        let mut take = || match length {
            ..LONG_RUN => self.rest.split_off(..length),
            _ => {
                let address = u64::from_le_bytes(self.rest.split_off(..8)?.try_into().ok()?);
                self.lender.room = self.lender.room.checked_sub(length)?;
                self.lender.memory?.bytes(address, length as u64).ok()
            }
        };
        take().ok_or(Error::DeserializeUnexpectedEnd)
    }

    fn finalize(self) -> Result<Self> {
        Ok(self)
    }
}
