// SPDX-License-Identifier: MIT OR Apache-2.0

//! `bench compare`, `bench report` and `model`, on stored results.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const RESULTS: &str = "bench/results/tests/data/schema-1.json";

fn save(folder: &Path, name: &str, edit: impl FnOnce(&mut Value)) {
    let mut results = read_json(&checkout(RESULTS));
    edit(&mut results);
    fs::create_dir(folder.join(name)).unwrap();
    fs::write(folder.join(name).join("results.json"), results.to_string()).unwrap();
}

#[test]
fn compare_gives_its_verdict_as_the_status() {
    let folder = tempfile::tempdir().unwrap();
    let compare = |rest| fclab(&format!("bench compare old {rest}")).current_dir(&folder).finish();
    save(folder.path(), "old", |_| {});
    save(folder.path(), "elsewhere", |it| it["host"]["cpu"] = json!("Another\x1b[2J"));
    save(folder.path(), "slow", |it| {
        let mut results = it["results"].as_array_mut().unwrap().iter_mut();
        let count = results.find(|it| it["name"] == "noop/fastcall").unwrap();
        (count["median"], count["ci95"], count["samples"]) =
            (json!(34), json!([34, 34]), json!([34]));
    });
    fs::write(folder.path().join("cut.json"), "{\"schema\": 1, \"host\"").unwrap();

    assert_contains(&compare("old").expect(0), "Passed");
    let text = compare("slow -o new/verdict.md").expect(1);
    let row = text.lines().find(|line| line.contains("calls/noop/fastcall")).unwrap();
    assert!(row.contains("regressed") && row.contains("+3 (+9.7%)"), "{row}");
    let markdown = fs::read_to_string(folder.path().join("new/verdict.md")).unwrap();
    assert_contains(&markdown, "| **regressed** | calls/noop/fastcall |");
    let report = compare("slow --json").json(1);
    assert_eq!((&report["kind"], &report["passed"]), (&json!("bench-comparison"), &json!(false)));

    for (other, cause) in [("elsewhere", r#"and is "Another\u{1b}[2J""#), ("cut.json", "cut short")]
    {
        let refusal = compare(other);
        assert_eq!(refusal.expect(2), "");
        assert_contains(&refusal.stderr(), cause);
    }
    assert_contains(&compare("elsewhere --counts-only").expect(0), "the CPU was");
}

#[test]
fn report_writes_each_format_and_never_over_the_results() {
    let folder = tempfile::tempdir().unwrap();
    let report = |rest| fclab(&format!("bench report run {rest}")).current_dir(&folder).finish();
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    save(folder.path(), "run", |_| {});

    assert_eq!(report("-o a.html -o a.md -o a.txt --svg plots").expect(0), "");
    assert!(read("a.html").starts_with("<!DOCTYPE html>"));
    assert_eq!(read("a.md"), report("--format markdown").expect(0));
    assert_eq!(read("a.txt"), report("").expect(0));
    assert_contains(&read("plots/calls-empty-counted.svg"), ">fastcall<");
    assert_eq!(report("--json").json(0)["runs"][0]["break_even"][0]["unit"], "instructions");

    report("-o run/results.json").expect(2);
    fs::write(folder.path().join("a.txt"), "earlier").unwrap();
    assert_contains(&report("-o a.txt -o a.md/b.html").stderr(), "cannot write \"a.md/b.html\"");
    assert_eq!(read("a.txt"), "earlier");

    // The limit on a file's size stands in for a full disk.
    let mut limited = Command::new("sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 1; exec \"$0\" bench report run -o a.txt", FCLAB]);
    limited.current_dir(&folder).finish().expect(2);
    assert_eq!(read("a.txt"), "earlier");
}

#[test]
fn model_takes_flags_with_units_and_results() {
    let model = |arguments| fclab(&format!("model {arguments}")).current_dir(checkout("")).finish();
    assert_contains(
        &model("--fastcall 24ns --syscall 0.355us --share 5%").expect(0),
        "456 ns to 6,745 ns",
    );
    let io =
        model("--epsilon 1us --overhead 19us,99us --block 4KiB --bandwidth 10Gbps --json").json(0);
    assert_eq!([1, 3].map(|case| io["io"]["cases"][case]["loss"].as_f64().unwrap()), [0.05, 0.01]);
    assert_contains(&model(RESULTS).expect(0), "31 instructions");

    let refusal = model("--syscall 355");
    refusal.expect(2);
    assert_contains(&refusal.stderr(), "give a time with its unit");
}
