// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds the object that an access goes to, and the index into that.

use std::ops::Range;

use super::simplify::Sweep;
use crate::ir::{Access, Alu, Op, Operand, ZERO};
use crate::memory::{Kind, ObjectId};

/// How many operations may lead from an object to a pointer.
const STEPS_MAX: usize = 24;

/// A pointer as an object, an offset, and some more to add.
struct Path {
    object: ObjectId,
    offset: i64,
    terms: Vec<Operand>,
    /// The bytes of the object that it may reach, as far as those are fixed.
    extent: Range<i64>,
}

impl Path {
    fn covers(&self, size: u64) -> bool {
        let end = self.offset.checked_add_unsigned(size);
        self.terms.is_empty()
            && self.offset >= self.extent.start
            && end.is_some_and(|it| it <= self.extent.end)
    }
}

impl Sweep<'_> {
    fn path(&self, pointer: Operand, steps: &mut usize) -> Option<Path> {
        *steps = steps.checked_sub(1)?;
        match *self.definition(pointer)? {
            Op::Address(object, offset) => {
                let extent = 0..self.memory.objects[object].size.into();
                Some(Path { object, offset, terms: Vec::new(), extent })
            }
            Op::Narrow(inner, size) => self.path(inner, steps).map(|mut path| {
                if path.terms.is_empty() {
                    let end = path.offset.saturating_add(size.into());
                    path.extent = path.extent.start.max(path.offset)..path.extent.end.min(end);
                }
                path
            }),
            Op::Alu(Alu::Add, 64, left, right) => {
                [(left, right), (right, left)].into_iter().find_map(|(inner, more)| {
                    let mut path = self.path(inner, steps)?;
                    match more {
                        Operand::Const(more) => {
                            path.offset = path.offset.wrapping_add(more.cast_signed())
                        }
                        Operand::Var(_) => path.terms.push(more),
                    }
                    Some(path)
                })
            }
            _ => None,
        }
    }

    pub(super) fn is_within_object(&self, pointer: Operand) -> bool {
        self.path(pointer, &mut { STEPS_MAX }).is_some_and(|it| it.covers(0))
    }

    pub(super) fn fold_place(&mut self, op: &Op) -> Option<Op> {
        match op {
            &Op::Probe { pointer, size, writes } => {
                let (path, size) = (self.path(pointer, &mut { STEPS_MAX }), size.constant()?);
                let is_allowed = |it: Path| {
                    it.covers(size) && (!writes || self.memory.objects[it.object].is_writable)
                };
                (size == 0 || path.is_some_and(is_allowed)).then_some(Op::Copy(ZERO))
            }
            Op::Narrow(pointer, size) => match *self.definition(*pointer)? {
                Op::Narrow(_, same) if same == *size => Some(Op::Copy(*pointer)),
                Op::Address(id, 0) if self.memory.objects[id].size == *size => {
                    Some(Op::Copy(*pointer))
                }
                _ => None,
            },
            Op::Load(access) => {
                self.constant(access).or_else(|| self.fold_access(access).map(Op::Load))
            }
            Op::Store(access, value) => Some(Op::Store(self.fold_access(access)?, *value)),
            Op::Atomic(atomic, access, value) => {
                Some(Op::Atomic(*atomic, self.fold_access(access)?, *value))
            }
            _ => None,
        }
    }

    fn constant(&self, access: &Access) -> Option<Op> {
        let id = access.fixed().filter(|&it| self.memory.objects[it].is_constant())?;
        let (value, offset) = (
            self.memory.initial(id, access.offset, access.size)?,
            u32::try_from(access.offset).ok()?,
        );
        match self.memory.objects[id].pointers.get(&offset) {
            Some(&(to, offset)) if access.size == 8 => Some(Op::Address(to, offset)),
            _ => Some(Op::Copy(value.into())),
        }
    }

    fn fold_access(&mut self, access: &Access) -> Option<Access> {
        let moved = |index, by: u64| {
            let offset =
                access.offset.wrapping_add(by.cast_signed().wrapping_mul(access.scale.into()));
            Access { index, offset, ..access.clone() }
        };
        if let Some((index, by)) = self.split(access.index, Alu::Add, 64) {
            return Some(moved(index, by));
        } else if access.object.is_none() {
            let Path { object, offset, terms, extent } =
                self.path(access.index, &mut { STEPS_MAX })?;
            let index = terms
                .into_iter()
                .fold(ZERO, |sum, it| self.put(Op::Alu(Alu::Add, 64, sum, it), None));
            let is_volatile = access.is_volatile || self.memory.kind(object) == Kind::Mmio;
            return Some(Access {
                object: Some(object),
                extent,
                is_volatile,
                ..moved(index, offset.cast_unsigned())
            });
        } else if let Some(by @ 1..) = access.index.constant() {
            return Some(Access { scale: 1, ..moved(ZERO, by) });
        }
        let (index, count) = self.split(access.index, Alu::Shl, 64).filter(|it| it.1 <= 3)?;
        Some(Access { index, scale: access.scale << count, ..access.clone() })
            .filter(|it| it.scale <= 8)
    }
}
