// SPDX-License-Identifier: MIT OR Apache-2.0
//! Whether a fastcall pays for a user's function.

use fclab_results::{Function, Measurement, unit};
use serde::Serialize;

use crate::break_even::negligible_from;
use crate::number;
use crate::series::Series;

/// The share of a call's cost that is negligible, as in the fastcall paper.
const SHARE: f64 = 0.05;

/// The costs of one call in the three ways that decide, in `unit`.
#[derive(Serialize)]
pub struct Payoff {
    pub source: String,
    pub unit: String,
    pub native: f64,
    pub fastcall: f64,
    pub ioctl: f64,
    /// The fraction of the ioctl's cost that the fastcall saves.
    saving: f64,
    pays: bool,
}

/// The result of one way.
pub fn cost<'a>(series: &Series<'a>, function: &Function, way: &str) -> Option<&'a Measurement> {
    let result = series.get(&format!("{}/{way}", function.name), series.main_variant());
    result.filter(|_| series.suite == Function::SUITE && series.is_cost())
}

impl Payoff {
    /// Emulated times decide nothing, and nor do ways that compute different things.
    pub fn of(series: &Series, function: &Function) -> Option<Self> {
        if series.is_emulated() || function.disagrees() {
            return None;
        }
        let median = |way| Some(cost(series, function, way)?.median).filter(|&it| it > 0.0);
        let (native, fastcall, ioctl) = (median("native")?, median("fastcall")?, median("ioctl")?);
        let (source, unit, saving) = (series.label(), series.unit.into(), 1.0 - fastcall / ioctl);
        Some(Self { source, unit, native, fastcall, ioctl, saving, pays: saving > SHARE })
    }

    /// What the fastcall and the ioctl add to the native call.
    pub fn overheads(&self) -> [f64; 2] {
        [self.fastcall, self.ioctl].map(|cost| (cost - self.native).max(0.0))
    }

    pub fn text(&self) -> String {
        let show = |value| number::quantity(value, &self.unit);
        let basis = if self.unit == unit::NS { "By time" } else { "By instruction counts" };
        let costs = format!("It takes {}, and an ioctl {}", show(self.fastcall), show(self.ioctl));
        let (saving, share) = (number::percent(self.saving), number::percent(SHARE));
        if self.saving <= 0.0 {
            return format!(
                "{basis}, a fastcall does not pay for this function. {costs}: the verified code loses \
                 more against gcc's than the shorter entry saves."
            );
        } else if !self.pays {
            return format!(
                "{basis}, a fastcall does not pay for this function. {costs}, so it saves only \
                 {saving}. The work hides the cost of either boundary."
            );
        }
        let mut text =
            format!("{basis}, a fastcall pays for this function. {costs}, so it saves {saving}.");
        let [overhead, _] = self.overheads();
        if self.native < negligible_from(overhead, SHARE) {
            text += &format!(
                " It still adds {} to the {} of a native call, which is over {share} of the whole. If \
                 the function needs no protection from its caller, call it natively.",
                show(overhead),
                number::bare(self.native, &self.unit),
            );
        }
        text
    }
}
