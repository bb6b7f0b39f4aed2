// SPDX-License-Identifier: MIT OR Apache-2.0

//! Reads a place only once, unless it is volatile or something may have changed it since.
//!
//! Code such as `if (count < SIZE) table[count++] = x;` is safe only that way.

use std::mem;

use fixedbitset::FixedBitSet;

use super::clean;
use crate::ir::{Access, Block, Code, Inst, Op, Operand};
use crate::memory::Memory;
use crate::source::Result;

const PLACES_MAX: usize = 256;

struct Places<'a> {
    all: Vec<Access>,
    memory: &'a Memory,
}

impl Places<'_> {
    fn number(&self, op: &Op) -> Option<usize> {
        let access = op.access().filter(|it| !it.is_volatile)?;
        self.all.iter().position(|it| it.is_same_place(access))
    }

    fn forget(&self, known: &mut FixedBitSet, is_lost: impl Fn(&Access) -> bool) {
        let lost: Vec<_> = known.ones().filter(|&it| is_lost(&self.all[it])).collect();
        lost.into_iter().for_each(|it| known.remove(it));
    }

    fn enter(&self, known: &mut FixedBitSet, block: &Block) {
        self.forget(known, |it| it.index.var().is_some_and(|it| block.parameters.contains(&it)));
    }

    /// Updates which places have their value in a variable.
    fn pass(&self, known: &mut FixedBitSet, inst: &Inst) {
        self.forget(known, |place| {
            let is_constant = place.object.is_some_and(|it| self.memory.objects[it].is_constant());
            let is_changed = match &inst.op {
                Op::Store(access, _) => place.may_overlap(access),
                Op::Forget(id) => place.object.is_none_or(|it| it == *id),
                Op::Atomic(..) | Op::Fence(_) => true,
                _ => false,
            };
            is_changed && !is_constant || place.index == Operand::Var(inst.var)
        });
        known.extend(self.number(&inst.op));
    }
}

pub fn forward(code: &mut Code, memory: &Memory) -> Result<bool> {
    let (graph, mut places) = (clean::reachable(code)?, Places { all: Vec::new(), memory });
    for inst in code.insts() {
        if let Op::Load(access) = &inst.op
            && !access.is_volatile
            && places.all.len() < PLACES_MAX
        {
            match places.number(&inst.op) {
                Some(number) => {
                    let extent = &mut places.all[number].extent;
                    *extent =
                        extent.start.min(access.extent.start)..extent.end.max(access.extent.end);
                }
                None => places.all.push(access.clone()),
            }
        }
    }
    let mut at_start = vec![None::<FixedBitSet>; code.blocks.len()];
    at_start[0] = Some(FixedBitSet::with_capacity(places.all.len()));
    let mut has_changed = true;
    while mem::take(&mut has_changed) {
        for &label in &graph.order {
            let (block, mut known) =
                (&code.blocks[label], at_start[label].clone().unwrap_or_default());
            places.enter(&mut known, block);
            block.insts.iter().for_each(|it| places.pass(&mut known, it));
            for to in block.successors() {
                let common = at_start[to].as_ref().map_or(known.clone(), |it| it & &known);
                let has_shrunk = at_start[to].as_ref().is_some_and(|it| !it.is_subset(&common));
                has_changed |= has_shrunk && graph.place[to] <= graph.place[label];
                at_start[to] = Some(common);
            }
        }
    }

    let (original, first_var) = (code.clone(), code.vars);
    code.vars += places.all.len();
    for &label in &graph.order {
        let (block, mut known) =
            (&mut code.blocks[label], at_start[label].take().unwrap_or_default());
        places.enter(&mut known, block);
        for mut inst in mem::take(&mut block.insts) {
            let number = places.number(&inst.op);
            let was_known = number.is_some_and(|it| known.contains(it));
            places.pass(&mut known, &inst);
            let mut copy = None;
            match (number.map(|it| first_var + it), &inst.op) {
                (Some(var), Op::Load(_)) if was_known => {
                    (inst.op, has_changed) = (Op::Copy(Operand::Var(var)), true)
                }
                (Some(var), &Op::Store(_, value)) => copy = Some((var, value)),
                (Some(var), _) => copy = Some((var, Operand::Var(inst.var))),
                (None, _) => {}
            }
            let copy = copy.map(|(var, value)| Inst { var, op: Op::Copy(value), line: inst.line });
            block.insts.extend([inst].into_iter().chain(copy));
        }
    }
    if !has_changed {
        *code = original;
    }
    Ok(has_changed)
}
