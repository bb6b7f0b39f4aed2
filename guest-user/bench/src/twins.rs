// SPDX-License-Identifier: MIT OR Apache-2.0

//! A twin does the same work as an example fastcall, by another mechanism. These are the twins that
//! live in user space, or are reached through it.

use std::arch::asm;
use std::ffi::CStr;
use std::fs::File;
use std::os::fd::AsRawFd;

use fastcall::abi::{self, fastcall_twin_copy};
use io_uring::{IoUring, opcode, squeue, types};

use crate::error::{Doing, Result};

const EINVAL: i64 = -(libc::EINVAL as i64);
const WORDS: usize = 8;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Slot(pub [u64; WORDS]);

pub type Slots = [Slot; 64];

pub extern "C" fn noop() -> i64 {
    0
}

/// As `fastcall_example_copy()` in the kernel, a word at a time.
pub extern "C" fn array(slot: usize, size: usize, from: &Slot, slots: &mut Slots) -> i64 {
    let Some(to) = slots.get_mut(slot).filter(|_| size <= size_of::<Slot>()) else { return EINVAL };
    // SAFETY: it is a reference.
    let read = |word: &u64| unsafe { (&raw const *word).read_volatile() };
    if size == size_of::<Slot>() {
        to.0.iter_mut().zip(&from.0).for_each(|(to, from)| *to = read(from));
        return 0;
    }
    for (to, from) in to.0.iter_mut().zip(&from.0).take(size / 8) {
        *to = read(from);
    }
    if let Some((to, from)) = to.0.get_mut(size / 8).zip(from.0.get(size / 8)) {
        let mask = (1 << (size % 8 * 8)) - 1;
        *to = *to & !mask | from & mask;
    }
    0
}

pub extern "C" fn array_nt(slot: usize, from: &Slot, slots: &mut Slots) -> i64 {
    let Some(to) = slots.get_mut(slot) else { return EINVAL };
    #[cfg(target_arch = "aarch64")]
    // SAFETY: it copies one slot to another through references.
    unsafe {
        asm!(
            ".irp at, 0, 16, 32, 48",
            "ldr {low}, [{from}, \\at]", "ldr {high}, [{from}, \\at + 8]", "stnp {low}, {high}, [{to}, \\at]",
            ".endr", "dmb ishst",
            from = in(reg) from, to = in(reg) to, low = out(reg) _, high = out(reg) _, options(nostack),
        );
    }
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it copies one slot to another through references, and fences the stores.
    unsafe {
        asm!(
            ".irp at, 0, 8, 16, 24, 32, 40, 48, 56",
            "mov {word}, [{from} + \\at]; movnti [{to} + \\at], {word}",
            ".endr; sfence",
            from = in(reg) from, to = in(reg) to, word = out(reg) _, options(nostack),
        );
    }
    0
}

/// The same 11 instructions a round as `fastcall_example_work()` in the kernel.
#[cfg(target_arch = "x86_64")]
pub extern "C" fn work(mut state: u64, rounds: u64) -> u64 {
    // SAFETY: it only changes its operands. It is not `pure`, so that no call is optimized away.
    unsafe {
        asm!(
            "test {1}, {1}; jz 3f",
            "2: mov {2}, {0}; shl {2}, 13; xor {0}, {2}",
            "mov {2}, {0}; shr {2}, 7; xor {0}, {2}",
            "mov {2}, {0}; shl {2}, 17; xor {0}, {2}",
            "dec {1}; jnz 2b",
            "3:",
            inout(reg) state, inout(reg) rounds => _, out(reg) _, options(nomem, nostack),
        );
    }
    state >> 1
}

/// The address of a function in the vDSO.
pub fn vdso(name: &CStr) -> Result<*const ()> {
    // SAFETY: both names are terminated, and nothing is loaded.
    let address = unsafe {
        let vdso = libc::dlopen(c"linux-vdso.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
        libc::dlsym(vdso, name.as_ptr())
    };
    let missing =
        || format!("the vDSO has no {name:?}; build the kernel with CONFIG_FASTCALL_TWINS");
    if address.is_null() { Err(missing().into()) } else { Ok(address.cast()) }
}

/// An io_uring that sends one command to the twins' device, again and again.
pub struct Ring {
    ring: IoUring,
    entry: squeue::Entry,
}

impl Ring {
    /// It is set up as a program that cares for speed would: one thread, and a registered file.
    pub fn new(device: &File, command: u32, copy: fastcall_twin_copy) -> Result<Self> {
        let ring = IoUring::builder().setup_single_issuer().setup_defer_taskrun().build(1);
        let ring = ring.doing("set up an io_uring")?;
        ring.submitter().register_files(&[device.as_raw_fd()]).doing("register a file")?;
        let fields =
            u128::from(copy.from) | u128::from(copy.slot) << 64 | u128::from(copy.size) << 96;
        let entry = opcode::UringCmd16::new(types::Fixed(0), command).cmd(fields.to_le_bytes());
        Ok(Self { ring, entry: entry.build() })
    }

    /// Submits the command, and gives its result.
    pub extern "C" fn call(&mut self) -> i64 {
        // SAFETY: the kernel only reads what the command points to.
        let is_queued = unsafe { self.ring.submission().push(&self.entry) }.is_ok();
        let is_done = is_queued && self.ring.submit_and_wait(1).is_ok();
        let completion = self.ring.completion().next().filter(|_| is_done);
        completion.map_or(-i64::from(libc::EIO), |it| it.result().into())
    }
}

const _: () = assert!(
    size_of::<Slots>() as u64 == abi::FASTCALL_EXAMPLES_SLOTS * abi::FASTCALL_EXAMPLES_SLOT_SIZE
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_functions_do_what_the_examples_do() {
        let (from, mut slots) = (Slot([u64::MAX; WORDS]), [Slot([0; WORDS]); 64]);
        assert_eq!([array(1, 10, &from, &mut slots), array_nt(63, &from, &mut slots)], [0, 0]);
        assert_eq!(slots[1].0, [u64::MAX, 0xffff, 0, 0, 0, 0, 0, 0]);
        assert_eq!(slots[63].0, from.0);
        assert_eq!([array(64, 1, &from, &mut slots), array(0, 65, &from, &mut slots)], [EINVAL; 2]);
        // The first output of Marsaglia's 64-bit generator from his seed.
        assert_eq!(work(88_172_645_463_325_252, 1), 8_748_534_153_485_358_512 >> 1);
    }
}
