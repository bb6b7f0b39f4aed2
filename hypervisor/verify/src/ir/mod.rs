// SPDX-License-Identifier: MIT OR Apache-2.0

//! The form of a function that every pass works on.
//!
//! It is SSA with block parameters, once `optimise::ssa` has run. Until then a variable may be set
//! in many places. Each variable has 64 bits. An operation of 32 `bits` reads the lower halves of
//! its operands, and clears the upper half of its result.

pub mod arithmetic;
pub mod build;
pub mod graph;
pub mod live;

use std::collections::BTreeSet;
use std::ops::Range;

pub use self::arithmetic::{Alu, Test, Unary, mask};
use crate::error::Flaw;
use crate::memory::ObjectId;
use crate::source::Line;

pub type Var = usize;
/// The number of a block. The function starts at 0, to which nothing jumps.
pub type Label = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Operand {
    Var(Var),
    Const(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Condition {
    pub test: Test,
    pub bits: u32,
    pub left: Operand,
    pub right: Operand,
}

/// `size` bytes at `index * scale + offset` in an object. Without an object, `index` is a pointer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub object: Option<ObjectId>,
    pub index: Operand,
    pub scale: u32,
    pub offset: i64,
    pub size: u32,
    pub is_volatile: bool,
    /// The bytes of the object to which a [`Op::Probe`] holds it.
    pub extent: Range<i64>,
}

/// What an atomic operation does to memory. Its result is the old value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Atomic {
    Exchange,
    /// Exchanges if memory holds this.
    ExchangeIf(Operand),
    /// Adds, ANDs, ORs or XORs.
    Apply(Alu),
    /// ORs, clears or XORs the bit that has the operand's number. The result is that bit alone.
    Bit(Alu),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fence {
    /// It holds back only the compiler.
    Compiler,
    Loads,
    Stores,
    Full,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Copy(Operand),
    /// What a variable holds before it is set.
    Unset,
    Argument(usize),
    Clock,
    Alu(Alu, u32, Operand, Operand),
    Unary(Unary, u32, Operand),
    Compare(Condition),
    /// A pointer to a byte of an object.
    Address(ObjectId, i64),
    Load(Access),
    /// The value fits the access.
    Store(Access, Operand),
    Atomic(Atomic, Access, Operand),
    Fence(Fence),
    /// The same pointer, which may from now on reach only so many bytes: those of an array.
    Narrow(Operand, u32),
    /// Demands that `size` bytes at a pointer be in bounds. It stays if its access is optimised away.
    Probe {
        pointer: Operand,
        size: Operand,
        writes: bool,
    },
    /// Demands that a value, which is part of this local variable, be set.
    Check(Operand, ObjectId),
    /// Makes a local variable unset again.
    Forget(ObjectId),
}

/// Each has a variable, with or without a result. That also serves as its name.
#[derive(Clone, Debug)]
pub struct Inst {
    pub var: Var,
    pub op: Op,
    pub line: Line,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edge {
    pub to: Label,
    pub arguments: Vec<Operand>,
}

#[derive(Clone, Debug)]
pub enum End {
    Jump(Edge),
    /// It takes the first edge if the condition holds.
    Branch(Condition, [Edge; 2]),
    Return(Operand),
    /// The function is rejected if it can get here.
    Refuse(Flaw),
}

#[derive(Clone, Debug)]
pub struct Block {
    pub parameters: Vec<Var>,
    pub insts: Vec<Inst>,
    pub end: End,
    /// That of its end.
    pub line: Line,
}

#[derive(Clone, Debug, Default)]
pub struct Code {
    pub blocks: Vec<Block>,
    /// How many variables there are.
    pub vars: usize,
}

pub const ZERO: Operand = Operand::Const(0);

impl Operand {
    pub fn var(self) -> Option<Var> {
        if let Self::Var(var) = self { Some(var) } else { None }
    }

    pub fn constant(self) -> Option<u64> {
        if let Self::Const(value) = self { Some(value) } else { None }
    }
}

impl From<u64> for Operand {
    fn from(value: u64) -> Self {
        Self::Const(value)
    }
}

impl Condition {
    pub fn new(test: Test, bits: u32, left: Operand, right: impl Into<Operand>) -> Self {
        Self { test, bits, left, right: right.into() }
    }

    pub fn negated(self) -> Self {
        Self { test: self.test.negated(), ..self }
    }
}

impl Access {
    pub fn through(pointer: Operand, offset: i64, size: u32, is_volatile: bool) -> Self {
        let extent = i64::MIN..i64::MAX;
        Self { object: None, index: pointer, scale: 1, offset, size, is_volatile, extent }
    }

    /// Its object, if it always goes to the same bytes of that.
    pub fn fixed(&self) -> Option<ObjectId> {
        self.object.filter(|_| self.index == ZERO)
    }

    /// Whether the two can touch the same byte, as long as no variable changes between them.
    pub fn may_overlap(&self, other: &Self) -> bool {
        let way = |it: &Self| (it.object, it.index, it.scale);
        if way(self) == way(other) {
            let distance = other.offset.wrapping_sub(self.offset);
            return (1 - i64::from(other.size)..self.size.into()).contains(&distance);
        }
        self.may_ever_overlap(other)
    }

    /// Whether the two can touch the same byte, whatever their indexes are.
    pub fn may_ever_overlap(&self, other: &Self) -> bool {
        let bytes = |it: &Self| match it.fixed() {
            Some(_) => it.offset..it.offset.saturating_add(it.size.into()),
            None => it.extent.clone(),
        };
        let (own, its) = (bytes(self), bytes(other));
        let objects = self.object.zip(other.object);
        objects.is_none_or(|it| it.0 == it.1 && own.start < its.end && its.start < own.end)
    }

    pub fn is_same_place(&self, other: &Self) -> bool {
        let place = |it: &Self| (it.object, it.index, it.scale, it.offset, it.size);
        place(self) == place(other)
    }
}

impl Op {
    pub fn each_operand(&mut self, mut visit: impl FnMut(&mut Operand)) {
        match self {
            Self::Unset | Self::Argument(_) | Self::Clock | Self::Address(..) => {}
            Self::Fence(_) | Self::Forget(_) => {}
            Self::Copy(it) | Self::Unary(_, _, it) | Self::Narrow(it, _) | Self::Check(it, _) => {
                visit(it);
            }
            Self::Load(access) => visit(&mut access.index),
            Self::Atomic(Atomic::ExchangeIf(old), access, new) => {
                [old, &mut access.index, new].into_iter().for_each(visit);
            }
            Self::Alu(_, _, left, right)
            | Self::Compare(Condition { left, right, .. })
            | Self::Probe { pointer: left, size: right, .. }
            | Self::Store(Access { index: left, .. }, right)
            | Self::Atomic(_, Access { index: left, .. }, right) => {
                [left, right].into_iter().for_each(visit);
            }
        }
    }

    pub fn reads(&self) -> smallvec::SmallVec<[Var; 3]> {
        let mut vars = smallvec::SmallVec::new();
        self.clone().each_operand(|it| vars.extend(it.var()));
        vars
    }

    pub fn access(&self) -> Option<&Access> {
        match self {
            Self::Load(access) | Self::Store(access, _) | Self::Atomic(_, access, _) => {
                Some(access)
            }
            _ => None,
        }
    }

    /// Whether its result depends on its operands alone.
    pub fn is_pure(&self) -> bool {
        use Op::*;
        matches!(
            self,
            Copy(_) | Unset | Alu(..) | Unary(..) | Compare(_) | Address(..) | Narrow(..)
        )
    }

    /// Whether it only tells the checks what to demand.
    pub fn is_demand(&self) -> bool {
        matches!(self, Self::Probe { .. } | Self::Check(..) | Self::Forget(_))
    }

    /// Whether it must stay even if nothing uses its result.
    pub fn has_effect(&self) -> bool {
        match self {
            Self::Load(access) => access.is_volatile,
            Self::Argument(_) | Self::Clock => false,
            other => !other.is_pure(),
        }
    }
}

impl Edge {
    pub fn to(to: Label) -> Self {
        Self { to, arguments: Vec::new() }
    }
}

impl End {
    pub fn edges(&self) -> &[Edge] {
        match self {
            Self::Jump(edge) => std::slice::from_ref(edge),
            Self::Branch(_, edges) => edges,
            Self::Return(_) | Self::Refuse(_) => &[],
        }
    }

    pub fn edges_mut(&mut self) -> &mut [Edge] {
        match self {
            Self::Jump(edge) => std::slice::from_mut(edge),
            Self::Branch(_, edges) => edges,
            Self::Return(_) | Self::Refuse(_) => &mut [],
        }
    }

    /// What it reads, besides the arguments of its edges.
    pub fn tested(&self) -> impl Iterator<Item = Var> + use<> {
        let operands = match *self {
            Self::Branch(Condition { left, right, .. }, _) => [left, right],
            Self::Return(result) => [result, ZERO],
            Self::Jump(_) | Self::Refuse(_) => [ZERO; 2],
        };
        operands.into_iter().filter_map(Operand::var)
    }

    pub fn reads(&self) -> impl Iterator<Item = Var> {
        let arguments = self.edges().iter().flat_map(|it| &it.arguments);
        self.tested().chain(arguments.filter_map(|it| it.var()))
    }

    pub fn each_operand(&mut self, mut visit: impl FnMut(&mut Operand)) {
        match self {
            Self::Branch(Condition { left, right, .. }, _) => {
                [left, right].into_iter().for_each(&mut visit);
            }
            Self::Return(result) => visit(result),
            Self::Jump(_) | Self::Refuse(_) => {}
        }
        self.edges_mut().iter_mut().flat_map(|it| &mut it.arguments).for_each(visit);
    }
}

impl Block {
    pub fn new(end: End, line: Line) -> Self {
        Self { parameters: Vec::new(), insts: Vec::new(), end, line }
    }

    pub fn successors(&self) -> impl Iterator<Item = Label> {
        self.end.edges().iter().map(|it| it.to)
    }

    pub fn is_empty(&self) -> bool {
        self.parameters.is_empty() && self.insts.is_empty()
    }

    /// About how many instructions it makes.
    pub fn size(&self) -> usize {
        let is_free = |op: &Op| op.is_demand() || matches!(op, Op::Narrow(..) | Op::Unset);
        self.insts.iter().filter(|it| !is_free(&it.op)).count()
    }
}

impl Code {
    pub fn new_var(&mut self) -> Var {
        self.vars += 1;
        self.vars - 1
    }

    pub fn add(&mut self, block: Block) -> Label {
        self.blocks.push(block);
        self.blocks.len() - 1
    }

    pub fn insts(&self) -> impl Iterator<Item = &Inst> {
        self.blocks.iter().flat_map(|it| &it.insts)
    }

    pub fn edges(&self) -> impl Iterator<Item = &Edge> {
        self.blocks.iter().flat_map(|it| it.end.edges())
    }

    /// The instruction of each variable that is no parameter.
    pub fn definitions(&self) -> Vec<Option<&Inst>> {
        let mut all = vec![None; self.vars];
        self.insts().for_each(|it| all[it.var] = Some(it));
        all
    }

    /// What each parameter can be given.
    pub fn inputs(&self) -> Vec<Vec<Operand>> {
        let mut all = vec![Vec::new(); self.vars];
        for edge in self.edges() {
            let pairs = self.blocks[edge.to].parameters.iter().zip(&edge.arguments);
            pairs.for_each(|(&parameter, &argument)| all[parameter].push(argument));
        }
        all
    }

    /// The objects that it has a pointer to, or an access to.
    pub fn objects(&self) -> BTreeSet<ObjectId> {
        let objects = self.insts().filter_map(|it| match &it.op {
            Op::Address(id, _) => Some(*id),
            other => other.access()?.object,
        });
        objects.collect()
    }

    /// How often each variable is read.
    pub fn uses(&self) -> Vec<usize> {
        let mut counts = vec![0; self.vars];
        let at_ends = self.blocks.iter().flat_map(|it| it.end.reads());
        self.insts().flat_map(|it| it.op.reads()).chain(at_ends).for_each(|it| counts[it] += 1);
        counts
    }

    pub fn each_operand(&mut self, mut visit: impl FnMut(&mut Operand)) {
        for block in &mut self.blocks {
            block.insts.iter_mut().for_each(|it| it.op.each_operand(&mut visit));
            block.end.each_operand(&mut visit);
        }
    }

    /// Removes the parameters that fail `is_kept`, with their arguments.
    pub fn retain_parameters(&mut self, is_kept: impl Fn(Var) -> bool) {
        let parameters: Vec<_> = self.blocks.iter().map(|it| it.parameters.clone()).collect();
        for block in &mut self.blocks {
            block.parameters.retain(|&it| is_kept(it));
            for edge in block.end.edges_mut() {
                let mut parameters = parameters[edge.to].iter();
                edge.arguments.retain(|_| parameters.next().is_some_and(|&it| is_kept(it)));
            }
        }
    }
}
