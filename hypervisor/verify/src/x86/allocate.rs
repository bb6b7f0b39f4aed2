// SPDX-License-Identifier: MIT OR Apache-2.0

//! Gives each variable a register, by colouring the graph of those that are live at once.
//!
//! This is Chaitin's method with Briggs's optimistic colouring.

use std::collections::{BTreeSet, HashMap};
use std::mem;

use fixedbitset::FixedBitSet;
use iced_x86::Mnemonic;

use super::machine::{Base, End, Inst, Machine, Memory, Operand, PHYSICAL, RAX, Reg};
use crate::ir::graph::Graph;
use crate::ir::live::Liveness;

struct Conflicts {
    neighbours: Vec<FixedBitSet>,
    /// What it would cost to keep each in memory.
    costs: Vec<u64>,
    /// The register that each has been coalesced into.
    leaders: Vec<Reg>,
}

/// `colours` are the registers that it may use, the best first.
pub fn allocate(machine: &mut Machine, graph: &Graph, colours: &[Reg]) {
    renumber(machine);
    // Those that come later hold a spilled variable for one instruction.
    let spillable = machine.regs;
    loop {
        let conflicts = Conflicts::find(machine, graph, spillable);
        rename(machine, |reg| conflicts.leader(reg));
        let chosen = conflicts.colour(colours, spillable);
        let spilled =
            (0..machine.regs).filter(|&it| conflicts.leaders[it] == it && chosen[it].is_none());
        let spilled: Vec<_> = spilled.collect();
        if spilled.is_empty() {
            return rename(machine, |reg| chosen[reg].expect("none is spilled"));
        }
        spill(machine, &spilled);
    }
}

/// Also removes the copies that this makes needless.
fn rename(machine: &mut Machine, mut name: impl FnMut(Reg) -> Reg) {
    for block in &mut machine.blocks {
        let operands = block.insts.iter_mut().flat_map(|it| &mut it.operands);
        operands.for_each(|it| it.each_reg(|reg| *reg = name(*reg)));
        block.insts.retain(|it| it.copy().is_none_or(|(to, from)| to != from));
    }
}

fn renumber(machine: &mut Machine) {
    let mut numbers: HashMap<_, _> = (0..PHYSICAL).map(|it| (it, it)).collect();
    rename(machine, |reg| {
        let next = numbers.len();
        *numbers.entry(reg).or_insert(next)
    });
    machine.regs = numbers.len();
}

impl Conflicts {
    fn find(machine: &Machine, graph: &Graph, spillable: usize) -> Self {
        let mut liveness = Liveness::new(machine.blocks.len());
        for &label in &graph.order {
            let block = &machine.blocks[label];
            block
                .insts
                .iter()
                .map(Inst::regs)
                .for_each(|(reads, writes)| liveness.note(label, reads, writes));
            liveness.note(label, matches!(block.end, End::Return).then_some(RAX), []);
        }
        let (live_in, count) = (liveness.solve(graph), machine.regs);
        let neighbours = vec![FixedBitSet::with_capacity(count); count];
        let mut this = Self { neighbours, costs: vec![0; count], leaders: (0..count).collect() };
        let mut copies = Vec::new();
        for &label in &graph.order {
            let (block, weight) =
                (&machine.blocks[label], 8u64.pow(graph.depth[label].try_into().unwrap_or(0)));
            let mut live: BTreeSet<_> = match block.end {
                End::Return => [RAX].into(),
                End::Jump(to) => live_in[to].iter().copied().collect(),
                End::Branch(_, targets) => {
                    targets.iter().flat_map(|&it| &live_in[it]).copied().collect()
                }
            };
            for inst in block.insts.iter().rev() {
                let ((reads, writes), copy) = (inst.regs(), inst.copy());
                copies.extend(copy.map(|it| (weight, it)));
                live.extend(&writes);
                for (&reg, &other) in itertools::iproduct!(&writes, &live) {
                    if reg != other && copy != Some((reg, other)) {
                        this.neighbours[reg].insert(other);
                        this.neighbours[other].insert(reg);
                    }
                }
                writes.iter().for_each(|it| _ = live.remove(it));
                live.extend(&reads);
                reads.iter().chain(&writes).for_each(|&it| this.costs[it] += weight);
            }
        }
        // A variable that is tied to one of the CPU's registers can no longer join others freely.
        copies.sort_by_key(|&(weight, (to, from))| {
            (to.min(from) < PHYSICAL, std::cmp::Reverse(weight))
        });
        let copies = copies.into_iter().map(|it| it.1).filter(|it| it.0.max(it.1) < spillable);
        copies.for_each(|(to, from)| this.coalesce(to, from));
        this
    }

    fn leader(&self, mut reg: Reg) -> Reg {
        while self.leaders[reg] != reg {
            reg = self.leaders[reg];
        }
        reg
    }

    fn coalesce(&mut self, first: Reg, second: Reg) {
        let (first, second) = (self.leader(first), self.leader(second));
        let (kept, gone) = (first.min(second), first.max(second));
        if kept != gone && gone >= PHYSICAL && !self.neighbours[kept].contains(gone) {
            for other in mem::take(&mut self.neighbours[gone]).ones() {
                self.neighbours[other].remove(gone);
                self.neighbours[other].insert(kept);
                self.neighbours[kept].insert(other);
            }
            self.costs[kept] += self.costs[gone];
            self.leaders[gone] = kept;
        }
    }

    fn colour(&self, colours: &[Reg], spillable: usize) -> Vec<Option<Reg>> {
        let count = self.leaders.len();
        let mut degrees: Vec<_> = self.neighbours.iter().map(|it| it.count_ones(..)).collect();
        let mut left: BTreeSet<_> =
            (PHYSICAL..count).filter(|&it| self.leaders[it] == it).collect();
        let mut easy: Vec<_> =
            left.iter().copied().filter(|&it| degrees[it] < colours.len()).collect();
        let mut order = Vec::new();
        loop {
            let price =
                |&reg: &Reg| (reg >= spillable, self.costs[reg] * 1024 / (degrees[reg] as u64 + 1));
            let Some(reg) = easy.pop().or_else(|| left.iter().copied().min_by_key(price)) else {
                break;
            };
            left.remove(&reg);
            order.push(reg);
            for other in self.neighbours[reg].ones().filter(|it| left.contains(it)) {
                degrees[other] -= 1;
                easy.extend((degrees[other] + 1 == colours.len()).then_some(other));
            }
        }
        let mut chosen: Vec<_> = (0..count).map(|it| (it < PHYSICAL).then_some(it)).collect();
        for reg in order.into_iter().rev() {
            let taken = self.neighbours[reg]
                .ones()
                .filter_map(|it| chosen[it])
                .fold(0, |all, it| all | 1 << it);
            chosen[reg] = colours.iter().copied().find(|it| taken >> it & 1 == 0);
        }
        chosen
    }
}

fn spill(machine: &mut Machine, spilled: &[Reg]) {
    use Mnemonic::*;
    let offsets: HashMap<_, _> =
        spilled.iter().copied().zip((machine.spill_bytes..).step_by(8)).collect();
    spilled.iter().for_each(|_| machine.spill_bytes += 8);
    let slot = |reg: Reg, bits: u32| {
        let offset = (*offsets.get(&reg)?).into();
        Some(Operand::Memory(Memory {
            base: Base::Spills,
            index: None,
            mask: 0,
            offset,
            size: bits / 8,
        }))
    };
    for block in &mut machine.blocks {
        for mut inst in mem::take(&mut block.insts) {
            // One operand can stay in memory. A slot always has all 64 bits.
            for number in 0..inst.operands.len() {
                let Operand::Reg(reg, bits) = inst.operands[number] else { continue };
                let is_wide = matches!(inst.operands[..], [_, Operand::Imm(it)] if i32::try_from(it).is_err());
                let can_be_memory = match (inst.mnemonic, number) {
                    (Mov | Add | Sub | And | Or | Xor, 0) => bits == 64 && !is_wide,
                    (Mov | Add | Sub | And | Or | Xor | Imul | Movzx | Movsx | Movsxd, 1)
                    | (Cmp, _) => true,
                    _ => false,
                };
                if can_be_memory && inst.memory().is_none() {
                    inst.operands[number] = slot(reg, bits).unwrap_or(inst.operands[number]);
                }
            }
            let ((reads, writes), mut stores) = (inst.regs(), Vec::new());
            for reg in reads.iter().chain(&writes).copied().collect::<BTreeSet<_>>() {
                let Some(slot) = slot(reg, 64) else { continue };
                let held = machine.regs;
                machine.regs += 1;
                inst.operands
                    .iter_mut()
                    .for_each(|it| it.each_reg(|it| *it = if *it == reg { held } else { *it }));
                let held = Operand::Reg(held, 64);
                block
                    .insts
                    .extend(reads.contains(&reg).then(|| Inst::new(Mov, &[held, slot], inst.line)));
                stores.extend(
                    writes.contains(&reg).then(|| Inst::new(Mov, &[slot, held], inst.line)),
                );
            }
            block.insts.push(inst);
            block.insts.extend(stores);
        }
    }
}
