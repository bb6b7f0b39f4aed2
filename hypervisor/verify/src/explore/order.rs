// SPDX-License-Identifier: MIT OR Apache-2.0

//! An order in which each instruction follows all that lead to it, but for the heads of loops.
//! It is Bourdoncle's weak topological order. Precision depends on it, and soundness does not.

use crate::op::Op;

pub enum Element {
    Single(usize),
    /// The head, and the rest of the body.
    Loop(usize, Vec<Element>),
}

pub fn of(ops: &[Op]) -> Vec<Element> {
    let mut search = Search { ops, numbers: vec![0; ops.len()], path: Vec::new(), count: 0 };
    let mut order = Vec::new();
    search.visit(0, &mut order);
    order.reverse();
    order
}

/// Whether each instruction is the head of a loop. Every cycle has one.
pub fn loop_heads(ops: &[Op]) -> Vec<bool> {
    let (mut is_head, mut rest) = (vec![false; ops.len()], of(ops));
    while let Some(element) = rest.pop() {
        if let Element::Loop(head, body) = element {
            is_head[head] = true;
            rest.extend(body);
        }
    }
    is_head
}

/// How deeply its loops nest.
pub fn depth(order: &[Element]) -> usize {
    let of = |it: &Element| if let Element::Loop(_, body) = it { 1 + depth(body) } else { 0 };
    order.iter().map(of).max().unwrap_or(0)
}

struct Search<'a> {
    ops: &'a [Op],
    /// 0 before the visit, and the maximum once an instruction has its place.
    numbers: Vec<usize>,
    path: Vec<usize>,
    count: usize,
}

impl Search<'_> {
    /// Gives the lowest number that `pc` leads back to. `order` grows backwards.
    fn visit(&mut self, pc: usize, order: &mut Vec<Element>) -> usize {
        self.count += 1;
        let (own, height) = (self.count, self.path.len());
        self.numbers[pc] = own;
        self.path.push(pc);
        let lowest = self.visit_successors(pc, order);
        if lowest >= own {
            self.path.drain(height..).for_each(|member| self.numbers[member] = 0);
            self.numbers[pc] = usize::MAX;
            order.push(if lowest == own {
                let mut body = Vec::new();
                self.visit_successors(pc, &mut body);
                body.reverse();
                Element::Loop(pc, body)
            } else {
                Element::Single(pc)
            });
            return usize::MAX;
        }
        lowest
    }

    fn visit_successors(&mut self, pc: usize, order: &mut Vec<Element>) -> usize {
        let successors = self.ops[pc].successors(pc).into_iter().flatten();
        let number = |next: usize| match self.numbers[next] {
            0 => self.visit(next, order),
            known => known,
        };
        successors.map(number).min().unwrap_or(usize::MAX)
    }
}
