// SPDX-License-Identifier: MIT OR Apache-2.0

//! The virtine's side of a `#[virtine]` function.

use std::io::{self, Write};
use std::mem;
use std::sync::{Mutex, PoisonError};

use crate::wire::{self, MAX_MEMORY, Reader, Writer};
use crate::{Error, Hypercall, Result, guest};

/// Has the function flush stdout before it returns.
pub const FLUSH: u64 = 1;
/// Has it free what it has allocated, since no reset follows.
pub const FREE: u64 = 2;
/// Lets its reply refer to its memory. It excludes [`FREE`].
pub const LEND: u64 = 4;

/// Where a call of a `#[virtine]` function begins: it takes a buffer with the arguments, its length,
/// and the flags above.
pub type Entry = unsafe extern "C" fn(*mut u8, usize, u64) -> Reply;

/// An encoded result, returned in `rax` and `rdx`.
#[repr(C)]
#[derive(Debug)]
pub struct Reply(*const u8, usize);

/// One call, as the virtine sees it.
#[derive(Debug)]
pub struct Call<'a> {
    buffer: &'a mut [u8],
    flags: u64,
}

impl Call<'_> {
    /// # Safety
    ///
    /// The arguments must be those of an [`Entry`].
    #[inline]
    pub unsafe fn new(buffer: *mut u8, length: usize, flags: u64) -> Self {
        // SAFETY: the host has filled the buffer, and nothing else uses it.
        Self { buffer: unsafe { std::slice::from_raw_parts_mut(buffer, length) }, flags }
    }

    /// The function's arguments.
    #[inline]
    pub fn arguments(&self) -> Reader<'_> {
        Reader::new(self.buffer, MAX_MEMORY, None)
    }

    /// Encodes the result over the arguments if it fits, so that a small call touches no heap.
    #[inline(always)]
    pub fn reply(&mut self, write: impl Fn(&mut Writer<'_>) -> Result<()>) -> Result<Reply> {
        if self.flags & FLUSH != 0 {
            drop(io::stdout().flush());
        }
        let may_lend = self.flags & LEND != 0;
        let write = |writer: &mut Writer<'_>| {
            writer.may_lend = may_lend;
            write(writer)
        };
        let mut writer = Writer::new(self.buffer);
        write(&mut writer)?;
        match writer.finish() {
            Ok(length) => Ok(Reply(self.buffer.as_ptr(), length)),
            Err(length) => reply_on_heap(&write, length),
        }
    }

    /// Drops `values`, unless the reset is about to free everything at once.
    #[inline(always)]
    pub fn finish<T>(self, values: T) {
        if self.flags & FREE == 0 {
            mem::forget(values);
        }
    }
}

#[inline(never)]
fn reply_on_heap(write: &dyn Fn(&mut Writer<'_>) -> Result<()>, length: usize) -> Result<Reply> {
    /// The host reads it after the function has returned.
    static LAST: Mutex<Vec<u8>> = Mutex::new(Vec::new());
    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    *last = Vec::new();
    *last = wire::to_vec(write, length)?;
    Ok(Reply(last.as_ptr(), last.len()))
}

/// Ends a call whose values cannot be copied.
#[cold]
pub fn abort_call(error: Error) -> Reply {
    if let Error::Encoding(why) = error {
        drop(guest::request(Hypercall::CANNOT_COPY, why.as_bytes(), &mut []));
    }
    std::process::abort()
}
