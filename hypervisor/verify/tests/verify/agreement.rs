// SPDX-License-Identifier: MIT OR Apache-2.0

//! Our x86 code against rbpf's interpreter.

use std::path::Path;

use fclab_verify::{Error, Rule, Terms, Verified};
use iced_x86::{Decoder, Instruction, Mnemonic, OpKind, Register};

use crate::native::Instance;
use crate::random::{MEMORY, MEMORY_SIZE, Program, Random};

const CALLS: usize = 24;

/// `first` is the first seed to try.
fn agree(first: u64, wanted: usize) {
    let (mut accepted, mut rejected, mut guarded, mut unproven) = (0, 0, 0, 0);
    for seed in first.. {
        let program = Program::new(seed);
        let function =
            match Verified::new(&program.object(), Path::new("random"), &Terms::default()) {
                Ok(function) => function,
                // Only an index can be at fault.
                Err(Error::Rejected(it))
                    if [Rule::Bounds, Rule::SecondRead, Rule::Stack, Rule::Uninitialised]
                        .contains(&it.rule) =>
                {
                    rejected += 1;
                    continue;
                }
                // prevail's widening can lose even a guarded loop's count. That must stay rare.
                Err(Error::Rejected(it)) if it.reason.contains("Loop counter is too large") => {
                    unproven += 1;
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
        guarded += usize::from(function.listing().iter().any(|line| line.contains("subl $1,")));
        accepted += 1;
        if accepted == wanted {
            break;
        }
    }
    println!("{accepted} agree, of which {guarded} have guarded loops; {rejected} were rejected");
    assert!(unproven <= wanted / 500, "prevail could not bound {unproven}");
    println!("prevail could not bound {unproven}");
    assert!(guarded > 0 && rejected > 0 && rejected < 3 * accepted);
}

/// Runs it as if no check of the program's were taken. An access without a mask would fault.
fn mispredict(function: &Verified, random: &mut Random) {
    let mut code = function.code().to_vec();
    let all: Vec<Instruction> = Decoder::new(64, function.code(), 0).into_iter().collect();
    for (number, it) in all.iter().enumerate() {
        let mut registers = (0..it.op_count()).map(|operand| it.op_register(operand));
        assert!(registers.all(|it| it <= Register::R15), "{:?} has a special register", it.code());
        // Any jump back goes too, or loops would not end. The test of a divisor stays.
        let is_branch = it.op0_kind() == OpKind::NearBranch64;
        let tests_divisor = |it: &Instruction| {
            it.mnemonic() == Mnemonic::Test
                && [Register::R11, Register::R11D].contains(&it.op0_register())
        };
        if is_branch && !all[number.saturating_sub(2)..number].iter().any(tests_divisor) {
            code[it.ip() as usize..][..it.len()].fill(0x90);
        }
    }
    let mut wild = Instance::with_code(function, &code);
    for _ in 0..8 {
        wild.call(random.arguments());
    }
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
