// SPDX-License-Identifier: MIT OR Apache-2.0

//! What each instruction does to a state.

use std::rc::Rc;

use super::Explorer;
use super::form::{Form, Span};
use super::frame::unset;
use super::number::{Number, zeros};
use super::state::{Pointer, Slot, State, Value};
use crate::error::{Flaw, flaw};
use crate::ir::{Alu, Condition, Inst, Op, Operand, Unary, mask};

/// How many arrays within each other a pointer is held to.
const ARRAYS_MAX: usize = 4;
/// The numbers that code keeps in a pointer: `NULL`, and errors as Linux's `ERR_PTR` has them.
const NO_POINTERS: Span = Span::new(-4095, 0);

impl Explorer<'_> {
    /// Gives each state that can follow.
    pub(super) fn step(&mut self, mut state: State, inst: &Inst) -> Result<Vec<State>, Flaw> {
        let Op::Load(access) = &inst.op else {
            if let Some(value) = self.value(&mut state, inst)? {
                self.set(&mut state, inst, value);
            }
            return Ok(vec![state]);
        };
        let states = self.load(state, inst.var, access)?.into_iter().map(|(mut state, value)| {
            self.set(&mut state, inst, value);
            state
        });
        Ok(states.collect())
    }

    fn set(&mut self, state: &mut State, inst: &Inst, value: Value) {
        let unchanged = match inst.op {
            Op::Unary(Unary::Extend(from), _, operand) => Some((operand, mask(from - 1))),
            Op::Alu(Alu::And, 64, operand, Operand::Const(ones))
                if ones & ones.wrapping_add(1) == 0 =>
            {
                Some((operand, ones))
            }
            _ => None,
        };
        let unchanged = unchanged.filter(|&(operand, most)| {
            let Value::Number(number) = state.get(operand) else { return false };
            let whole = state.system.try_read(&number, 64, false);
            whole.is_some_and(|it| state.system.rough(&it).high <= most.into())
        });
        let constant =
            if let Value::Number(it) = &value { state.system.constant(it) } else { None };
        self.found.note(inst.var, constant, unchanged.map(|it| it.0));
        state.values.insert(Slot::Var(inst.var), value);
    }

    fn value(
        &mut self,
        state: &mut State,
        &Inst { var, ref op, .. }: &Inst,
    ) -> Result<Option<Value>, Flaw> {
        let matters = self.survey.matters[var];
        Ok(Some(match *op {
            Op::Copy(operand) => state.get(operand),
            Op::Unset => Value::Unset,
            Op::Argument(_) | Op::Clock if matters => Value::Number(state.system.any(64)),
            Op::Argument(_) | Op::Clock | Op::Load(_) => Value::Unknown,
            Op::Address(id, offset) => Pointer::to(id, i128::from(offset).into()).into(),
            Op::Alu(alu, bits, left, right) => match (state.value(left)?, state.value(right)?) {
                (Value::Pointer(_), _) | (_, Value::Pointer(_)) => {
                    self.move_pointer(state, alu, bits, left, right)?
                }
                _ if matters => Value::Number(self.alu(state, op, alu, bits, [left, right])?),
                _ => Value::Unknown,
            },
            Op::Unary(unary, bits, operand) => {
                let number = state.number(operand)?;
                if matters {
                    Value::Number(state.system.unary(unary, bits, &number))
                } else {
                    Value::Unknown
                }
            }
            Op::Compare(condition) => {
                let difference = self.difference(state, condition)?;
                let can_pass = |test| {
                    i128::from(state.system.clone().assume_test(test, &difference).is_some())
                };
                let span = if matters {
                    Span::new(1 - can_pass(condition.test.negated()), can_pass(condition.test))
                } else {
                    Span::new(0, 1)
                };
                Value::Number(Number::exact(state.system.fresh(span)))
            }
            Op::Narrow(operand, size) => match state.value(operand)? {
                Value::Pointer(pointer) => {
                    let mut pointer = Rc::unwrap_or_clone(pointer);
                    let array = (pointer.offset.clone(), size);
                    if pointer.arrays.len() < ARRAYS_MAX && !pointer.arrays.contains(&array) {
                        pointer.arrays.push(array);
                    }
                    pointer.into()
                }
                number => number,
            },
            Op::Atomic(atomic, ref access, value) => {
                self.atomic(state, var, atomic, access, value)?
            }
            Op::Store(ref access, value) => {
                return self.store(state, var, access, value).map(|()| None);
            }
            Op::Probe { pointer, size, writes } => {
                return self.probe(state, pointer, size, writes).map(|()| None);
            }
            Op::Check(operand, id) if state.get(operand) == Value::Unset => {
                return Err(unset(&self.memory.objects[id]));
            }
            Op::Forget(id) if state.values.contains_key(&Slot::Prefix(id)) => {
                state.forget(id, &self.memory.objects[id]);
                return Ok(None);
            }
            Op::Check(..) | Op::Forget(_) | Op::Fence(_) => return Ok(None),
        }))
    }

    fn alu(
        &self,
        state: &mut State,
        op: &Op,
        alu: Alu,
        bits: u32,
        operands: [Operand; 2],
    ) -> Result<Number, Flaw> {
        if let Some((value, must_have_one)) = self.survey.loses_lowest_bit(op) {
            let value = state.number(value)?;
            let whole = state.system.read(&value, bits, false);
            if state.system.constant(&value).is_none()
                && (!must_have_one || state.system.rough(&whole).low > 0)
            {
                return Ok(state.system.without_lowest_bit(&value, bits));
            }
        }
        let (left, right) = (state.number(operands[0])?, state.number(operands[1])?);
        Ok(state.system.alu(alu, bits, &left, &right))
    }

    fn as_number(&self, pointer: &Pointer) -> Number {
        Number::exact(pointer.offset.shifted(self.memory.objects[pointer.object].pointer().into()))
    }

    /// At least one operand is a pointer.
    fn move_pointer(
        &self,
        state: &mut State,
        alu: Alu,
        bits: u32,
        left: Operand,
        right: Operand,
    ) -> Result<Value, Flaw> {
        let misuse = || flaw!(LeakedPointer, "it uses the bits of a pointer; use an index instead");
        let (pointer, other) = match (alu, state.get(left), state.get(right)) {
            (Alu::Sub, Value::Pointer(left), Value::Pointer(right)) => {
                if self.memory.objects[left.object].region
                    != self.memory.objects[right.object].region
                {
                    let problem = "it subtracts pointers into different regions";
                    return Err(flaw!(AmbiguousPointer, "{problem}; use indexes instead"));
                }
                return Ok(Value::Number(state.system.alu(
                    alu,
                    bits,
                    &self.as_number(&left),
                    &self.as_number(&right),
                )));
            }
            // A test of its alignment. Every object starts at a multiple of 8.
            (Alu::And, Value::Pointer(pointer), Value::Number(ones))
                if matches!(right, Operand::Const(..8)) =>
            {
                return Ok(Value::Number(state.system.alu(
                    alu,
                    bits,
                    &self.as_number(&pointer),
                    &ones,
                )));
            }
            (Alu::Add | Alu::Sub | Alu::Or, Value::Pointer(pointer), _) if bits == 64 => {
                (pointer, right)
            }
            (Alu::Add, _, Value::Pointer(pointer)) if bits == 64 => (pointer, left),
            _ => return Err(misuse()),
        };
        let (other, mut pointer) = (state.number(other)?, Rc::unwrap_or_clone(pointer));
        if alu == Alu::Or {
            // For eBPF, clang adds to an aligned pointer in this way.
            let added = state.system.read(&other, 64, false);
            if state.system.bounds(&added).high >> zeros(&pointer.offset).min(3) != 0 {
                return Err(misuse());
            }
        }
        let moved = state.system.alu(
            if alu == Alu::Sub { alu } else { Alu::Add },
            64,
            &Number::exact(pointer.offset),
            &other,
        );
        pointer.offset = state.system.modular(&moved, 64);
        Ok(pointer.into())
    }

    /// Takes it that the condition holds. `None` if it cannot.
    pub(super) fn assume(
        &self,
        state: &mut State,
        condition: Condition,
        difference: &Form,
    ) -> Option<()> {
        state.system.assume_test(condition.test, difference)?;
        for (condition, value) in [(condition, 1), (condition.negated(), 0)] {
            for &var in self.survey.comparisons.get(&condition).into_iter().flatten() {
                if let Value::Number(number) = state.get(Operand::Var(var)) {
                    let form = state.system.read(&number, 64, false);
                    state.system.assume(&form, Span::at(value))?;
                }
            }
        }
        Some(())
    }

    /// A form that compares with 0 as the left side does with the right.
    pub(super) fn difference(&self, state: &mut State, condition: Condition) -> Result<Form, Flaw> {
        let Condition { test, bits, left, right } = condition;
        let mut side = |operand, other| match (state.value(operand)?, state.get(other)) {
            (Value::Pointer(pointer), _) if bits == 64 => Ok(self.as_number(&pointer)),
            (_, Value::Pointer(_)) => {
                let number = state.number(operand)?;
                let value = state.system.read(&number, 64, true);
                match NO_POINTERS.covers(state.system.bounds(&value)) {
                    true => Ok(number),
                    false => Err(flaw!(
                        LeakedPointer,
                        "it compares a pointer with a number; use an index instead"
                    )),
                }
            }
            _ => state.number(operand),
        };
        let (left, right) = (side(left, right)?, side(right, left)?);
        Ok(state.system.difference(test, bits, &left, &right))
    }
}
