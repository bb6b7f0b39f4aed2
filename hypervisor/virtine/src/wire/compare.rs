// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tells whether a value and its copy are the same, and whether a value has changed.

use std::any::type_name;

use serde::Serialize;

use super::{Traits, digest};
use crate::{Error, Result};

impl<T: Serialize + ?Sized> Traits<T> {
    /// `Debug` is slow, so it is asked only if `==` cannot tell, as for a NaN, or if the copy is in
    /// doubt, since `==` may be written to ignore a field.
    pub(super) fn is_same(&self, value: &T, copy: &T, is_in_doubt: bool) -> Result<bool> {
        let is_equal = self.equal.and_then(|equal| match equal(value, copy) {
            true => Some(true),
            false => equal(value, value).then_some(false),
        });
        let histogram = |value| digest::histogram(value, is_equal.is_none() || is_in_doubt);
        if histogram(value)? != histogram(copy)? {
            return Ok(false);
        }
        Ok(match (is_equal, self.debug) {
            (Some(true), Some(debug)) if is_in_doubt => debug(value) == debug(copy),
            (Some(is_equal), _) => is_equal,
            (None, Some(debug)) => debug(value) == debug(copy),
            (None, None) => !is_in_doubt,
        })
    }

    /// In the virtine, notes the state of an argument that is behind a shared reference.
    #[inline]
    pub fn watch(self, value: &T) -> Result<Watched<'_, T>> {
        let digest = (!self.is_plain).then(|| digest::of_encoding(value)).transpose()?;
        Ok(Watched { value, digest })
    }
}

/// An argument that is not copied back, but may hold a `Cell`, a `Mutex` or an atomic.
#[derive(Debug)]
pub struct Watched<'a, T: ?Sized> {
    value: &'a T,
    digest: Option<u64>,
}

impl<T: Serialize + ?Sized> Watched<'_, T> {
    /// Fails if the function has made a change that its caller would never see.
    #[inline]
    pub fn check(self) -> Result<()> {
        match self.digest {
            Some(before) if before != digest::of_encoding(self.value)? => {
                let name = type_name::<T>();
                Err(Error::Encoding(format!(
                    "the function changed a `&{name}`, which is not copied back; take `&mut`"
                )))
            }
            _ => Ok(()),
        }
    }
}
