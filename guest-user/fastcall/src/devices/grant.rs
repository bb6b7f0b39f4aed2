// SPDX-License-Identifier: MIT OR Apache-2.0

//! The client's side.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};

use crate::Fastcall;
use crate::abi::{self, fastcall_grant, fastcall_grant_instance, fastcall_net_counters};
use crate::raw::ioctl;

/// The fastcall of a grant, with its buffer. `<linux/fastcall_devices.h>` has the operations.
#[derive(Debug)]
pub struct Grant {
    fastcall: Fastcall,
    instance: fastcall_grant_instance,
    node: File,
}

impl Grant {
    /// Registers the fastcall of `/dev/fastcall/NAME`. Fails with `EBUSY` while a process has it.
    pub fn open(name: &str) -> io::Result<Self> {
        Self::register(name, abi::FASTCALL_GRANT_REGISTER)
    }

    /// Registers the fastcall of a `net` grant that sends batches: `call([first, count])`.
    pub fn open_sender(name: &str) -> io::Result<Self> {
        Self::register(name, abi::FASTCALL_NET_SENDER)
    }

    /// Registers the fastcall of a `net` grant that receives: `call([first, count, flags])`. Frames
    /// are kept from now on, and the [descriptor](AsFd) is readable while one waits.
    pub fn open_receiver(name: &str) -> io::Result<Self> {
        Self::register(name, abi::FASTCALL_NET_RECEIVER)
    }

    fn register(name: &str, request: u32) -> io::Result<Self> {
        let path = Path::new(abi::FASTCALL_GRANT_DIR).join(name);
        let writable = File::options().read(true).write(true).open(&path);
        let node = writable.or_else(|_| File::open(&path))?;
        let mut instance = fastcall_grant_instance::default();
        // SAFETY: each of the three requests fills this struct, and hands over a fastcall that
        // changes no user memory but its buffer.
        let fastcall = unsafe {
            ioctl(&node, request, &mut instance)?;
            Fastcall::from_raw(instance.index, instance.handle, None)?
        };
        Ok(Self { fastcall, instance, node })
    }

    /// Calls it, and again for as long as another CPU has the device.
    #[inline]
    pub fn call<const N: usize>(&self, arguments: [u64; N]) -> io::Result<u64> {
        self.fastcall.call(arguments).or_else(|error| self.call_again(arguments, error))
    }

    #[cold]
    fn call_again<const N: usize>(&self, arguments: [u64; N], error: io::Error) -> io::Result<u64> {
        let mut result = Err(error);
        while result.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::EBUSY)) {
            std::thread::yield_now();
            result = self.fastcall.call(arguments);
        }
        result
    }

    /// Has the kernel do the work of the fastcall of [`open`](Self::open) in an ioctl, for comparison.
    #[inline]
    pub fn call_by_ioctl(&self, mut arguments: [u64; 4]) -> io::Result<u64> {
        // SAFETY: the request reads four words.
        unsafe { ioctl(&self.node, abi::FASTCALL_GRANT_CALL, &mut arguments) }
    }

    /// How many frames for a `net` grant were received, and how many dropped.
    pub fn counters(&self) -> io::Result<fastcall_net_counters> {
        let mut counters = fastcall_net_counters::default();
        // SAFETY: the request fills this struct.
        unsafe { ioctl(&self.node, abi::FASTCALL_NET_COUNTERS, &mut counters) }.map(|_| counters)
    }

    /// What root allowed.
    pub fn terms(&self) -> &fastcall_grant {
        &self.instance.terms
    }

    /// The memory that the process shares with the function and, for blocks, with the device. It
    /// is page-aligned. That of a wake-up grant is for [`Event`](super::Event)s, and shows as empty.
    pub fn buffer(&self) -> &[AtomicU8] {
        if self.terms().kind == abi::FASTCALL_KIND_WAKE {
            return &[];
        }
        let fastcall_grant_instance { buffer, buffer_size, .. } = self.instance;
        // SAFETY: it is mapped and writable until the fastcall is dropped, and any bytes are valid
        // atomics.
        unsafe { std::slice::from_raw_parts(buffer as *const AtomicU8, buffer_size as usize) }
    }

    /// The word of a wake-up grant's slot.
    pub(super) fn word(&self, slot: u64) -> Option<&AtomicU32> {
        let address = || self.instance.buffer + slot * abi::FASTCALL_WAKE_SLOT_SIZE as u64;
        // SAFETY: the slot is aligned, within the buffer, and never accessed in another size.
        (self.terms().kind == abi::FASTCALL_KIND_WAKE && slot < abi::FASTCALL_WAKE_SLOTS)
            .then(|| unsafe { &*(address() as *const AtomicU32) })
    }

    /// Copies `data` to `offset` in the buffer.
    ///
    /// # Panics
    ///
    /// If that goes beyond it.
    pub fn write(&self, offset: usize, data: &[u8]) {
        for (place, &byte) in self.buffer()[offset..][..data.len()].iter().zip(data) {
            place.store(byte, Ordering::Relaxed);
        }
    }
}

/// The grant's node, which a receiver can `poll`.
impl AsFd for Grant {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.node.as_fd()
    }
}
