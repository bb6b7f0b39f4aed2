// SPDX-License-Identifier: MIT OR Apache-2.0

//! Makes one state of several, which holds on the paths of each.
//!
//! A value that differs between them gets a new symbol. What all states say about its sum with and
//! its difference from each other value is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use itertools::Itertools;
use num_integer::Integer;

use super::form::{Form, Span, Symbol};
use super::number::Number;
use super::state::{Pointer, Slot, State, Value};
use super::system::{RELATIONS_MAX, System};

/// A longer form gets a symbol of its own, or it would grow in each round of a loop.
const TERMS_MAX: usize = 3;
/// How many values are related to each other.
const COLUMNS_MAX: usize = 16;
/// The types as which values may lie closest together, such as an index and -1.
const READINGS: [(u32, bool); 6] =
    [(64, false), (64, true), (32, false), (32, true), (16, true), (8, true)];

/// One value, in each state and in the result.
struct Column {
    forms: Vec<Form>,
    spans: Vec<Span>,
    merged: Form,
    is_new: bool,
}

struct Merger {
    systems: Vec<System>,
    result: System,
    columns: Vec<Column>,
}

pub fn merge(mut states: Vec<State>) -> State {
    let systems: Vec<_> = states.iter_mut().map(|it| std::mem::take(&mut it.system)).collect();
    let result = System { counters: systems[0].counters.clone(), ..System::default() };
    let mut merger = Merger { systems, result, columns: Vec::new() };
    let mut values = BTreeMap::new();
    for slot in states[0].values.keys() {
        let all: Option<Vec<_>> = states.iter().map(|it| it.values.get(slot)).collect();
        let value = all.map(|it| merger.value(&it));
        let is_lost = |it: &Value| matches!((slot, it), (Slot::Cell(..), Value::Unknown));
        values.extend(value.filter(|it| !is_lost(it)).map(|it| (*slot, it)));
    }
    merger.result.counters.spend(states.len() * (2 + values.len()));
    let mut is_set = states[0].is_set.clone();
    for other in states.iter().map(|it| &it.is_set) {
        if !Rc::ptr_eq(&is_set, other) {
            Rc::make_mut(&mut is_set).intersect_with(other);
        }
    }
    let from = states.iter().flat_map(|it| it.from.iter().copied()).collect();
    let rounds = states.iter().map(|it| it.rounds).max().unwrap_or(0);
    State { values, system: merger.finish(), is_set, from, rounds }
}

/// The greatest number by multiples of which all values of all these forms differ.
pub fn stride(forms: &[Form]) -> i128 {
    forms.iter().fold(0, |all, it| all.gcd(&it.stride()).gcd(&(it.constant - forms[0].constant)))
}

fn hull(spans: impl IntoIterator<Item = Span>) -> Span {
    spans.into_iter().reduce(Span::hull).unwrap_or(Span::ALL)
}

impl Merger {
    fn value(&mut self, all: &[&Value]) -> Value {
        let numbers =
            all.iter().map(|it| if let Value::Number(it) = it { Some(it.clone()) } else { None });
        let pointers =
            all.iter().map(|it| if let Value::Pointer(it) = it { Some(&**it) } else { None });
        if all.contains(&&Value::Unset) {
            Value::Unset
        } else if let Some(numbers) = numbers.collect::<Option<Vec<_>>>() {
            Value::Number(self.number(&numbers, &READINGS))
        } else if let Some(pointers) = pointers.collect::<Option<Vec<_>>>()
            && pointers.iter().map(|it| it.object).all_equal()
        {
            self.pointer(&pointers).into()
        } else {
            Value::Unknown
        }
    }

    fn pointer(&mut self, all: &[&Pointer]) -> Pointer {
        let mut merged = |form: &dyn Fn(&Pointer) -> &Form| {
            let numbers: Vec<_> = all.iter().map(|it| Number::exact(form(it).clone())).collect();
            self.number(&numbers, &[(64, true)]).form
        };
        let offset = merged(&|it| &it.offset);
        let sizes = (0..).map_while(|depth| {
            all.iter()
                .map(|it| it.arrays.get(depth).map(|it| it.1))
                .all_equal_value()
                .ok()
                .flatten()
        });
        let arrays =
            sizes.enumerate().map(|(depth, size)| (merged(&|it| &it.arrays[depth].0), size));
        Pointer { object: all[0].object, offset, arrays: arrays.collect() }
    }

    fn number(&mut self, all: &[Number], readings: &[(u32, bool)]) -> Number {
        if all.iter().all_equal() && all[0].form.terms.len() <= TERMS_MAX {
            let merged = Form { constant: 0, ..all[0].form.clone() };
            if !merged.terms.is_empty() && !self.columns.iter().any(|it| it.merged == merged) {
                let forms = self.systems.iter().map(|it| it.simplified(&merged)).collect();
                self.columns.push(Column { forms, spans: Vec::new(), merged, is_new: false });
            }
            return all[0].clone();
        }
        let mut best = None::<(u32, Vec<Form>, Vec<Span>)>;
        for &(bits, is_signed) in readings {
            let Some(forms) = self.read_all(all, bits, is_signed) else { continue };
            let spans = self.bounds(&forms);
            let whole = hull(spans.iter().copied());
            if best.as_ref().is_none_or(|it| whole.width() < hull(it.2.iter().copied()).width()) {
                best = Some((bits, forms, spans));
            }
            if Span::new(0, 127).covers(whole) || whole.width() < 1 << 14 && whole.high != 255 {
                break;
            }
        }
        let (bits, forms, spans) = best.unwrap_or_else(|| {
            let pairs = self.systems.iter_mut().zip(all);
            let forms: Vec<_> =
                pairs.map(|(system, it)| system.read(it, 64, readings[0].1)).collect();
            (64, forms.clone(), self.bounds(&forms))
        });
        Number { form: self.column(forms, spans), bits }
    }

    fn read_all(&self, all: &[Number], bits: u32, is_signed: bool) -> Option<Vec<Form>> {
        let read = |(system, number): (&System, &Number)| {
            if number.bits > bits {
                let whole = system.try_read(number, 64, false)?;
                Span::of_type(bits, false).covers(system.rough(&whole)).then_some(())?;
            }
            system.try_read(number, bits, is_signed).map(|it| system.simplified(&it))
        };
        self.systems.iter().zip(all).map(read).collect()
    }

    fn bounds(&self, forms: &[Form]) -> Vec<Span> {
        self.systems.iter().zip(forms).map(|(system, it)| system.bounds(it)).collect()
    }

    /// Values that keep their distance share a symbol.
    fn column(&mut self, forms: Vec<Form>, spans: Vec<Span>) -> Form {
        for Column { forms: others, merged, .. } in &self.columns {
            let distances = forms.iter().zip(others).map(|(it, other)| it.minus(other).single());
            if let Ok(Some(distance)) = { distances }.all_equal_value() {
                return merged.shifted(distance);
            }
        }
        let span = hull(spans.iter().copied());
        let merged = self.result.fresh_strided(span, stride(&forms), forms[0].constant);
        if !merged.terms.is_empty() {
            self.columns.push(Column { forms, spans, merged: merged.clone(), is_new: true });
        }
        merged
    }

    fn finish(mut self) -> System {
        let old = self.columns.iter().filter(|it| !it.is_new);
        let mut live: BTreeSet<_> = old.flat_map(|it| it.merged.symbols()).collect();
        for it in &self.systems[0].divisions {
            let is_everywhere = self.systems[1..].iter().all(|other| other.divisions.contains(it));
            let is_used =
                it.quotient.symbols().chain(it.remainder.symbols()).any(|it| live.contains(&it));
            let is_tested = |system: &System| {
                system.rough(&it.remainder).width() + it.remainder.stride() < it.divisor
                    || system.touched(&it.remainder).count_ones() > 1
            };
            let is_open = it.dividend.symbols().all(|it| live.contains(&it));
            if is_everywhere && is_open && (is_used || self.systems.iter().all(is_tested)) {
                live.extend(it.quotient.symbols().chain(it.remainder.symbols()));
                self.result.divisions.push(it.clone());
            }
        }
        let spans = live
            .iter()
            .map(|&symbol| (symbol, hull(self.systems.iter().map(|it| it.span(symbol)))));
        self.result.spans.extend(spans);
        self.result.spans.sort_by_key(|it| it.0);

        // The symbols that have lost a relation.
        let (mut bereft, mut tried) = (BTreeSet::new(), Vec::new());
        for relation in self.systems.iter().flat_map(|it| &it.relations) {
            if !relation.form.symbols().all(|it| live.contains(&it)) {
                bereft.extend(relation.form.symbols());
            } else if !tried.contains(&&relation.form) {
                tried.push(&relation.form);
                let span = hull(self.systems.iter().map(|system| {
                    let same = system.relations.iter().find(|it| it.form == relation.form);
                    let rough = same.and_then(|it| it.span.meet(system.rough(&it.form)));
                    rough.unwrap_or_else(|| system.bounds(&relation.form))
                }));
                if !span.covers(self.result.rough(&relation.form)) {
                    self.result.relate(&relation.form, span);
                }
            }
        }
        self.relate_columns(&bereft);
        self.result
    }

    fn relate_columns(&mut self, bereft: &BTreeSet<Symbol>) {
        let mut columns = std::mem::take(&mut self.columns);
        columns.retain(|it| self.result.rough(&it.merged).width() > 0);
        columns.sort_by_key(|it| self.result.rough(&it.merged).width() >> 32 != 0);
        columns.truncate(COLUMNS_MAX);
        let mut has_news = Vec::new();
        for it in &mut columns {
            let is_bereft = it.merged.symbols().any(|it| bereft.contains(&it));
            if !it.is_new {
                let pairs = self.systems.iter().zip(&it.forms);
                it.spans = pairs
                    .map(
                        |(system, it)| if is_bereft { system.bounds(it) } else { system.rough(it) },
                    )
                    .collect();
                let span = hull(it.spans.iter().copied());
                if !span.covers(self.result.rough(&it.merged)) {
                    self.result.relate(&it.merged, span);
                }
            }
            has_news.push(it.is_new || is_bereft || !it.spans.iter().all_equal());
        }
        if !has_news.contains(&true) {
            return;
        }
        let reach = |it: &Column| {
            self.systems.iter().zip(&it.forms).map(|(system, it)| reach(system, it)).collect_vec()
        };
        let reaches = columns.iter().map(reach).collect_vec();
        let mut found = Vec::new();
        for (one, other) in (0..columns.len())
            .tuple_combinations()
            .filter(|it: &(_, _)| has_news[it.0] || has_news[it.1])
        {
            let (pair, reaches) =
                ([&columns[one], &columns[other]], [&reaches[one][..], &reaches[other][..]]);
            let strides = pair.map(|it| stride(&it.forms).max(1));
            let [own, its] = [strides[1], strides[0]].map(|it| it / strides[0].gcd(&strides[1]));
            let scaled = [[own, -its], [own, its]]
                .into_iter()
                .filter(|_| (2..=4096).contains(&own.max(its)));
            found.extend(
                [[1, -1], [1, 1]]
                    .into_iter()
                    .chain(scaled)
                    .filter_map(|it| self.template(pair, reaches, it)),
            );
        }
        // Those that narrow their form the most come first.
        found.sort_by_key(|(form, span)| {
            span.width() / (self.result.rough(form).width() / 64).max(1)
        });
        for (form, span) in found {
            if self.result.relations.len() < RELATIONS_MAX * 2 / 3
                && !span.covers(self.result.bounds(&form))
            {
                self.result.relate(&form, span);
            }
        }
    }

    /// A sum of multiples of two values, and its range, if that says more than their own ranges do.
    fn template(
        &self,
        pair: [&Column; 2],
        reaches: [&[u64]; 2],
        factors: [i128; 2],
    ) -> Option<(Form, Span)> {
        let form = pair[0].merged.combine(factors[0], &pair[1].merged, factors[1])?;
        let sum =
            |spans: [Span; 2]| Some(spans[0].times(factors[0])?.plus(spans[1].times(factors[1])?));
        let (plain, mut span) = (sum(pair.map(|it| hull(it.spans.iter().copied())))?, None::<Span>);
        for (state, system) in self.systems.iter().enumerate() {
            let (mut own, forms) =
                (sum(pair.map(|it| it.spans[state]))?, pair.map(|it| &it.forms[state]));
            if reaches[0][state] & reaches[1][state] != 0
                || forms[0].symbols().any(|it| forms[1].factor(it).is_some())
            {
                own = own
                    .meet(system.bounds(&forms[0].combine(factors[0], forms[1], factors[1])?))
                    .unwrap_or(own);
            }
            system.counters.spend(3);
            span = Some(Some(span.map_or(own, |it| it.hull(own))).filter(|it| !it.covers(plain))?);
        }
        Some((form, span?))
    }
}

/// The relations that have a symbol of the form, or share one with such a relation.
fn reach(system: &System, form: &Form) -> u64 {
    let near = system.touched(form);
    let nearby = system.relations.iter().enumerate().filter(|it| near >> it.0 & 1 != 0);
    nearby.fold(near, |all, (_, it)| all | system.touched(&it.form))
}
