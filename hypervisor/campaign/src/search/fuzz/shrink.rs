// SPDX-License-Identifier: MIT OR Apache-2.0

//! Makes an input as small as it can be while it still shows a defect.

use fclab_harness::Op;

use super::harness::Ops;
use crate::Result;

/// Says whether an input still shows it. `None` ends the search.
pub type Test<'a> = &'a mut dyn FnMut(&[Op]) -> Result<Option<bool>>;

/// Fewer operations, then fewer repetitions, then smaller numbers.
pub fn shrink(ops: Ops, test: Test) -> Result<Ops> {
    let mut shrinker = Shrinker { best: ops, test, is_over: false };
    shrinker.drop_ops()?;
    for index in 0..shrinker.best.len() {
        let op = shrinker.best[index];
        let last = op.arguments(op.repeat.saturating_sub(1));
        shrinker.attempt(|ops| {
            ops[index] = if op.is_call() { Op::call(op.function, last) } else { op }
        })?;
        shrinker.attempt(|ops| ops[index].counting = 0)?;
        let repeat = shrinker.best[index].repeat.saturating_sub(1).into();
        shrinker
            .lower(repeat, |ops, more| ops[index].repeat = u32::try_from(more + 1).unwrap_or(1))?;
    }
    for index in 0..shrinker.best.len() {
        let op = shrinker.best[index];
        for (place, value) in
            op.values.into_iter().enumerate().take(if op.is_call() { 4 } else { 1 }).rev()
        {
            let value =
                if op.is_call() { value } else { value & u64::MAX >> (64 - 8 * op.size.min(8)) };
            shrinker.lower(value, |ops, value| ops[index].values[place] = value)?;
        }
    }
    shrinker.drop_ops().map(|()| shrinker.best)
}

struct Shrinker<'a> {
    best: Ops,
    test: Test<'a>,
    is_over: bool,
}

impl Shrinker<'_> {
    fn attempt(&mut self, change: impl FnOnce(&mut Ops)) -> Result<bool> {
        let mut ops = self.best.clone();
        change(&mut ops);
        if self.is_over || ops == self.best {
            return Ok(false);
        }
        let verdict = (self.test)(&ops)?;
        self.is_over = verdict.is_none();
        if verdict == Some(true) {
            self.best = ops;
        }
        Ok(verdict == Some(true))
    }

    /// In pieces of falling size. The last call stays.
    fn drop_ops(&mut self) -> Result {
        let mut size = self.best.len().saturating_sub(1);
        while size > 0 {
            let mut start = 0;
            while start + size < self.best.len() {
                if !self.attempt(|ops| drop(ops.drain(start..start + size)))? {
                    start += size;
                }
            }
            size /= 2;
        }
        Ok(())
    }

    /// Looks for the smallest value, first by its length. A magic number costs only a few attempts.
    fn lower(&mut self, mut good: u64, set: impl Fn(&mut Ops, u64)) -> Result {
        let mut accepts = |value: u64| self.attempt(|ops| set(ops, value));
        if good == 0 || accepts(0)? {
            return Ok(());
        }
        let mut has_moved = false;
        for bits in [1, 8, 16, 32] {
            let low = good & u64::MAX >> (64 - bits) | u64::from(bits == 1);
            if low < good && low > 0 && accepts(low)? {
                (good, has_moved) = (low, true);
                break;
            }
        }
        if good <= 1 || !(accepts(good - 1)? || has_moved && good < 256) {
            return Ok(());
        }
        let mut bad = 0;
        while good - bad > 1 {
            let middle = if good / (bad + 1) > 4 {
                1 << ((bad + 1).ilog2() + good.ilog2()).div_ceil(2)
            } else {
                bad + (good - bad) / 2
            };
            // The best may be one below `good` already.
            match self.attempt(|ops| set(ops, middle))? || self.is_best(|ops| set(ops, middle)) {
                true => good = middle,
                false => bad = middle,
            }
        }
        Ok(())
    }

    fn is_best(&self, change: impl FnOnce(&mut Ops)) -> bool {
        let mut ops = self.best.clone();
        change(&mut ops);
        ops == self.best
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_left_is_what_the_defect_needs() {
        let (magic, push) = (Op::store(8, 4, 0xfeed_face), Op::call(0, [9, 1 << 50, 77, 0]));
        let input = vec![
            Op::call(1, [5; 4]),
            magic,
            Op::store(16, 8, 3),
            Op { repeat: 900, counting: 1, ..push },
        ];
        let mut attempts = 0;
        let mut test = |ops: &[Op]| {
            attempts += 1;
            let last = ops.last().unwrap();
            Ok(Some(ops.contains(&magic) && last.repeat >= 17 && last.values[1] >= 1000))
        };
        assert_eq!(
            shrink(input, &mut test).unwrap(),
            [magic, Op { repeat: 17, ..Op::call(0, [0, 1000, 0, 0]) }]
        );
        assert!(attempts < 70, "{attempts}");
    }
}
