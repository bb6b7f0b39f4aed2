// SPDX-License-Identifier: MIT OR Apache-2.0

//! Intervals on the circle of n-bit numbers, which serve signed and unsigned readings alike.

/// `start` and the next `span` numbers, which may wrap round from `mask` to 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    start: u64,
    span: u64,
    mask: u64,
}

impl Range {
    /// From `first` upwards to `last`.
    pub fn new(first: u64, last: u64, mask: u64) -> Self {
        Self::spanning(first, (last.wrapping_sub(first) & mask).into(), mask)
    }

    fn spanning(start: u64, span: u128, mask: u64) -> Self {
        match u64::try_from(span) {
            Ok(span) if span < mask => Self { start: start & mask, span, mask },
            _ => Self::all(mask),
        }
    }

    pub fn all(mask: u64) -> Self {
        Self { start: 0, span: mask, mask }
    }

    pub fn constant(self) -> Option<u64> {
        (self.span == 0).then_some(self.start)
    }

    /// How far up from the start `value` is.
    fn distance(self, value: u64) -> u64 {
        value.wrapping_sub(self.start) & self.mask
    }

    /// The least and the greatest, unsigned.
    pub fn bounds(self) -> (u64, u64) {
        match self.start.checked_add(self.span) {
            Some(last) if last <= self.mask => (self.start, last),
            _ => (0, self.mask),
        }
    }

    /// The least and the greatest, signed.
    pub fn signed_bounds(self) -> (i128, i128) {
        let half = self.mask / 2 + 1;
        let (least, greatest) = self.shifted(half).bounds();
        (i128::from(least) - i128::from(half), i128::from(greatest) - i128::from(half))
    }

    pub fn shifted(self, by: u64) -> Self {
        Self::spanning(self.start.wrapping_add(by), self.span.into(), self.mask)
    }

    /// The same numbers, cut to the bits of `mask`.
    pub fn truncated(self, mask: u64) -> Self {
        Self::spanning(self.start, self.span.into(), mask)
    }

    pub fn plus(self, other: Self) -> Self {
        let span = u128::from(self.span) + u128::from(other.span);
        Self::spanning(self.start.wrapping_add(other.start), span, self.mask)
    }

    pub fn negated(self) -> Self {
        let last = self.start.wrapping_add(self.span);
        Self::spanning(last.wrapping_neg(), self.span.into(), self.mask)
    }

    pub fn times(self, factor: u64) -> Self {
        let scaled = |it: Self, factor: u64| {
            let span = u128::from(it.span) * u128::from(factor & it.mask);
            Self::spanning(it.start.wrapping_mul(factor), span, it.mask)
        };
        scaled(self, factor).or_smaller(scaled(self.negated(), factor.wrapping_neg()))
    }

    fn or_smaller(self, other: Self) -> Self {
        if other.span < self.span { other } else { self }
    }

    /// A range with all the numbers of both.
    pub fn join(self, other: Self) -> Self {
        let from = |a: Self, b: Self| {
            let reach = u128::from(a.distance(b.start)) + u128::from(b.span);
            Self::spanning(a.start, reach.max(a.span.into()), a.mask)
        };
        from(self, other).or_smaller(from(other, self))
    }

    /// A range with all the numbers that are in both, if there are any.
    pub fn meet(self, other: Self) -> Option<Self> {
        // A common stretch begins where one of the two does.
        let from = |a: Self, b: Self| {
            let room = b.span.checked_sub(b.distance(a.start))?;
            Some(Self { span: a.span.min(room), ..a })
        };
        match (from(self, other), from(other, self)) {
            (Some(first), Some(second)) => Some(first.join(second)),
            (first, second) => first.or(second),
        }
    }

    /// Without `value`, if that is at one end.
    pub fn without(self, value: u64) -> Option<Self> {
        self.meet(Self::new(value.wrapping_add(1), value.wrapping_sub(1), self.mask))
    }

    /// Shrunk to its multiples of 2 to the power of `zeros`, if it has any.
    pub fn aligned(self, zeros: u32) -> Option<Self> {
        let low = !u64::MAX.checked_shl(zeros).unwrap_or(0) & self.mask;
        let skipped = self.start.wrapping_neg() & low;
        let span = self.span.checked_sub(skipped)? & !low;
        Some(Self::spanning(self.start.wrapping_add(skipped), span.into(), self.mask))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Range {
        fn contains(self, value: u64) -> bool {
            self.distance(value) <= self.span
        }
    }

    /// Every pair of 4-bit ranges, with every pair of their numbers.
    #[test]
    fn no_operation_loses_a_number() {
        let ranges = || (0..256).map(|it| Range::new(it / 16, it % 16, 15));
        let numbers = |range: Range| (0..16).filter(move |&it| range.contains(it));
        for (a, b) in ranges().flat_map(|a| ranges().map(move |b| (a, b))) {
            for x in numbers(a) {
                assert!(a.join(b).contains(x) && b.join(a).contains(x));
                assert!(!b.contains(x) || a.meet(b).unwrap().contains(x), "{a:?} {b:?}");
                assert!(numbers(b).all(|y| a.plus(b).contains(x + y)));
            }
        }
        for (a, x) in ranges().flat_map(|a| numbers(a).map(move |x| (a, x))) {
            let ((least, greatest), (lowest, highest)) = (a.bounds(), a.signed_bounds());
            assert!((least..=greatest).contains(&x));
            assert!((lowest..=highest).contains(&(i128::from(x ^ 8) - 8)));
            assert!(a.negated().contains(16 - x) && a.truncated(3).contains(x & 3));
            for y in 0..16 {
                assert!(a.times(y).contains(x * y));
                assert!(x == y || a.without(y).unwrap().contains(x));
            }
            assert!((0..=x.trailing_zeros()).all(|zeros| a.aligned(zeros).unwrap().contains(x)));
        }
    }
}
