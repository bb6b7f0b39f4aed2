// SPDX-License-Identifier: MIT OR Apache-2.0
//! What a report and the model conclude from a user's function, and from a user's iterations.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use fclab_report::model::{Inputs, Model};
use fclab_report::{Run, function_json, function_report, report};
use fclab_results::{Function, Gate, Measurement, Results, Way, compare};
use serde_json::{Value, json};

const COUNTS: [&str; 2] = ["qemu", "instructions"];

fn costs(suite: &str, [engine, unit]: [&str; 2], all: &[(&str, f64)]) -> Results {
    let mut results = Results::default();
    let result =
        |&(name, cost): &(&str, f64)| Measurement::new(suite, name, engine, unit, vec![cost]);
    results.results = all.iter().map(|it| result(it).unwrap()).collect();
    results
}

fn function(place: [&str; 2], [native, fastcall, ioctl]: [f64; 3]) -> Results {
    let mut results = costs(
        "function",
        place,
        &[("f/native", native), ("f/fastcall", fastcall), ("f/ioctl", ioctl)],
    );
    let mut function = Function::default();
    (function.name, function.call) = ("f".into(), "f(1)".into());
    for name in ["native", "fastcall", "ioctl"] {
        let mut way = Way::default();
        (way.way, way.engine, way.result) = (name.into(), place[0].into(), Some(5));
        function.ways.push(way);
    }
    results.function = Some(function);
    results
}

fn text(results: &Results) -> String {
    function_report(&Run::new("", results)).text().replace('\n', " ")
}

fn model(results: &Results, names: [Option<&str>; 2]) -> Result<Value, String> {
    let mut inputs = Inputs::default();
    [inputs.fastcall_result, inputs.syscall_result] = names.map(|it| it.map(Into::into));
    let model = Model::new(&inputs, Some(results)).map_err(|error| error.to_string())?;
    Ok(serde_json::to_value(model).unwrap())
}

#[test]
fn a_fastcall_pays_if_it_saves_more_than_a_twentieth() {
    for (costs, pays, words, place) in [
        ([10.0, 30.0, 300.0], true, "call it natively", "below"),
        ([1000.0, 1020.0, 1300.0], true, "saves 21.5%", "within"),
        ([9000.0, 9020.0, 9300.0], false, "saves only 3.01%", "above"),
        ([9000.0, 9900.0, 9300.0], false, "loses more against gcc's", "above"),
    ] {
        let results = function(COUNTS, costs);
        assert_eq!(function_json(&Run::new("", &results))["verdicts"][0]["pays"], pays);
        assert!(text(&results).contains(words), "{}", text(&results));
        assert_eq!(model(&results, [None; 2]).unwrap()["work"][0]["place"], place);
    }
}

#[test]
fn real_times_decide_and_emulated_ones_do_not() {
    assert!(
        text(&function(["kvm", "ns"], [5.0, 30.0, 300.0])).contains("By time, a fastcall pays")
    );
    let emulated = text(&function(["qemu", "ns"], [5.0, 30.0, 300.0]));
    assert!(
        emulated.contains("emulated time on qemu") && emulated.contains("is left open"),
        "{emulated}"
    );
}

#[test]
fn a_later_boot_hides_no_difference_and_a_comparison_names_other_arguments() {
    let (same, mut other) = (function(COUNTS, [1.0, 2.0, 3.0]), function(COUNTS, [1.0, 2.0, 3.0]));
    let function = other.function.as_mut().unwrap();
    (function.ways[1].difference, function.call) =
        (Some("it is \x1b[2J odd".into()), "f(2)".into());
    let remarks = compare(&same, &other, &Gate::default()).unwrap().remarks;
    assert_eq!(remarks, [r#"the call was "f(1)" and is "f(2)""#]);
    other.add_boots(&same);
    assert!(text(&other).contains("The ways disagree") && !text(&other).contains('\x1b'));
    assert_eq!(function_json(&Run::new("", &other))["verdicts"], json!([]));
}

#[test]
fn a_suite_of_commands_may_be_called_function() {
    let results = costs("function", COUNTS, &[("my-command", 12345.0)]);
    let text = report(&[Run::new("", &results)]).text();
    assert!(text.contains("my-command") && text.contains("12,345"), "{text}");
}

#[test]
fn the_model_takes_overheads_and_work_from_iterations() {
    let all =
        [("My-Fastcall/iteration", 30.0), ("ioctl/iteration", 300.0), ("hash/iteration", 900.0)];
    let results = costs("mine", COUNTS, &all);
    let found = model(&results, [None; 2]).unwrap();
    assert_eq!(
        [&found["windows"][0]["work_from"], &found["windows"][0]["work_to"]],
        [570.0, 5700.0]
    );
    assert_eq!(
        [&found["work"][0]["name"], &found["work"][0]["place"]],
        ["hash/iteration", "within"]
    );
    assert_eq!(model(&results, [None, Some("hash")]).unwrap()["windows"][0]["syscall"], 900.0);
    assert!(model(&results, [Some("gone"), None]).unwrap_err().contains(r#""ioctl", "hash""#));

    let alone = model(&costs("mine", COUNTS, &all[2..]), [None; 2]).unwrap();
    assert_eq!(
        (&alone["work"][0]["work"], &alone["work"][0]["place"]),
        (&json!(900.0), &Value::Null)
    );
}
