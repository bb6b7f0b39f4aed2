// SPDX-License-Identifier: MIT OR Apache-2.0

//! Decides which array an access was meant for.
//!
//! An address is a pointer, a constant offset and some indexes. The *anchor* is where it would be if
//! each index were 0. For `s->a[i]` that is the first element of `a`, and for `s->a[i - 1]` it is
//! just before it. So each array near the anchor is a possible reading of the access. An access is
//! reported only if a likely reading puts it outside its array, and no likely one puts it inside.

use crate::debug::{Member, Type, TypeId, Types};

/// Unions in unions could otherwise multiply without end.
const VISITS_MAX: usize = 4096;

/// A part of an address that varies.
#[derive(Clone, Copy)]
pub struct Index {
    pub stride: i128,
    /// What it adds this time.
    pub bytes: i128,
    /// Whether it is a loop's own counter or pointer.
    pub is_walk: bool,
}

/// Where the anchor lies, the likeliest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    First,
    Within,
    /// One element before the first.
    Before,
    /// At the end, with an index that counts down from there.
    Behind,
    Far,
}

#[derive(Clone)]
struct Reading<'a> {
    fit: Fit,
    /// The array that the access leaves, or else the innermost.
    name: &'a str,
    count: Option<i128>,
    index: i128,
    is_inside: bool,
    /// Whether it is a row of a larger array, which a loop may walk in one go.
    is_row: bool,
}

/// An array on the way to the one that is being read, and what the way so far has shown.
#[derive(Clone, Default)]
struct Way<'a> {
    name: &'a str,
    outer: Option<Reading<'a>>,
    is_row: bool,
}

/// One access.
pub struct Subject<'a> {
    types: &'a Types,
    size: i128,
    is_named: &'a dyn Fn(&str) -> bool,
    readings: Vec<Reading<'a>>,
    /// Whether it could as well be a cast: it lies within some object that starts at the anchor, or
    /// the pointer's type is not sure. Only an array that the source names can then be blamed.
    is_doubtful: bool,
    visits: usize,
}

fn total(indexes: &[Index]) -> i128 {
    indexes.iter().map(|index| index.bytes).sum()
}

impl<'a> Subject<'a> {
    pub fn new(types: &'a Types, size: i128, is_named: &'a dyn Fn(&str) -> bool) -> Self {
        Self { types, size, is_named, readings: Vec::new(), is_doubtful: false, visits: 0 }
    }

    /// A pointer may lead to one of any number of objects.
    pub fn behind_pointer(
        &mut self,
        id: TypeId,
        anchor: i128,
        indexes: &[Index],
        is_declared: bool,
    ) {
        let size = i128::from(self.types.size(id));
        self.is_doubtful |= !is_declared;
        if size == 0 || self.types.is_flexible(id) {
            return self.object(id, anchor, indexes, &Way::default());
        }
        let inner: Vec<_> = indexes.iter().filter(|it| it.stride % size != 0).copied().collect();
        let within = anchor.rem_euclid(size);
        self.is_doubtful |= within == 0 || anchor >= size;
        for anchor in
            [within, within - size, within + size].into_iter().filter(|_| !inner.is_empty())
        {
            self.object(id, anchor, &inner, &Way::default());
        }
    }

    pub fn among(&mut self, variables: &'a [Member], anchor: i128, indexes: &[Index]) {
        self.members(variables, anchor, indexes, &Way::default());
    }

    fn members(&mut self, members: &'a [Member], anchor: i128, indexes: &[Index], way: &Way<'a>) {
        for Member { name, offset, of } in members {
            let way = Way { name, outer: way.outer.clone(), is_row: false };
            self.object(*of, anchor - i128::from(*offset), indexes, &way);
        }
    }

    fn object(&mut self, id: TypeId, anchor: i128, indexes: &[Index], way: &Way<'a>) {
        self.visits += 1;
        let (types, position) = (self.types, anchor + total(indexes));
        let end = if types.is_flexible(id) { i128::MAX } else { types.size(id).into() };
        let exists = way.outer.as_ref().is_none_or(|outer| outer.is_inside);
        self.is_doubtful |= exists && anchor == 0 && position >= 0 && position + self.size <= end;
        match types.get(id) {
            _ if self.visits > VISITS_MAX => self.is_doubtful = true,
            Some(Type::Record { members, .. }) => self.members(members, anchor, indexes, way),
            Some(&Type::Array { element, count }) => {
                self.array(element, count.map(Into::into), anchor, indexes, way)
            }
            _ => {}
        }
    }

    fn array(
        &mut self,
        element: TypeId,
        count: Option<i128>,
        anchor: i128,
        indexes: &[Index],
        way: &Way<'a>,
    ) {
        let size = i128::from(self.types.size(element));
        if size == 0 {
            return;
        }
        let (own, inner): (Vec<Index>, Vec<Index>) =
            indexes.iter().partition(|it| it.stride % size == 0);
        if !inner.is_empty() && matches!(self.types.get(element), Some(Type::Scalar(_))) {
            self.as_bytes(size, count, anchor + total(indexes), way);
        }
        let (first, rest) = (anchor.div_euclid(size), anchor.rem_euclid(size));
        // An inner array's anchor can lie just before the element.
        let choices = [(first, rest), (first + 1, rest - size)];
        for (start, rest) in choices.into_iter().take(if inner.is_empty() { 1 } else { 2 }) {
            let has = |index: i128| index >= 0 && count.is_none_or(|count| index < count);
            let fit = match start {
                0 => Fit::First,
                _ if has(start) => Fit::Within,
                _ if own.is_empty() => continue,
                -1 => Fit::Before,
                _ if Some(start) == count && own.iter().any(|it| it.stride < 0) => Fit::Behind,
                _ => Fit::Far,
            };
            let index = start + total(&own) / size;
            let last = if inner.is_empty() { index + (rest + self.size - 1) / size } else { index };
            let reading = Reading {
                // A constant index is as good as the first.
                fit: if own.is_empty() { Fit::First } else { fit },
                name: way.name,
                count,
                index: if has(index) { last } else { index },
                is_inside: has(index) && has(last),
                is_row: way.is_row && own.iter().all(|it| it.is_walk),
            };
            let reading = match &way.outer {
                Some(outer) if !outer.is_inside => {
                    Reading { fit: outer.fit.max(reading.fit), ..outer.clone() }
                }
                Some(outer) => Reading { fit: outer.fit.max(reading.fit), ..reading },
                None => reading,
            };
            if inner.is_empty() {
                self.readings.push(reading);
            } else {
                let is_row = own.is_empty() && start == 0;
                self.object(
                    element,
                    rest,
                    &inner,
                    &Way { name: way.name, outer: Some(reading), is_row },
                );
            }
        }
    }

    /// An array of words may be indexed in bytes, through a cast. That can only excuse an access.
    fn as_bytes(&mut self, size: i128, count: Option<i128>, position: i128, way: &Way<'a>) {
        let is_inside = way.outer.as_ref().is_none_or(|outer| outer.is_inside)
            && position >= 0
            && count.is_none_or(|count| position + self.size <= count * size);
        let (name, index) = (way.name, position / size);
        let reading = Reading { fit: Fit::Far, name, count, index, is_inside, is_row: false };
        self.readings.extend(is_inside.then_some(reading));
    }

    /// Where the access is, if that is outside its array.
    pub fn verdict(&self) -> Option<String> {
        let likely = self.readings.iter().filter(|it| it.fit != Fit::Far);
        if self.visits > VISITS_MAX || likely.clone().any(|it| it.is_inside) {
            return None;
        }
        let is_named = |reading: &Reading| (self.is_named)(reading.name);
        let can_be_blamed = |it: &&Reading| match (self.is_doubtful, it.fit) {
            (true, _) if it.is_row => false,
            (true, _) | (_, Fit::Before) => is_named(it),
            _ => true,
        };
        let blamed = likely.filter(can_be_blamed).min_by_key(|it| it.fit)?;
        // The compiler may have folded a large constant into the offset, as for `digits[c - '0']`.
        let is_likelier = |far: &Reading| match (blamed.fit, is_named(blamed)) {
            (Fit::First, true) => false,
            (Fit::First, false) | (_, true) => is_named(far),
            (_, false) => true,
        };
        if self.readings.iter().any(|it| it.is_inside && is_likelier(it)) {
            return None;
        }
        // An anchor in the middle of an array may as well lie before the same array in the next record.
        let is_nearer = |it: &&Reading| {
            (it.name, it.count) == (blamed.name, blamed.count)
                && blamed.fit == Fit::Within
                && it.count.is_some_and(|count| (count..blamed.index).contains(&it.index))
        };
        let blamed =
            self.readings.iter().filter(is_nearer).min_by_key(|it| it.index).unwrap_or(blamed);
        let name =
            if blamed.name.is_empty() { "an array".into() } else { format!("`{}`", blamed.name) };
        let size =
            blamed.count.map(|count| format!(", which has {count} elements")).unwrap_or_default();
        Some(format!("index {} of {name}{size}", blamed.index))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STATE: TypeId = 9;

    /// `struct { u64 top; u64 stack[4]; u8 text[64]; u8 digits[10]; u8 grid[2][3]; }`
    fn types() -> Types {
        let array = |element, count| Type::Array { element, count: Some(count) };
        let member = |(name, offset, of): (&str, _, _)| Member { name: name.into(), offset, of };
        let members =
            [("top", 0, 2), ("stack", 8, 3), ("text", 40, 4), ("digits", 104, 5), ("grid", 114, 7)];
        let state = Type::Record { size: 120, members: members.map(member).into() };
        let all = [
            Type::Scalar(1),
            Type::Scalar(8),
            array(2, 4),
            array(1, 64),
            array(1, 10),
            array(1, 3),
            array(6, 2),
        ];
        Types((1..).zip(all).chain([(STATE, state)]).collect())
    }

    /// `indexes` are strides and values. `line` is the source of the access.
    fn judge(line: &str, anchor: i128, indexes: &[(i128, i128)], is_walk: bool) -> Option<String> {
        let (types, is_named) = (types(), |name: &str| line.contains(name));
        let index =
            |&(stride, value): &(i128, i128)| Index { stride, bytes: stride * value, is_walk };
        let mut subject = Subject::new(&types, if indexes[0].0 == 8 { 8 } else { 1 }, &is_named);
        subject.behind_pointer(STATE, anchor, &indexes.iter().map(index).collect::<Vec<_>>(), true);
        subject.verdict()
    }

    #[test]
    fn an_index_beyond_its_array_is_blamed_on_that_array() {
        for (line, anchor, indexes, expected) in [
            ("", 8, &[(8, 4)][..], "index 4 of `stack`, which has 4 elements"),
            ("", 40, &[(1, 64)], "index 64 of `text`, which has 64 elements"),
            ("", 40, &[(1, -1)], "index -1 of `text`, which has 64 elements"),
            ("stack[top - 1]", 0, &[(8, 0)], "index -1 of `stack`, which has 4 elements"),
            ("text[i + 1]", 41, &[(1, 63)], "index 64 of `text`, which has 64 elements"),
            ("text[i] = digits[j]", 40, &[(1, 65)], "index 65 of `text`, which has 64 elements"),
            ("grid[i][j]", 114, &[(3, 0), (1, 3)], "index 3 of `grid`, which has 3 elements"),
            ("", 114, &[(3, 2), (1, 0)], "index 2 of `grid`, which has 2 elements"),
            ("", 8, &[(120, 5), (8, 4)], "index 4 of `stack`, which has 4 elements"),
            ("stack[i - 12]", -88, &[(8, 16)], "index 4 of `stack`, which has 4 elements"),
        ] {
            assert_eq!(
                judge(line, anchor, indexes, false).as_deref(),
                Some(expected),
                "{line} {anchor}"
            );
        }
    }

    #[test]
    fn folded_constants_and_walks_over_whole_objects_pass() {
        for (line, anchor, indexes, is_walk) in [
            ("", 8, &[(8, 3)][..], false),
            ("stack[top - 1]", 0, &[(8, 4)], false),
            ("digits[c - '0']", 104 - 48, &[(1, 57)], false),
            ("", 104 - 48, &[(1, 57)], false),
            ("text[64 - i]", 104, &[(-1, 1)], false),
            ("to[i] = from[i]", 0, &[(8, 14)], true),
            ("to[i] = 0", 0, &[(1, 300)], true),
            ("grid", 114, &[(1, 5)], true),
            ("bytes[3 * i + j]", 114, &[(3, 0), (1, 3)], false),
            ("", 120, &[(1, 500)], false),
            ("((u8 *)stack)[i + 40]", 48, &[(1, -30)], false),
        ] {
            assert_eq!(judge(line, anchor, indexes, is_walk), None, "{line} {anchor}");
        }
    }
}
