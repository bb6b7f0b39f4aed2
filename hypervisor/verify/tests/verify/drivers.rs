// SPDX-License-Identifier: MIT OR Apache-2.0

//! Sixty functions of the kinds that drivers have, in `cases/drivers`.
//!
//! Each heading has a name, and the rule that the function's faulty variant breaks. That variant has
//! what follows `//!` in place of the line's own text.

use std::process::Command;
use std::time::Instant;

use fclab_verify::Error;

use crate::cases::cases;
use crate::random::Random;
use crate::{gcc, verify, write};

const FILES: [&str; 5] = [
    include_str!("cases/drivers/checksums.txt"),
    include_str!("cases/drivers/filters.txt"),
    include_str!("cases/drivers/parsers.txt"),
    include_str!("cases/drivers/rings.txt"),
    include_str!("cases/drivers/tables.txt"),
];

#[test]
fn all_are_accepted_and_do_what_gcc_makes_of_them() {
    let (folder, all) = (tempfile::tempdir().unwrap(), FILES.map(cases).concat());
    assert_eq!(all.len(), 60);
    for (heading, source) in all {
        let (file, start) =
            (write(folder.path(), &format!("{}.c", heading[0]), source), Instant::now());
        let function = verify(&file).unwrap_or_else(|error| panic!("{error}"));
        let time = start.elapsed();
        let most = gcc::compare(&function, &file, &mut Random::new(1));
        println!(
            "{}: {most} of at most {} instructions, in {time:.2?}",
            heading[0], function.max_instructions
        );
    }
}

#[test]
fn a_faulty_variant_of_each_is_rejected() {
    let folder = tempfile::tempdir().unwrap();
    for (heading, source) in FILES.map(cases).concat() {
        let lines: Vec<_> = source.lines().filter_map(|it| it.rsplit("//! ").next()).collect();
        match verify(&write(folder.path(), &format!("{}.c", heading[0]), lines.join("\n"))) {
            Err(Error::Rejected(it)) => {
                assert!(
                    serde_json::to_value(it.rule).unwrap() == heading[1] && it.place.line.is_some(),
                    "{it}"
                );
                assert!(it.reason.contains("; "), "it names no fix: {it}");
            }
            other => panic!("{}: {other:?}", heading[0]),
        }
    }
}

/// The variable that chooses clang is the whole process's, so this starts another.
#[test]
#[ignore = "it needs clang-19, which scripts/test --full installs"]
fn full_clang_19_gives_the_same_verdicts() {
    let mut tests = Command::new(std::env::current_exe().unwrap());
    let output = tests
        .args(["cases::", "drivers::", "generated::"])
        .env("FCLAB_CLANG", "clang-19")
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains("of_each_is_rejected ... ok"), "{text}");
}
