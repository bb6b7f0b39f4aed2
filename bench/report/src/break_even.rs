// SPDX-License-Identifier: MIT OR Apache-2.0
//! How much work it takes to pay for each kind of isolation.

use fclab_results::Measurement;
use serde::Serialize;

use crate::number;
use crate::series::Series;

/// Those of `work/MECHANISM/ROUNDS`. The first is the baseline.
pub const MECHANISMS: [&str; 9] = [
    "native",
    "fastcall",
    "syscall",
    "virtine-pooled",
    "virtine-cold",
    "thread",
    "process",
    "container-reused",
    "container-cold",
];

/// All in the unit of the series.
#[derive(Serialize)]
pub struct BreakEven {
    pub mechanism: &'static str,
    /// What it costs beyond the native call, at the least work.
    pub overhead: f64,
    /// The native work above which the overhead is under half of the total.
    pub half: Point,
    /// The same for 5%.
    pub negligible: Point,
    /// Whether a result that these rest on has a very wide interval.
    pub noisy: bool,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Point {
    pub work: f64,
    /// Whether this lies beyond the sweep, and supposes that the overhead stays fixed.
    pub extrapolated: bool,
}

/// The work `t` above which `overhead / (overhead + t)` is at most `share`.
pub fn negligible_from(overhead: f64, share: f64) -> f64 {
    // Not (1 - share) / share, in which 5% gives 18.999999999999996.
    overhead * (1.0 / share - 1.0)
}

/// The native result and the mechanism's, for each number of rounds that both have.
fn steps<'a>(series: &Series<'a>, mechanism: &str) -> Vec<[&'a Measurement; 2]> {
    let variant = series.main_variant();
    let sweep = series.sweep(&format!("work/{mechanism}"), variant).into_iter();
    let steps = sweep.filter_map(|(rounds, result)| {
        Some([series.get(&format!("work/native/{rounds}"), variant)?, result])
    });
    steps.collect()
}

/// Emulated times have none, since an emulator slows each mechanism by another factor.
pub fn of(series: &Series) -> Vec<BreakEven> {
    if series.suite != "isolation" || series.is_emulated() {
        return Vec::new();
    }
    let points = MECHANISMS[1..].iter().filter_map(|&mechanism| {
        let steps = steps(series, mechanism);
        let curve: Vec<_> = steps.iter().map(|step| step.map(|it| it.median)).collect();
        let noisy = !number::noise_mark(steps.as_flattened()).is_empty();
        let [work, cost] = *curve.first()?;
        let (half, negligible) = (point(&curve, 0.5), point(&curve, 0.05));
        Some(BreakEven { mechanism, overhead: cost - work, half, negligible, noisy })
    });
    points.collect()
}

/// Where the overhead first falls to `share` of the total, on a curve of `[native, cost]`. Between two
/// steps the cost is taken as linear in the work, which is exact for a fixed overhead.
fn point(curve: &[[f64; 2]], share: f64) -> Point {
    let excess = |[work, cost]: [f64; 2]| (cost - work) - share * cost;
    match curve.iter().position(|&point| excess(point) <= 0.0) {
        Some(0) => Point { work: curve[0][0], extrapolated: false },
        Some(step) => {
            let (before, after) = (curve[step - 1], curve[step]);
            let part = excess(before) / (excess(before) - excess(after));
            Point { work: before[0] + part * (after[0] - before[0]), extrapolated: false }
        }
        None => {
            let work = negligible_from(curve[0][1] - curve[0][0], share);
            Point { work: work.max(curve[curve.len() - 1][0]), extrapolated: true }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fixed_overhead_gives_the_model_s_points_within_the_sweep_and_beyond() {
        let curve = [1.0, 100.0, 1000.0].map(|work| [work, work + 355.0]);
        let half = point(&curve, 0.5);
        assert!((half.work - 355.0).abs() < 1e-9 && !half.extrapolated, "{half:?}");
        let negligible = point(&curve, 0.05);
        assert!((negligible.work - 6745.0).abs() < 1e-9 && negligible.extrapolated);
    }

    #[test]
    fn an_overhead_that_grows_with_the_work_is_not_said_to_be_paid_within_the_sweep() {
        let curve = [1.0, 1000.0].map(|work| [work, 3.0 * work]);
        assert_eq!(point(&curve, 0.5), Point { work: 1000.0, extrapolated: true });
    }
}
