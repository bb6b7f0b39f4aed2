// SPDX-License-Identifier: MIT OR Apache-2.0

//! The order of a function's blocks, its loops, and which blocks dominate which.

use std::ops::Range;

use petgraph::algo::{dominators, kosaraju_scc};
use petgraph::graphmap::DiGraphMap;

use super::{Code, Label};
use crate::error::flaw;
use crate::source::Result;

const DEPTH_MAX: usize = 12;

pub struct Graph {
    /// The reachable blocks. Each loop's are together, and only an edge to its first goes back.
    pub order: Vec<Label>,
    /// The parts of `order` that are loops. An inner one comes before that around it.
    pub loops: Vec<Range<usize>>,
    /// For each block: its place in `order`, the loop that it heads, and how many it is in.
    pub place: Vec<usize>,
    pub heads: Vec<Option<Range<usize>>>,
    pub depth: Vec<usize>,
    /// One for each edge from a reachable block.
    pub predecessors: Vec<Vec<Label>>,
}

/// For each block, the part of a walk through the dominator tree that its subtree takes.
pub struct Dominators(Vec<Range<usize>>);

impl Graph {
    pub fn new(code: &Code) -> Result<Self> {
        let count = code.blocks.len();
        let mut graph = Self {
            order: Vec::new(),
            loops: Vec::new(),
            place: vec![usize::MAX; count],
            heads: vec![None; count],
            depth: vec![0; count],
            predecessors: vec![Vec::new(); count],
        };
        let mut found = Vec::new();
        search(code, 0, &mut vec![false; count], &mut found);
        let mut rank = vec![0; count];
        found.iter().enumerate().for_each(|(number, &label)| rank[label] = number);
        graph.arrange(code, &found, &rank, 0)?;
        for (place, &label) in graph.order.iter().enumerate() {
            graph.place[label] = place;
            code.blocks[label].successors().for_each(|to| graph.predecessors[to].push(label));
        }
        Ok(graph)
    }

    /// This is Bourdoncle's weak topological order, which also suits a loop with several entries.
    fn arrange(
        &mut self,
        code: &Code,
        labels: &[Label],
        rank: &[usize],
        depth: usize,
    ) -> Result<()> {
        let part = subgraph(code, labels);
        for mut component in kosaraju_scc(&part).into_iter().rev() {
            component.sort_by_key(|&it| rank[it]);
            let (head, start) = (component[0], self.order.len());
            self.order.push(head);
            self.depth[head] = depth;
            if component.len() > 1 || part.contains_edge(head, head) {
                if depth == DEPTH_MAX {
                    let flaw = flaw!(Size, "its loops nest more than {DEPTH_MAX} deep");
                    return Err((code.blocks[head].line, flaw));
                }
                self.arrange(code, &component[1..], rank, depth + 1)?;
                self.depth[head] += 1;
                self.heads[head] = Some(start..self.order.len());
                self.loops.push(start..self.order.len());
            }
        }
        Ok(())
    }

    pub fn dominators(&self, code: &Code) -> Dominators {
        let tree = dominators::simple_fast(&subgraph(code, &self.order), 0);
        let pairs =
            || self.order.iter().filter_map(|&it| Some((it, tree.immediate_dominator(it)?)));
        let mut sizes = vec![1; code.blocks.len()];
        pairs().rev().for_each(|(child, parent)| sizes[parent] += sizes[child]);
        let mut spans: Vec<_> = sizes.iter().map(|&size| 0..size).collect();
        let mut next = vec![1; sizes.len()];
        for (child, parent) in pairs() {
            let start = spans[parent].start + next[parent];
            next[parent] += sizes[child];
            spans[child] = start..start + sizes[child];
        }
        Dominators(spans)
    }

    pub fn is_in(&self, span: &Range<usize>, label: Label) -> bool {
        span.contains(&self.place[label])
    }
}

impl Dominators {
    pub fn dominates(&self, upper: Label, lower: Label) -> bool {
        self.0[upper].contains(&self.0[lower].start)
    }
}

fn search(code: &Code, label: Label, is_seen: &mut [bool], found: &mut Vec<Label>) {
    if !std::mem::replace(&mut is_seen[label], true) {
        found.push(label);
        code.blocks[label].successors().for_each(|to| search(code, to, is_seen, found));
    }
}

fn subgraph(code: &Code, labels: &[Label]) -> DiGraphMap<Label, ()> {
    let mut graph = DiGraphMap::with_capacity(labels.len(), 2 * labels.len());
    labels.iter().for_each(|&it| _ = graph.add_node(it));
    for &from in labels {
        for to in code.blocks[from].successors() {
            if graph.contains_node(to) {
                graph.add_edge(from, to, ());
            }
        }
    }
    graph
}
