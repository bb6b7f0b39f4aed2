// SPDX-License-Identifier: MIT OR Apache-2.0

//! Puts the blocks in order, adds the frame and the masks, and encodes them.

use std::collections::{BTreeSet, HashMap};

use iced_x86::{BlockEncoder, BlockEncoderOptions, Instruction, InstructionBlock, Mnemonic};

use super::encode::instruction;
use super::machine::Operand::{Imm, Memory, Reg};
use super::machine::{self, Base, Block, End, Inst, Machine, RDI, RSP, conditional};
use crate::confine::Bounds;
use crate::ir::graph::Graph;
use crate::ir::{Label, Test};
use crate::memory::STACK;
use crate::source::Line;

/// Stands for the address of the first block until all are encoded. No region is that far away.
const FIRST_LABEL: usize = 1 << 30;

/// Where everything is that the code touches.
pub struct Layout {
    /// From the start of the code.
    pub regions: Vec<u64>,
    pub saved: Vec<machine::Reg>,
    /// The bytes of the frame beneath the spills, and of the whole.
    pub locals: u32,
    pub frame: u32,
    pub needs_base: bool,
}

#[derive(Default)]
pub struct Emitted {
    pub code: Vec<u8>,
    /// The offset and the line of each instruction.
    pub lines: Vec<(u32, Line)>,
    /// For each block, its instructions, and the successor that takes one more to get to.
    costs: HashMap<Label, (usize, Option<Label>)>,
}

struct Emitter<'a> {
    layout: &'a Layout,
    out: Vec<(Instruction, Line)>,
    bounds: Bounds,
}

impl Emitted {
    pub fn cost(&self, label: Label, next: Option<Label>) -> usize {
        self.costs
            .get(&label)
            .map_or(0, |&(count, far)| count + usize::from(far.is_some() && far == next))
    }
}

/// The first block from this one on that does anything.
fn resolve(machine: &Machine, mut label: Label) -> Label {
    while let Block { insts, end: End::Jump(to), .. } = &machine.blocks[label]
        && insts.is_empty()
        && label != 0
    {
        label = *to;
    }
    label
}

fn successors(machine: &Machine, label: Label) -> Vec<Label> {
    match machine.blocks[label].end {
        End::Jump(to) => vec![resolve(machine, to)],
        End::Branch(_, targets) => targets.map(|it| resolve(machine, it)).into(),
        End::Return => Vec::new(),
    }
}

/// Each block is followed by a successor that has no other predecessor left, if there is one.
fn arrange(machine: &Machine, graph: &Graph) -> Vec<Label> {
    let mut left: BTreeSet<_> = (0..graph.order.len())
        .filter(|&it| resolve(machine, graph.order[it]) == graph.order[it])
        .collect();
    let onward = |from: Label| {
        successors(machine, from).into_iter().filter(move |&to| graph.place[to] > graph.place[from])
    };
    let mut missing = vec![0; machine.blocks.len()];
    left.iter().flat_map(|&it| onward(graph.order[it])).for_each(|to| missing[to] += 1);
    let (mut order, mut next) = (Vec::new(), None);
    while let Some(label) = next.or_else(|| left.first().map(|&it| graph.order[it])) {
        left.remove(&graph.place[label]);
        // The copies for a loop's next round come before its head, so that they need no jump.
        let only_copies = |&&it: &&Label| {
            let Block { insts, end, .. } = &machine.blocks[it];
            let is_edge = matches!(graph.predecessors[it][..], [from] if matches!(machine.blocks[from].end, End::Branch(..)));
            is_edge && matches!(end, End::Jump(_)) && insts.iter().all(|it| it.copy().is_some())
        };
        let mut latches =
            graph.predecessors[label].iter().filter(|&&it| graph.place[it] > graph.place[label]);
        order.extend(latches.find(|it| only_copies(it) && left.remove(&graph.place[**it])));
        order.push(label);
        onward(label).for_each(|to| missing[to] -= 1);
        let ready = onward(label).filter(|&it| missing[it] == 0 && left.contains(&graph.place[it]));
        next = ready.max_by_key(|&it| {
            (
                graph.depth[it],
                !matches!(machine.blocks[it].end, End::Return),
                machine.blocks[it].insts.len(),
            )
        });
    }
    order
}

pub fn emit(machine: &Machine, graph: &Graph, layout: &Layout) -> Emitted {
    let (order, mut emitted) = (arrange(machine, graph), Emitted::default());
    let mut entries = vec![0; machine.blocks.len()];
    order.iter().flat_map(|&it| successors(machine, it)).for_each(|to| entries[to] += 1);
    let mut emitter = Emitter { layout, out: Vec::new(), bounds: Bounds::default() };
    let mut falls_through = false;
    for (place, &label) in order.iter().enumerate() {
        let (block, start, next) =
            (&machine.blocks[label], emitter.out.len(), order.get(place + 1).copied());
        if label == 0 {
            emitter.prologue(block.insts.first().map_or(block.line, |it| it.line));
        } else if !falls_through || entries[label] > 1 {
            emitter.bounds = Bounds::default();
        }
        tidy(block).iter().for_each(|it| emitter.inst(it));
        let (mut far, targets) = (None, successors(machine, label));
        match (block.end, &targets[..]) {
            (End::Branch(test, originals), &[first, second]) => {
                let is_swapped = next == Some(first)
                    || next != Some(second) && graph.depth[second] > graph.depth[first];
                let (test, taken, other) = if is_swapped {
                    (test.negated(), second, first)
                } else {
                    (test, first, second)
                };
                emitter.jump(conditional(test).0, taken, block.line);
                far = (next != Some(other)).then_some((other, originals[usize::from(!is_swapped)]));
            }
            (_, &[to]) if next != Some(to) => emitter.jump(Mnemonic::Jmp, to, block.line),
            (End::Return, _) => emitter.epilogue(block.line),
            _ => {}
        }
        emitted.costs.insert(label, (emitter.out.len() - start, far.map(|it| it.1)));
        far.into_iter().for_each(|(to, _)| emitter.jump(Mnemonic::Jmp, to, block.line));
        falls_through = next.is_some_and(|it| targets.contains(&it));
        emitter.out[start].0.set_ip((FIRST_LABEL + label) as u64);
    }
    // Stops straight-line speculation, even if the code fills its last page.
    emitter.put(Mnemonic::Int3, &[], 0);

    let (instructions, lines): (Vec<_>, Vec<_>) = emitter.out.into_iter().unzip();
    let options = BlockEncoderOptions::RETURN_NEW_INSTRUCTION_OFFSETS;
    let encoded = BlockEncoder::encode(64, InstructionBlock::new(&instructions, 0), options);
    let encoded = encoded.expect("each has its own form");
    emitted.lines = encoded.new_instruction_offsets.into_iter().zip(lines).collect();
    Emitted { code: encoded.code_buffer, ..emitted }
}

/// Turns `lea` into `add` where it can, and drops a final `test` of what has just set the flags.
fn tidy(block: &Block) -> Vec<Inst> {
    use Mnemonic::{Add, And, Lea, Or, Sub, Xor};
    let mut insts = block.insts.clone();
    for inst in insts.iter_mut().filter(|it| it.mnemonic == Lea) {
        let [
            Reg(to, bits),
            Memory(machine::Memory { base: Base::Sum(Some(base)), index, offset, .. }),
        ] = inst.operands[..]
        else {
            continue;
        };
        inst.operands[1] = match (index, offset) {
            (None, _) if base == to => Imm(offset),
            (Some((other, 1)), 0) if base == to => Reg(other, bits),
            (Some((other, 1)), 0) if other == to => Reg(base, bits),
            _ => continue,
        };
        inst.mnemonic = Add;
    }
    if let (End::Branch(Test::Equal | Test::Unequal, _), [.., setter, test]) =
        (block.end, &insts[..])
        && matches!((setter.mnemonic, test.mnemonic), (Add | Sub | And | Or | Xor, Mnemonic::Test))
        && test.operands.iter().all(|&it| it == setter.operands[0])
    {
        insts.pop();
    }
    insts
}

impl Emitter<'_> {
    fn put(&mut self, mnemonic: Mnemonic, operands: &[machine::Operand], line: Line) {
        let instruction = instruction(mnemonic, operands);
        self.bounds.pass(&instruction);
        self.out.push((instruction, line));
    }

    fn jump(&mut self, mnemonic: Mnemonic, to: Label, line: Line) {
        self.put(mnemonic, &[Imm((FIRST_LABEL + to).try_into().expect("blocks are few"))], line);
    }

    fn prologue(&mut self, line: Line) {
        self.put(Mnemonic::Endbr64, &[], line);
        self.layout.saved.iter().for_each(|&it| self.put(Mnemonic::Push, &[Reg(it, 64)], line));
        self.move_stack(Mnemonic::Sub, line);
        if self.layout.needs_base {
            self.put(
                Mnemonic::Lea,
                &[Reg(RDI, 64), Memory(machine::Memory::sum(None, None, 0))],
                line,
            );
        }
    }

    fn epilogue(&mut self, line: Line) {
        self.move_stack(Mnemonic::Add, line);
        self.layout
            .saved
            .iter()
            .rev()
            .for_each(|&it| self.put(Mnemonic::Pop, &[Reg(it, 64)], line));
        self.put(Mnemonic::Ret, &[], line);
    }

    fn move_stack(&mut self, mnemonic: Mnemonic, line: Line) {
        if self.layout.frame > 0 {
            self.put(mnemonic, &[Reg(RSP, 64), Imm(self.layout.frame.into())], line);
        }
    }

    /// The instructions right before may have done this already.
    fn mask(&mut self, reg: machine::Reg, mask: u32, line: Line) {
        if self.bounds.0[reg] > mask.into() {
            self.put(Mnemonic::And, &[Reg(reg, 32), Imm(mask.into())], line);
        }
    }

    fn inst(&mut self, inst: &Inst) {
        let mut operands = inst.operands.clone();
        for operand in &mut operands {
            let Memory(memory) = operand else { continue };
            let (base, start) = match memory.base {
                Base::Sum(_) => continue,
                Base::Spills => (Some(RSP), self.layout.locals.into()),
                Base::Region(STACK) => (Some(RSP), 0),
                Base::Region(region) => {
                    (memory.index.map(|_| RDI), self.layout.regions[region].cast_signed())
                }
            };
            memory.index.into_iter().for_each(|(reg, _)| self.mask(reg, memory.mask, inst.line));
            (memory.base, memory.offset) = (Base::Sum(base), start + memory.offset);
        }
        // The number of a bit can reach beyond its word.
        if let (Mnemonic::Bts | Mnemonic::Btr | Mnemonic::Btc, &[_, Reg(reg, bits)]) =
            (inst.mnemonic, &operands[..])
        {
            self.mask(reg, bits - 1, inst.line);
        }
        self.put(inst.mnemonic, &operands, inst.line);
        self.out.last_mut().into_iter().for_each(|it| it.0.set_has_lock_prefix(inst.is_locked));
    }
}
