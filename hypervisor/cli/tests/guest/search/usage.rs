// SPDX-License-Identifier: MIT OR Apache-2.0

//! Requests that make no sense, and commands whose own calls go wrong.

use super::*;

#[test]
fn a_search_that_could_find_nothing_is_refused() {
    let folder = Detached::new();
    fs::create_dir(folder.path("corpus")).unwrap();
    fs::write(folder.path("corpus/a.input"), "add(1)").unwrap();
    let engine = format!("--engine {}", vmm_engine());
    for (arguments, status, part) in [
        ("check --engine qemu -- true".into(), 2, "kvm"),
        ("race --cpus 1 -- true".into(), 2, "needs two vCPUs"),
        ("fuzz --wait-gdb -- true".into(), 2, "add --then pause"),
        ("check --then pause -- true".into(), 2, "--replay"),
        ("race --replay race -- true".into(), 2, "give the whole text"),
        (
            "fuzz --corpus corpus -- true".into(),
            2,
            "a.input\" for the corpus: \"add\" is not PROVIDER/NAME",
        ),
        (format!("check {engine} -a fastcall=off -- true"), 2, "fastcall=on"),
        (format!("fuzz {engine} -- true"), 2, "called no fastcall, so nothing was checked"),
        (format!("race {engine} -- ./absent"), 127, "absent"),
    ] {
        let output = folder.fclab(&arguments).finish();
        assert_eq!(output.expect(status), "");
        assert_contains(&output.stderr(), part);
    }
}

#[test]
fn a_fault_or_a_hang_of_the_commands_own_is_a_finding() {
    let bench = Bench::new();
    for (name, calls) in [("average", "16 0 (2)"), ("options", "8 32 @0=1 ()")] {
        let (provider, test) = (named(name)[0], format!("{name} {calls}"));
        let report =
            bench.command("check --json", false, &[]).args(test.split(' ')).finish().json(1);
        bench.assert_replays(provider.finding(&report).unwrap_or_else(|| panic!("{report:#}")));
    }
}

#[test]
fn a_budget_ends_a_command_that_never_does() {
    let folder = Detached::with_known_calls();
    for tool in ["check", "race", "fuzz"] {
        let arguments =
            format!("{tool} --json --time 2s --engine {} -- ./known_calls forever", vmm_engine());
        let report = folder.fclab(&arguments).finish().json(0);
        assert!(report["exit_status"].is_null() && report["kind"] == tool);
        assert_contains(report["notes"][0].as_str().unwrap(), "calls were watched");
    }
}

/// The program also tests that no flag has changed.
#[test]
fn calls_from_two_threads_are_all_watched() {
    let folder = Detached::with_known_calls();
    let arguments =
        format!("check --json --time 0 --engine {} -- ./known_calls threads 100", vmm_engine());
    let report = folder.fclab(&arguments).finish().json(0);
    assert_eq!((&report["calls"], &report["exit_status"]), (&200.into(), &0.into()));
}

/// It builds no module, so that the emulated Intel host can run it.
#[test]
fn each_tool_steps_and_borrows_vcpus() {
    let folder = Detached::with_known_calls();
    let search = |tool: &str, calls: &str, status| {
        let arguments = format!("{tool} --json --engine {} -- ./known_calls {calls}", vmm_engine());
        folder.fclab(&arguments).finish().json(status)
    };
    let race = search("race --time 0", "threads 1", 0);
    assert!(race["pairs"].as_u64() > Some(0) && race["removals"].as_u64() > Some(5), "{race:#}");
    let fuzz = search("fuzz --time 10s", "threads 1", 0);
    assert!(
        fuzz["inputs"].as_u64() > Some(1000) && fuzz["stepped_inputs"].as_u64() > Some(0),
        "{fuzz:#}"
    );
    let check = search("check --time 0", "tour", 1);
    assert_eq!(
        [&check["findings"][0]["kind"], &check["findings"][0]["fastcall"]],
        ["fault", "test/ud"]
    );
}
