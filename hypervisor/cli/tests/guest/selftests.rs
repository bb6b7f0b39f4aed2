// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab selftest`, over the configurations that the kernel must pass in.

use std::process::Command;

use serde_json::Value;

use crate::support::*;

/// Runs every selftest. None may skip, wholly or in part. Those that `FCLAB_TEST_HOST_BREAKS` names
/// must fail, so that the list cannot outlive its reason.
pub fn all_pass(options: &str) -> Value {
    let broken = std::env::var("FCLAB_TEST_HOST_BREAKS").unwrap_or_default();
    let output = fclab(&format!("selftest --json {options}")).finish();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| output.json(0));
    let tests = report["tests"].as_array().unwrap();
    let sources = checkout("guest-user/selftests").read_dir().unwrap();
    let sources =
        sources.filter(|it| it.as_ref().unwrap().path().extension().is_some_and(|it| it == "c"));
    // Seven are for x86-64 alone, and one for arm64.
    let foreign = if options.contains("--arch arm64") { 7 } else { 1 };
    assert_eq!(tests.len(), sources.count() - foreign);
    for test in tests {
        let is_broken = broken.split(' ').any(|name| test["name"] == name);
        assert!(
            test["verdict"] == if is_broken { "failed" } else { "passed" }
                && !test["output"].to_string().contains("# SKIP"),
            "{test:#}"
        );
    }
    output.expect((!broken.is_empty()).into());
    report
}

#[test]
fn our_vmm_with_pti() {
    all_pass(&format!("--engine {} -a pti=on", vmm_engine()));
}

#[test]
fn qemu_with_five_levels_without_pti() {
    let report = all_pass("--engine qemu -a pti=off --cpu-features +la57");
    assert_contains(&report.to_string(), "5-level paging");
}

#[test]
fn qemu_with_four_levels_pti_and_the_original_number() {
    let report = all_pass("--engine qemu -a pti=on -a fastcall.nr=442 --cpu-features -la57");
    assert_contains(&report.to_string(), "4-level paging");
}

#[test]
#[ignore = "slow"]
fn full_matrix_at_full_counts() {
    for pti in ["on", "off"] {
        all_pass(&format!("--full --outer-cpus 2 --engine {} -a pti={pti}", vmm_engine()));
        for levels in ["+la57", "-la57"] {
            all_pass(&format!(
                "--full --outer-cpus 2 --engine qemu -a pti={pti} --cpu-features {levels}"
            ));
        }
    }
}

#[test]
#[ignore = "slow"]
fn full_linuxs_x86_selftests_give_the_same_results_on_and_off() {
    // With SMAP, QEMU faults on a far return in user mode, whatever the kernel.
    let mut script = Command::new(checkout("scripts/x86-selftests"));
    print!(
        "{}",
        script
            .args(["--engine", "qemu", "-a", "clearcpuid=smap"])
            .env("FCLAB", FCLAB)
            .finish()
            .expect(0)
    );
}

#[test]
fn the_switch_is_tested_in_its_off_position_too() {
    fclab("selftest --engine qemu boot_switch -a fastcall=off").finish().expect(0);
}

#[test]
fn fastcalls_turn_kpti_on_unless_the_command_line_chooses() {
    for (arguments, state) in [
        ("-a fastcall=on", "on"),
        ("-a nopti -a fastcall=on", "off"),
        ("-a fastcall=on -a mitigations=off", "off"),
        // QEMU's CPU is an AMD one, which does not have Meltdown.
        ("-a pti=auto -a fastcall=on", "off"),
    ] {
        let tap = fclab(&format!("selftest --engine qemu boot_switch {arguments}")).finish();
        assert_contains(&tap.expect(0), &format!(" - KPTI is {state}\n"));
    }
}

#[test]
fn the_build_refuses_faulty_functions() {
    let kernel = fclab("kernel build --json").finish().json(0);
    let mut script = Command::new(checkout("guest-kernel/tests/blob-checker"));
    assert_contains(
        &script.arg(kernel["build_dir"].as_str().unwrap()).finish().expect(0),
        "\nok 74 ",
    );
}

#[test]
fn the_manuals_provider_works() {
    let mut script = Command::new(checkout("guest-kernel/tests/doc-provider"));
    script.args(["--engine", "qemu"]).env("FCLAB", FCLAB).finish().expect(0);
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
