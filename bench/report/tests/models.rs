// SPDX-License-Identifier: MIT OR Apache-2.0
//! The papers' worked examples, and where the models take their overheads from.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use fclab_report::model::{Inputs, Model};
use fclab_results::{Measurement, Results};
use serde_json::Value;

fn model(results: Option<&Results>, edit: impl FnOnce(&mut Inputs)) -> Value {
    let mut inputs = Inputs::default();
    edit(&mut inputs);
    serde_json::to_value(Model::new(&inputs, results).unwrap()).unwrap()
}

fn window(model: &Value, index: usize) -> [f64; 2] {
    ["work_from", "work_to"].map(|key| model["windows"][index][key].as_f64().unwrap())
}

fn of_cases(model: &Value, key: &str) -> Vec<f64> {
    let cases = model["io"]["cases"].as_array().unwrap().iter();
    cases.map(|case| case[key].as_f64().unwrap()).collect()
}

fn calls(series: &[(&str, &str, [f64; 2])]) -> Results {
    let mut results = Results::default();
    for &(engine, unit, costs) in series {
        for (name, cost) in ["noop/fastcall", "noop/syscall"].into_iter().zip(costs) {
            results
                .results
                .push(Measurement::new("calls", name, engine, unit, vec![cost]).unwrap());
        }
    }
    results
}

#[test]
fn the_window_is_that_of_both_fastcall_papers() {
    assert_eq!(window(&model(None, |_| {}), 0), [456.0, 6745.0]);
    let earlier = model(None, |it| (it.fastcall_ns, it.syscall_ns) = (Some(30.0), Some(300.0)));
    assert_eq!(window(&earlier, 0), [570.0, 5700.0]);
    assert_eq!(window(&model(None, |it| it.share = 0.5), 0), [24.0, 355.0]);
    assert_eq!(model(None, |it| it.fastcall_ns = Some(400.0))["windows"][0]["pays"], false);
}

#[test]
fn a_microsecond_costs_five_to_one_percent_while_the_cpu_is_the_limit() {
    let paper = model(None, |it| it.epsilon_ns = Some(1000.0));
    assert_eq!(of_cases(&paper, "loss"), [0.0, 0.05, 0.0, 0.01]);
    assert_eq!(of_cases(&paper, "operations_per_second")[1], 50_000.0);
    let busy = model(None, |it| (it.epsilon_ns, it.application_ns) = (Some(1000.0), 80_000.0));
    assert_eq!(of_cases(&busy, "loss")[1], 0.01);
}

#[test]
fn a_full_link_hides_the_interface() {
    // 64 KiB take 262 µs at 2 Gbit/s.
    let full = model(None, |it| it.block_bytes = 65_536.0);
    assert!(of_cases(&full, "loss").iter().all(|&loss| loss == 0.0));
    assert_eq!(of_cases(&full, "operations_per_second")[0].round(), 3815.0);
    // The link takes 19.5 µs, and hides half of the microsecond.
    let half = model(None, |it| (it.block_bytes, it.epsilon_ns) = (4875.0, Some(1000.0)));
    assert_eq!(of_cases(&half, "loss")[1], 0.025);
}

#[test]
fn counts_and_real_times_are_used_and_emulated_times_never() {
    let (counts, emulated) =
        (("qemu", "instructions", [31.0, 200.0]), ("qemu", "ns", [500.0, 900.0]));
    let real = model(Some(&calls(&[counts, emulated, ("kvm", "ns", [40.0, 100.0])])), |it| {
        it.checks_ns = 5.0;
    });
    assert_eq!([window(&real, 0), window(&real, 1)], [[589.0, 3800.0], [760.0, 1900.0]]);
    assert_eq!(of_cases(&real, "epsilon_ns")[..3], [0.0, 85.0, 205.0]);

    let without = Model::new(&Inputs::default(), Some(&calls(&[counts, emulated]))).unwrap();
    assert_eq!(window(&serde_json::to_value(&without).unwrap(), 1), [456.0, 6745.0]);
    assert!(without.document().text().contains("no times from hardware"));
    assert!(Model::new(&Inputs::default(), Some(&calls(&[emulated]))).is_err());
}

#[test]
fn a_block_sweep_is_predicted_from_its_ends() {
    let sweep = |unit: &str| {
        let mut results = Results::default();
        for (way, costs) in [
            ("fill", [10.0, 40.0, 100.0]),
            ("bypass", [60.0, 300.0, 1150.0]),
            ("syscall", [260.0, 600.0, 1400.0]),
        ] {
            for (size, cost) in [100, 400, 1000].into_iter().zip(costs) {
                let name = format!("block/{way}/{size}");
                results
                    .results
                    .push(Measurement::new("devices", &name, "kvm", unit, vec![cost]).unwrap());
            }
        }
        model(Some(&results), |_| {})["block_sweeps"][0].clone()
    };
    let column = |sweep: &Value, key: &str| -> Vec<f64> {
        sweep["points"].as_array().unwrap().iter().map(|it| it[key].as_f64().unwrap()).collect()
    };
    // o = 50 and ε = 200. In time, G = 1 and the link takes over.
    let (counted, timed) = (sweep("instructions"), sweep("ns"));
    assert_eq!(column(&counted, "predicted"), [260.0, 290.0, 350.0]);
    assert_eq!(column(&timed, "predicted"), [260.0, 400.0, 1000.0]);
    assert_eq!(column(&timed, "predicted_loss")[1..], [0.0, 0.0]);
    assert_eq!(column(&timed, "measured_loss")[1], 0.5);
}
