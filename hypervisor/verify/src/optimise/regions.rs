// SPDX-License-Identifier: MIT OR Apache-2.0

//! Splits each access that can go to several regions, as its code can address only one.

use std::collections::BTreeMap;
use std::mem;

use super::ssa;
use crate::ir::{Block, Code, Condition, Edge, End, Inst, Op, Operand, Test, Var};
use crate::memory::{Memory, ObjectId, origin};
use crate::source::Result;

/// `mixed` has an object for each such access. One copy gets the regions before that object's, and
/// the other the rest.
pub fn separate(code: &mut Code, memory: &Memory, mixed: &BTreeMap<Var, ObjectId>) -> Result<()> {
    for label in 0..code.blocks.len() {
        for place in (0..code.blocks[label].insts.len()).rev() {
            let inst = code.blocks[label].insts[place].clone();
            let Some((&id, access)) = mixed.get(&inst.var).zip(inst.op.access()) else { continue };
            let (var, first, line) = (code.new_var(), code.blocks.len(), inst.line);
            // Halfway between the pointers of two regions.
            let border = Op::Address(id, -i64::from(memory.objects[id].start) - origin(0) / 2);
            let is_before =
                Condition::new(Test::Less { signed: false }, 64, access.index, Operand::Var(var));
            let choice = End::Branch(is_before, [first, first + 1].map(Edge::to));

            let block = &mut code.blocks[label];
            let insts = block.insts.split_off(place + 1);
            let rest =
                Block { insts, ..Block::new(mem::replace(&mut block.end, choice), block.line) };
            (block.insts[place], block.line) = (Inst { var, op: border, line }, line);
            let copy =
                Block { insts: vec![inst], ..Block::new(End::Jump(Edge::to(first + 2)), line) };
            code.blocks.extend([copy.clone(), copy, rest]);
        }
    }
    ssa::build(code)
}
