// SPDX-License-Identifier: MIT OR Apache-2.0

//! Uses what the checks have found, and takes out what was only there for them.

use std::collections::{BTreeMap, HashSet};
use std::{iter, mem};

use super::clean::{self, Replacements};
use super::simplify::simplify;
use crate::explore::Findings;
use crate::ir::{Alu, Block, Code, End, Inst, Label, Op, Operand, Var, ZERO};
use crate::memory::Memory;
use crate::source::Result;

/// Each block keeps its label, and each access its variable and its place.
pub fn finish(code: &mut Code, memory: &Memory, found: &Findings) -> Result<()> {
    let mut replacements = Replacements::default();
    found.equals().for_each(|(var, same)| replacements.set(var, same));
    for (block, taken) in code.blocks.iter_mut().zip(&found.taken) {
        block.insts.retain(|it| !it.op.is_demand());
        for Inst { var, op, .. } in &mut block.insts {
            match *op {
                _ if op.access().is_some() && !found.targets.contains_key(var) => {
                    *op = Op::Copy(ZERO)
                }
                Op::Narrow(pointer, _) => *op = Op::Copy(pointer),
                Op::Address(id, offset) => {
                    *op = Op::Copy(
                        memory.objects[id].pointer().wrapping_add(offset).cast_unsigned().into(),
                    );
                }
                Op::Unset => *op = Op::Copy(ZERO),
                _ => {}
            }
        }
        if let End::Branch(_, edges) = &block.end
            && taken[0] != taken[1]
        {
            block.end = End::Jump(edges[usize::from(taken[1])].clone());
        } else if !matches!(block.end, End::Return(_)) && *taken == [false; 2] {
            // The checks have found that nothing gets to its end.
            block.end = End::Return(ZERO);
        }
    }
    replacements.apply(code);
    simplify(code, memory, true)?;
    if drop_idle_branches(code)? {
        simplify(code, memory, true)?;
    }
    hoist(code)?;
    code.blocks.iter_mut().for_each(delay);
    Ok(())
}

/// Computes each function of one variable as late as its block allows. After `*p++`, the new pointer
/// can then have the register of the old.
fn delay(block: &mut Block) {
    fn flush(var: Var, waiting: &mut BTreeMap<Var, Inst>, insts: &mut Vec<Inst>) {
        if let Some(inst) = waiting.remove(&var) {
            inst.op.reads().into_iter().for_each(|it| flush(it, waiting, insts));
            insts.push(inst);
        }
    }
    let (mut waiting, insts) = (BTreeMap::new(), mem::take(&mut block.insts));
    let is_loaded: HashSet<_> =
        insts.iter().filter(|it| it.op.access().is_some()).map(|it| it.var).collect();
    for inst in insts {
        // One that reads a load may become part of it, or be the last to need its register.
        if matches!(inst.op.reads()[..], [only] if inst.op.is_pure() && !is_loaded.contains(&only))
        {
            waiting.insert(inst.var, inst);
        } else {
            inst.op.reads().into_iter().for_each(|it| flush(it, &mut waiting, &mut block.insts));
            block.insts.push(inst);
        }
    }
    while let Some(&var) = waiting.keys().next() {
        flush(var, &mut waiting, &mut block.insts);
    }
}

/// Removes each branch whose edges meet before either has done anything. The blocks on the way must
/// stay empty, as the bound counts either way.
fn drop_idle_branches(code: &mut Code) -> Result<bool> {
    let (graph, mut has_changed) = (clean::reachable(code)?, false);
    for &label in graph.order.iter().rev() {
        let End::Branch(_, edges) = &code.blocks[label].end else { continue };
        let onward = |&it: &Label| match &code.blocks[it] {
            block @ Block { end: End::Jump(next), .. } if block.is_empty() => {
                (next.arguments.is_empty() && graph.heads[next.to].is_none()).then_some(next.to)
            }
            _ => None,
        };
        let [first, second] =
            edges.each_ref().map(|it| iter::successors(Some(it.to), onward).last());
        if first == second {
            (code.blocks[label].end, has_changed) = (End::Jump(edges[0].clone()), true);
        }
    }
    Ok(has_changed)
}

/// Moves what is the same in each round of a loop before it, as well as constants that are too wide
/// to be part of an instruction.
fn hoist(code: &mut Code) -> Result<()> {
    let graph = clean::reachable(code)?;
    for span in &graph.loops {
        let blocks = &graph.order[span.clone()];
        let entries = blocks.iter().flat_map(|&it| &graph.predecessors[it]);
        let entries: Vec<_> = entries.filter(|&&it| !graph.is_in(span, it)).collect();
        let [&before] = entries[..] else { continue };
        if !matches!(code.blocks[before].end, End::Jump(_)) {
            continue;
        }
        let (mut varying, mut moved, mut constants) = (HashSet::new(), Vec::new(), BTreeMap::new());
        for &label in blocks {
            varying.extend(code.blocks[label].parameters.iter().copied());
            for mut inst in mem::take(&mut code.blocks[label].insts) {
                let can_trap = matches!(inst.op, Op::Alu(Alu::Div { .. } | Alu::Rem { .. }, ..));
                if inst.op.is_pure()
                    && !can_trap
                    && inst.op.reads().iter().all(|it| !varying.contains(it))
                {
                    moved.push(inst);
                    continue;
                } else if let Op::Alu(_, 64, _, operand) = &mut inst.op
                    && let Some(value) = operand.constant()
                    && i32::try_from(value.cast_signed()).is_err()
                    && value > u32::MAX.into()
                {
                    *operand = Operand::Var(*constants.entry(value).or_insert_with(|| {
                        let var = code.new_var();
                        moved.push(Inst { var, op: Op::Copy(value.into()), line: inst.line });
                        var
                    }));
                }
                varying.insert(inst.var);
                code.blocks[label].insts.push(inst);
            }
        }
        code.blocks[before].insts.extend(moved);
    }
    Ok(())
}
