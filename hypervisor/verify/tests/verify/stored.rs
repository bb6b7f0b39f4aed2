// SPDX-License-Identifier: MIT OR Apache-2.0

//! Files that users may have kept.

use std::fs;
use std::path::Path;

use fclab_verify::{Terms, Verified};

use crate::random::Random;
use crate::{example, gcc, write};

/// As commit 05ab9d7 shipped it.
#[test]
fn the_first_releases_policy_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["counter.c", "bucket.c", "net_policy.c"] {
        fs::copy(example(name), folder.path().join(name)).unwrap();
    }
    let policy = [write(folder.path(), "policy.toml", include_str!("stored/policy.toml"))];
    let offers = fclab_verify::read_offers(&policy).unwrap();
    assert_eq!(offers[2].terms.constants["ticks_per_token"], [100_000_000_000]);
    assert_eq!(offers[3].terms.constants["ports"], [53, 123, 443]);
    let functions = fclab_verify::compile(&policy).unwrap().functions;
    let grants: Vec<_> = functions.iter().map(|it| (&*it.name, it.users.as_deref())).collect();
    let (root, both): (&[u32], &[u32]) = (&[0], &[0, 65534]);
    assert_eq!(
        grants,
        [("counter", None), ("bucket", Some(root)), ("bucket", None), ("net_policy", Some(both))]
    );
}

/// Each is from `verify sum.c --set weights=3,-4 -o`. The first is in eBPF, as earlier versions saved it.
#[test]
fn objects_keep_their_code_and_their_constants() {
    let folder = tempfile::tempdir().unwrap();
    let source = write(
        folder.path(),
        "sum.c",
        include_str!("stored/sum.c").replace("{ 1, 1, 1 }", "{ 3, -4 }"),
    );
    let objects: [&[u8]; 3] = [
        include_bytes!("stored/ebpf.bin"),
        include_bytes!("stored/clang-14.bin"),
        include_bytes!("stored/clang-19.bin"),
    ];
    for object in objects {
        let function = Verified::new(object, Path::new("sum.o"), &Terms::default()).unwrap();
        gcc::compare(&function, &source, &mut Random::new(0));
    }
}
