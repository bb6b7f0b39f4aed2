// SPDX-License-Identifier: MIT OR Apache-2.0

//! Removes the blocks, parameters and instructions that do nothing.

use std::mem;

use crate::ir::graph::Graph;
use crate::ir::{Block, Code, Edge, End, Op, Operand, ZERO};
use crate::source::Result;

fn blank() -> Block {
    Block::new(End::Return(ZERO), 0)
}

/// Empties the blocks that nothing reaches. All keep their labels.
pub fn reachable(code: &mut Code) -> Result<Graph> {
    let graph = Graph::new(code)?;
    let blocks = code.blocks.iter_mut().zip(&graph.place);
    blocks.filter(|it| *it.1 == usize::MAX).for_each(|(block, _)| *block = blank());
    Ok(graph)
}

/// What stands for each variable that is gone.
#[derive(Default)]
pub struct Replacements(Vec<Option<Operand>>);

impl Replacements {
    pub fn set(&mut self, var: usize, operand: Operand) {
        self.0.resize(self.0.len().max(var + 1), None);
        self.0[var] = Some(self.of(operand)).filter(|&it| it != Operand::Var(var));
    }

    pub fn of(&self, mut operand: Operand) -> Operand {
        while let Some(&Some(next)) = operand.var().and_then(|it| self.0.get(it)) {
            operand = next;
        }
        operand
    }

    pub fn has(&self, var: usize) -> bool {
        self.0.get(var).is_some_and(Option::is_some)
    }

    pub fn apply(&self, code: &mut Code) {
        code.retain_parameters(|it| !self.has(it));
        code.each_operand(|it| *it = self.of(*it));
    }
}

/// Removes each parameter that is only ever given one value.
pub fn parameters(code: &mut Code, graph: &Graph) {
    let (inputs, mut replacements, mut has_changed) =
        (code.inputs(), Replacements::default(), true);
    while mem::take(&mut has_changed) {
        for &var in graph.order.iter().flat_map(|&it| &code.blocks[it].parameters) {
            let values = inputs[var].iter().map(|&it| replacements.of(it));
            let mut values = values.filter(|&it| it != Operand::Var(var));
            if !replacements.has(var)
                && let Some(only) = values.next().filter(|&first| values.all(|it| it == first))
            {
                replacements.set(var, only);
                has_changed = true;
            }
        }
    }
    replacements.apply(code);
}

/// Removes the checks of values that cannot be unset.
pub fn checks(code: &mut Code) {
    let mut outputs = vec![Vec::new(); code.vars];
    for (parameter, inputs) in code.inputs().into_iter().enumerate() {
        inputs.into_iter().filter_map(Operand::var).for_each(|it| outputs[it].push(parameter));
    }
    let mut open: Vec<_> = code.insts().filter(|it| it.op == Op::Unset).map(|it| it.var).collect();
    let mut may_be_unset = vec![false; code.vars];
    while let Some(var) = open.pop() {
        may_be_unset[var] = true;
        open.append(&mut outputs[var]);
    }
    let is_idle =
        |op: &Op| matches!(op, Op::Check(it, _) if it.var().is_none_or(|it| !may_be_unset[it]));
    code.blocks.iter_mut().for_each(|block| block.insts.retain(|it| !is_idle(&it.op)));
}

pub fn dead_code(code: &mut Code) {
    let (definitions, inputs) = (code.definitions(), code.inputs());
    let effects = code.insts().filter(|it| it.op.has_effect()).map(|it| it.var);
    let mut wanted: Vec<_> =
        effects.chain(code.blocks.iter().flat_map(|it| it.end.tested())).collect();
    let mut is_live = vec![false; code.vars];
    while let Some(var) = wanted.pop() {
        if !mem::replace(&mut is_live[var], true) {
            wanted.extend(definitions[var].iter().flat_map(|it| it.op.reads()));
            wanted.extend(inputs[var].iter().filter_map(|it| it.var()));
        }
    }
    code.retain_parameters(|it| is_live[it]);
    code.blocks.iter_mut().for_each(|block| block.insts.retain(|it| is_live[it.var]));
}

/// Skips each empty block whose way is known, and joins blocks that only lead to each other.
pub fn blocks(code: &mut Code, graph: &Graph) -> bool {
    let mut has_changed = false;
    // Later blocks come first, so that one step skips a whole chain.
    for &label in graph.order.iter().rev() {
        for number in 0..code.blocks[label].end.edges().len() {
            let to = code.blocks[label].end.edges()[number].to;
            let onward = match (&code.blocks[label].end, &code.blocks[to].end) {
                (_, End::Jump(onward)) => onward,
                (End::Branch(own, _), End::Branch(its, edges)) if own == its => &edges[number],
                (End::Branch(own, _), End::Branch(its, edges)) if own.negated() == *its => {
                    &edges[1 - number]
                }
                _ => continue,
            };
            if code.blocks[to].is_empty() && graph.heads[to].is_none() {
                code.blocks[label].end.edges_mut()[number] = onward.clone();
                has_changed = true;
            }
        }
        if let End::Branch(_, [first, second]) = &code.blocks[label].end
            && first == second
        {
            code.blocks[label].end = End::Jump(first.clone());
            has_changed = true;
        }
    }
    // The blocks that are now skipped must not count.
    let mut entries = vec![0; code.blocks.len()];
    for &label in &graph.order {
        if label == 0 || entries[label] > 0 || graph.heads[label].is_some() {
            code.blocks[label].successors().for_each(|to| entries[to] += 1);
        }
    }
    for &label in &graph.order {
        while let End::Jump(Edge { to, ref arguments }) = code.blocks[label].end
            && (label == 0 || entries[label] > 0)
            && to != label
            && entries[to] == 1
            && arguments.is_empty()
        {
            let (next, block) =
                (mem::replace(&mut code.blocks[to], blank()), &mut code.blocks[label]);
            block.insts.extend(next.insts);
            (block.end, block.line, has_changed) = (next.end, next.line, true);
        }
    }
    has_changed
}

/// Gives each branch that passes arguments a block in which to copy them.
pub fn split_edges(code: &mut Code) {
    for label in 0..code.blocks.len() {
        for number in 0..2 {
            let (new, block) = (code.blocks.len(), &mut code.blocks[label]);
            if let End::Branch(_, edges) = &mut block.end
                && !edges[number].arguments.is_empty()
            {
                let (edge, line) = (mem::replace(&mut edges[number], Edge::to(new)), block.line);
                code.add(Block::new(End::Jump(edge), line));
            }
        }
    }
}
