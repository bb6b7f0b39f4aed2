// SPDX-License-Identifier: MIT OR Apache-2.0

//! Follows the data through the steps of a call.
//!
//! This is no emulator. The numbers are those that the vCPU has produced, and only what is known
//! about them is computed here: their sources, their undefined bits, and their form as a sum. An
//! instruction that has no rule of its own mixes all that it reads into all that it writes.

mod execute;
mod form;
mod machine;
mod memory;
mod record;
mod sources;
mod value;

#[cfg(test)]
pub use self::form::Form;
pub use self::form::{Atom, Pointee};
use self::machine::Machine;
pub use self::record::{Field, Flow, Origin, RESULT, Surroundings, TrackedAccess};
pub use self::sources::Source;
pub use self::value::{Value, mask};
use crate::{End, Function, Trace};

pub fn follow(function: &Function, trace: &Trace, surroundings: Surroundings) -> Flow {
    let Some(mut machine) = Machine::at_start(function, trace, surroundings) else {
        return Flow::default();
    };
    for (index, step) in trace.steps.iter().enumerate() {
        let Some(decoded) = function.code.get(&step.rip) else { break };
        machine.begin_step(index, decoded);
        if trace.registers_after(index).is_some() {
            machine.execute(decoded);
            machine.end_step();
        }
    }
    if let End::Returned(_) = trace.end {
        machine.give_result();
    }
    machine.finish()
}
