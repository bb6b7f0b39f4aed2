// SPDX-License-Identifier: MIT OR Apache-2.0

//! What is known about the symbols on a path: a range for each, and ranges for some sums of them.

use std::cell::Cell;
use std::rc::Rc;

use num_integer::Integer;

use super::form::{Form, Span, Symbol};

/// A set of them fits in a word.
pub const RELATIONS_MAX: usize = 48;
const DIVISIONS_MAX: usize = 16;
/// How many forms the search for a bound goes on from.
const EXPANSIONS_MAX: usize = 6;
/// How often ranges are passed along the relations.
const PASSES_MAX: usize = 4;

/// What all paths share.
#[derive(Default)]
pub struct Counters {
    symbols: Cell<Symbol>,
    /// A measure of time that is the same on every machine.
    pub work: Cell<usize>,
}

/// Its form has no constant and no common factor, and its first factor is positive.
#[derive(Clone, PartialEq)]
pub struct Relation {
    pub form: Form,
    pub span: Span,
}

/// `dividend = divisor * quotient + remainder`, and the remainder counts from `lowest`.
#[derive(Clone, PartialEq)]
pub struct Division {
    pub dividend: Form,
    pub divisor: i128,
    pub lowest: i128,
    pub quotient: Form,
    pub remainder: Form,
}

/// Dropping any relation or division loses precision, and nothing else.
#[derive(Clone, Default)]
pub struct System {
    pub counters: Rc<Counters>,
    /// In the order of the symbols.
    pub spans: Vec<(Symbol, Span)>,
    pub relations: Vec<Relation>,
    pub divisions: Vec<Division>,
}

impl Counters {
    pub fn spend(&self, work: usize) {
        self.work.set(self.work.get() + work);
    }
}

impl System {
    fn place(&self, symbol: Symbol) -> usize {
        self.spans.binary_search_by_key(&symbol, |it| it.0).expect("each symbol has a span")
    }

    pub fn span(&self, symbol: Symbol) -> Span {
        self.spans[self.place(symbol)].1
    }

    /// Any integer in `span` that is `residue` more than a multiple of `stride`.
    pub fn fresh_strided(&mut self, span: Span, stride: i128, residue: i128) -> Form {
        let (stride, residue) = (stride.max(1), residue.rem_euclid(stride.max(1)));
        // If there is none, then no call takes this path.
        let steps = span.plus(Span::at(-residue)).over(stride).unwrap_or(Span::at(0));
        if let Some(step) = steps.single() {
            return (step * stride + residue).into();
        }
        let symbol = self.counters.symbols.replace(self.counters.symbols.get() + 1);
        self.spans.push((symbol, steps));
        Form::of(symbol, stride, residue)
    }

    pub fn fresh(&mut self, span: Span) -> Form {
        self.fresh_strided(span, 1, 0)
    }

    /// The same form, without the symbols that have only one value.
    pub fn simplified(&self, form: &Form) -> Form {
        let mut simple = form.clone();
        simple.terms.retain(|&mut (symbol, factor)| {
            let value = self.span(symbol).single().and_then(|it| Span::at(it).times(factor));
            value.inspect(|it| simple.constant += it.low).is_none()
        });
        simple
    }

    /// Its range, going by the symbols' own alone.
    pub fn rough(&self, form: &Form) -> Span {
        let add =
            |sum: Span, &(symbol, factor): &_| Some(sum.plus(self.span(symbol).times(factor)?));
        form.terms.iter().try_fold(Span::at(form.constant), add).unwrap_or(Span::ALL)
    }

    /// Whether it is short and small enough to compute with.
    pub fn is_tame(&self, form: &Form) -> bool {
        let limit = Span::new(-(1 << 80), 1 << 80);
        let is_small = |&(symbol, factor): &_| {
            limit.covers(Span::at(factor))
                && self.span(symbol).times(factor).is_some_and(|it| limit.covers(it))
        };
        form.terms.len() <= 8
            && limit.covers(Span::at(form.constant))
            && form.terms.iter().all(is_small)
    }

    /// Its range, as the relations narrow it.
    pub fn bounds(&self, form: &Form) -> Span {
        let form = self.simplified(form);
        let rough = self.rough(&form);
        if rough == Span::ALL || self.touched(&form) == 0 {
            return rough;
        }
        // It is rounded to whole steps.
        let (stride, constant) = (form.stride(), form.constant);
        let [low, high] = [-stride, stride].map(|step| {
            let steps = Form {
                terms: form.terms.iter().map(|it| (it.0, it.1 / step)).collect(),
                constant: 0,
            };
            self.greatest(steps) * step + constant
        });
        // If they cross, then no call takes this path.
        Span::new(low.min(high), high)
    }

    /// The relations that have one of its symbols, as bits.
    pub fn touched(&self, form: &Form) -> u64 {
        let touches = |it: &Relation| form.symbols().any(|symbol| it.form.factor(symbol).is_some());
        self.relations.iter().rev().fold(0, |all, it| all << 1 | u64::from(touches(it)))
    }

    /// An upper bound.
    ///
    /// Subtracting a multiple of a relation, and adding that multiple's bound, cannot make a form
    /// smaller. This searches for multiples that cancel symbols, the most promising first.
    fn greatest(&self, form: Form) -> i128 {
        let mut best = self.rough(&form).high;
        // Each has its bound, the factor that the form has grown by, and the relations that it has used.
        let mut open = vec![(best, form, 1i128, 0u64)];
        for _ in 0..EXPANSIONS_MAX {
            let next = (0..open.len()).min_by_key(|&it| (open[it].0, open[it].1.terms.len()));
            let Some((_, form, scale, used)) = next.map(|it| open.swap_remove(it)) else { break };
            for (number, relation) in
                self.relations.iter().enumerate().filter(|it| used >> it.0 & 1 == 0)
            {
                let cancel = |&(symbol, own): &(Symbol, i128)| {
                    let its = relation.form.factor(symbol)?;
                    let common = own.gcd(&its) * its.signum();
                    let (grow, multiple) = (its / common, own / common);
                    let mut rest = form.combine(grow, &relation.form, -multiple)?;
                    rest.constant += relation.span.times(multiple)?.high;
                    let (rest, scale) = (self.simplified(&rest), scale.checked_mul(grow)?);
                    let high = Some(self.rough(&rest)).filter(|&it| it != Span::ALL)?.high;
                    Some((high.div_euclid(scale), rest, scale, used | 1 << number))
                };
                for found in form.terms.iter().filter_map(cancel) {
                    self.counters.spend(6);
                    best = best.min(found.0);
                    if open.iter().all(|it| it.1 != found.1) {
                        open.push(found);
                    }
                }
            }
            self.counters.spend(1 + self.relations.len() / 8);
        }
        best
    }

    /// Takes it that the form lies in `span`. `None` if it cannot.
    pub fn assume(&mut self, form: &Form, span: Span) -> Option<()> {
        let form = self.simplified(form);
        if span.covers(self.rough(&form)) {
            return Some(());
        }
        self.relate(&form, span.meet(self.bounds(&form))?)?;
        self.settle()?;
        // A test such as `sum >= term` shows that the sum has not wrapped.
        let sums = self.divisions.iter().filter(|it| it.dividend.terms.len() > 1);
        let tested = sums.filter(|it| it.remainder.symbols().any(|it| form.factor(it).is_some()));
        let open = tested.map(|it| it.quotient.clone()).filter(|it| self.rough(it).width() == 1);
        for wraps in open.collect::<Vec<_>>() {
            self.relate(&wraps, self.bounds(&wraps))?;
            self.settle()?;
        }
        Some(())
    }

    fn settle(&mut self) -> Option<()> {
        for _ in 0..PASSES_MAX {
            if !self.propagate()? {
                break;
            }
        }
        Some(())
    }

    /// The same, but draws no conclusions.
    pub fn relate(&mut self, form: &Form, span: Span) -> Option<()> {
        let Some(&(symbol, first)) = form.terms.first() else {
            return span.covers(Span::at(form.constant)).then_some(());
        };
        let common = form.stride() * first.signum();
        let span = span.plus(Span::at(-form.constant)).over(common)?;
        let form = Form {
            terms: form.terms.iter().map(|it| (it.0, it.1 / common)).collect(),
            constant: 0,
        };
        if form.terms.len() == 1 {
            self.narrow(symbol, span)?;
        } else if let Some(known) = self.relations.iter_mut().find(|it| it.form == form) {
            known.span = known.span.meet(span)?;
        } else {
            let span = span.meet(self.rough(&form))?;
            if self.relations.len() == RELATIONS_MAX {
                // Most equations come from shifts and masks, and the function's own tests matter more.
                self.relations
                    .remove(self.relations.iter().position(|it| it.span.width() == 0).unwrap_or(0));
            }
            self.relations.push(Relation { form, span });
        }
        Some(())
    }

    /// Says whether the range has changed.
    fn narrow(&mut self, symbol: Symbol, span: Span) -> Option<bool> {
        let place = self.place(symbol);
        let narrower = self.spans[place].1.meet(span)?;
        Some(std::mem::replace(&mut self.spans[place].1, narrower) != narrower)
    }

    fn propagate(&mut self) -> Option<bool> {
        let mut has_changed = false;
        for number in 0..self.relations.len() {
            let Relation { form, span } = self.relations[number].clone();
            let whole = self.rough(&form);
            self.counters.spend(2);
            if whole == Span::ALL || span.covers(whole) {
                continue;
            }
            for (symbol, factor) in form.terms {
                let Some(own) = self.span(symbol).times(factor) else { continue };
                let others = Span::new(whole.low - own.low, whole.high - own.high);
                let room = Span::new(span.low - others.high, span.high - others.low);
                has_changed |= self.narrow(symbol, room.over(factor)?)?;
            }
        }
        Some(has_changed)
    }

    /// The quotient, if it is the same for all values of the form, and the remainder.
    fn divide_evenly(&self, form: &Form, divisor: i128, lowest: i128) -> Option<(Form, Form)> {
        let quotient = |span: Span| {
            let [low, high] = [span.low, span.high].map(|it| (it - lowest).div_euclid(divisor));
            (low == high).then_some(low)
        };
        let quotient = quotient(self.rough(form)).or_else(|| quotient(self.bounds(form)))?;
        Some((quotient.into(), form.shifted(-quotient * divisor)))
    }

    /// The quotient and the remainder as far as they need no new symbol, and whether that is all.
    /// If not, the remainder is still to be divided.
    pub fn try_divide(&self, form: &Form, divisor: i128, lowest: i128) -> ((Form, Form), bool) {
        let form = self.simplified(form);
        self.counters.spend(3);
        if let Some(found) = self.divide_evenly(&form, divisor, lowest) {
            return (found, true);
        }
        let (whole, terms): (Vec<_>, Vec<_>) =
            form.terms.iter().partition(|it| it.1 % divisor == 0);
        let terms = terms.into_iter().collect();
        let (steps, constant) = form.constant.div_mod_floor(&divisor);
        let whole = Form {
            terms: whole.iter().map(|it: &(_, _)| (it.0, it.1 / divisor)).collect(),
            constant: steps,
        };
        let rest = Form { terms, constant };
        let mut earlier =
            self.divisions.iter().filter(|it| (it.divisor, it.lowest) == (divisor, lowest));
        let earlier = earlier
            .find(|it| it.dividend == rest)
            .map(|it| (it.quotient.clone(), it.remainder.clone()));
        let is_new = !whole.terms.is_empty();
        match earlier
            .or_else(|| is_new.then(|| self.divide_evenly(&rest, divisor, lowest)).flatten())
        {
            Some((quotient, remainder)) => ((whole.plus(&quotient), remainder), true),
            None => ((whole, rest), false),
        }
    }

    /// The remainder is at least `lowest`, and less than `lowest + divisor`.
    pub fn divide(&mut self, form: &Form, divisor: i128, lowest: i128) -> (Form, Form) {
        let ((whole, dividend), is_done) = self.try_divide(form, divisor, lowest);
        if is_done {
            return (whole, dividend);
        }
        let Span { low, high } = self.bounds(&dividend).plus(Span::at(-lowest));
        let quotient = self.fresh(Span::new(low.div_euclid(divisor), high.div_euclid(divisor)));
        let (span, stride) =
            (Span::new(lowest, lowest + divisor - 1), dividend.stride().gcd(&divisor));
        let remainder = self.fresh_strided(span, stride, dividend.constant);
        if let Some(excess) = dividend.minus(&remainder).combine(1, &quotient, -divisor) {
            self.relate(&excess, Span::at(0));
        }
        if self.divisions.len() == DIVISIONS_MAX {
            self.divisions.remove(0);
        }
        let found = (whole.plus(&quotient), remainder.clone());
        self.divisions.push(Division { dividend, divisor, lowest, quotient, remainder });
        found
    }
}
