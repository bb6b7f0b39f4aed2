// SPDX-License-Identifier: MIT OR Apache-2.0

//! Many calls, many threads, and forks.

use std::process::Command;
use std::sync::Barrier;
use std::time::Duration;
use std::{env, fs, thread};

use virtine::{Error, Grants, Image, Options, Pool, Reset, virtine};

use crate::support::in_guest;

#[virtine(memory = 1 << 20)]
fn echo(text: String, fault: bool) -> String {
    if fault {
        // SAFETY: it only raises an exception.
        unsafe { std::arch::asm!("ud2") };
    }
    assert!(!text.ends_with("00"));
    text
}

/// Whether this process runs only the calling test. If not, runs it in one that does.
fn is_alone() -> bool {
    const ALONE: &str = "VIRTINE_TEST_ALONE";
    if env::var_os(ALONE).is_some() {
        return true;
    }
    let mut command = Command::new(env::current_exe().unwrap());
    // Else malloc raises the threshold, and keeps large freed blocks, which would look like a leak.
    command.env("GLIBC_TUNABLES", "glibc.malloc.mmap_threshold=65536");
    let output = command.args(["--exact", thread::current().name().unwrap()]).env(ALONE, "1");
    let output = output.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains("ok. 1 passed"), "{text}");
    false
}

/// Descriptors, threads, mappings and resident KiB.
fn usage() -> [usize; 4] {
    let entries = |folder| fs::read_dir(folder).unwrap().count();
    let rollup = fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let resident = rollup.split_whitespace().skip_while(|word| *word != "Rss:").nth(1).unwrap();
    let mappings = fs::read_to_string("/proc/self/maps").unwrap().lines().count();
    [entries("/proc/self/fd"), entries("/proc/self/task"), mappings, resident.parse().unwrap()]
}

fn assert_no_leak(mut work: impl FnMut(usize), warm_up: usize, times: usize) {
    (0..warm_up).for_each(&mut work);
    let before = usage();
    (0..times).for_each(work);
    let after = usage();
    assert!(after[..3] == before[..3] && after[3] < before[3] + 256, "{before:?} became {after:?}");
}

#[test]
fn a_hundred_thousand_calls_leak_nothing() {
    needs_kvm!();
    if is_alone() {
        // One call in a hundred panics, and one in a thousand costs its VM.
        let call = |n: usize| match echo(format!("{n:02}"), n % 1000 == 500) {
            Ok(text) => assert_eq!(text.parse(), Ok(n)),
            Err(error) => assert_eq!(n % 100, 0, "{error}"),
        };
        // An emulated call takes ten times as long.
        assert_no_leak(call, 1000, if in_guest() { 10_000 } else { 100_000 });
    }
}

#[test]
fn a_dropped_pool_leaves_nothing() {
    extern "C" fn nothing() {}
    needs_kvm!();
    if is_alone() {
        let image = Image::own().unwrap();
        let cycle = |_| {
            let pool = Pool::new(&image, Options::new().reset(Reset::Background)).unwrap();
            pool.call(image.function_at(nothing as _).unwrap(), &mut []).unwrap();
            drop(pool);
            // A thread stays in /proc for a moment after it has been joined.
            for _ in (0..500).take_while(|_| usage()[1] > 3) {
                thread::sleep(Duration::from_millis(10));
            }
        };
        assert_no_leak(cycle, 2, 5);
    }
}

#[test]
fn calls_from_many_threads_overlap_and_stay_apart() {
    #[virtine(time_limit = Duration::from_secs(100))]
    fn meet(own: usize) -> usize {
        let kept = std::hint::black_box(Box::new(own));
        virtine::hypercall(0, &[], &mut []).unwrap();
        *kept
    }
    const THREADS: usize = 8;
    needs_kvm!();
    let all_inside = Barrier::new(THREADS);
    let work = |thread: usize| {
        let mut grants = Grants::new();
        grants.serve(0, |_| {
            all_inside.wait();
            Ok(Vec::new())
        });
        (0..50).all(|n| meet::with(&mut grants, 100 * thread + n).unwrap() == 100 * thread + n)
    };
    thread::scope(|scope| {
        let threads: Vec<_> =
            (0..THREADS).map(|thread| scope.spawn(move || work(thread))).collect();
        assert!(threads.into_iter().all(|thread| thread.join().unwrap()));
    });
}

#[test]
fn a_forked_child_has_virtines_and_time_limits() {
    #[virtine(time_limit = Duration::from_secs(1))]
    fn spin(forever: bool) {
        while std::hint::black_box(forever) {}
    }
    needs_kvm!();
    if is_alone() {
        spin(false).unwrap();
        let mut status = -1;
        // SAFETY: no other thread is at work, and the child never returns to the harness.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                let works = spin(false).is_ok() && matches!(spin(true), Err(Error::TimedOut(_)));
                libc::_exit((!works).into());
            }
            libc::waitpid(child, &raw mut status, 0);
        }
        assert_eq!(status, 0);
        spin(false).unwrap();
    }
}

#[test]
fn limits_out_of_range_are_refused() {
    let image = Image::own().unwrap();
    for options in
        [Options::new().memory(0), Options::new().memory(usize::MAX), Options::new().stack(1)]
    {
        assert!(matches!(Pool::new(&image, options), Err(Error::Limit { .. })));
    }
}

#[test]
fn the_memory_of_a_large_call_goes_back_to_the_system() {
    #[virtine]
    fn fill(bytes: usize) {
        std::hint::black_box(vec![1_u8; bytes]);
    }
    needs_kvm!();
    if is_alone() {
        fill(1).unwrap();
        let before = usage()[3];
        fill(16 << 20).unwrap();
        assert!(usage()[3] > before + (15 << 10));
        (0..20).for_each(|_| fill(1).unwrap());
        assert!(usage()[3] < before + 1024, "{before} KiB became {}", usage()[3]);

        // It also does if no call follows.
        fill(16 << 20).unwrap();
        let is_released = |_| {
            thread::sleep(Duration::from_millis(100));
            usage()[3] < before + 1024
        };
        assert!((0..600).any(is_released), "{before} KiB became {}", usage()[3]);
        fill(16 << 20).unwrap();
    }
}
