// SPDX-License-Identifier: MIT OR Apache-2.0

//! Functions in C that must be rejected, and that must be accepted.

use std::path::Path;

use fclab_verify::{Error, Offer};

use crate::native::Instance;
use crate::random::Random;
use crate::{example, gcc, verify, write};

const DEVICE: &str = r#"
regions.device.address = 0xfed00000
regions.device.registers = [
    { offset = 0, width = 4, access = "w" },
    { offset = 4, width = 4, access = "r" },
]"#;

/// The parts of each heading, and the source beneath it.
pub fn cases(text: &str) -> Vec<(Vec<&str>, String)> {
    let cases = text.split("\n== ").skip(1).map(|case| case.split_once('\n').unwrap());
    let source = |body| format!("#include <fastcall_function.h>\n{body}\n");
    cases.map(|(heading, body)| (heading.split(" | ").collect(), source(body))).collect()
}

fn policy(folder: &Path, name: &str, source: &str) -> std::path::PathBuf {
    write(folder, &format!("{name}.c"), source);
    let device = if source.contains("FASTCALL_MMIO") { DEVICE } else { "" };
    let policy = format!("version = 1\n[[function]]\nfile = '{name}.c'\nusers = []{device}");
    write(folder, "policy.toml", policy)
}

#[test]
fn unsafe_functions_are_rejected_for_their_reason_at_their_line() {
    let (folder, cases) = (tempfile::tempdir().unwrap(), cases(include_str!("cases/rejected.txt")));
    assert!(cases.len() >= 30);
    let wrong = cases.iter().filter_map(|(heading, source)| {
        let [name, rule, words] = heading[..] else { panic!("{heading:?}") };
        let marked = (1..).zip(source.lines()).find(|it| it.1.ends_with("//!"));
        match verify(&policy(folder.path(), name, source)) {
            Err(Error::Rejected(it))
                if serde_json::to_value(it.rule).unwrap() == rule
                    && it.reason.contains(words)
                    && marked.is_none_or(|(line, text)| {
                        (it.place.line, it.place.source.as_deref())
                            == (Some(line), Some(text.trim()))
                    }) =>
            {
                None
            }
            other => Some(format!("{name}: {:?}", other.map(|it| it.max_instructions))),
        }
    });
    let wrong: Vec<_> = wrong.collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn ordinary_functions_are_accepted_and_do_what_gcc_makes_of_them() {
    let (folder, cases) = (tempfile::tempdir().unwrap(), cases(include_str!("cases/accepted.txt")));
    assert!(cases.len() >= 15);
    for (heading, source) in cases {
        let (name, mut random) = (heading[0], Random::new(1));
        let file = write(folder.path(), &format!("{name}.c"), source);
        let function = verify(&file).unwrap_or_else(|error| panic!("{error}"));
        let most = gcc::compare(&function, &file, &mut random);
        println!("{name}: {most} of at most {} instructions", function.max_instructions);
        if ["nothing", "sum-of-a-page", "checked-length", "checksum-of-a-frame"].contains(&name) {
            assert_eq!(most, function.max_instructions, "the bound of {name} is not tight");
        }
    }
}

#[test]
fn each_declared_register_is_accessed_once_at_its_width() {
    let source = "#include <fastcall_function.h>\nFASTCALL_MMIO unsigned device[4];
        long f(long x) { (void)device[1]; device[0] = x; return 0; }";
    let folder = tempfile::tempdir().unwrap();
    let function = verify(&policy(folder.path(), "f", source)).unwrap();
    let listing = function.listing();
    let accesses: Vec<_> = listing.iter().filter(|line| line.contains("0x200")).collect();
    let [load, store] = &accesses[..] else { panic!("{listing:#?}") };
    assert!(load.contains("mov 0x2004,%e") && store.contains("mov %esi,0x2000"), "{listing:#?}");
    assert_eq!(
        (function.regions[0].offset, function.regions[0].address),
        (0x2000, Some(0xfed0_0000))
    );
}

#[test]
fn a_constant_that_loses_its_volatile_is_still_the_policys() {
    let folder = tempfile::tempdir().unwrap();
    let with = |qualifier| {
        let source = format!(
            "#include <fastcall_function.h>
            {qualifier} long ports[2] = {{ 53, 443 }};
            long f(long port) {{ return ((const long *)ports)[1] == port; }}"
        );
        let mut offer = Offer::read(&write(folder.path(), "f.c", &source)).unwrap().remove(0);
        offer.terms.constants.insert("ports".into(), vec![80, 81]);
        offer.verify().map_err(|error| error.to_string())
    };
    let function = with("FASTCALL_CONSTANT").unwrap();
    assert_eq!([81, 443].map(|port| Instance::new(&function).call([port, 0, 0, 0])), [1, 0]);
    assert!(with("const volatile").unwrap_err().contains("no FASTCALL_CONSTANT `ports`"));
}

#[test]
fn constants_are_folded_in_and_checked_with() {
    let source = "#include <fastcall_function.h>
        FASTCALL_CONSTANT unsigned long size = 4, rounds = 1; volatile long table[4]; long f(unsigned long i) {
            for (unsigned long round = 0; round < rounds; round++) if (i < size) table[i]++;
            return size;
        }";
    let folder = tempfile::tempdir().unwrap();
    let offer = Offer::read(&write(folder.path(), "f.c", source)).unwrap().remove(0);
    let with = |name: &str, value| {
        let mut offer = offer.clone();
        offer.terms.constants.insert(name.into(), vec![value]);
        offer.verify().map_err(|error| error.to_string())
    };
    let unused = with("rounds", 0).unwrap();
    assert_eq!((unused.max_instructions, Instance::new(&unused).call([0; 4])), (3, 4));
    assert_eq!(Instance::new(&with("size", 3).unwrap()).call([0; 4]), 3);
    assert!(with("size", 5).unwrap_err().contains("f.c:3: rejected: it may read bytes 0 to 39"));
    assert!(with("rounds", 5000).unwrap_err().contains("over the limit"));
    assert!(with("size", -1).unwrap_err().contains("holds 0 to 18446744073709551615, not -1"));
    assert!(with("table", 1).unwrap_err().contains("no FASTCALL_CONSTANT `table`; it has "));
}

#[test]
fn the_bucket_refills_by_the_clock() {
    let mut offer = Offer::read(&example("bucket.c")).unwrap().remove(0);
    let mut takes = |ticks| {
        offer.terms.constants.insert("ticks_per_token".into(), vec![ticks]);
        let function = offer.verify().unwrap();
        let mut bucket = Instance::new(&function);
        [9, 5, 4, 3, 1].map(|tokens| {
            std::thread::sleep(std::time::Duration::from_millis(1));
            -bucket.call([tokens, 0, 0, 0]).cast_signed() as i32
        })
    };
    assert_eq!(takes(1 << 50), [libc::EINVAL, 0, libc::EAGAIN, 0, libc::EAGAIN]);
    assert_eq!(takes(100), [libc::EINVAL, 0, 0, 0, 0]);
}

#[test]
fn a_saved_object_keeps_its_constants_and_a_bool_is_0_or_1() {
    let source = "#include <fastcall_function.h>
        FASTCALL_CONSTANT bool is_on; FASTCALL_CONSTANT short table[3] = { 1, 2, 3 };
        long f(void) { return is_on * 1000 + table[0] * 100 + table[1] * 10 + table[2]; }";
    let folder = tempfile::tempdir().unwrap();
    let mut offer = Offer::read(&write(folder.path(), "f.c", source)).unwrap().remove(0);
    offer.terms.constants.extend([("is_on".into(), vec![1]), ("table".into(), vec![7, 8])]);
    let saved = write(folder.path(), "f.o", offer.object());
    assert_eq!(Instance::new(&verify(&saved).unwrap()).call([0; 4]), 1780);
    offer.terms.constants.insert("is_on".into(), vec![2]);
    assert!(offer.verify().unwrap_err().to_string().contains("holds 0 to 1, not 2"));
}
