// SPDX-License-Identifier: MIT OR Apache-2.0
//! What the first model takes from a user's own results: overheads, and work to set against them.

use fclab_results::{Function, Measurement, PER_ITERATION};
use itertools::Itertools;
use serde::Serialize;

use super::window::Window;
use super::{Error, Inputs};
use crate::document::{Block, Cell, Table};
use crate::number;
use crate::payoff::{Payoff, cost};
use crate::series::Series;

/// The work of one call, in `unit`.
#[derive(Serialize)]
pub struct Work {
    name: String,
    source: String,
    unit: String,
    work: f64,
    /// The source of the window that it is set against, if there is one in its unit.
    window: Option<String>,
    /// `below`, `within` or `above` that window.
    place: Option<&'static str>,
}

#[derive(Default)]
pub struct Own {
    pub windows: Vec<Window>,
    pub work: Vec<Work>,
}

/// The name of a result's benchmark, if it is the cost of one iteration.
fn benchmark(result: &Measurement) -> Option<&str> {
    result.name.strip_suffix(PER_ITERATION)
}

/// The result that the user has named, or else the only one with one of these words in its name.
fn find<'a>(
    all: &[&'a Measurement],
    named: Option<&String>,
    words: &[&str],
) -> Option<&'a Measurement> {
    let fits = |result: &&Measurement| match (named, benchmark(result)) {
        (Some(named), name) => Some(named.as_str()) == name || *named == result.name,
        (None, name) => {
            words.iter().any(|word| name.is_some_and(|it| it.to_lowercase().contains(word)))
        }
    };
    all.iter().copied().filter(fits).exactly_one().ok()
}

impl Own {
    pub fn new(
        series: &[Series],
        function: Option<&Function>,
        inputs: &Inputs,
    ) -> Result<Self, Error> {
        let (mut own, mut names) = (Self::default(), Vec::new());
        let named = [inputs.fastcall_result.as_ref(), inputs.syscall_result.as_ref()];
        let mut has_pair = false;
        for series in series.iter().filter(|it| it.is_cost() && !it.is_emulated()) {
            let results = series.results.iter().copied().filter(|it| it.variant == inputs.variant);
            let mut iterated: Vec<_> = results.filter(|it| benchmark(it).is_some()).collect();
            names.extend(iterated.iter().filter_map(|it| benchmark(it)));
            let fastcall = find(&iterated, named[0], &["fastcall"]);
            let syscall = find(&iterated, named[1], &["syscall", "ioctl"]);
            if let Some((fastcall, syscall)) = fastcall.zip(syscall).filter(|it| it.0 != it.1) {
                let source = format!("{} and {}, {}", fastcall.name, syscall.name, series.label());
                let costs = [fastcall.median, syscall.median];
                own.windows.push(Window::new(source, series.unit, costs, inputs.share));
                iterated.retain(|&it| it != fastcall && it != syscall);
                has_pair = true;
            }
            own.work.extend(iterated.iter().map(|it| Work::new(&it.name, series, it.median)));
            if let Some(function) = function.filter(|_| series.main_variant() == inputs.variant) {
                own.add_function(series, function, inputs.share);
            }
        }
        if named != [None; 2] && !has_pair {
            let known = names.into_iter().unique().map(|it| format!("{it:?}")).join(", ");
            return Err(Error::NoPair(if known.is_empty() { "none".into() } else { known }));
        }
        Ok(own)
    }

    fn add_function(&mut self, series: &Series, function: &Function, share: f64) {
        self.windows.extend(Payoff::of(series, function).map(|it| {
            let source = format!("{} as a fastcall and an ioctl, {}", function.name, it.source);
            Window::new(source, &it.unit, it.overheads(), share)
        }));
        let native = cost(series, function, "native");
        self.work.extend(native.map(|it| Work::new(&function.call, series, it.median)));
    }
}

impl Work {
    fn new(name: &str, series: &Series, work: f64) -> Self {
        let (name, source, unit) = (name.into(), series.label(), series.unit.into());
        Self { name, source, unit, work, window: None, place: None }
    }

    /// Sets it against the first window in its unit.
    pub fn place_in<'a>(&mut self, mut windows: impl Iterator<Item = &'a Window>) {
        let window = windows.find(|it| it.unit == self.unit);
        self.window = window.map(|it| it.source.clone());
        self.place = window.map(|it| it.place_of(self.work));
    }
}

pub fn blocks(work: &[Work]) -> Vec<Block> {
    let header = ["your work", "per call", "source", "against the range where a fastcall pays off"];
    let mut table = Table::new("", header, 1..2);
    for it in work {
        let place = it.place.map(|place| match place {
            "below" => "below: even a fastcall's overhead is noticeable",
            "within" => "within: only a fastcall's overhead is negligible",
            _ => "above: a system call's overhead is negligible too",
        });
        let work = number::quantity(it.work, &it.unit);
        table.row([
            (&it.name).into(),
            work.into(),
            (&it.source).into(),
            Cell::or_absent(place.map(Into::into)),
        ]);
    }
    let advice = "The results have no overheads in instructions. Add the suite `calls` to the run, or \
        name two of your benchmarks with --fastcall-result and --syscall-result.";
    let advice = work.iter().any(|it| it.place.is_none()).then(|| Block::Text(advice.into()));
    [Block::Table(table)].into_iter().chain(advice).collect()
}
