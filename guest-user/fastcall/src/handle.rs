// SPDX-License-Identifier: MIT OR Apache-2.0

//! A registered fastcall that its owner removes.

use std::io;
use std::process;
use std::sync::atomic::{AtomicU8, Ordering};

use crate::abi::FASTCALL_HANDLE_LEN;
use crate::{invoke, number};

const PAGE_SIZE: usize = 4096;

/// A fastcall of this process. Dropping it removes the fastcall, with its pages.
///
/// Any number of threads can call it. A child of `fork` has no fastcalls and none of their pages,
/// so it must not use an inherited value, though it may drop one.
#[derive(Debug)]
pub struct Fastcall {
    number: u64,
    index: u32,
    handle: u64,
    shared: Option<u64>,
    owner: u32,
}

impl Fastcall {
    /// Takes over what a provider's ioctl gave out. Fails with `ENOSYS` if fastcalls are off.
    ///
    /// # Safety
    ///
    /// `index` and `handle` must belong to one live fastcall of this process, which nothing else
    /// will remove. `shared_page`, if given, must be the address of a writable page of it. Whatever
    /// its arguments, the function must change no user memory but its shared pages.
    pub unsafe fn from_raw(index: u32, handle: u64, shared_page: Option<u64>) -> io::Result<Self> {
        let number = number().ok_or_else(|| io::Error::from_raw_os_error(libc::ENOSYS))?;
        Ok(Self { number, index, handle, shared: shared_page, owner: process::id() })
    }

    /// Calls it with up to four arguments. A result from -4095 to -1 is the function's refusal.
    #[inline]
    pub fn call<const N: usize>(&self, arguments: [u64; N]) -> io::Result<u64> {
        const { assert!(N <= 4, "a fastcall takes at most four arguments") };
        let mut all = [0; 4];
        all[..N].copy_from_slice(&arguments);
        // SAFETY: the number is the kernel's, and by `from_raw` the function writes only to shared
        // pages, which this crate shows as atomics.
        unsafe { invoke(self.number, self.index.into(), all) }
    }

    /// Its slot in the process's table.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// The page that it shares with the process, if it has one.
    pub fn shared_page(&self) -> Option<SharedPage<'_>> {
        // SAFETY: by `from_raw` the page is mapped and writable until `self` is dropped, and any
        // bytes are valid atomics.
        self.shared
            .map(|address| SharedPage(unsafe { &*(address as *const [AtomicU8; PAGE_SIZE]) }))
    }
}

impl Drop for Fastcall {
    fn drop(&mut self) {
        // In a child of `fork`, something else may have been mapped at that address.
        if self.owner == process::id() {
            // SAFETY: this value owns the handle, and no `SharedPage` outlives its borrow.
            unsafe { libc::munmap(self.handle as *mut _, FASTCALL_HANDLE_LEN) };
        }
    }
}

/// A page that both the process and a fastcall can change at any time.
#[derive(Clone, Copy, Debug)]
pub struct SharedPage<'a>(&'a [AtomicU8; PAGE_SIZE]);

impl<'a> SharedPage<'a> {
    /// Its bytes.
    pub fn bytes(self) -> &'a [AtomicU8] {
        self.0
    }

    /// Copies `data` to `offset`.
    ///
    /// # Panics
    ///
    /// If that goes beyond the page.
    pub fn write(self, offset: usize, data: &[u8]) {
        for (place, &byte) in self.0[offset..][..data.len()].iter().zip(data) {
            place.store(byte, Ordering::Relaxed);
        }
    }
}
