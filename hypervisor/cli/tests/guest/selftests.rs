// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab selftest`, over the configurations that the kernel must pass in.

use std::process::Command;

use serde_json::Value;

use crate::support::*;

/// Runs every selftest. Only those in `may_skip` can skip, wholly or in part.
fn all_pass(options: &str, may_skip: &[&str]) -> Value {
    let report = fclab(&format!("selftest --json {options}")).finish().json(0);
    let tests = report["tests"].as_array().unwrap();
    let sources = checkout("guest-user/selftests").read_dir().unwrap();
    let sources =
        sources.filter(|it| it.as_ref().unwrap().path().extension().is_some_and(|it| it == "c"));
    assert_eq!(tests.len(), sources.count());
    for test in tests.iter().filter(|test| !may_skip.iter().any(|name| test["name"] == *name)) {
        assert!(
            test["verdict"] == "passed" && !test["output"].to_string().contains("# SKIP"),
            "{test:#}"
        );
    }
    report
}

/// Emulated SVM has no hardware breakpoints.
const NOT_NESTED: &[&str] = &["watchpoint"];

#[test]
fn emulated_kvm_with_pti() {
    all_pass("--engine emulated-kvm -a pti=on", NOT_NESTED);
}

#[test]
fn qemu_with_five_levels_without_pti() {
    let report = all_pass("--engine qemu -a pti=off --cpu-features +la57", &[]);
    assert_contains(&report.to_string(), "5-level paging");
}

#[test]
fn qemu_with_four_levels_pti_and_the_original_number() {
    let report = all_pass("--engine qemu -a pti=on -a fastcall.nr=442 --cpu-features -la57", &[]);
    assert_contains(&report.to_string(), "4-level paging");
}

#[test]
#[ignore = "slow"]
fn full_matrix_at_full_counts() {
    for pti in ["on", "off"] {
        all_pass(&format!("--full --engine emulated-kvm -a pti={pti}"), NOT_NESTED);
        for levels in ["+la57", "-la57"] {
            all_pass(&format!("--full --engine qemu -a pti={pti} --cpu-features {levels}"), &[]);
        }
    }
}

#[test]
#[ignore = "slow"]
fn full_linuxs_x86_selftests_give_the_same_results_on_and_off() {
    let mut script = Command::new(checkout("scripts/x86-selftests"));
    print!("{}", script.args(["--engine", "qemu"]).env("FCLAB", FCLAB).finish().expect(0));
}

#[test]
fn the_output_is_tap_and_a_failure_shows() {
    let tap = fclab("selftest --engine qemu isolation_a").finish().expect(0);
    assert!(tap.starts_with("TAP version 13\n1..1\n"), "{tap}");
    assert_contains(&tap, "\nok 1 selftests: fastcall: isolation_access\n");

    let overdue = fclab("selftest --engine qemu stress --test-timeout 1ms").finish().expect(1);
    assert_contains(&overdue, "\nnot ok 1 selftests: fastcall: stress # TIMEOUT");
    fclab("selftest --engine qemu examples --no-providers").finish().expect(1);
    assert_contains(&fclab("selftest nothing-like-it").finish().stderr(), "there are any_flags");
}
