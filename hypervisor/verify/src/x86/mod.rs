// SPDX-License-Identifier: MIT OR Apache-2.0

//! Compiles a function that has passed the checks.
//!
//! Regions follow the code at distances that the kernel checks, so they are addressed from RIP, and
//! the function does not use its table entry. The dispatcher clears the scratch registers.

mod allocate;
mod emit;
mod encode;
mod machine;
mod select;

use std::collections::BTreeSet;

use self::emit::{Emitted, Layout, emit};
use self::machine::{Base, Machine, RAX, RCX, RDI, RDX, Reg};
use crate::confine::Mapping;
use crate::error::flaw;
use crate::explore::Findings;
use crate::ir::Code;
use crate::ir::graph::Graph;
use crate::memory::{Kind, Memory, STACK};
use crate::source::{Line, Result};

pub const PAGE_SIZE: u64 = 4096;
/// The stack is one page, which also holds the return address and the frame of an exception.
const STACK_MAX: u32 = 3968;
/// The registers that need no saving, and those that do.
const SCRATCH: [Reg; 9] = [RAX, RDX, 6, 8, 10, RDI, RCX, 9, 11];
const SAVED: [Reg; 6] = [3, 5, 12, 13, 14, 15];
/// A function that leaves these alone is *light*, which saves the dispatcher so many instructions.
const HEAVY: [Reg; 3] = [RCX, 9, 11];
const LIGHT_SAVES: usize = 4;

pub struct Compiled {
    pub code: Vec<u8>,
    /// The offset and the line of each instruction.
    pub lines: Vec<(u32, Line)>,
    /// One for each region. The stack and an empty region have no pages.
    pub mappings: Vec<Mapping>,
    pub stack_size: u32,
    /// The most instructions on any path, from `endbr64` to `ret`.
    pub bound: usize,
}

/// `limit` is on the bound. It may not keep to that.
pub fn compile(code: &Code, memory: &Memory, found: &Findings, limit: usize) -> Result<Compiled> {
    let graph = Graph::new(code)?;
    let machine = select::select(code, &graph, memory, found);
    let needs_base = accesses(&machine).any(|(region, it)| region != STACK && it.index.is_some());
    let build = |avoided: &[Reg]| {
        let is_free = |it: &Reg| !(avoided.contains(it) || needs_base && *it == RDI);
        let colours: Vec<_> = SCRATCH.into_iter().chain(SAVED).filter(is_free).collect();
        let mut machine = machine.clone();
        allocate::allocate(&mut machine, &graph, &colours);
        let is_heavy = used(&machine).iter().any(|it| HEAVY.contains(it));
        (assemble(&machine, &graph, memory, found, needs_base), is_heavy)
    };
    let (mut best, is_heavy) = build(&[]);
    if is_heavy && !used(&machine).contains(&RCX) {
        let (light, _) = build(&HEAVY);
        if light.bound < best.bound + LIGHT_SAVES
            && light.bound <= limit
            && light.stack_size <= STACK_MAX
        {
            best = light;
        }
    }
    if best.stack_size > STACK_MAX {
        let need = format!("it needs {} bytes of stack, and has {STACK_MAX}", best.stack_size);
        return Err((0, flaw!(Stack, "{need}; make its arrays static")));
    }
    Ok(best)
}

fn accesses(machine: &Machine) -> impl Iterator<Item = (usize, machine::Memory)> {
    let all = machine.blocks.iter().flat_map(|it| &it.insts).filter_map(|it| it.memory());
    all.filter_map(|it| if let Base::Region(region) = it.base { Some((region, it)) } else { None })
}

fn used(machine: &Machine) -> BTreeSet<Reg> {
    let regs = machine.blocks.iter().flat_map(|it| &it.insts).map(|it| it.regs());
    regs.flat_map(|(reads, writes)| reads.into_iter().chain(writes)).collect()
}

fn assemble(
    machine: &Machine,
    graph: &Graph,
    memory: &Memory,
    found: &Findings,
    needs_base: bool,
) -> Compiled {
    let reach = |region| {
        accesses(machine).filter(|it| it.0 == region).map(|it| it.1.reach()).max().unwrap_or(0)
    };
    let locals = u32::try_from(reach(STACK).next_multiple_of(8)).expect("it is masked");
    let (used, frame) = (used(machine), locals + machine.spill_bytes);
    let saved: Vec<_> = SAVED.into_iter().filter(|it| used.contains(it)).collect();
    let stack_size = saved.iter().fold(frame, |size, _| size + 8);
    let mut layout = Layout { regions: Vec::new(), saved, locals, frame, needs_base };
    let mut code_size = PAGE_SIZE;
    loop {
        // Each region is followed by a guard page, and so is the code.
        let (mut offset, mut mappings) = (code_size + PAGE_SIZE, Vec::new());
        layout.regions.clear();
        for (number, region) in memory.regions.iter().enumerate() {
            let skipped = region.address.map_or(0, |address| address % PAGE_SIZE);
            let needed =
                if number == STACK { 0 } else { reach(number).max(region.bytes.len() as u64) };
            let size = (skipped + needed).next_multiple_of(PAGE_SIZE);
            layout.regions.push(offset + skipped);
            mappings.push(Mapping {
                pages: offset..offset + size,
                is_writable: region.kind != Kind::Input,
            });
            offset += if size == 0 { 0 } else { size + PAGE_SIZE };
        }
        let emitted = emit(machine, graph, &layout);
        let needed = (emitted.code.len() as u64).next_multiple_of(PAGE_SIZE);
        if std::mem::replace(&mut code_size, needed) == needed {
            let bound = found.longest(|label, next| emitted.cost(label, next));
            let Emitted { code, lines, .. } = emitted;
            return Compiled { code, lines, mappings, stack_size, bound };
        }
    }
}
