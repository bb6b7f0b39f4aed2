// SPDX-License-Identifier: MIT OR Apache-2.0

//! What following the data through a call yields.

use std::collections::HashSet;

use fclab_probe::Region;

use super::form::Form;
use super::sources::{Node, Sources};
use super::value::Value;
use crate::Access;

/// The fastcall space in which a call has run.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    /// By address.
    pub regions: &'a [Region],
    /// Whether a word in the function's memory is an address, and not a number that looks like one.
    pub is_address: &'a dyn Fn(u64) -> bool,
}

impl Surroundings<'_> {
    pub(crate) fn region_of(&self, address: u64) -> Option<usize> {
        let index = self.regions.partition_point(|it| it.start.0 <= address).checked_sub(1)?;
        (address - self.regions[index].start.0 < self.regions[index].size).then_some(index)
    }

    pub(crate) fn region(&self, address: u64) -> Option<&Region> {
        self.regions.get(self.region_of(address)?)
    }
}

/// Where the process has put a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    /// From 0.
    Argument(usize),
    /// At this address in fastcall space.
    Shared(u64),
}

/// A value that the process chooses: an argument, or one fetch from memory that it can write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    /// Where it is from.
    pub origin: Origin,
    /// In bytes.
    pub size: u8,
    /// What it was.
    pub value: u64,
    /// The step that has fetched it.
    pub step: usize,
    /// Whether the call had written there before.
    pub is_read_back: bool,
}

pub struct TrackedAccess {
    pub step: usize,
    pub access: Access,
    /// Of its address.
    pub form: Form,
    pub sources: Node,
}

pub struct Comparison {
    pub step: usize,
    pub sides: [Value; 2],
}

/// A function's run, from its call to its return.
#[derive(Clone, Copy)]
pub struct Frame {
    /// The caller's stack pointer.
    pub top: u64,
    /// The caller's frame, and the step that has made the call.
    pub caller: Option<(usize, usize)>,
}

/// Where a value has had an effect.
pub struct Use {
    pub step: usize,
    pub sources: Node,
    /// Such as "decides a branch".
    pub effect: String,
}

/// The sink of a leak that a call returns.
pub const RESULT: &str = "the result";

pub struct Leak {
    pub step: usize,
    /// The step that has loaded or formed the address.
    pub from: usize,
    pub address: u64,
    pub is_whole: bool,
    pub sink: &'static str,
}

#[derive(Default)]
pub struct Flow {
    pub sources: Sources,
    pub fields: Vec<Field>,
    pub accesses: Vec<TrackedAccess>,
    pub comparisons: Vec<Comparison>,
    /// How many variables the forms have.
    pub variables: usize,
    /// The instructions that advance a counter or a pointer in a loop.
    pub inductions: HashSet<u64>,
    pub frames: Vec<Frame>,
    /// The frame of each step.
    pub frame_of: Vec<usize>,
    /// All that has had an effect.
    pub used: Vec<Node>,
    pub undefined_uses: Vec<Use>,
    pub leaks: Vec<Leak>,
}

impl Flow {
    /// The frames that are live at `step`, the innermost first, each with the step that it is at.
    pub fn stack_at(&self, step: usize) -> impl Iterator<Item = (Frame, usize)> {
        let first = self.frame_of.get(step).map(|&frame| (frame, step));
        let chain = std::iter::successors(first, |&(frame, _)| self.frames[frame].caller);
        chain.map(|(frame, step)| (self.frames[frame], step))
    }
}
