// SPDX-License-Identifier: MIT OR Apache-2.0

//! Sets targets on a suite's results, and derives the results that only exist to have one.

use fclab_lab::Arch;
use fclab_results::{Measurement, Target, unit};

/// The results of one suite.
pub struct Targets<'a> {
    pub(crate) suite: &'a str,
    /// That of the guests.
    pub(crate) arch: Arch,
    pub(crate) results: &'a mut Vec<Measurement>,
    /// Whether times come from too few samples to be held to a target.
    pub(crate) is_quick: bool,
}

impl Targets<'_> {
    /// Sets a target on each result with this name and unit.
    pub fn set(&mut self, name: &str, unit: &str, target: Target) {
        let is_meant =
            |it: &Measurement| it.suite == self.suite && it.name == name && it.unit == unit;
        self.results.iter_mut().filter(|it| is_meant(it)).for_each(|it| it.target = Some(target));
    }

    /// The same for a ratio of times, unless they are emulated or too few.
    pub fn set_on_hardware(&mut self, name: &str, target: Target) {
        let is_meant = |it: &Measurement| it.suite == self.suite && it.name == name && !it.emulated;
        for result in self.results.iter_mut().filter(|it| !self.is_quick && is_meant(it)) {
            result.target = Some(target);
        }
    }

    /// Adds the first result over the second, wherever both have `unit`.
    pub fn ratio(&mut self, name: &str, operands: [&str; 2], unit: &str, target: Target) {
        self.derive(name, operands, [unit, unit::RATIO], target, |first, second| first / second);
    }

    /// Adds the first result less the second, wherever both have `unit`.
    pub fn excess(&mut self, name: &str, operands: [&str; 2], unit: &str, target: Target) {
        self.derive(name, operands, [unit, unit], target, |first, second| first - second);
    }

    /// Pairs results of the same engine and variant, boot by boot.
    fn derive(
        &mut self,
        name: &str,
        [first, second]: [&str; 2],
        [from, to]: [&str; 2],
        target: Target,
        combine: fn(f64, f64) -> f64,
    ) {
        let (suite, results) = (self.suite, &*self.results);
        let named = |name| {
            results.iter().filter(move |it| it.suite == suite && it.name == name && it.unit == from)
        };
        let is_judged = !(self.is_quick && unit::depends_on_speed(from));
        let derived: Vec<_> = named(first)
            .filter_map(|a| {
                let b = named(second).find(|b| a.engine == b.engine && a.variant == b.variant)?;
                let pairs = a.boot_medians().iter().zip(b.boot_medians());
                let samples = pairs.map(|(&a, &b)| combine(a, b)).collect();
                let mut result = Measurement::new(suite, name, &a.engine, to, samples).ok()?;
                if result.samples.len() > 1 {
                    result.boots = result.samples.clone();
                }
                (result.emulated, result.exact) = (a.emulated, a.exact && b.exact);
                result.noise = Some(a.noise().max(b.noise()));
                result.higher_is_better = matches!(target, Target::AtLeast(_));
                result.target = is_judged.then_some(target);
                Some(result.with_variant(&a.variant))
            })
            .collect();
        self.results.extend(derived);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_like_is_set_beside_like() {
        let result = |name, variant, unit, value| {
            Measurement::new("s", name, "qemu", unit, vec![value]).unwrap().with_variant(variant)
        };
        let mut results = vec![
            result("on", "default", unit::INSTRUCTIONS, 103.0),
            result("on", "pti=on", unit::INSTRUCTIONS, 500.0),
            result("off", "default", unit::NS, 7.0),
            result("off", "default", unit::INSTRUCTIONS, 100.0),
        ];
        let mut targets =
            Targets { suite: "s", arch: Arch::X86_64, results: &mut results, is_quick: true };
        targets.ratio("more", ["on", "off"], unit::INSTRUCTIONS, Target::AtMost(1.01));
        let [derived] = &results[4..] else { panic!("{results:?}") };
        assert_eq!((derived.median, derived.emulated), (1.03, false));
        assert_eq!(derived.meets_target(), Some(false));
    }
}
