// SPDX-License-Identifier: MIT OR Apache-2.0

//! What we make of eBPF objects, against rbpf's interpreter.

use std::path::Path;

use fclab_verify::{Error, Rule, Terms, Verified};

use crate::native::{Instance, mispredict};
use crate::random::{MEMORY, MEMORY_SIZE, Program, Random};

const CALLS: usize = 24;

/// `first` is the first seed to try.
fn agree(first: u64, wanted: usize) {
    let (mut accepted, mut rejected) = (0, 0);
    for seed in first.. {
        let program = Program::new(seed);
        let function =
            match Verified::new(&program.object(), Path::new("random"), &Terms::default()) {
                Ok(function) => function,
                // Only an index can be at fault.
                Err(Error::Rejected(it))
                    if [Rule::Bounds, Rule::SecondRead, Rule::Uninitialised].contains(&it.rule) =>
                {
                    rejected += 1;
                    continue;
                }
                Err(error) => panic!("seed {seed}: {error}"),
            };
        let mut random = Random::new(!seed);
        let mut memory = [(); MEMORY_SIZE].map(|()| random.value() as u8);
        let mut ours = Instance::new(&function);
        ours.region(MEMORY).copy_from_slice(&memory);
        for call in 0..CALLS {
            let arguments = random.arguments();
            let result =
                if call == 0 { ours.step_through(arguments).0 } else { ours.call(arguments) };
            let expected = program.interpret(arguments, &mut memory);
            let is_same = result == expected && ours.region(MEMORY) == memory;
            assert!(is_same, "seed {seed}, {arguments:x?}:\n{}", function.listing().join("\n"));
        }
        mispredict(&function, &mut random);
        accepted += 1;
        if accepted == wanted {
            break;
        }
    }
    println!("{accepted} agree; {rejected} were rejected");
    assert!(rejected > 0 && rejected < 3 * accepted);
}

#[test]
fn random_programs_agree_with_rbpf() {
    agree(0, 500);
}

#[test]
#[ignore = "it is long"]
fn full_ten_thousand_random_programs_agree_with_rbpf() {
    std::thread::scope(|scope| {
        scope.spawn(|| agree(0, 5000));
        agree(1_000_000, 5000);
    });
}
