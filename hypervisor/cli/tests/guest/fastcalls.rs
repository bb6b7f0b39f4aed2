// SPDX-License-Identifier: MIT OR Apache-2.0

//! Real fastcalls, in real guests.

use std::os::unix::fs::DirBuilderExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

on_both_engines! {
    the_examples_work_with_pti,
    the_examples_work_without_pti,
    the_switch_turns_fastcalls_off,
}

/// The expected values are spelt out here, and not taken from the demo's own.
fn assert_examples(report: &Value) {
    let calls = report["calls"].as_array().unwrap();
    let calls: Vec<_> =
        calls.iter().map(|it| json!([it["name"], it["args"], it["result"]])).collect();
    let expected = json!([
        ["noop", [], "0"],
        ["stack", [1234], "1234"],
        ["private", [41], "42"],
        ["array", [3, 64], "0"],
        ["array_nt", [3], "0"],
        ["ring", [], "0"],
        ["array", [64, 1], "EINVAL"],
        ["bad_index", [], "EINVAL"],
        ["removed", [], "EINVAL"],
    ]);
    assert_eq!(json!(calls), expected);
    assert_eq!(json!([report["schema"], report["kind"], report["ok"]]), json!([1, "demo", true]));
}

fn examples(engine: &str, pti: &str) {
    let report = fclab(&format!("demo --json --engine {engine} -a pti={pti}")).finish().json(0);
    assert_examples(&report);
    assert_eq!(report["engine"], engine);
    assert_eq!(report["inspect"]["processes"][0]["fastcalls"][0]["name"], "private");
    assert_eq!(report["audit"]["verdict"], "passed");
    assert_eq!(report["trace"].as_array().map(Vec::len), (engine != "qemu").then_some(3));
    assert_eq!(report["page_table_isolation"], pti == "on");
}

fn the_examples_work_with_pti(engine: &str) {
    examples(engine, "on");
}

fn the_examples_work_without_pti(engine: &str) {
    examples(engine, "off");
}

fn the_switch_turns_fastcalls_off(engine: &str) {
    // A bare `syscall`, with no library to decide beforehand.
    let script = r#"perl -e 'syscall(0xfca11, 0); print $! + 0'"#;
    let output = run(engine, "-a fastcall=off").sh(script).finish();
    assert_eq!(output.expect(0), libc::ENOSYS.to_string());
    let output = fclab(&format!("demo --engine {engine} -a fastcall=off")).finish();
    output.expect(1);
    assert_contains(&output.stderr(), "no fastcalls");
}

#[test]
fn the_client_examples_fall_back_to_a_system_call() {
    let folder = tempfile::tempdir().unwrap();
    let mut make = Command::new("make");
    make.arg("-C")
        .arg(checkout("guest-user/examples"))
        .arg(format!("O={}", folder.path().display()));
    make.finish().expect(0);
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args("build --release -p fastcall --example fallback --message-format json".split(' '));
    let messages = cargo.finish().expect(0);
    let built =
        |line| Some(serde_json::from_str::<Value>(line).ok()?["executable"].as_str()?.to_owned());
    let rust = messages.lines().find_map(built).unwrap();

    let outcome = |options| {
        let mut command = run("qemu", options);
        command.sh(r#""$1" && "$2" short $(seq -s '' 40)"#).arg(folder.path().join("bin/fallback"));
        command.arg(&rust).finish().expect(0)
    };
    let with_fastcalls = "slot 0: stored by fastcall\nslot 64: stored by system call\n\
        5 bytes by fastcall\n71 bytes by system call (refused: invalid input parameter)\n";
    assert_eq!(outcome(""), with_fastcalls);
    assert_eq!(outcome("-a fastcall.nr=442"), with_fastcalls);
    assert_eq!(
        outcome("-a fastcall=off"),
        "no fastcall: Function not implemented\n\
         slot 0: stored by system call\nslot 64: stored by system call\n\
         5 bytes by system call (no fastcalls)\n71 bytes by system call (no fastcalls)\n"
    );
}

#[test]
fn inside_a_guest_auto_picks_kvm() {
    // The inner fclab has no reason to try a private folder, which the outer one would report.
    let home = tempfile::tempdir().unwrap();
    std::fs::DirBuilder::new().mode(0o700).create(home.path().join(".ssh")).unwrap();
    let mut command = run("qemu", "--cpus 1 -m 1g");
    command
        .env("HOME", home.path())
        .env("FCLAB_CACHE", fclab_image::Cache::locate().unwrap().root());
    let output = command.args(["--", FCLAB, "demo", "--json"]).finish();
    let report = output.json(0);
    assert_examples(&report);
    assert_eq!(report["engine"], "kvm");
    assert_eq!(report["emulated"], true, "the CPU beneath this KVM is QEMU's");
    assert_eq!(output.stderr(), "");
}

#[test]
fn the_demo_marks_emulated_times_and_counts_instructions() {
    let text = fclab("demo --engine qemu").finish().expect(0);
    assert_contains(&text, "private(41)      = 42");
    assert_contains(&text, "Emulated time");

    // `--icount` overrules the environment.
    let report = fclab("demo --icount --json").env("FCLAB_ENGINE", "kvm").finish().json(0);
    let [fastcall, getppid] = [0, 1].map(|row| report["costs"][row]["tsc_ticks"].as_u64().unwrap());
    assert!(0 < fastcall && fastcall < getppid, "{report}");
}
