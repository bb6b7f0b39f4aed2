// SPDX-License-Identifier: MIT OR Apache-2.0

//! Folds each instruction, and computes each value only once.

use std::collections::HashMap;
use std::mem;

use super::clean::{self, Replacements};
use crate::ir::graph::{Dominators, Graph};
use crate::ir::{Code, End, Inst, Label, Op, Operand, Var, ZERO};
use crate::memory::Memory;
use crate::source::{Line, Result};

const SWEEPS_MAX: usize = 16;

/// One pass over the blocks, in order.
pub struct Sweep<'a> {
    pub memory: &'a Memory,
    /// Whether the checks are over. What they found holds for these blocks and these accesses, so
    /// both must stay. Bits that no one reads may now be left as they are.
    pub is_checked: bool,
    /// For each variable that has been passed: its operation, and the bits that may be set in it.
    seen: Vec<Option<(Option<Op>, u64)>>,
    /// How often each variable was read when the sweep began.
    uses: Vec<usize>,
    known: HashMap<Op, Vec<(Var, Label)>>,
    dominators: Dominators,
    label: Label,
    line: Line,
    insts: Vec<Inst>,
    has_changed: bool,
}

pub fn simplify(code: &mut Code, memory: &Memory, is_checked: bool) -> Result<()> {
    for _ in 0..SWEEPS_MAX {
        let graph = clean::reachable(code)?;
        clean::parameters(code, &graph);
        let mut sweep = Sweep {
            memory,
            is_checked,
            seen: vec![None; code.vars],
            uses: code.uses(),
            known: HashMap::new(),
            dominators: graph.dominators(code),
            label: 0,
            line: 0,
            insts: Vec::new(),
            has_changed: false,
        };
        sweep.run(code, &graph);
        clean::checks(code);
        clean::dead_code(code);
        if !(!is_checked && clean::blocks(code, &graph) || sweep.has_changed) {
            return Ok(());
        }
    }
    clean::reachable(code).map(drop)
}

impl Sweep<'_> {
    fn run(&mut self, code: &mut Code, graph: &Graph) {
        let (inputs, mut replacements) = (code.inputs(), Replacements::default());
        for &label in &graph.order {
            let block = &mut code.blocks[label];
            self.label = label;
            for &var in &block.parameters {
                let ones =
                    inputs[var].iter().fold(0, |all, &it| all | self.ones(replacements.of(it)));
                self.seen[var] = Some((None, ones));
            }
            for Inst { var, mut op, line } in mem::take(&mut block.insts) {
                op.each_operand(|it| *it = self.defined(replacements.of(*it)));
                self.line = line;
                replacements.set(var, self.put(op, Some(var)));
            }
            self.line = block.line;
            block.end.each_operand(|it| *it = self.defined(replacements.of(*it)));
            if let End::Branch(condition, edges) = &mut block.end {
                while let Some(simpler) = self.fold_condition(*condition) {
                    (*condition, self.has_changed) = (simpler, true);
                }
                if let Some(holds) = self.decide(*condition) {
                    (block.end, self.has_changed) =
                        (End::Jump(edges[usize::from(!holds)].clone()), true);
                }
            }
            block.insts = mem::take(&mut self.insts);
        }
        code.vars = self.seen.len();
    }

    /// Only damaged input reads a variable before its instruction.
    fn defined(&self, operand: Operand) -> Operand {
        if operand.var().is_some_and(|it| self.seen[it].is_none()) { ZERO } else { operand }
    }

    /// The result of `op`. It gets an instruction only if it needs one.
    pub fn put(&mut self, mut op: Op, var: Option<Var>) -> Operand {
        while let Some(simpler) = self.fold(&op) {
            (op, self.has_changed) = (simpler, true);
        }
        let mut earlier = self.known.get(&op).into_iter().flatten().rev();
        if let Op::Copy(operand) = op {
            self.has_changed = true;
            return operand;
        } else if let Some(&(same, _)) =
            earlier.find(|it| self.dominators.dominates(it.1, self.label))
        {
            self.has_changed = true;
            return Operand::Var(same);
        }
        let var = var.unwrap_or(self.seen.len());
        self.seen.resize(self.seen.len().max(var + 1), None);
        if op.is_pure() || matches!(op, Op::Probe { .. } | Op::Check(..)) {
            self.known.entry(op.clone()).or_default().push((var, self.label));
        }
        self.seen[var] = Some((Some(op.clone()), self.ones_of(&op)));
        self.insts.push(Inst { var, op, line: self.line });
        Operand::Var(var)
    }

    pub fn definition(&self, operand: Operand) -> Option<&Op> {
        self.seen[operand.var()?].as_ref()?.0.as_ref()
    }

    pub fn is_shared(&self, operand: Operand) -> bool {
        operand.var().and_then(|it| self.uses.get(it)).is_some_and(|&it| it > 1)
    }

    /// The bits that may be set.
    pub fn ones(&self, operand: Operand) -> u64 {
        match operand {
            Operand::Const(value) => value,
            Operand::Var(var) => self.seen[var].as_ref().map_or(u64::MAX, |it| it.1),
        }
    }
}
