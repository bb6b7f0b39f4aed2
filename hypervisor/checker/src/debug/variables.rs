// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where variables are: in stack frames, among the constant data, and in registers.

use std::ops::Range;

use gimli::{AttributeValue, Expression, Operation};

use super::types::{DEPTH_MAX, Entry, Node, Unit, member, type_of};
use super::{Member, Reader, Type, TypeId, Types};

/// The index in [`Registers::general`](fclab_probe::Registers) of each of DWARF's registers.
const REGISTERS: [usize; 16] = [0, 2, 1, 3, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15];

/// A function that is not inlined.
struct Frame {
    code: Vec<Range<u64>>,
    /// From the caller's stack pointer. Variables whose lives do not meet may overlap.
    variables: Vec<Member>,
}

#[derive(Default)]
pub struct Variables {
    frames: Vec<Frame>,
    /// By their offsets in the blob.
    pub constants: Vec<Member>,
    /// Within some code, a register holds a pointer to a struct or an array.
    pointers: Vec<(Range<u64>, usize, TypeId)>,
}

impl Variables {
    /// Those on the stack of the function that has the instruction at `offset`.
    pub fn in_frame(&self, offset: u64) -> &[Member] {
        let frame = self.frames.iter().find(|it| it.code.iter().any(|code| code.contains(&offset)));
        frame.map_or(&[], |frame| &frame.variables)
    }

    /// Each register that holds a pointer to a struct or an array there, with that type.
    pub fn pointers_at(&self, offset: u64) -> impl Iterator<Item = (usize, TypeId)> {
        let current = self.pointers.iter().filter(move |(code, ..)| code.contains(&offset));
        current.map(|&(_, register, pointee)| (register, pointee))
    }

    pub(super) fn add(&mut self, unit: Unit, types: &Types) -> gimli::Result<()> {
        self.add_tree(unit, types, unit.entries_tree(None)?.root()?, &[], 0)
    }

    fn add_tree(
        &mut self,
        unit: Unit,
        types: &Types,
        node: Node,
        outer: &[Range<u64>],
        depth: usize,
    ) -> gimli::Result<()> {
        let (entry, mut code) = (node.entry(), Vec::new());
        let mut ranges = unit.die_ranges(entry)?;
        while let Some(range) = ranges.next()? {
            code.push(range.begin..range.end);
        }
        let scope = if code.is_empty() { outer } else { &code };
        match entry.tag() {
            gimli::DW_TAG_subprogram => {
                // gcc's frames are all of this kind.
                let base =
                    entry.attr_value(gimli::DW_AT_frame_base)?.and_then(|it| it.exprloc_value());
                let is_known =
                    matches!(base.and_then(|it| only(unit, it)), Some(Operation::CallFrameCFA));
                let code = if is_known { code.clone() } else { Vec::new() };
                self.frames.push(Frame { code, variables: Vec::new() });
            }
            gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter => {
                for (code, expression) in locations(unit, entry, scope)? {
                    self.add_variable(unit, types, entry, code, expression);
                }
            }
            _ => {}
        }
        let mut children = node.children();
        while let Some(child) = children.next()?.filter(|_| depth < DEPTH_MAX) {
            self.add_tree(unit, types, child, scope, depth + 1)?;
        }
        Ok(())
    }

    fn add_variable(
        &mut self,
        unit: Unit,
        types: &Types,
        entry: &Entry,
        code: Range<u64>,
        expression: Expression<Reader>,
    ) -> Option<()> {
        let add = |members: &mut Vec<Member>, offset: i64| {
            let new = member(unit, entry, i32::try_from(offset).ok()?.into())?;
            let is_known = members
                .iter()
                .any(|it| (it.offset, it.of) == (new.offset, new.of) && it.name == new.name);
            (!is_known).then(|| members.push(new))
        };
        match only(unit, expression)? {
            Operation::FrameOffset { offset } => {
                add(&mut self.frames.last_mut()?.variables, offset)
            }
            Operation::Address { address } => add(&mut self.constants, address.cast_signed()),
            Operation::Register { register } => {
                let Type::Pointer(pointee) = types.get(type_of(unit, entry)?)? else { return None };
                let pointee = pointee.filter(|&it| types.is_aggregate(it))?;
                self.pointers.push((code, *REGISTERS.get(usize::from(register.0))?, pointee));
                Some(())
            }
            _ => None,
        }
    }
}

type Locations = Vec<(Range<u64>, Expression<Reader>)>;

fn locations(unit: Unit, entry: &Entry, scope: &[Range<u64>]) -> gimli::Result<Locations> {
    let mut all = Vec::new();
    match entry.attr_value(gimli::DW_AT_location)? {
        Some(AttributeValue::Exprloc(expression)) => {
            // A file without code has no scope.
            all.extend(
                scope.iter().cloned().chain(Some(0..0)).map(|code| (code, expression.clone())),
            );
        }
        Some(list) => {
            if let Some(mut list) = unit.attr_locations(list)? {
                while let Some(it) = list.next()? {
                    all.push((it.range.begin..it.range.end, it.data));
                }
            }
        }
        None => {}
    }
    Ok(all)
}

/// The operation of an expression that has just one.
fn only(unit: Unit, expression: Expression<Reader>) -> Option<Operation<Reader>> {
    let mut operations = expression.operations(unit.encoding());
    let first = operations.next().ok()??;
    operations.next().ok()?.is_none().then_some(first)
}
