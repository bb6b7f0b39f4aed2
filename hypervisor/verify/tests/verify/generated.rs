// SPDX-License-Identifier: MIT OR Apache-2.0

//! Seeded random C, through clang and all of our passes, against gcc's build of it.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::{env, thread};

use fclab_verify::{Error, Rule};

use crate::random::Random;
use crate::{gcc, verify, write};

const SAFE: &str = include_str!("cases/grammar.txt");
const DOUBTFUL: &str = include_str!("cases/indexes.txt");

const DOUBTS: [Rule; 5] =
    [Rule::Bounds, Rule::SecondRead, Rule::Uninitialised, Rule::Termination, Rule::Size];

/// How deeply statements and expressions nest.
const DEPTH_MAX: usize = 4;

struct Generator {
    parts: HashMap<char, Vec<&'static str>>,
    random: Random,
    outputs: usize,
}

impl Generator {
    fn program(grammar: &'static str, seed: u64) -> String {
        let parts = grammar
            .split("\n== ")
            .skip(1)
            .map(|part| (part.chars().next().unwrap(), part.lines().skip(1).collect::<Vec<_>>()));
        let mut this = Self { parts: parts.collect(), random: Random::new(seed), outputs: 0 };
        this.fill(&this.parts[&'P'].join("\n"), 0)
    }

    fn fill(&mut self, template: &str, depth: usize) -> String {
        let mut pieces = template.split('$');
        let mut text = pieces.next().unwrap().to_owned();
        for piece in pieces {
            text += &self.choose(piece.chars().next().unwrap(), depth);
            text += &piece[1..];
        }
        text
    }

    fn choose(&mut self, letter: char, depth: usize) -> String {
        match letter {
            'K' => {
                let kind = self.random.pick(&["int", "int", "u32", "long", "u64"]);
                format!("(({kind}){:#x}ul)", self.random.value())
            }
            'N' => (1 + self.random.below(31)).to_string(),
            'O' => {
                self.outputs += 1;
                format!("out[{}]", self.outputs % 64)
            }
            'E' if depth + self.random.below(3) >= DEPTH_MAX => self.choose('L', depth),
            'S' if depth + 2 >= DEPTH_MAX => self.fill("$V $B= $E;", depth),
            _ => {
                let line = self.random.pick(&self.parts[&letter]);
                if letter != 'X' {
                    return self.fill(line, depth + 1);
                }
                self.fill(&format!("({{ $T x = $E; $T y = $E; $T z = $L; {line}; }})"), depth + 1)
            }
        }
    }
}

/// Gives the number of programs that are accepted.
fn agree(grammar: &'static str, seeds: Range<u64>) -> usize {
    let (folder, mut refusals) = (tempfile::tempdir().unwrap(), BTreeMap::<_, usize>::new());
    for seed in seeds.clone() {
        let source = Generator::program(grammar, seed);
        let file = write(folder.path(), &format!("{seed}.c"), &source);
        if seed % 500 == 0 {
            println!("seed {seed}: so far, rejected were {refusals:?}");
        }
        match verify(&file) {
            Ok(function) => drop(gcc::compare(&function, &file, &mut Random::new(!seed))),
            Err(Error::Rejected(it)) if DOUBTS.contains(&it.rule) => {
                if grammar == SAFE {
                    println!("{it}");
                }
                *refusals.entry(format!("{:?}", it.rule)).or_default() += 1;
            }
            Err(error) => panic!("seed {seed}: {error}\n{source}"),
        }
    }
    let accepted = seeds.count() - refusals.values().sum::<usize>();
    println!("{accepted} agree; rejected were {refusals:?}");
    accepted
}

#[test]
fn random_c_does_what_gcc_makes_of_it() {
    assert_eq!(agree(SAFE, 0..100), 100);
}

#[test]
fn random_indexes_are_accepted_only_if_they_are_in_bounds() {
    assert!((40..160).contains(&agree(DOUBTFUL, 0..200)));
}

/// `FCLAB_TEST_SEEDS=FIRST..END` chooses others.
#[test]
#[ignore = "it is long"]
fn full_much_random_c_does_what_gcc_makes_of_it() {
    let seeds = env::var("FCLAB_TEST_SEEDS").unwrap_or("200..7700".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let seeds = || first.parse().unwrap()..end.parse().unwrap();
    thread::scope(|scope| {
        // The checks may fail to see that one is safe.
        scope.spawn(|| assert!(agree(SAFE, seeds()) >= seeds().count() * 99 / 100));
        assert!(agree(DOUBTFUL, seeds()) > seeds().count() / 5);
    });
}
