// SPDX-License-Identifier: MIT OR Apache-2.0

//! What is known of a value, and how each kind of operation passes that on.

use super::form::Form;
use super::sources::{Node, Sources};

/// The bits of a value of `size` bytes.
pub fn mask(size: usize) -> u64 {
    u64::MAX >> (64 - 8 * size.clamp(1, 8))
}

#[derive(Clone, Debug, Default)]
pub struct Value {
    pub number: u64,
    /// In bytes. What lies beyond is 0 in each field.
    pub size: usize,
    /// By byte.
    pub sources: [Node; 8],
    /// The bits that depend on stack that was not written.
    pub undefined: u64,
    /// It need not give `number`. The machine replaces one that does not.
    pub form: Form,
    /// The step that has computed or loaded it.
    pub step: usize,
}

impl Value {
    pub fn constant(number: u64, size: usize) -> Self {
        Self { number: number & mask(size), size, form: Form::constant(number), ..Self::default() }
    }

    /// `size` bytes of it, from byte `start`.
    #[must_use]
    pub fn part(&self, start: usize, size: usize) -> Self {
        let source = |byte: usize| self.sources.get(start + byte).filter(|_| byte < size).copied();
        Self {
            number: self.number >> (8 * start) & mask(size),
            size,
            sources: std::array::from_fn(|byte| source(byte).unwrap_or_default()),
            undefined: self.undefined >> (8 * start) & mask(size),
            ..self.clone()
        }
    }

    #[must_use]
    pub fn extended(mut self, size: usize, is_signed: bool) -> Self {
        let (top, added) = (8 * self.size - 1, mask(size) & !mask(self.size));
        if is_signed && self.undefined >> top != 0 {
            self.undefined |= added;
        }
        if is_signed && self.number >> top != 0 {
            self.number |= added;
        }
        Self { size, ..self }
    }

    /// An operation whose every bit may depend on every bit of `inputs`.
    pub fn mixed(inputs: &[Self], size: usize, sources: &mut Sources) -> Self {
        let all = sources.union(inputs.iter().flat_map(|input| input.sources));
        let undefined = if inputs.iter().any(|input| input.undefined != 0) { u64::MAX } else { 0 };
        Self { size: 8, sources: [all; 8], undefined, ..Self::default() }.part(0, size)
    }

    /// An operation whose bits depend on the lower bits of both, as in an addition.
    pub fn carried(&self, other: &Self, sources: &mut Sources) -> Self {
        let mut below = Node::default();
        let byte = |index: usize| {
            below = sources.union([below, self.sources[index], other.sources[index]]);
            below
        };
        let undefined = self.undefined | other.undefined;
        let (sources, undefined) =
            (std::array::from_fn(byte), undefined | undefined.wrapping_neg());
        Self { size: 8, sources, undefined, ..Self::default() }.part(0, self.size)
    }

    /// An operation on each bit alone. Where one value has a defined bit of `deciding`, the other does
    /// not matter: that is 0 for `and`, and 1 for `or`.
    pub fn bitwise(&self, other: &Self, deciding: Option<bool>, sources: &mut Sources) -> Self {
        let decided = |it: &Self| {
            deciding.map_or(0, |bit| (if bit { it.number } else { !it.number }) & !it.undefined)
        };
        let is_masked = |by: &Self, index: usize| {
            by.sources[index] == Node::default() && decided(by).to_le_bytes()[index] == 0xff
        };
        let byte = |index: usize| match is_masked(self, index) || is_masked(other, index) {
            true => Node::default(),
            false => sources.union([self.sources[index], other.sources[index]]),
        };
        let undefined = (self.undefined | other.undefined) & !decided(self) & !decided(other);
        Self { size: self.size, sources: std::array::from_fn(byte), undefined, ..Self::default() }
    }

    /// An operation that moves bits, as `moved` does to a number.
    pub fn rearranged(&self, moved: impl Fn(u64) -> u64, sources: &mut Sources) -> Self {
        let images: [u64; 8] =
            std::array::from_fn(|from| moved(0xff << (8 * from) & mask(self.size)));
        let byte = |to: usize| {
            let reaching = (0..8).filter(|&from| images[from].to_le_bytes()[to] != 0);
            sources.union(reaching.map(|from| self.sources[from]))
        };
        let (sources, undefined) = (std::array::from_fn(byte), moved(self.undefined));
        Self { size: 8, sources, undefined, ..Self::default() }.part(0, self.size)
    }
}
