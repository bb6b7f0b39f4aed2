// SPDX-License-Identifier: MIT OR Apache-2.0

//! The passes that copy blocks. A copy sets the same variables as its original.

use std::collections::HashMap;
use std::ops::Range;

use itertools::Itertools;

use super::clean;
use crate::ir::graph::Graph;
use crate::ir::{Code, Condition, End, Inst, Label, Op, Operand, Var};
use crate::memory::Memory;
use crate::source::Result;

/// The most instructions in a block that is copied, and in a loop once it is unrolled.
const BLOCK_MAX: usize = 12;
const UNROLLED_MAX: usize = 192;
const ROUNDS_MAX: usize = 8;

/// Works out values from one variable's.
struct Evaluator<'a>(Vec<Option<&'a Inst>>);

impl Evaluator<'_> {
    fn value(&self, operand: Operand, given: (Var, u64), depth: usize) -> Option<u64> {
        let inner = |it| self.value(it, given, depth.checked_sub(1)?);
        match operand {
            Operand::Const(value) => Some(value),
            Operand::Var(var) if var == given.0 => Some(given.1),
            Operand::Var(var) => match self.0[var]?.op {
                Op::Alu(alu, bits, left, right) => {
                    Some(alu.apply(bits, inner(left)?, inner(right)?))
                }
                Op::Unary(unary, bits, value) => Some(unary.apply(bits, inner(value)?)),
                _ => None,
            },
        }
    }

    fn holds(&self, condition: Condition, given: (Var, u64)) -> Option<bool> {
        let [left, right] = [condition.left, condition.right].map(|it| self.value(it, given, 3));
        Some(condition.test.holds(condition.bits, left?, right?))
    }

    fn is_comparison(&self, operand: Operand) -> bool {
        let op = operand.var().and_then(|it| self.0[it]).map(|it| &it.op);
        matches!(op, Some(Op::Compare(_)))
    }
}

/// A block, and the number of one of its edges.
type Exit = (Label, usize);

fn exits<'a>(code: &'a Code, graph: &'a Graph) -> impl Iterator<Item = Exit> + 'a {
    graph
        .order
        .iter()
        .flat_map(|&from| (0..code.blocks[from].end.edges().len()).map(move |it| (from, it)))
}

fn target(code: &Code, (from, number): Exit) -> Label {
    code.blocks[from].end.edges()[number].to
}

/// Gives each edge a copy of the block that it leads to.
fn copy_targets(code: &mut Code, exits: &[Exit]) -> bool {
    for &exit @ (from, number) in exits {
        let mut copy = code.blocks[target(code, exit)].clone();
        if matches!((&code.blocks[from].end, &copy.end), (End::Jump(_), End::Return(_))) {
            copy.line = code.blocks[from].line;
        }
        code.blocks[from].end.edges_mut()[number].to = code.add(copy);
    }
    !exits.is_empty()
}

/// Lets an edge go straight on, if it decides the next branch. That is how `&&`, flags and the error
/// codes of inlined functions turn back into control flow, which the checks can follow.
pub fn thread(code: &mut Code, _: &Memory) -> Result<bool> {
    let (graph, evaluator) = (clean::reachable(code)?, Evaluator(code.definitions()));
    let decides = |&(from, number): &Exit| {
        let edge = &code.blocks[from].end.edges()[number];
        let block = &code.blocks[edge.to];
        let mut pairs = block.parameters.iter().zip(&edge.arguments);
        let is_useful = match block.end {
            End::Jump(_) => block.size() == 0 && !block.parameters.is_empty(),
            End::Branch(condition, _) => pairs.any(|(&var, &argument)| match argument {
                Operand::Const(value) => evaluator.holds(condition, (var, value)).is_some(),
                _ => {
                    evaluator.is_comparison(argument)
                        && evaluator.holds(condition, (var, 0)).is_some()
                }
            }),
            End::Return(_) | End::Refuse(_) => false,
        };
        is_useful && graph.heads[edge.to].is_none() && block.size() <= BLOCK_MAX
    };
    let chosen: Vec<_> = exits(code, &graph).filter(decides).collect();
    Ok(copy_targets(code, &chosen))
}

pub fn returns(code: &mut Code, _: &Memory) -> Result<bool> {
    let graph = clean::reachable(code)?;
    let is_chosen = |&exit: &Exit| {
        let block = &code.blocks[target(code, exit)];
        matches!(block.end, End::Return(_)) && !block.parameters.is_empty() && block.size() <= 2
    };
    let chosen: Vec<_> = exits(code, &graph).filter(is_chosen).collect();
    Ok(copy_targets(code, &chosen))
}

struct Loop<'a> {
    head: Label,
    blocks: &'a [Label],
    entries: Vec<Exit>,
    repeats: Vec<Exit>,
    /// It goes on while this holds at its head.
    condition: Condition,
}

impl<'a> Loop<'a> {
    fn at(code: &Code, graph: &'a Graph, span: &Range<usize>) -> Option<Self> {
        let (blocks, head) = (&graph.order[span.clone()], graph.order[span.start]);
        let End::Branch(condition, edges) = &code.blocks[head].end else { return None };
        let condition = match edges.each_ref().map(|it| graph.is_in(span, it.to)) {
            [true, false] => *condition,
            [false, true] => condition.negated(),
            _ => return None,
        };
        let from = graph.predecessors[head].iter().flat_map(|&from| [(from, 0), (from, 1)]);
        let leads_here =
            |&(from, number): &Exit| code.blocks[from].successors().nth(number) == Some(head);
        let (repeats, entries) =
            from.filter(leads_here).unique().partition(|it| graph.is_in(span, it.0));
        Some(Self { head, blocks, entries, repeats, condition })
    }

    /// How often its body runs, if a counter fixes that.
    fn rounds(&self, code: &Code, evaluator: &Evaluator<'_>) -> Option<usize> {
        code.blocks[self.head].parameters.iter().enumerate().find_map(|(place, &var)| {
            let argument = |exits: &[Exit]| {
                let mut all = exits
                    .iter()
                    .map(|&(from, it)| code.blocks[from].end.edges()[it].arguments[place]);
                all.all_equal_value().ok()
            };
            let (mut value, next) =
                (argument(&self.entries)?.constant()?, argument(&self.repeats)?);
            for round in 0..=ROUNDS_MAX {
                if !evaluator.holds(self.condition, (var, value))? {
                    return Some(round);
                }
                value = evaluator.value(next, (var, value), 3)?;
            }
            None
        })
    }
}

/// Moves the test of each loop to its end, which saves a jump in each round.
pub fn rotate(code: &mut Code, _: &Memory) -> Result<bool> {
    let graph = clean::reachable(code)?;
    let loops: Vec<_> = graph.loops.iter().filter_map(|it| Loop::at(code, &graph, it)).collect();
    let mut has_changed = false;
    // An outer loop comes last, as its head may lead straight to an inner one.
    for Loop { head, entries, repeats, .. } in loops {
        let jumps_back = repeats.iter().any(|it| matches!(code.blocks[it.0].end, End::Jump(_)));
        if jumps_back && code.blocks[head].size() <= BLOCK_MAX {
            let copy = code.add(code.blocks[head].clone());
            entries
                .into_iter()
                .for_each(|(from, it)| code.blocks[from].end.edges_mut()[it].to = copy);
            has_changed = true;
        }
    }
    Ok(has_changed)
}

/// Puts a copy of each short innermost loop before it for each round, and one that leaves it.
pub fn unroll(code: &mut Code, _: &Memory) -> Result<bool> {
    let (graph, evaluator) = (clean::reachable(code)?, Evaluator(code.definitions()));
    let loops = graph.loops.iter().filter_map(|it| Loop::at(code, &graph, it));
    let chosen = loops.filter_map(|it| {
        let size: usize = it.blocks.iter().map(|&label| code.blocks[label].size() + 1).sum();
        let is_innermost = it.blocks[1..].iter().all(|&label| graph.heads[label].is_none());
        let rounds = it.rounds(code, &evaluator)?;
        (is_innermost && rounds * size <= UNROLLED_MAX).then_some((it, rounds))
    });
    let mut chosen: Vec<_> = chosen.collect();
    // The copies of a loop then lead to those of the next.
    chosen.sort_by_key(|it| std::cmp::Reverse(graph.place[it.0.head]));
    for (Loop { head, blocks, entries, .. }, rounds) in &chosen {
        let mut next = *head;
        for _ in 0..=*rounds {
            let mut labels: HashMap<_, _> =
                blocks.iter().copied().zip(code.blocks.len()..).collect();
            labels.insert(*head, std::mem::replace(&mut next, code.blocks.len()));
            for &label in *blocks {
                let mut copy = code.blocks[label].clone();
                copy.end
                    .edges_mut()
                    .iter_mut()
                    .for_each(|it| it.to = labels.get(&it.to).copied().unwrap_or(it.to));
                code.add(copy);
            }
        }
        entries.iter().for_each(|&(from, it)| code.blocks[from].end.edges_mut()[it].to = next);
    }
    Ok(!chosen.is_empty())
}
