// SPDX-License-Identifier: MIT OR Apache-2.0

//! Seeded campaigns.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::inject::{inject, injections};
use crate::support::*;

fn column(report: &Value, key: &str) -> Vec<Value> {
    injections(report).iter().map(|injection| injection[key].clone()).collect()
}

/// The tests and failures in a JUnit file, as another parser counts them.
fn junit_counts(path: &Path) -> String {
    let script = "import sys, xml.etree.ElementTree as e; t = e.parse(sys.argv[1])
print(len(t.findall('.//testcase')), len(t.findall('.//failure')))";
    Command::new("python3").args(["-c", script]).arg(path).finish().expect(0).trim().into()
}

/// Runs the `replay` of a case in a shell, and gives its result.
fn replay(injection: &Value) -> Value {
    let script =
        format!(r#"fclab() {{ "$0" "$@" --json; }}; {}"#, injection["replay"].as_str().unwrap());
    let output = Command::new("bash").args(["-c", &script, FCLAB]).finish();
    injections(
        &serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", output.stderr())),
    )[0]
    .clone()
}

fn assert_replays(injection: &Value) {
    let again = replay(injection);
    for key in ["fault", "outcome", "cpu", "rip"] {
        assert_eq!(again[key], injection[key], "{again:#}\n{injection:#}");
    }
}

/// Runs a campaign that must pass, and checks that it leaves nothing but its two files.
fn campaign(count: usize, options: &str) -> Value {
    let folder = tempdir().unwrap();
    let [cwd, runtime] = ["cwd", "runtime"].map(|name| folder.path().join(name));
    [&cwd, &runtime].iter().for_each(|path| fs::create_dir(path).unwrap());
    let mut command =
        inject(&format!("--campaign {count} --result r.json --junit r.xml {options}"));
    command.current_dir(&cwd).env("TMPDIR", &cwd).env("FCLAB_RUNTIME_DIR", &runtime);
    let table = command.finish().expect(0);
    println!("{table}");

    assert_eq!(fs::read_dir(&cwd).unwrap().count(), 2);
    assert_eq!(fs::read_dir(runtime.join("fclab")).unwrap().count(), 0);
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let mut folders = processes.filter_map(|it| fs::read_link(it.path().join("cwd")).ok());
    assert!(!folders.any(|it| it == cwd), "a process is left");

    let report = read_json(&cwd.join("r.json"));
    assert_eq!(json!([report["schema"], report["passed"]]), json!([1, true]));
    assert_eq!(junit_counts(&cwd.join("r.xml")), format!("{} 0", injections(&report).len()));
    assert_contains(&table, &format!("passed: {} tried", injections(&report).len()));
    report
}

#[test]
fn a_short_campaign_has_every_kind_and_repeats() {
    let whole = campaign(12, "--seed 1 --cpus 1");
    assert_eq!(whole["summary"].as_object().unwrap().len(), 12);
    assert_eq!(whole["delivered"], 12);
    assert_eq!(whole["summary"]["hang"], json!({ "guest-hung": 1 }));
    // Not even the hang costs a new guest.
    assert_eq!((column(&whole, "boot"), &whole["resets"]), (vec![json!(1); 12], &json!(11)));
    let cold = campaign(12, "--seed 1 --cpus 1 --cold");
    assert_eq!(json!([cold["start"], cold["resets"]]), json!(["cold", 0]));
    assert_eq!(column(&cold, "outcome"), column(&whole, "outcome"));

    // The shard runs on two vCPUs, and must still draw the same faults.
    let shard = campaign(12, "--seed 1 --shard 3/3");
    let expected: Vec<_> = column(&whole, "fault").into_iter().skip(2).step_by(3).collect();
    assert_eq!(column(&shard, "fault"), expected);
    assert_eq!(column(&shard, "index"), [2, 5, 8, 11]);
    assert_replays(injections(&whole).iter().find(|it| it["kind"] == "data").unwrap());
}

/// The second run of this command fails, and each writes before its first fastcall and after.
#[test]
fn each_fault_gets_the_first_run_and_all_of_its_output() {
    let script = "mkdir /once || exit; echo before; /dev/fclab/bin/fclab-workload";
    let report = inject("--campaign 4 --kinds nmi --cpus 1 --json").sh(script).finish().json(0);
    assert_eq!(report["summary"], json!({ "nmi": { "masked": 4 } }));
    assert_eq!(column(&report, "boot"), [3; 4]);
}

#[test]
#[ignore = "for scripts/test --full"]
fn full_campaign() {
    let report = campaign(1000, "--seed 1");
    for kind in report["summary"].as_object().unwrap().values() {
        assert!(kind.as_object().unwrap().values().flat_map(Value::as_u64).sum::<u64>() >= 20);
    }
    assert!(report["delivered"].as_u64().unwrap() >= 950);
}

#[test]
#[ignore = "for scripts/test --full"]
fn full_replays() {
    let report = campaign(20, "--seed 2 --cpus 1");
    injections(&report).iter().for_each(assert_replays);
    let shards =
        ["1/2", "2/2"].map(|shard| campaign(20, &format!("--seed 2 --cpus 1 --shard {shard}")));
    let parts = shards.each_ref().map(|shard| column(shard, "fault"));
    let together: Vec<_> =
        parts[0].iter().zip(&parts[1]).flat_map(|(a, b)| [a, b]).cloned().collect();
    assert_eq!(together, column(&report, "fault"));
}

#[test]
fn without_containment_a_campaign_fails_and_names_the_fault() {
    let folder = tempdir().unwrap();
    let options = "--campaign 2 --kinds nmi,stack -a fastcall.containment=off --cpus 1";
    let mut command = inject(&format!("{options} --result r.json --junit r.xml"));
    let text = command.current_dir(&folder).finish().expect(1);

    let report = read_json(&folder.path().join("r.json"));
    assert_eq!(
        report["summary"],
        json!({ "nmi": { "masked": 1 }, "stack": { "guest-crashed": 1 } })
    );
    let culprit = injections(&report).iter().find(|it| it["acceptable"] == false).unwrap();
    assert_contains(&text, &format!("{}: guest-crashed", culprit["fault"].as_str().unwrap()));
    assert_contains(&text, "--append fastcall.containment=off");
    assert_eq!(junit_counts(&folder.path().join("r.xml")), "2 1");
}

#[test]
fn the_results_so_far_survive_ctrl_c() {
    let folder = tempdir().unwrap();
    let (result, junit) = (folder.path().join("r.json"), folder.path().join("r.xml"));
    let program = compile(&fixture("known_calls.c"), folder.path());
    let mut command =
        inject("--campaign 1000 --kinds nmi,exception --result r.json --junit r.xml --");
    command.arg(program).args(["threads", "1"]).current_dir(&folder);
    let child = command.stdout(Stdio::piped()).spawn().unwrap();
    eventually("two results", || {
        let text = fs::read(&result).unwrap_or_default();
        !text.is_empty() && injections(&serde_json::from_slice(&text).unwrap()).len() >= 2
    });
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();

    assert_contains(&child.wait_with_output().unwrap().expect(130), "INCOMPLETE");
    let report = read_json(&result);
    assert_eq!(
        json!([report["complete"], report["passed"], report["planned"]]),
        json!([false, false, 1000])
    );
    assert_eq!(injections(&report)[1]["landing"]["fastcall"], "test/mix");
    assert_eq!(junit_counts(&junit), format!("{} 1", injections(&report).len() + 1));
}
