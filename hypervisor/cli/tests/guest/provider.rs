// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab provider new`.

use std::fs;
use std::process::Command;

use crate::support::*;

#[test]
fn a_new_provider_works_as_generated_and_is_never_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path().canonicalize().unwrap().join("My counter");
    let new = || fclab("provider new").arg(&dir).finish();
    assert_contains(&new().expect(0), &format!("make -C '{}'\n", dir.display()));
    let make = || {
        let mut make = Command::new("make");
        make.arg("-sC").arg(&dir).args(["run", "OPTIONS=--engine qemu", "CFLAGS=-Wall -Werror"]);
        make.env("FCLAB", FCLAB).finish()
    };
    let output = make();
    assert_contains(&output.expect(0), "\nok 6 - it is gone\n1..6\n");
    assert!(!output.stderr().contains("warning"), "{}", output.stderr());

    let function = dir.join("functions.fc.c");
    fs::write(&function, "#error mine\n").unwrap();
    assert_contains(&make().stderr(), &format!("\n{}:1:2: error: ", function.display()));
    assert_contains(&new().stderr(), "name a new or empty folder");
    assert_eq!(fs::read_to_string(function).unwrap(), "#error mine\n");
}

#[test]
fn its_check_fails_on_a_stray_store_that_its_test_does_not_notice() {
    let folder = tempfile::tempdir().unwrap();
    fclab("provider new").arg(folder.path()).finish().expect(0);
    let check = || {
        let mut make = Command::new("make");
        make.arg("-sC").arg(folder.path()).arg("check").env("FCLAB_ENGINE", vmm_engine());
        make.env("FCLAB", FCLAB).finish()
    };
    assert_contains(&check().expect(0), "1..6\nno findings in ");

    let function = folder.path().join("functions.fc.c");
    let text = fs::read_to_string(&function).unwrap();
    fs::write(
        &function,
        text.replace("\treturn __sync", "\tcounter->total[1] = amount;\n\treturn __sync"),
    )
    .unwrap();
    let report = check().expect(2);
    assert_contains(&report, "writes 8 bytes at offset 8 of a shared-ro region, which has 8 bytes");
    assert_contains(&report, "functions.fc.c:18  writes here: counter->total[1] = amount;");
}
