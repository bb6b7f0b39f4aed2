// SPDX-License-Identifier: MIT OR Apache-2.0

//! A replay stops for gdb, and says when a bug is gone.

use std::io::{BufRead, BufReader};

use super::*;

fn first_finding(bench: &Bench, name: &str) -> Value {
    let provider = named(name)[0];
    let report = bench.search_until_found(&format!("{} --time 4m", provider.tool), &[provider]);
    provider.finding(&report).unwrap().clone()
}

#[test]
fn each_tool_stops_at_its_finding_and_the_guest_goes_on_afterwards() {
    let bench = Bench::new();
    for (name, expression, line, value) in [
        ("journal", "c->shared->length", "journal.h:23", "= 5"),
        ("tickets", "c->state->sold", "tickets.h:19", "= 20"),
        ("pile", "c->state->items[199] + c->state->pushes", "pile.h:20", "= 0"),
    ] {
        let mut replay = bench.replay(&first_finding(&bench, name), "--then pause --name vm");
        let mut child = replay.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut notices = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(notices.any(|it| it.contains("vm is paused at the finding")), "{name}");

        let commands = [
            "--",
            "-batch",
            "-ex",
            "frame",
            "-ex",
            &format!("print {expression}"),
            "-ex",
            "detach",
        ];
        let shown = bench.0.fclab("gdb vm").args(commands).finish().expect(0);
        [line, value].into_iter().for_each(|part| assert_contains(&shown, part));
        assert_eq!((child.wait().unwrap().code(), notices.count()), (Some(1), 0));
    }
}

#[test]
fn a_replay_passes_once_the_bug_is_fixed_and_follows_one_that_has_moved() {
    let bench = Bench::new();
    let mut finding = first_finding(&bench, "range");
    let line = finding["replay"].as_str().unwrap().to_owned();
    finding["replay"] =
        line.replace(fixture("bugs").to_str().unwrap(), TWINS.to_str().unwrap()).into();
    assert_contains(
        &bench.replay(&finding, "").finish().expect(0),
        "the finding has not come again",
    );

    let (start, rest) = line.split_once("; switch ").unwrap();
    let stale = format!(
        "{}; switch 1{}",
        start.replace("range.h:16", "range.h:3"),
        &rest[rest.find('\'').unwrap()..]
    );
    finding["replay"] = stale.into();
    let report = bench.replay(&finding, "--json").finish().json(1);
    assert!(named("range")[0].finding(&report).is_some());
    assert_contains(report["notes"][0].as_str().unwrap(), "at another line now");
}

#[test]
fn a_kernel_that_does_not_wait_for_calls_fails_their_removal() {
    let bench = Bench::new();
    let race = format!("race --json --time 0 --module {}", fixture("no_wait").display());
    let report = bench.command(&race, true, &named("counter")).finish().json(1);
    let [finding] = report["findings"].as_array().unwrap().as_slice() else { panic!("{report:#}") };
    assert_contains(
        finding["message"].as_str().unwrap(),
        "if another thread removes the fastcall during a call",
    );
    bench.assert_replays(finding);
}
