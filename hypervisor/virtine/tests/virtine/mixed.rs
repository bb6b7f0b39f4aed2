// SPDX-License-Identifier: MIT OR Apache-2.0

//! No state passes between calls, however the earlier ones have ended.

use std::arch::asm;
use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{ptr, thread};

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use virtine::{Cancellation, Error, Grants, Instance, Nested, Reset, virtine};

use crate::support::in_guest;

const MARK: u64 = 0x5ec2_e75e_c2e7;
const WORDS_IN_A_PAGE: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Ending {
    Return,
    Nest,
    Panic,
    Refused,
    Fault,
    Cancelled,
}

/// Counts the marks in each kind of state, leaves its own there, and tells the host the count.
fn visit(pages: usize, ending: Ending, _baggage: &[u8]) {
    static STATIC: AtomicU64 = AtomicU64::new(0);
    thread_local!(static LOCAL: Cell<u64> = const { Cell::new(0) });
    let mut seen = vec![STATIC.swap(MARK, Relaxed), LOCAL.replace(MARK)];
    // SAFETY: the stack and the heap are mapped throughout, and nothing else uses these words, this
    // vector register or the GS base.
    unsafe {
        let (vector, base): (u64, u64);
        asm!("movq {}, xmm13", "rdgsbase {}", out(reg) vector, out(reg) base);
        asm!("movq xmm13, {0}", "wrgsbase {0}", in(reg) MARK, out("xmm13") _);
        let heap = Vec::<u64>::with_capacity(pages * WORDS_IN_A_PAGE).leak().as_mut_ptr();
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
        let mapped = libc::mmap(ptr::null_mut(), 4096, access, flags, -1, 0).cast::<u64>();
        let stack = black_box(&raw mut seen).cast::<u64>().wrapping_sub(8 * WORDS_IN_A_PAGE);
        let heap = (0..pages).map(|page| heap.wrapping_add(page * WORDS_IN_A_PAGE + 7));
        for word in heap.chain([mapped, stack]).map(black_box) {
            seen.push(word.read_volatile());
            word.write_volatile(MARK);
        }
        seen.extend([vector, base]);
    }
    let found = seen.into_iter().filter(|word| *word == MARK).count();
    virtine::hypercall(0, &found.to_le_bytes(), &mut []).unwrap();
    match ending {
        Ending::Return => {}
        Ending::Nest => {
            let nested = Nested::new().hypercall(virtine::Hypercall::custom(0));
            nested.run(|| at_once(pages, Ending::Return, &[])).unwrap();
        }
        Ending::Panic => panic!(),
        Ending::Refused => drop(virtine::hypercall(2, &[], &mut [])),
        // SAFETY: it only raises an exception.
        Ending::Fault => unsafe { asm!("ud2") },
        Ending::Cancelled => loop {
            drop(virtine::hypercall(1, &[], &mut []));
        },
    }
}

#[virtine(memory = 3 << 20, time_limit = Duration::MAX)]
fn at_once(pages: usize, ending: Ending, baggage: &[u8]) {
    visit(pages, ending, baggage);
}

#[virtine(memory = 3 << 20, time_limit = Duration::MAX, reset = Reset::Background)]
fn in_background(pages: usize, ending: Ending, baggage: &[u8]) {
    visit(pages, ending, baggage);
}

/// Gives what each VM has found.
fn call(random: &mut Rng, ending: Ending) -> Vec<usize> {
    let pages = if random.u8(..50) == 0 { random.usize(65..200) } else { 2 };
    let baggage = MARK.to_le_bytes().repeat(random.usize(..40).pow(2));
    let function = if random.bool() { at_once::with } else { in_background::with };
    let (cancellation, mut found, mut grants) = (Cancellation::new(), Vec::new(), Grants::new());
    grants.serve(0, |count| {
        found.push(usize::from_le_bytes(count.try_into().unwrap()));
        Ok(Vec::new())
    });
    grants.serve(1, |_| {
        cancellation.cancel();
        Ok(Vec::new())
    });
    match (ending, cancellation.run(|| function(&mut grants, pages, ending, &baggage))) {
        (Ending::Return | Ending::Nest, Ok(()))
        | (Ending::Panic, Err(Error::Panicked(_)))
        | (Ending::Refused, Err(Error::Refused { .. }))
        | (Ending::Fault, Err(Error::IllegalInstruction { .. }))
        | (Ending::Cancelled, Err(Error::Cancelled)) => drop(grants),
        other => panic!("{other:?}"),
    }
    found
}

#[test]
fn a_hundred_thousand_mixed_calls_start_clean() {
    needs_kvm!();
    // An emulated call takes ten times as long.
    let calls = if in_guest() { 1000 } else { 100_000 };
    let work = |seed| {
        let random = &mut Rng::with_seed(seed);
        for number in 0..calls / 2 {
            let ending = match random.u8(..200) {
                0 => Ending::Fault,
                1 | 2 => Ending::Cancelled,
                3..10 => Ending::Nest,
                10..20 => Ending::Panic,
                20..30 => Ending::Refused,
                _ => Ending::Return,
            };
            let found = match number % 20 {
                0 => Instance::new().run(|| call(random, ending)),
                _ => call(random, ending),
            };
            let vms = 1 + usize::from(ending == Ending::Nest);
            assert_eq!(found, vec![0; vms], "call {number} of seed {seed}");
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| work(1));
        work(2);
    });

    let mut kept = Instance::new();
    let mut again = || kept.run(|| call(&mut Rng::with_seed(0), Ending::Return));
    assert!(again() == [0] && again()[0] >= 3, "the marks do not show even without a reset");
}
