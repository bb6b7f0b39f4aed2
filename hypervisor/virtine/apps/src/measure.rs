// SPDX-License-Identifier: MIT OR Apache-2.0

//! What `fclab bench run isolation` times.
//!
//! Each function sets a subject up and runs it once, so that the closure it returns is warm. The
//! closure does the thing once, and fails if the result is wrong.

use std::arch::asm;
use std::hint::black_box;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use virtine::{Reset, virtine};

use crate::aes::{self, Grain};
use crate::bare::Bare;
pub use crate::bare::Mode;
use crate::dataflow::Graph;
use crate::http::Server;
use crate::{Place, Result};

/// One thing to time.
pub type Subject = Box<dyn FnMut() -> Result + Send>;

/// The most that [`pooled`] may cost, as a multiple of [`bare_run`].
pub const POOLED_TARGET: f64 = 1.15;
/// The same for [`pooled_background`].
pub const BACKGROUND_TARGET: f64 = 1.1;
/// The same for [`pooled`], in instructions.
pub const POOLED_COUNT_TARGET: f64 = 1.6;
/// The most that a [`megabyte`] may add to a call, as a multiple of [`copy_megabyte`].
pub const MEGABYTE_TARGET: f64 = 5.0;
/// The most that [`two_pages_of_64_mib`] may cost, as a multiple of [`two_pages_of_1_mib`].
pub const RESET_TARGET: f64 = 1.5;
/// The most that [`fib`] of 30 may take in a virtine, as a multiple of its native time.
pub const FIB_TARGET: f64 = 1.1;
/// The least speed-up of [`pooled`] on two threads, as a multiple of that of [`bare_run`].
pub const SCALING_TARGET: f64 = 0.85;

fn warm(mut subject: impl FnMut() -> Result + Send + 'static) -> Result<Subject> {
    subject()?;
    Ok(Box::new(subject))
}

fn expect<T: PartialEq>(result: T, expected: T) -> Result {
    if result == expected { Ok(()) } else { Err("a benchmark's result is wrong".into()) }
}

/// Dirties its stack, a data page and a vector register. Returns 1 only from a fresh snapshot.
#[virtine]
fn touch() -> u64 {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    // SAFETY: it changes only the register that it names.
    unsafe { asm!("pcmpeqd xmm7, xmm7", out("xmm7") _, options(nostack, nomem)) };
    black_box([CALLS.fetch_add(1, Relaxed) + 1; 8])[7]
}

#[virtine(reset = Reset::Background)]
fn touch_then_leave() -> u64 {
    touch::native()
}

#[virtine(keep = 0)]
fn touch_cold() -> u64 {
    touch::native()
}

/// Writes to `pages` pages of the heap.
#[virtine]
fn scribble(pages: usize) {
    let mut memory = Vec::<u8>::with_capacity(pages * 4096);
    for byte in memory.spare_capacity_mut().iter_mut().step_by(4096) {
        byte.write(1);
    }
    // Freeing a large block would be a request to the host.
    black_box(memory).leak();
}

#[virtine(memory = 1 << 20)]
fn scribble_in_1_mib(pages: usize) {
    scribble::native(pages);
}

/// One `KVM_RUN` of a vCPU that exits at once, in a virtine's mode.
pub fn bare_run() -> Result<Subject> {
    let mut vm = Bare::new()?;
    vm.start_loop()?;
    warm(move || vm.round_trip())
}

/// One `KVM_RUN` that boots from real mode into `mode`, at ring 0.
pub fn enter(mode: Mode) -> Result<Subject> {
    let mut vm = Bare::new()?;
    warm(move || vm.enter(mode))
}

/// A pooled `#[virtine]` call that dirties its stack, a data page and a vector register, with its
/// time limit armed and its reset included.
pub fn pooled() -> Result<Subject> {
    warm(|| expect(touch()?, 1))
}

/// The same, with the reset left to the pool's thread.
pub fn pooled_background() -> Result<Subject> {
    warm(|| expect(touch_then_leave()?, 1))
}

/// The same, in a VM that is made from the snapshot and destroyed.
pub fn cold() -> Result<Subject> {
    warm(|| expect(touch_cold()?, 1))
}

/// A pooled call with 64 MiB of heap that writes to `pages` of its pages.
pub fn dirty(pages: usize) -> Result<Subject> {
    warm(move || Ok(scribble(pages)?))
}

/// [`dirty`] with two pages.
pub fn two_pages_of_64_mib() -> Result<Subject> {
    dirty(2)
}

/// The same with 1 MiB of heap.
pub fn two_pages_of_1_mib() -> Result<Subject> {
    warm(|| Ok(scribble_in_1_mib(2)?))
}

const MEGABYTE: usize = 1 << 20;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Message {
    id: u32,
    body: Vec<u8>,
}

impl Message {
    fn new(body: Vec<u8>) -> Self {
        Self { id: 1, body }
    }
}

/// They have a pool of their own, since a row of small calls would make theirs free its pages.
macro_rules! carriers {
    ($($name:literal: $take:ident, $give:ident, $type:ty = $wrap:expr;)*) => {
        $(
            #[virtine(keep = 1)]
            fn $take(value: &$type) {
                black_box(value);
            }

            #[virtine(keep = 1)]
            fn $give() -> $type {
                $wrap(vec![7; MEGABYTE])
            }
        )*

        /// What [`megabyte`] can put its bytes in.
        pub const CARRIERS: &[&str] = &[$($name),*];

        /// A pooled call that takes a megabyte, or makes and returns one, in one of [`CARRIERS`].
        pub fn megabyte(carrier: &str, is_result: bool) -> Result<Subject> {
            match carrier {
                $($name => {
                    let value: $type = $wrap(vec![7; MEGABYTE]);
                    expect(&$give()?, &value)?;
                    warm(move || Ok(if is_result { drop($give()?) } else { $take(&value)? }))
                })*
                _ => Err("no such carrier".into()),
            }
        }
    };
}

carriers! {
    "vec": take_vec, give_vec, Vec<u8> = std::convert::identity;
    "option": take_option, give_option, Option<Vec<u8>> = Some;
    "result": take_result, give_result, Result<Vec<u8>, String> = Ok;
    "struct": take_struct, give_struct, Message = Message::new;
}

/// A `memcpy` of as many bytes, between two buffers that are used again and again.
pub fn copy_megabyte() -> Result<Subject> {
    let (from, mut to) = (vec![7u8; MEGABYTE], vec![0; MEGABYTE]);
    warm(move || {
        black_box(&mut to).copy_from_slice(black_box(&from));
        Ok(())
    })
}

/// [`fib(n)`](crate::fib()). Both places run the same machine code.
pub fn fib(n: u32, place: Place) -> Result<Subject> {
    let expected = crate::fib::native(n);
    warm(move || match place {
        Place::Native => expect(crate::fib::native(black_box(n)), expected),
        Place::Virtine => expect(crate::fib(n)?, expected),
    })
}

/// A run of [`Graph::fib`], on all cores.
pub fn dataflow(n: u32, place: Place) -> Result<Subject> {
    let (graph, expected) = (Graph::fib(n), crate::fib::native(n));
    warm(move || expect(graph.run(place)?, expected))
}

/// Connects to the server over the loopback interface, and fetches a small `file`.
pub fn http(file: &Path, place: Place) -> Result<Subject> {
    let (root, name) = file.parent().zip(file.file_name()).ok_or("name a file in a folder")?;
    let (server, path) = (Server::new(root, 0)?, format!("/{}", name.display()));
    warm(move || server.fetch(&path, place))
}

/// Encrypts so many bytes.
pub fn aes(bytes: usize, grain: Grain) -> Result<Subject> {
    let plain = vec![7; bytes];
    let expected = aes::encrypt([1; 16], [2; 16], &plain, Grain::Native)?;
    warm(move || expect(&aes::encrypt([1; 16], [2; 16], &plain, grain)?, &expected))
}
