// SPDX-License-Identifier: MIT OR Apache-2.0

//! Has prevail prove that the program, with the guards that it is compiled with, stays in its
//! mappings, uses no unset register, and ends. It takes nothing from the exploration on trust, so a
//! fault there is not enough to let a function out of its regions or to hang a CPU.

mod budget;
mod platform;
mod translate;

use std::panic::{self, AssertUnwindSafe};

use prevail::crab::ebpf_domain::DomainContext;
use prevail::crab::var_registry::VariableRegistry;
use prevail::fwd_analyzer;
use prevail::ir::program::Program as Graph;
use prevail::spec::config::EbpfVerifierOptions;

pub use self::budget::Budget;
use self::budget::Metered;
use self::translate::Translation;
use crate::error::{Flaw, flaw};
use crate::lower::Program;
use crate::x86::Compiled;

/// How many steps prevail gets for each instruction of a program without guards. Its narrowing never settles
/// on some loops, and it would try two million times.
const STEPS_EACH: usize = 12;
const STEPS_MAX: usize = 200_000;

pub fn prove(program: &Program, compiled: &Compiled, budget: Budget) -> Result<(), (usize, Flaw)> {
    let Translation { code, origins, platform, .. } = Translation::of(program, compiled);
    let mut options = EbpfVerifierOptions::default();
    options.runtime.check_for_termination = true;
    options.runtime.subprogram_stack_size = -translate::SAVED;
    options.runtime.max_call_stack_frames = 1;
    let mut info = platform::program_info();
    let graph = Graph::from_sequence(&code, &mut info, &platform, &options)
        .map_err(|error| (0, unproven(&error.message)))?;
    let context = DomainContext::new(&info, &graph, &options, &platform);
    let steps = match program.rounds {
        Some(_) => STEPS_MAX,
        None => STEPS_EACH * graph.instructions().len(),
    };
    // A loop that fails without a guard is tried again with one.
    let budget =
        if program.has_loop() && program.rounds.is_none() { budget.half() } else { budget };
    let metered = Metered { graph: &graph, steps: steps.into(), budget };
    let analyse = || fwd_analyzer::analyze(&metered, &context, &mut VariableRegistry::new());
    let result = panic::catch_unwind(AssertUnwindSafe(analyse))
        .map_err(|cause| (0, cause.downcast().map_or_else(|_| unproven("it gave up"), |it| *it)))?;
    if !result.failed {
        return Ok(());
    }
    let (label, message) =
        result.find_first_error().map(|it| (it.label, it.message)).unwrap_or_default();
    let pc = label.and_then(|label| origins.get(usize::try_from(label.from).ok()?));
    Err((pc.copied().unwrap_or(0), unproven(&message)))
}

fn unproven(message: &str) -> Flaw {
    let fix = "give each variable a value where it is declared, or simplify the function";
    flaw!(Unproven, "prevail cannot prove this safe; {fix} [{message}]")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::explore::{Target, loop_heads};
    use crate::object::memory::Memory;
    use crate::op::{Access, Alu, Op, Operand, Test};
    use crate::x86;

    /// As if our own passes had let `ops` through, and then `spoil` had struck.
    fn verdict(ops: &[Op], spoil: fn(&mut Program, &mut Compiled)) -> String {
        let targets = vec![Some(Target { region: 1, first: 0, last: 4088, size: 1 }); ops.len()];
        let (live, is_head) = (vec![0; ops.len()], loop_heads(ops));
        let mut program = Program { ops: ops.into(), targets, live, is_head, rounds: None };
        let mut compiled = x86::compile(&program, &Memory::lay_out(&[]).unwrap());
        spoil(&mut program, &mut compiled);
        prove(&program, &compiled, Budget::new(std::time::Duration::MAX))
            .map_or_else(|(pc, it)| format!("{pc}: {}", it.1), |()| "ok".into())
    }

    #[test]
    fn prevail_rejects_by_itself() {
        let load =
            [Op::Load { dst: 0, at: Access { base: Some(1), offset: 0, size: 1 } }, Op::Exit];
        assert_eq!(verdict(&load, |_, _| {}), "ok");
        assert!(verdict(&load, |_, it| it.mappings[1].room -= 1).contains("Upper bound"));
        let copy = Op::Alu { alu: Alu::Mov, bits: 64, dst: 0, src: Operand::Reg(6) };
        assert!(verdict(&[copy, Op::Exit], |_, _| {}).starts_with("1: prevail cannot"));

        let test = Test::Less { signed: false };
        let counting = |right| {
            let step = Op::Alu { alu: Alu::Add, bits: 64, dst: 0, src: Operand::Imm(1) };
            [
                Op::constant(0, 0),
                step,
                Op::Branch { test, bits: 64, left: 0, right, to: 1 },
                Op::Exit,
            ]
        };
        let endless = counting(Operand::Reg(1));
        assert_eq!(verdict(&counting(Operand::Imm(9)), |_, _| {}), "ok");
        assert!(verdict(&endless, |_, _| {}).contains("Loop counter"));
        assert_eq!(verdict(&endless, |it, _| it.rounds = Some(9)), "ok");
        let misplace = |it: &mut Program, _: &mut _| {
            it.rounds = Some(9);
            it.is_head.rotate_left(1);
        };
        assert!(verdict(&endless, misplace).contains("Loop counter"));
    }
}
