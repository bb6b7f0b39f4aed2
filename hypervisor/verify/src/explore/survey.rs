// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the checks can tell from the code alone, without following it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem;

use itertools::Itertools;

use crate::ir::arithmetic::signed;
use crate::ir::{Alu, Code, Condition, End, Inst, Label, Op, Operand, Unary, Var, ZERO, mask};
use crate::memory::Memory;
use crate::source::Line;

pub struct Survey<'a> {
    code: &'a Code,
    definitions: Vec<Option<&'a Inst>>,
    inputs: Vec<Vec<Operand>>,
    pub uses: Vec<usize>,
    /// Whether a variable can decide a branch or an address. No other is worth following.
    pub matters: Vec<bool>,
    /// Whether it only ever holds one of some constants.
    pub is_flag: Vec<bool>,
    /// The variables that hold whether a condition holds.
    pub comparisons: HashMap<Condition, Vec<Var>>,
    /// The numbers at which a value in memory may stop growing.
    pub limits: BTreeSet<i128>,
}

fn conditions(code: &Code) -> impl Iterator<Item = Condition> {
    let branches = code
        .blocks
        .iter()
        .filter_map(|it| if let End::Branch(it, _) = it.end { Some(it) } else { None });
    branches.chain(
        code.insts().filter_map(|it| if let Op::Compare(it) = it.op { Some(it) } else { None }),
    )
}

impl<'a> Survey<'a> {
    pub fn new(code: &'a Code, memory: &Memory) -> Self {
        let (definitions, inputs) = (code.definitions(), code.inputs());
        let mut is_flag: Vec<_> = inputs.iter().map(|it| !it.is_empty()).collect();
        while let changed @ [_, ..] = &(0..code.vars)
            .filter(|&it| {
                is_flag[it] && inputs[it].iter().any(|it| it.var().is_some_and(|it| !is_flag[it]))
            })
            .collect::<Vec<_>>()[..]
        {
            changed.iter().for_each(|&it| is_flag[it] = false);
        }
        let compared =
            conditions(code).filter_map(|it| Some(signed(it.right.constant()?, it.bits)));
        let masks = code.insts().filter_map(|it| match it.op {
            Op::Alu(Alu::And | Alu::Rem { .. }, bits, _, Operand::Const(value)) => {
                Some(signed(value, bits))
            }
            _ => None,
        });
        let limits = compared
            .chain(masks)
            .chain([0])
            .flat_map(|it| [-1, 0, 1].map(|near| i128::from(it) + near));
        let (uses, matters, limits) = (code.uses(), Vec::new(), limits.collect());
        let comparisons = code.insts().filter_map(|it| {
            if let Op::Compare(condition) = it.op { Some((condition, it.var)) } else { None }
        });
        let comparisons = comparisons.into_group_map();
        let mut survey =
            Self { code, definitions, inputs, uses, matters, is_flag, comparisons, limits };
        survey.matters = survey.find_what_matters(memory);
        survey
    }

    fn find_what_matters(&self, memory: &Memory) -> Vec<bool> {
        let mut wanted: Vec<_> = self.branches(0..self.code.blocks.len()).collect();
        let mut stores = Vec::new();
        for inst in self.code.insts() {
            wanted.extend(inst.op.access().and_then(|it| it.index.var()));
            match &inst.op {
                Op::Probe { .. } => wanted.extend(inst.op.reads()),
                Op::Store(access, _) | Op::Atomic(_, access, _) => stores.push((inst.var, access)),
                _ => {}
            }
        }
        stores.retain(|it| it.1.object.is_none_or(|it| memory.objects[it].is_private()));
        let mut matters = vec![false; self.code.vars];
        while let Some(var) = wanted.pop() {
            if !mem::replace(&mut matters[var], true) {
                wanted.extend(self.sources(var));
                if let Some(Op::Load(load) | Op::Atomic(_, load, _)) =
                    self.definitions[var].map(|it| &it.op)
                {
                    wanted.extend(
                        stores.extract_if(.., |it| it.1.may_ever_overlap(load)).map(|it| it.0),
                    );
                }
            }
        }
        matters
    }

    fn branches(&self, blocks: impl Iterator<Item = Label>) -> impl Iterator<Item = Var> {
        let ends = blocks.map(|it| &self.code.blocks[it].end);
        ends.filter(|it| matches!(it, End::Branch(..))).flat_map(End::tested)
    }

    fn sources(&self, var: Var) -> impl Iterator<Item = Var> {
        let read = self.definitions[var].into_iter().flat_map(|it| it.op.reads());
        read.chain(self.inputs[var].iter().filter_map(|it| it.var()))
    }

    /// The loads whose values these variables are computed from.
    fn loads(&self, mut wanted: Vec<Var>) -> Vec<&'a Inst> {
        let (mut seen, mut loads) = (HashSet::new(), Vec::new());
        while let Some(var) = wanted.pop() {
            match self.definitions[var] {
                _ if !seen.insert(var) => {}
                Some(inst @ Inst { op: Op::Load(_), .. }) => loads.push(inst),
                _ => wanted.extend(self.sources(var)),
            }
        }
        loads
    }

    /// Whether this store's value comes from a load that can see it.
    pub fn feeds_itself(&self, store: Var) -> bool {
        let Some(Op::Store(access, value) | Op::Atomic(_, access, value)) =
            self.definitions[store].map(|it| &it.op)
        else {
            return false;
        };
        let loads = self.loads(value.var().into_iter().collect());
        loads.iter().filter_map(|it| it.op.access()).any(|it| it.may_ever_overlap(access))
    }

    /// If `operand` comes from a load that none of these blocks tests, the line of a load of that place
    /// that one does test.
    pub fn tested_reload(&self, operand: Operand, blocks: &[Label]) -> Option<Line> {
        let tests = self.branches(blocks.iter().copied()).collect();
        let (used, tested) = (self.loads(vec![operand.var()?]), self.loads(tests));
        let mut untested = used.iter().filter(|it| tested.iter().all(|other| other.var != it.var));
        untested.find_map(|load| {
            let is_same = |it: &&&Inst| {
                it.op.access().zip(load.op.access()).is_some_and(|(a, b)| a.is_same_place(b))
            };
            tested.iter().filter(is_same).map(|it| it.line).min()
        })
    }

    /// If `op` clears the lowest set bit of a value: that value, and whether it must have such a bit.
    pub fn loses_lowest_bit(&self, op: &Op) -> Option<(Operand, bool)> {
        let &Op::Alu(alu, bits, left, right) = op else { return None };
        let definition = |it: Operand| Some(&self.definitions[it.var()?]?.op);
        let parts = |it, alu| match *definition(it)? {
            Op::Alu(its, width, left, right) if (its, width) == (alu, bits) => Some((left, right)),
            _ => None,
        };
        let all = Operand::Const(mask(bits));
        // `1 << ctz(value)`, or `value & -value`.
        let is_lowest = |bit, value| {
            let counts = |mut count| {
                // The count is an `int`.
                while let Some(
                    &(Op::Unary(Unary::Extend(8..), _, inner)
                    | Op::Alu(Alu::And, 64, inner, Operand::Const(0xffff_ffff))),
                ) = definition(count)
                {
                    count = inner;
                }
                matches!(definition(count), Some(&Op::Unary(Unary::LowestBit, width, of)) if of == value && width >= bits)
            };
            let is_negated = |it| parts(it, Alu::Sub) == Some((ZERO, value));
            parts(bit, Alu::Shl)
                .is_some_and(|(one, count)| one == Operand::Const(1) && counts(count))
                || parts(bit, Alu::And).is_some_and(|(a, b)| {
                    a == value && is_negated(b) || b == value && is_negated(a)
                })
        };
        let pairs =
            [(left, right), (right, left)].into_iter().take(if alu == Alu::Sub { 1 } else { 2 });
        { pairs }.find_map(|(value, other)| match alu {
            Alu::And if parts(other, Alu::Add) == Some((value, all)) => Some((value, false)),
            Alu::And => parts(other, Alu::Xor)
                .filter(|it| it.1 == all && is_lowest(it.0, value))
                .map(|_| (value, true)),
            Alu::Xor | Alu::Sub => is_lowest(other, value).then_some((value, true)),
            _ => None,
        })
    }
}
