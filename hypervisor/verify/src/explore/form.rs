// SPDX-License-Identifier: MIT OR Apache-2.0

//! Ranges of integers, and sums of multiples of unknown integers. Nothing here wraps.

use num_integer::Integer;
use smallvec::SmallVec;

/// An integer that is fixed on each path, but not known.
pub type Symbol = usize;

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    pub low: i128,
    pub high: i128,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Form {
    /// In the order of their symbols. No factor is 0.
    pub terms: SmallVec<[(Symbol, i128); 2]>,
    pub constant: i128,
}

impl Span {
    /// Stands for no limit. Every form that is kept stays far within it.
    pub const ALL: Self = Self::new(-(1 << 120), 1 << 120);

    pub const fn new(low: i128, high: i128) -> Self {
        Self { low, high }
    }

    pub const fn at(value: i128) -> Self {
        Self::new(value, value)
    }

    /// The values of an integer type.
    pub fn of_type(bits: u32, is_signed: bool) -> Self {
        let low = if is_signed { -(1 << (bits - 1)) } else { 0 };
        Self::new(low, low + (1 << bits) - 1)
    }

    pub fn single(self) -> Option<i128> {
        (self.low == self.high).then_some(self.low)
    }

    pub fn width(self) -> i128 {
        self.high - self.low
    }

    pub fn covers(self, other: Self) -> bool {
        self.low <= other.low && other.high <= self.high
    }

    pub fn hull(self, other: Self) -> Self {
        Self::new(self.low.min(other.low), self.high.max(other.high))
    }

    pub fn meet(self, other: Self) -> Option<Self> {
        Some(Self::new(self.low.max(other.low), self.high.min(other.high)))
            .filter(|it| it.low <= it.high)
    }

    pub fn plus(self, other: Self) -> Self {
        Self::new(self.low + other.low, self.high + other.high)
    }

    /// `None` if it is not well within [`Self::ALL`].
    pub fn times(self, factor: i128) -> Option<Self> {
        let (first, second) = (self.low.checked_mul(factor)?, self.high.checked_mul(factor)?);
        let limit = Self::new(-(1 << 112), 1 << 112);
        Some(Self::new(first.min(second), first.max(second))).filter(|&it| limit.covers(it))
    }

    /// The integers that `factor` multiplies into it.
    pub fn over(self, factor: i128) -> Option<Self> {
        let (low, high) = if factor > 0 { (self.low, self.high) } else { (self.high, self.low) };
        Self::new(Integer::div_ceil(&low, &factor), Integer::div_floor(&high, &factor))
            .meet(Self::ALL)
    }
}

impl From<i128> for Form {
    fn from(constant: i128) -> Self {
        Self { terms: SmallVec::new(), constant }
    }
}

impl Form {
    pub fn of(symbol: Symbol, factor: i128, constant: i128) -> Self {
        Self { terms: [(symbol, factor)][..].into(), constant }
    }

    pub fn single(&self) -> Option<i128> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn symbols(&self) -> impl Iterator<Item = Symbol> {
        self.terms.iter().map(|it| it.0)
    }

    pub fn factor(&self, symbol: Symbol) -> Option<i128> {
        self.terms.iter().find(|it| it.0 == symbol).map(|it| it.1)
    }

    /// Its values differ by multiples of this.
    pub fn stride(&self) -> i128 {
        self.terms.iter().fold(0, |all, it| all.gcd(&it.1))
    }

    /// `own * self + factor * other`, unless that overflows.
    pub fn combine(&self, own: i128, other: &Self, factor: i128) -> Option<Self> {
        let sum = |first: i128, second: i128| {
            first
                .checked_mul(own)?
                .checked_add(second.checked_mul(factor)?)
                .filter(|it| it.unsigned_abs() < 1 << 112)
        };
        let (mut first, mut second) = (self.terms.iter().peekable(), other.terms.iter().peekable());
        let mut terms = SmallVec::new();
        while let Some(symbol) = first.peek().into_iter().chain(second.peek()).map(|it| it.0).min()
        {
            let [first, second] = [&mut first, &mut second]
                .map(|it| it.next_if(|it| it.0 == symbol).map_or(0, |it| it.1));
            terms.extend(Some((symbol, sum(first, second)?)).filter(|it| it.1 != 0));
        }
        Some(Self { terms, constant: sum(self.constant, other.constant)? })
    }

    /// This and the next few are for forms that [`super::system::System::is_tame`] has passed.
    pub fn plus(&self, other: &Self) -> Self {
        self.combine(1, other, 1).expect("both are tame")
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.combine(1, other, -1).expect("both are tame")
    }

    pub fn shifted(&self, by: i128) -> Self {
        self.plus(&by.into())
    }

    pub fn times(&self, factor: i128) -> Option<Self> {
        self.combine(factor, &Self::default(), 0)
    }
}
