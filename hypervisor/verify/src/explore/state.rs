// SPDX-License-Identifier: MIT OR Apache-2.0

//! What is known at one point, on some of the paths that lead there.

use std::collections::BTreeMap;
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use smallvec::SmallVec;

use super::form::Form;
use super::number::Number;
use super::system::System;
use crate::error::{Flaw, flaw};
use crate::ir::{Operand, Var};
use crate::memory::ObjectId;

/// Something that has a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Slot {
    Var(Var),
    /// All bytes of this local variable are set up to here.
    Prefix(ObjectId),
    /// And all from here on.
    Suffix(ObjectId),
    /// The bytes of the frame at this offset, and how many.
    Cell(u32, u32),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Unset,
    /// Any 64 bits. It becomes a [`Number`] if something looks at it.
    Unknown,
    Number(Number),
    Pointer(Rc<Pointer>),
}

/// Its forms count from the start of the object, modulo 2^64.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pointer {
    pub object: ObjectId,
    pub offset: Form,
    /// The start and the size of each array that it must stay in, the innermost last.
    pub arrays: Vec<(Form, u32)>,
}

#[derive(Clone, Default)]
pub struct State {
    pub values: BTreeMap<Slot, Value>,
    pub system: System,
    /// The bytes of the frame that are set.
    pub is_set: Rc<FixedBitSet>,
    /// The visits to blocks that it comes from.
    pub from: SmallVec<[usize; 2]>,
    /// The most heads of loops on any of its paths.
    pub rounds: usize,
}

impl Pointer {
    pub fn to(object: ObjectId, offset: Form) -> Self {
        Self { object, offset, arrays: Vec::new() }
    }
}

impl From<Pointer> for Value {
    fn from(pointer: Pointer) -> Self {
        Self::Pointer(pointer.into())
    }
}

impl State {
    pub fn get(&self, operand: Operand) -> Value {
        match operand {
            Operand::Const(value) => Value::Number(value.into()),
            Operand::Var(var) => self.values.get(&Slot::Var(var)).cloned().unwrap_or(Value::Unset),
        }
    }

    /// Its value, which must be set.
    pub fn value(&self, operand: Operand) -> Result<Value, Flaw> {
        let value = Some(self.get(operand)).filter(|it| *it != Value::Unset);
        value.ok_or_else(|| flaw!(Uninitialised, "it may use a value that has not been set"))
    }

    /// `misuse` says what the function does if it is a pointer.
    pub fn demand_number(&self, operand: Operand, misuse: &str) -> Result<(), Flaw> {
        match self.value(operand)? {
            Value::Pointer(_) => Err(flaw!(LeakedPointer, "it {misuse}; use an index instead")),
            _ => Ok(()),
        }
    }

    pub fn number(&mut self, operand: Operand) -> Result<Number, Flaw> {
        self.demand_number(operand, "uses the bits of a pointer")?;
        if let Value::Number(number) = self.get(operand) {
            return Ok(number);
        }
        let number = self.system.any(64);
        self.values.extend(operand.var().map(|it| (Slot::Var(it), Value::Number(number.clone()))));
        Ok(number)
    }

    pub fn pointer(&self, operand: Operand) -> Result<Rc<Pointer>, Flaw> {
        match self.value(operand)? {
            Value::Pointer(pointer) => Ok(pointer),
            Value::Number(it) if self.system.constant(&it) == Some(0) => Err(flaw!(
                ForgedPointer,
                "it may use a number as a pointer, namely NULL; test the pointer first"
            )),
            _ => Err(flaw!(
                ForgedPointer,
                "it may use a number as a pointer; only its own variables have addresses"
            )),
        }
    }
}
