// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which variables may still be read, at the start of each block.

use std::collections::BTreeSet;

use super::graph::Graph;
use super::{Code, Label, Var};

/// Gathers what the blocks read and write, each in its own order.
pub struct Liveness {
    written: Vec<BTreeSet<Var>>,
    exposed: Vec<(Label, Var)>,
}

impl Liveness {
    pub fn new(blocks: usize) -> Self {
        Self { written: vec![BTreeSet::new(); blocks], exposed: Vec::new() }
    }

    pub fn note(
        &mut self,
        label: Label,
        reads: impl IntoIterator<Item = Var>,
        writes: impl IntoIterator<Item = Var>,
    ) {
        let exposed = reads.into_iter().filter(|it| !self.written[label].contains(it));
        self.exposed.extend(exposed.map(|var| (label, var)));
        self.written[label].extend(writes);
    }

    /// The variables of each block, in order.
    pub fn solve(mut self, graph: &Graph) -> Vec<Vec<Var>> {
        let mut live = vec![Vec::new(); self.written.len()];
        // Each variable is followed to its end before the next.
        self.exposed.sort_by_key(|&(_, var)| std::cmp::Reverse(var));
        while let Some((label, var)) = self.exposed.pop() {
            if live[label].last() != Some(&var) {
                live[label].push(var);
                let before = graph.predecessors[label].iter();
                let before = before.filter(|&&it| !self.written[it].contains(&var));
                self.exposed.extend(before.map(|&it| (it, var)));
            }
        }
        live
    }
}

/// A block's own parameters are not among its variables.
pub fn live_in(code: &Code, graph: &Graph, is_wanted: impl Fn(&Var) -> bool) -> Vec<Vec<Var>> {
    let mut liveness = Liveness::new(code.blocks.len());
    for &label in &graph.order {
        let block = &code.blocks[label];
        liveness.note(label, [], block.parameters.iter().copied());
        for inst in &block.insts {
            let reads = inst.op.reads().into_iter().filter(&is_wanted);
            liveness.note(label, reads, Some(inst.var).filter(&is_wanted));
        }
        liveness.note(label, block.end.reads().filter(&is_wanted), []);
    }
    liveness.solve(graph)
}
