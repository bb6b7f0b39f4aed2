// SPDX-License-Identifier: MIT OR Apache-2.0

//! A value as a sum: a constant, and multiples of pointers and of variables.
//!
//! The compiler turns `&ring->slots[i].length` into additions and shifts. Their sum still shows the
//! pointer that it began with, the offset of the member, and the size of the elements.

use crate::debug::TypeId;

const TERMS_MAX: usize = 10;

/// What a pointer leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pointee {
    Unknown,
    /// As the pointer was declared where it was stored.
    Declared(TypeId),
    /// As a variable has it. Other variables may see the same address as something else.
    Cast(TypeId),
    /// The variables of the call's frames.
    Stack,
    /// The blob's constant data.
    Blob,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atom {
    /// Into the region with this index.
    Pointer { region: usize, pointee: Pointee },
    /// The result of a computation that is not followed, by a serial number.
    Variable(usize),
    /// How often the instruction at this address has added its constant.
    Increment(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    pub atom: Atom,
    pub value: u64,
    pub factor: i64,
}

impl Term {
    pub fn product(&self) -> u64 {
        self.value.wrapping_mul(self.factor.cast_unsigned())
    }
}

/// All arithmetic wraps.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Form {
    pub constant: u64,
    pub terms: Vec<Term>,
}

/// The pointer in a form that has just one.
#[derive(Clone, Copy)]
pub struct Base {
    pub address: u64,
    pub region: usize,
    pub pointee: Pointee,
}

impl Form {
    pub fn constant(constant: u64) -> Self {
        Self { constant, terms: Vec::new() }
    }

    pub fn of(atom: Atom, value: u64) -> Self {
        Self { constant: 0, terms: vec![Term { atom, value, factor: 1 }] }
    }

    pub fn pointer(address: u64, region: usize, pointee: Pointee) -> Self {
        Self::of(Atom::Pointer { region, pointee }, address)
    }

    pub fn is_constant(&self) -> bool {
        self.terms.is_empty()
    }

    pub fn is_too_long(&self) -> bool {
        self.terms.len() > TERMS_MAX
    }

    pub fn value(&self) -> u64 {
        self.terms.iter().fold(self.constant, |sum, term| sum.wrapping_add(term.product()))
    }

    pub fn base(&self) -> Option<Base> {
        let mut pointers = self.terms.iter().filter_map(|term| match term.atom {
            Atom::Pointer { region, pointee } => {
                Some((term.factor, Base { address: term.value, region, pointee }))
            }
            _ => None,
        });
        let (factor, base) = pointers.next()?;
        (factor == 1 && pointers.next().is_none()).then_some(base)
    }

    #[must_use]
    pub fn offset(mut self, by: u64) -> Self {
        self.constant = self.constant.wrapping_add(by);
        self
    }

    #[must_use]
    pub fn times(mut self, factor: i64) -> Self {
        self.constant = self.constant.wrapping_mul(factor.cast_unsigned());
        self.terms.iter_mut().for_each(|term| term.factor = term.factor.wrapping_mul(factor));
        self.terms.retain(|term| term.factor != 0);
        self
    }

    #[must_use]
    pub fn plus(mut self, other: &Self) -> Self {
        for new in &other.terms {
            // Two pointers with one value cancel, whatever is known of their types.
            let is_pointer = |term: &Term| matches!(term.atom, Atom::Pointer { .. });
            let is_same = |old: &&mut Term| {
                old.value == new.value
                    && (old.atom == new.atom || is_pointer(old) && is_pointer(new))
            };
            match self.terms.iter_mut().find(is_same) {
                Some(old) => old.factor = old.factor.wrapping_add(new.factor),
                None => self.terms.push(*new),
            }
        }
        self.terms.retain(|term| term.factor != 0);
        self.offset(other.constant)
    }

    /// Lets the instruction at `address` add `factor` once more, and says whether it has before.
    pub fn increment(&mut self, address: u64, factor: i64) -> bool {
        let atom = Atom::Increment(address);
        let old = self.terms.iter_mut().find(|term| (term.atom, term.factor) == (atom, factor));
        let is_again = old.map(|term| term.value = term.value.wrapping_add(1)).is_some();
        if !is_again && factor != 0 {
            self.terms.push(Term { atom, value: 1, factor });
        }
        is_again
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_difference_of_two_pointers_leads_from_one_to_the_other() {
        let (from, to) = (
            Form::pointer(0x1000, 1, Pointee::Declared(7)),
            Form::pointer(0x5000, 2, Pointee::Blob),
        );
        let distance = to.plus(&from.clone().times(-1));
        assert!(distance.base().is_none());
        let index = Form::of(Atom::Variable(0), 3);
        let target = from.plus(&index.clone().times(2).plus(&index).times(8)).plus(&distance);
        assert_eq!((target.base().unwrap().region, target.value()), (2, 0x5000 + 72));
        assert!(target.terms.contains(&Term { atom: Atom::Variable(0), value: 3, factor: 24 }));
    }
}
