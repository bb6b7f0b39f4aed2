// SPDX-License-Identifier: MIT OR Apache-2.0

//! Gives each value of a variable that is set in several places a variable of its own.

use std::collections::HashMap;
use std::mem;

use super::clean;
use crate::ir::live::live_in;
use crate::ir::{Code, Inst, Op, Operand, Var};
use crate::source::Result;

/// Each block with several predecessors gets a parameter for each such variable that is live there.
/// Most are needless, and `clean::parameters` removes those.
pub fn build(code: &mut Code) -> Result<()> {
    let graph = clean::reachable(code)?;
    let mut counts = vec![0; code.vars];
    let parameters = code.blocks.iter().flat_map(|it| it.parameters.iter().copied());
    parameters.chain(code.insts().map(|it| it.var)).for_each(|var| counts[var] += 1);
    let live = live_in(code, &graph, |&var| counts[var] != 1);
    let is_join = |label: usize| graph.predecessors[label].len() > 1;

    let (entry, line) = (&mut code.blocks[0].insts, 0);
    entry.splice(..0, live[0].iter().map(|&var| Inst { var, op: Op::Unset, line }));
    let mut inherited = vec![HashMap::<Var, Var>::new(); code.blocks.len()];
    for &label in &graph.order {
        let (block, mut names) = (&mut code.blocks[label], mem::take(&mut inherited[label]));
        let mut define = |names: &mut HashMap<_, _>, var: &mut Var| {
            if counts[*var] != 1 {
                names.insert(mem::replace(var, code.vars), code.vars);
                code.vars += 1;
            }
        };
        let rename = |names: &HashMap<_, _>, operand: &mut Operand| {
            if let Operand::Var(var) = operand {
                *var = names.get(var).copied().unwrap_or(*var);
            }
        };
        if is_join(label) {
            block.parameters.extend(&live[label]);
        }
        block.parameters.iter_mut().for_each(|it| define(&mut names, it));
        for inst in &mut block.insts {
            inst.op.each_operand(|it| rename(&names, it));
            define(&mut names, &mut inst.var);
        }
        block.end.each_operand(|it| rename(&names, it));
        for edge in block.end.edges_mut() {
            let passed = live[edge.to].iter().map(|&var| (var, names[&var]));
            if is_join(edge.to) {
                edge.arguments.extend(passed.map(|it| Operand::Var(it.1)));
            } else {
                inherited[edge.to] = passed.collect();
            }
        }
    }
    Ok(())
}
