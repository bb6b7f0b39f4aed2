// SPDX-License-Identifier: MIT OR Apache-2.0

//! A trace with its data flow, which the detectors and the solver look at.

use crate::flow::{self, Flow};
use crate::{Field, Function, Place, Surroundings, Trace};

/// What is known of one call.
pub struct Analysis<'a> {
    pub(crate) function: &'a Function,
    pub(crate) trace: &'a Trace,
    pub(crate) surroundings: Surroundings<'a>,
    pub(crate) flow: Flow,
}

impl<'a> Analysis<'a> {
    /// Follows the data through a call of `function`.
    pub fn new(function: &'a Function, trace: &'a Trace, surroundings: Surroundings<'a>) -> Self {
        Self { function, trace, surroundings, flow: flow::follow(function, trace, surroundings) }
    }

    /// The arguments, and each fetch from memory that the process can write.
    pub fn fields(&self) -> &[Field] {
        &self.flow.fields
    }

    /// The address of the instruction at `step`, and then that of each call on the way there.
    pub(crate) fn call_chain(&self, step: usize) -> impl Iterator<Item = u64> {
        self.flow.stack_at(step).map(|(_, step)| self.trace.steps[step].rip)
    }

    pub(crate) fn places(&self, step: usize, role: &str) -> Vec<Place> {
        self.function.places_in(self.trace, step, role)
    }
}
