// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds defects in the recorded instructions of a fastcall, and instruments its code.
//!
//! Nothing here runs a function or talks to a VM. A vCPU has run it, and the VMM has recorded the
//! registers and memory of each instruction: that is a [`Trace`]. An [`Analysis`] follows the
//! data through a trace, and asks the blob's DWARF what each access was meant for.
//!
//! | module | knows |
//! | --- | --- |
//! | `code`, `debug`, `function` | a function's instructions, types, variables and source lines |
//! | `flow` | where each value has come from |
//! | `detect` | each kind of defect |
//! | `solve` | which input would make a comparison come out the other way |
//! | `instrument` | the copy of a function that the fuzzer runs |
//! | `coverage` | lcov and profiles |

mod analysis;
mod code;
mod coverage;
mod debug;
mod defect;
mod detect;
mod flow;
mod function;
mod instrument;
mod solve;
mod trace;

pub use analysis::Analysis;
pub use code::Access;
pub use coverage::{Coverage, ProfileRow};
pub use debug::DebugData;
pub use defect::{Defect, Kind, Place};
pub use detect::DoubleFetch;
pub use flow::{Field, Origin, Surroundings};
pub use function::Function;
pub use instrument::Instrumented;
pub use solve::Change;
pub use trace::{End, Trace, number};
