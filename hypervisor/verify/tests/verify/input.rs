// SPDX-License-Identifier: MIT OR Apache-2.0

//! Damaged objects, oversized programs, and policies.

use std::fs;
use std::path::Path;

use fclab_verify::{Error, Offer, Shadowed, Terms, Verified};

use crate::native::Instance;
use crate::random::{Program, Random, instruction};
use crate::{verify, write};

fn check(object: &[u8]) -> Result<Verified, Error> {
    Verified::new(object, Path::new("f.o"), &Terms::default())
}

#[test]
fn a_damaged_object_is_refused_or_is_still_safe() {
    damage(include_bytes!("stored/ebpf.bin"), |_, random| random.value() as u8);
    // Its text is damaged with other bytes of its own.
    damage(include_bytes!("stored/clang-14.bin"), |object, random| random.pick(object));
}

fn damage(object: &[u8], other_byte: fn(&[u8], &mut Random) -> u8) {
    for length in (0..object.len()).step_by(7) {
        let error = check(&object[..length]).unwrap_err().to_string();
        assert!(error.starts_with("f.o: it is not an intact object"), "{length}: {error}");
    }
    let (mut random, mut outcomes) = (Random::new(0), [0; 3]);
    for _ in 0..1500 {
        let mut damaged = object.to_vec();
        for _ in 0..=random.below(6) {
            // The code is near the start, and the tables are at the end.
            let offset = random.below(1500);
            let place = [offset / 2, object.len() - 1 - offset, random.below(object.len())];
            damaged[place[random.below(3)]] = other_byte(object, &mut random);
        }
        match check(&damaged) {
            Ok(function) => {
                Instance::new(&function).step_through(random.arguments());
                outcomes[0] += 1;
            }
            Err(Error::Rejected(_)) => outcomes[1] += 1,
            Err(Error::Input { .. }) => outcomes[2] += 1,
            Err(error) => panic!("{error}"),
        }
    }
    assert!(outcomes.iter().all(|&count| count > 20), "{outcomes:?}");
}

#[test]
fn what_no_compiler_emits_is_rejected() {
    let (zero, exit) = (instruction(0xb7, 0, 0, 0, 0), instruction(0x95, 0, 0, 0, 0));
    let jump = |offset| instruction(0x05, 0, 0, offset, 0);
    let wide = instruction(0x18, 0, 0, 0, 0);
    let nest = (0..14).map(|level| instruction(0x55, 1, 0, -2 * level - 2, 0));
    let nest: Vec<_> = [zero; 14].into_iter().chain(nest).chain([exit]).collect();
    let cases: [(&[_], _); 15] = [
        (&[zero], "runs off the end"),
        (&[jump(1), exit], "jumps to no instruction"),
        (&[jump(-2), exit], "jumps to no instruction"),
        (&[jump(1), wide, [0; 8], exit], "jumps to no instruction"),
        (&[zero, wide], "is not an instruction"),
        (&[jump(-1)], "may still go on"),
        (&[instruction(0xb7, 11, 0, 0, 0), exit], "is not an instruction"),
        (&[instruction(0x07, 10, 0, 0, -8), zero, exit], "changes the frame pointer"),
        (&[instruction(0x7a, 10, 0, -520, 0), zero, exit], "bytes -8 to -1 of the stack"),
        (&[instruction(0x7a, 10, 0, 0, 0), zero, exit], "bytes 512 to 519 of the stack"),
        (&[instruction(0xbf, 0, 5, 0, 0), exit], "a register (r5) before that is set"),
        (&[instruction(0xbc, 0, 10, 0, 0), exit], "bits of a pointer"),
        (&[instruction(0x3f, 1, 2, 1, 0), zero, exit], "is not an instruction"),
        (&nest, "nest more than 12 deep"),
        (&[zero; 4097], "the limit is 4096"),
    ];
    for (code, words) in cases {
        let error = check(&Program::of(code).object()).unwrap_err().to_string();
        assert!(error.contains("rejected: ") && error.contains(words), "{words}: {error}");
    }
}

#[test]
fn the_largest_program_is_checked() {
    let branches =
        (0..2047).flat_map(|it| [instruction(0x45, 1, 0, 1, it), instruction(0x0f, 0, 2, 0, 0)]);
    let ends = [instruction(0xb7, 0, 0, 0, 0), instruction(0x95, 0, 0, 0, 0)];
    let code: Vec<_> = [ends[0]].into_iter().chain(branches).chain([ends[1]]).collect();
    let function = check(&Program::of(&code).object()).unwrap();
    assert_eq!(Instance::new(&function).call([0, 2, 0, 0]), 2 * 2047);
}

#[test]
fn files_that_are_no_function_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let huge = write(folder.path(), "huge.c", vec![b' '; 5 << 20]);
    let text = write(folder.path(), "text.o", "long f(void) { return 0; }");
    let x86 = write(folder.path(), "x86.o", fs::read("/bin/true").unwrap());
    for (path, words) in [
        (&*huge, "larger than the limit of 4 MiB"),
        (&text, "not an intact object"),
        (&x86, "for another machine"),
        (Path::new("/dev/zero"), "not a regular file"),
        (Path::new("/nowhere.c"), "No such file"),
    ] {
        let Err(error @ Error::Input { .. }) = verify(path) else { panic!("{path:?}") };
        assert!(error.to_string().contains(words), "{error}");
    }
}

const POLICY: &str = "version = 1\n\n[[function]]\nfile = 'f.o'\nusers = ['root', 7]\n";

fn read(policy: impl AsRef<[u8]>) -> Result<Vec<Offer>, String> {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), "f.o", "");
    let offers = Offer::read(&write(folder.path(), "policy.toml", policy));
    offers.map_err(|error| error.to_string())
}

#[test]
fn a_policy_reads_the_same_however_it_was_saved() {
    let policy = format!("{POLICY}name = 'g'\nconstants = {{ a = -1, b = [\n1,\n0x20] }}\n");
    let summary = |bytes: &[u8]| {
        let offer = read(bytes).unwrap().remove(0);
        format!("{:?} {:?} {:?}", offer.name, offer.users, offer.terms.constants)
    };
    let crlf = policy.replace('\n', "\r\n");
    let utf16: Vec<_> =
        format!("\u{feff}{crlf}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [policy.clone(), format!("\u{feff}{policy}"), format!("\u{feff}{crlf}"), crlf] {
        assert_eq!(
            summary(saved.as_bytes()),
            r#"Some("g") Some([0, 7]) {"a": [-1], "b": [1, 32]}"#
        );
    }
    assert_eq!(summary(&utf16), summary(policy.as_bytes()));
}

#[test]
fn a_fault_in_a_policy_is_named_with_its_line() {
    let with = |line: &str| format!("\u{feff}{POLICY}{line}").replace('\n', "\r\n");
    let register = "[function.regions.d]\naddress = 0\nregisters = [{ offset = 0, wdth = 4 }]";
    for (policy, words) in [
        (with("user = 3"), "line 6: unknown field `user`"),
        (with(register), "line 8: unknown field `wdth`"),
        (with("constants.a = 'x'"), "line 6: a constant is an integer"),
        (with("name = 'two words'"), "line 6: the name `two words` must be"),
        (POLICY.replace("root", "no such user"), "line 5: there is no user"),
        (POLICY.replace("users = ['root', 7]", ""), "line 3: missing field `users`"),
        (POLICY.replace("= 1", "= 2\nnew = 1"), "it has version 2"),
        (POLICY.replace("version = 1", ""), "must start with `version = 1`"),
        (POLICY.replace("f.o", "g.o"), "g.o: No such file"),
        (format!("a = {}", "[".repeat(100_000)), "line 1: "),
        ("#".repeat(300_000), "larger than the limit"),
    ] {
        let error = read(policy).unwrap_err();
        assert!(error.contains(words), "{words}: {error:.300}");
    }
}

#[test]
fn an_entry_that_nobody_can_get_is_found() {
    let shadowed = |entries: &[(&str, &str)]| {
        let entry = |(name, users): &(_, _)| {
            format!("[[function]]\nfile = 'f.o'\nname = '{name}'\nusers = [{users}]\n")
        };
        let entries: String = entries.iter().map(entry).collect();
        let found = Offer::shadowed(&read(format!("version = 1\n{entries}")).unwrap());
        found.into_iter().map(|Shadowed { index, by, .. }| (index, by)).collect::<Vec<_>>()
    };
    assert_eq!(shadowed(&[("a", "1"), ("a", "1, 2"), ("a", "'*'"), ("b", "1"), ("a", "")]), []);
    assert_eq!(shadowed(&[("a", "'*'"), ("a", "1"), ("a", "'*'")]), [(1, 0), (2, 0)]);
    assert_eq!(shadowed(&[("b", "3"), ("a", "1"), ("a", "2"), ("a", "2, 1")]), [(3, 1)]);
}

#[test]
fn a_function_that_is_too_much_work_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let doubled: String = (1..40)
        .map(|it| format!("static long f{it}(long x) {{ return f{0}(x) ^ f{0}(~x); }}", it - 1))
        .collect();
    let tests: String = (0..300)
        .map(|it| format!("if (v[{}] < v[{}]) v[{}]++;", 7 * it % 30, it % 29, it % 28))
        .collect();
    for (source, words) in [
        (
            format!(
                "static long f0(long x) {{ return x * x; }} {doubled} long f(long x) {{ return f39(x); }}"
            ),
            "too long once every call is inlined",
        ),
        (
            format!(
                "long f(long a) {{ long v[30] = {{ a & 255, a >> 56 }}; for (int i = 0; i < 400; i++) {{ {tests} }} return v[0]; }}"
            ),
            "too intricate",
        ),
    ] {
        let error = verify(&write(folder.path(), "f.c", source)).unwrap_err().to_string();
        assert!(error.contains("rejected: ") && error.contains(words), "{error}");
    }
}
