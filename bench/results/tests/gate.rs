// SPDX-License-Identifier: MIT OR Apache-2.0
//! The gate's rules. `noise.rs` has its false alarms and its power.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::path::Path;

use fclab_results::{
    Comparison, Folder, Gate, Measurement, Noise, Results, Status, Suite, Verdict, compare,
};

fn real() -> Results {
    Results::load(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/schema-1.json")).unwrap()
}

fn judged<'a>(old: &'a Results, new: &'a Results) -> Comparison<'a> {
    compare(old, new, &Gate::default()).unwrap()
}

fn regressions(old: &Results, new: &Results) -> Vec<String> {
    let changes = judged(old, new).changes.into_iter();
    changes
        .filter(|it| it.verdict == Verdict::Regressed)
        .map(|it| it.subject.name.clone())
        .collect()
}

fn changed(chosen: impl Fn(&Measurement) -> bool, change: impl Fn(f64) -> f64) -> Results {
    let mut results = real();
    for it in results.results.iter_mut().filter(|it| chosen(it)) {
        let values = it.samples.iter_mut().chain(&mut it.boots).chain(&mut it.ci95);
        values.chain([&mut it.median]).for_each(|value| *value = change(*value));
    }
    results
}

/// A run of one result, given as its boots' samples.
fn run(unit: &str, boots: &[Vec<f64>]) -> Results {
    let mut results = Results::default();
    for boot in boots {
        let mut one = Results::default();
        one.results.push(Measurement::new("mine", "one", "kvm", unit, boot.clone()).unwrap());
        results.add_boots(&one);
    }
    results
}

/// The verdict on it, after `edit` of both runs.
fn verdict(unit: &str, sides: [[f64; 5]; 2], edit: fn(&mut Results)) -> Verdict {
    let [mut old, mut new] = sides.map(|boots| run(unit, &boots.map(|it| vec![it; 1000])));
    [&mut old, &mut new].into_iter().for_each(edit);
    judged(&old, &new).changes[0].verdict
}

fn pair(run: &mut Results) {
    run.pairing = Some("one".into());
}

const OLD: [f64; 5] = [100.0, 101.0, 99.0, 100.0, 102.0];
const SLOWER: [f64; 5] = [120.0, 121.0, 119.0, 120.0, 122.0];

#[test]
fn three_instructions_more_in_a_fastcall_are_caught_and_named() {
    let is_fastcall = |it: &Measurement| it.exact && it.name.contains("fastcall");
    let expected: Vec<_> =
        real().results.into_iter().filter(is_fastcall).map(|it| it.name).collect();
    // There, three are 0.003%.
    assert!(expected.contains(&"work/fastcall/10000".into()));
    let slower = changed(is_fastcall, |count| count + 3.0);
    assert_eq!(regressions(&real(), &slower), expected);
    assert_eq!(judged(&slower, &real()).count(Verdict::Improved), expected.len());
}

#[test]
fn a_count_that_varies_has_a_threshold_and_an_emulated_time_is_never_judged() {
    let is_fork = |it: &Measurement| it.name == "fork/0" && it.unit == "instructions";
    assert!(judged(&real(), &changed(is_fork, |count| count * 1.01)).passed());
    assert!(
        regressions(&real(), &changed(is_fork, |count| count * 1.03)).contains(&"fork/0".into())
    );
    let slow = changed(|it| it.emulated, |time| time * 100.0);
    assert!(slow != real() && judged(&real(), &slow).passed());
}

#[test]
fn the_boot_is_the_unit_of_runs_that_took_turns() {
    let of = |new| verdict("ns", [OLD, new], pair);
    assert_eq!(of(SLOWER), Verdict::Regressed);
    assert_eq!(of([107.0, 108.0, 107.0, 108.0, 107.0]), Verdict::Unchanged);
    // Five thousand samples a side would settle this, if they were independent.
    assert_eq!(of([120.0, 121.0, 100.0, 120.0, 122.0]), Verdict::Inconclusive);
    // So much noise could hide a slowdown.
    assert_eq!(of([80.0, 100.0, 100.0, 120.0, 150.0]), Verdict::Inconclusive);

    let gain = |run: &mut Results| {
        pair(run);
        run.results[0].higher_is_better = true;
    };
    assert_eq!(verdict("MB/s", [SLOWER, OLD], gain), Verdict::Regressed);
    assert_eq!(verdict("MB/s", [OLD, SLOWER], gain), Verdict::Improved);
}

#[test]
fn separate_runs_decide_only_what_the_host_has_no_part_in() {
    assert_eq!(verdict("ns", [OLD, SLOWER], |_| {}), Verdict::Inconclusive);
    assert_eq!(verdict("instructions", [OLD, SLOWER], |_| {}), Verdict::Regressed);
    let on_device = |run: &mut Results| run.results[0].noise = Some(Noise::Host);
    assert_eq!(verdict("instructions", [OLD, SLOWER], on_device), Verdict::Inconclusive);

    // One boot says nothing of how a user's command varies.
    let [old, new] = [100.0, 120.0].map(|count| run("instructions", &[vec![count; 5]]));
    assert_eq!(judged(&old, &new).changes[0].verdict, Verdict::Inconclusive);
}

#[test]
fn numbered_runs_are_rounds_only_if_their_dates_take_turns() {
    let of = |minutes: [[u32; 5]; 2]| {
        let folder = tempfile::tempdir().unwrap();
        let [old, new] = [0, 1].map(|side| {
            let side_folder = folder.path().join(side.to_string());
            for (round, time) in [OLD, SLOWER][side].into_iter().enumerate() {
                let mut run = run("ns", &[vec![time]]);
                run.host.date = format!("2026-01-01T00:{:02}:00Z", minutes[side][round]);
                let files = Folder::claim(&side_folder.join((round + 1).to_string()));
                files.unwrap().save(&run).unwrap();
            }
            Results::load(&side_folder).unwrap()
        });
        judged(&old, &new).changes[0].verdict
    };
    assert_eq!(of([[0, 3, 4, 7, 8], [1, 2, 5, 6, 9]]), Verdict::Regressed);
    assert_eq!(of([[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]), Verdict::Inconclusive);
}

#[test]
fn a_failed_suite_fails_the_gate_and_one_that_was_not_run_does_not() {
    let (old, mut new) = (real(), real());
    new.results.retain(|it| it.suite != "control");
    new.suites.retain(|it| it.name != "control");
    let missing = old.results.len() - new.results.len();
    assert!(judged(&old, &new).passed() && judged(&old, &new).count(Verdict::Removed) == missing);
    for status in [Status::Failed, Status::Interrupted] {
        new.set_suite(Suite::new("control", status));
        let outcome = judged(&old, &new);
        assert!(!outcome.passed());
        assert_eq!([Verdict::Failed, Verdict::Improved].map(|it| outcome.count(it)), [missing, 0]);
    }
}

#[test]
fn unlike_hosts_are_refused_by_name() {
    let refusal = |counts_only, edit: fn(&mut Results)| {
        let (mut gate, mut new) = (Gate::default(), real());
        gate.counts_only = counts_only;
        edit(&mut new);
        compare(&real(), &new, &gate).err().map(|error| error.to_string()).unwrap_or_default()
    };
    assert!(
        refusal(false, |it| it.host.cpu = "Xeon".into())
            .contains("CPU was \"AMD EPYC\" and is \"Xeon\"")
    );
    assert!(refusal(false, |it| it.host.nested = false).contains("bare metal"));
    assert!(refusal(false, |it| it.host.mitigations.clear()).contains("state of \"meltdown\""));
    let on_kvm = |it: &mut Results| {
        let emulated = it.results.iter_mut().filter(|it| it.engine == "emulated-kvm");
        emulated.for_each(|it| (it.engine, it.emulated) = ("kvm".into(), false));
    };
    assert!(
        refusal(false, on_kvm).contains("the engine was \"emulated-kvm, emulated\" and is \"kvm\"")
    );
    assert_eq!(refusal(true, |it| it.host.cpu = "Xeon".into()), "");
    assert!(refusal(true, |it| it.host.qemu_cpu = Some("max".into())).contains("QEMU's CPU model"));
    assert!(refusal(false, |it| it.results.clear()).contains("no result in common"));
}
