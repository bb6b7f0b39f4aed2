// SPDX-License-Identifier: MIT OR Apache-2.0

//! Each tool finds its bugs at their lines, and nothing in their twins.

use std::fs;

use super::*;

#[track_caller]
fn assert_clean(report: &Value) {
    assert!(report["findings"] == serde_json::json!([]) && report["passed"] == true, "{report:#}");
}

#[test]
fn check_finds_only_what_the_tests_do() {
    let (bench, all) = (Bench::new(), providers(|_| true));
    let report =
        bench.command("check --time 0 --json --junit junit.xml", false, &all).finish().json(1);
    let own = providers(|it| it.tool == "check");
    assert!(all.len() >= 30 && own.iter().all(|it| it.finding(&report).is_some()), "{report:#}");
    assert_eq!(
        (report["findings"].as_array().unwrap().len(), &report["exit_status"]),
        (own.len(), &0.into())
    );
    let effect = &named("journal")[0].finding(&report).unwrap()["message"];
    assert_contains(
        effect.as_str().unwrap(),
        "if it changes from 5 to 65 in between, the call writes 1 byte at index 64 of `text`",
    );

    let junit = fs::read_to_string(bench.0.path("junit.xml")).unwrap();
    let count = |tag| junit.matches(&format!("<{tag} ")).count();
    assert_eq!([count("testcase"), count("failure")], [all.len(), own.len()]);

    let twins = bench.command("check --time 0 --json", true, &all).finish().json(0);
    assert_clean(&twins);
    assert_eq!((&twins["calls"], &twins["exit_status"]), (&report["calls"], &0.into()));
}

#[test]
fn race_finds_its_bugs_and_keeps_them_on_ctrl_c() {
    let (bench, own) = (Bench::new(), providers(|it| it.tool == "race"));
    let report = bench.search_until_found("race --time 4m", &own);
    assert!(report["removals"].as_u64() > Some(50), "{report:#}");
    for name in ["counter", "flag", "transfer", "quota"] {
        bench.assert_replays(named(name)[0].finding(&report).unwrap());
    }
}

#[test]
fn race_finds_nothing_in_the_twins() {
    let own = providers(|it| it.tool == "race" || it.name == "idioms");
    let report = Bench::new().command("race --json", true, &own).finish().json(0);
    assert_clean(&report);
    assert!(report["schedules"].as_u64() > Some(0));
}

#[test]
fn shards_divide_the_schedules() {
    let (bench, own) = (Bench::new(), named("queue"));
    let [all, first, second] = ["", "--shard 1/2", "--shard 2/2"].map(|shard| {
        let report = bench.command(&format!("race --json --time 0 {shard}"), false, &own).finish();
        serde_json::from_slice::<Value>(&report.stdout).unwrap()
    });
    let removals = [&all, &first, &second].map(|it| it["removals"].as_u64().unwrap());
    assert!(removals[0] == removals[1] + removals[2] && removals[1] > 0 && removals[2] > 0);
    assert!(
        own[0].finding(&first).or(own[0].finding(&second)).is_some() && second["shard"] == "2/2"
    );
}

#[test]
fn fuzz_finds_its_bugs_shrinks_them_and_keeps_a_corpus() {
    let (bench, own) = (Bench::new(), providers(|it| it.tool == "fuzz"));
    let report = bench.search_until_found("fuzz --time 4m --seed 3 --corpus corpus", &own);
    let finding = |name| named(name)[0].finding(&report).unwrap();
    assert_eq!(finding("table")["input"], "table/table_call(16)");
    assert_eq!(finding("label")["input"], "label/label_call(25)");
    assert_contains(finding("magic")["input"].as_str().unwrap(), "shared[0x0] u32 = 0x9d2c71e5");
    ["pile", "options", "average", "caller"]
        .into_iter()
        .for_each(|name| bench.assert_replays(finding(name)));

    let files = fs::read_dir(bench.0.path("corpus"))
        .unwrap()
        .map(|it| fs::read_to_string(it.unwrap().path()));
    assert!(files.map(Result::unwrap).any(|it| it.ends_with("\ndebug/debug_call(0xdb90000517)\n")));
}

#[test]
fn fuzz_finds_nothing_in_the_twins() {
    let report =
        Bench::new().command("fuzz --json --time 25s", true, &providers(|_| true)).finish().json(0);
    assert_clean(&report);
    assert!(report["stepped_inputs"].as_u64() > Some(0));
}

#[test]
fn fuzz_starts_from_a_corpus_that_the_user_has_written() {
    let bench = Bench::new();
    fs::create_dir(bench.0.path("corpus")).unwrap();
    let call = "password/password_call(0x7ea5eed5ca1ab1e)";
    fs::write(bench.0.path("corpus/mine.input"), format!("# by hand\r\n\r\n{call}\r\n")).unwrap();
    let report = bench.search_until_found("fuzz --time 4m --corpus corpus", &named("password"));
    assert_eq!(report["findings"][0]["input"], call);
    assert!(bench.0.path("corpus/mine.input").exists());
}

#[test]
#[ignore = "it takes a quarter of an hour"]
fn full_each_bug_alone_with_ten_replays_and_its_twin() {
    let bench = Bench::new();
    for provider in providers(|it| ["check", "race", "fuzz"].contains(&&*it.tool)) {
        let Provider { tool, name, .. } = provider;
        let report = bench.search_until_found(&format!("{tool} --time 2m"), &[provider]);
        let finding = provider.finding(&report).unwrap();
        println!("{name}: {tool} found it after {} ms", finding["time_ms"]);
        (0..10).for_each(|_| bench.assert_replays(finding));
        assert_clean(
            &bench
                .command(&format!("{tool} --json --time 10s"), true, &[provider])
                .finish()
                .json(0),
        );
    }
}
