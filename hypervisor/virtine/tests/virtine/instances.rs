// SPDX-License-Identifier: MIT OR Apache-2.0

//! Virtines that keep their state.

use std::sync::Mutex;

use virtine::{Error, Grants, Instance, virtine};

#[virtine(memory = 1 << 20, keep = 1)]
fn remember(word: &str) -> Vec<String> {
    static WORDS: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let mut words = WORDS.lock().unwrap();
    words.push(word.into());
    assert_ne!(word, "fail");
    if word == "ask" {
        virtine::hypercall(0, &[], &mut []).unwrap();
    }
    words.clone()
}

#[test]
fn state_lasts_until_a_reset_and_reaches_no_other_call() {
    needs_kvm!();
    let (mut first, mut second) = (Instance::new(), Instance::new());
    assert_eq!(first.run(|| remember("a")).unwrap(), ["a"]);
    assert_eq!(second.run(|| remember("x")).unwrap(), ["x"]);
    assert_eq!(remember("plain").unwrap(), ["plain"]);
    assert_eq!(first.run(|| remember("b")).unwrap(), ["a", "b"]);
    first.reset();
    assert_eq!(remember("plain").unwrap(), ["plain"]);
    assert_eq!(first.run(|| remember("c")).unwrap(), ["c"]);

    let mut grants = Grants::new();
    grants.serve(0, |_| {
        assert_eq!(remember("from a handler").unwrap(), ["from a handler"]);
        Ok(Vec::new())
    });
    assert_eq!(second.run(|| remember::with(&mut grants, "ask")).unwrap(), ["x", "ask"]);
}

#[test]
fn a_failure_loses_the_state_and_says_so() {
    #[virtine(memory = 2 << 20)]
    fn elsewhere() {}
    needs_kvm!();
    let mut instance = Instance::new();
    instance.run(|| remember("a")).unwrap();
    assert!(matches!(instance.run(elsewhere), Err(Error::OtherPool)));
    assert_eq!(instance.run(|| remember("b")).unwrap(), ["a", "b"]);
    assert!(matches!(instance.run(|| remember("fail")), Err(Error::Panicked(_))));
    assert!(matches!(instance.run(|| remember("c")), Err(Error::StateLost)));
    instance.reset();
    assert_eq!(instance.run(|| remember("d")).unwrap(), ["d"]);
}

#[test]
fn arguments_and_results_do_not_pile_up() {
    #[virtine(memory = 1 << 20)]
    fn reverse(mut owned: Vec<u8>, lent: &[u8], changed: &mut [u8]) -> Vec<u8> {
        owned.reverse();
        changed.copy_from_slice(lent);
        [&owned[..]; 4].concat()
    }
    needs_kvm!();
    Instance::new().run(|| {
        for round in 0..100 {
            let (bytes, mut changed) = (vec![round; 30_000], vec![0; 30_000]);
            assert_eq!(reverse(bytes.clone(), &bytes, &mut changed).unwrap(), bytes.repeat(4));
            assert_eq!(changed, bytes);
        }
    });
}
