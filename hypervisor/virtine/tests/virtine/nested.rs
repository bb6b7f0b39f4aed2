// SPDX-License-Identifier: MIT OR Apache-2.0

//! Virtines that call others in VMs of their own.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use virtine::{Error, Grants, Hypercall, Nested, virtine};

static MARK: AtomicU32 = AtomicU32::new(0);

#[virtine]
fn swap_mark(mark: u32, bytes: &mut [u8]) -> u32 {
    assert_ne!(mark, 0);
    bytes.reverse();
    MARK.swap(mark, Relaxed)
}

#[test]
fn the_inner_one_has_its_own_memory_and_its_own_failures() {
    #[virtine]
    fn outer() -> (u32, u32, bool, bool) {
        MARK.store(1, Relaxed);
        let mut bytes = [vec![1], vec![0; 100_000]].concat();
        let seen = Nested::new().run(|| swap_mark(2, &mut bytes)).unwrap();
        let failed = Nested::new().run(|| swap_mark(0, &mut bytes));
        (seen, MARK.load(Relaxed), bytes[100_000] == 1, matches!(failed, Err(Error::Panicked(_))))
    }
    needs_kvm!();
    assert_eq!(outer().unwrap(), (0, 1, true, true));
}

#[test]
fn it_gets_only_what_the_outer_one_has_and_passes_on() {
    #[virtine]
    fn ask(id: u16) {
        virtine::hypercall(id, &[], &mut []).unwrap();
    }
    #[virtine]
    fn outer() -> Vec<bool> {
        let nested = Nested::new().hypercall(Hypercall::custom(0)).hypercall(Hypercall::custom(2));
        let is_refused = |id| matches!(nested.run(|| ask(id)), Err(Error::Refused { .. }));
        (0..3).map(is_refused).collect()
    }
    needs_kvm!();
    let mut grants = Grants::new();
    grants.serve(0, |_| Ok(Vec::new())).serve(1, |_| unreachable!());
    assert_eq!(outer::with(&mut grants).unwrap(), [false, true, true]);
}

#[test]
fn it_ends_with_the_shorter_time_limit() {
    const LIMIT: Duration = Duration::from_secs(2);
    #[virtine(time_limit = Duration::from_millis(10))]
    fn spin_briefly() {
        spin::native();
    }
    #[virtine(time_limit = Duration::MAX)]
    fn spin() {
        loop {
            std::hint::spin_loop();
        }
    }
    #[virtine(time_limit = LIMIT)]
    fn outer(is_brief: bool) -> bool {
        let result = Nested::new().run(if is_brief { spin_briefly } else { spin });
        // The alarm of this one may ring a moment later.
        if !is_brief {
            spin::native();
        }
        matches!(result, Err(Error::TimedOut(_)))
    }
    needs_kvm!();
    assert!(outer(true).unwrap());
    assert!(matches!(outer(false), Err(Error::TimedOut(LIMIT))));
}

#[test]
fn nesting_has_a_limit() {
    #[virtine]
    fn descend() -> u32 {
        match Nested::new().run(|| descend::with(&mut Grants::new())) {
            Err(Error::NestedTooDeeply(_)) => 0,
            deeper => deeper.unwrap() + 1,
        }
    }
    needs_kvm!();
    assert_eq!(descend().unwrap(), 4);
}
