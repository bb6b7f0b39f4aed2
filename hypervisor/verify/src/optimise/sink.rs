// SPDX-License-Identifier: MIT OR Apache-2.0

//! Drops a store that another overwrites at once, on each path where it does.
//!
//! After `if (++head == SIZE) head = 0;`, no other thread can then find `SIZE` in `head`.

use std::mem;

use super::clean;
use crate::ir::{Access, Block, Code, Edge, End, Inst, Op};
use crate::memory::Memory;
use crate::source::Result;

/// How far it looks ahead.
const INSTS_MAX: usize = 64;

#[derive(PartialEq)]
enum Fate {
    Overwritten,
    /// Something may see it, or must come after it.
    Needed,
    Open,
}

fn fate(store: &Access, insts: &[Inst]) -> Fate {
    let found = insts.iter().take(INSTS_MAX).find_map(|inst| match (&inst.op, inst.op.access()) {
        (Op::Store(it, _), _) if it.is_same_place(store) && !it.is_volatile => {
            Some(Fate::Overwritten)
        }
        (Op::Fence(_) | Op::Atomic(..), _) => Some(Fate::Needed),
        (&Op::Forget(id), _) if store.object.is_none_or(|it| it == id) => Some(Fate::Needed),
        (_, Some(it)) if it.is_volatile || it.may_overlap(store) => Some(Fate::Needed),
        _ => None,
    });
    found.unwrap_or(if insts.len() > INSTS_MAX { Fate::Needed } else { Fate::Open })
}

pub fn sink(code: &mut Code, _: &Memory) -> Result<bool> {
    let (graph, mut has_changed) = (clean::reachable(code)?, false);
    for &label in &graph.order {
        for place in (0..code.blocks[label].insts.len()).rev() {
            let block = &code.blocks[label];
            let Op::Store(store @ Access { is_volatile: false, .. }, _) = &block.insts[place].op
            else {
                continue;
            };
            let overwrites = |edge: &Edge| {
                graph.predecessors.get(edge.to).is_some_and(|it| it.len() == 1)
                    && fate(store, &code.blocks[edge.to].insts) == Fate::Overwritten
            };
            let other_edge = match (fate(store, &block.insts[place + 1..]), &block.end) {
                (Fate::Overwritten, _) => None,
                (Fate::Open, End::Branch(_, edges)) if edges.iter().any(overwrites) => {
                    edges.iter().position(|it| !overwrites(it))
                }
                _ => continue,
            };
            let (new, block) = (code.blocks.len(), &mut code.blocks[label]);
            let store = block.insts.remove(place);
            if let Some(number) = other_edge {
                let edge = mem::replace(&mut block.end.edges_mut()[number], Edge::to(new));
                code.add(Block {
                    line: store.line,
                    insts: vec![store],
                    ..Block::new(End::Jump(edge), 0)
                });
            }
            has_changed = true;
        }
    }
    Ok(has_changed)
}
