// SPDX-License-Identifier: MIT OR Apache-2.0

//! `trace --coverage` and `trace --profile`.

use super::*;

#[test]
fn coverage_has_the_lines_and_branches_that_have_run_and_the_rest() {
    let bench = Bench::new();
    bench.command("trace --coverage lcov.info", false, &named("magic")).finish().expect(0);
    let lcov = fs::read_to_string(bench.0.path("lcov.info")).unwrap();
    let record = |name: &str| {
        lcov.split("end_of_record\n").find(|it| it.contains(&format!("/bugs/{name}.h\n"))).unwrap()
    };
    for line in ["FNDA:2,magic_call", "DA:16,2", "DA:17,1", "DA:18,1", "DA:19,0", "BRF:6", "BRH:4"]
    {
        assert_contains(record("magic"), &format!("\n{line}\n"));
    }
    assert_contains(record("pile"), "\nFNH:0\n");
}

#[test]
fn a_profile_sums_the_steps_by_line() {
    let (bench, provider) = (Bench::new(), named("options"));
    let records = |options: &str| -> Vec<Value> {
        bench
            .command(&format!("trace {options} --json -o records"), false, &provider)
            .finish()
            .expect(0);
        let text = fs::read_to_string(bench.0.path("records")).unwrap();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let (profile, calls) = (records("--profile"), records("--steps"));
    let own = calls[0]["steps"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["symbol"].as_str().unwrap().starts_with("options_call"));
    let mut expected = std::collections::BTreeMap::new();
    own.for_each(|step| {
        *expected.entry((step["file"].to_string(), step["line"].as_u64())).or_insert(0) += 1
    });
    let rows = profile.iter().map(|row| {
        ((row["file"].to_string(), row["line"].as_u64()), row["instructions"].as_u64().unwrap())
    });
    assert!(expected.len() > 5 && profile[0]["kind"] == "profile");
    assert_eq!(expected, rows.collect());

    let text = bench.command("trace --profile", false, &provider).finish().stderr();
    assert_contains(&text, "options.h:20       at += bytes[at + 1];");
}
