// SPDX-License-Identifier: MIT OR Apache-2.0

//! One batch of the fuzzer.
//!
//! A long input takes the time of many short ones. So a mutant first gets little more fuel than its
//! parent needed, and long parents and second tries are paid for with credit that short inputs earn.

use fclab_harness::*;

use crate::run::{Outcome, Runner, baseline};

/// The fuel that each input adds to the credit.
const ALLOWANCE: i64 = 4;
/// A parent that needs more than twice the fuel of the first seed, plus this, is long.
const SHORT: u64 = 16;
/// For all candidates of a batch. Those that come from a hang mostly hang too.
const CANDIDATES_FUEL: u64 = 4 * FUEL_MAX;

pub fn batch(workspace: &mut Workspace) {
    let Workspace { report, is_reported, plan, .. } = workspace;
    report.changed.iter().for_each(|&slot| is_reported[usize::from(slot)] = 0);
    report.changed.truncate(0);
    (report.calls, report.inputs, report.candidates) = (0, 0, 0);
    let Settings { seed, work, .. } = plan.settings;

    let mut runner = Runner::new(workspace);
    let mut input = Input::new(Op::default());
    let mut spent = 0;
    for index in 0..runner.workspace.plan.candidates.len() {
        input.assign(&runner.workspace.plan.candidates[index].input);
        spent += used(runner.run(&input, FUEL_MAX, true), FUEL_MAX);
        runner.workspace.report.inputs += 1;
        runner.workspace.report.candidates += 1;
        if spent > CANDIDATES_FUEL {
            break;
        }
    }
    let mut usual = None;
    for index in 0..runner.workspace.plan.seeds.len() {
        input.assign(&runner.workspace.plan.seeds[index].input);
        let cost = used(runner.run(&input, FUEL_MAX, true), FUEL_MAX);
        runner.workspace.plan.seeds[index].cost = cost;
        usual.get_or_insert(cost);
    }

    let (mut dice, short, mut done) = (Dice::new(seed), 2 * usual.unwrap_or(0) + SHORT, 0);
    while done < work {
        let cost = breed(runner.workspace, &mut dice, short, &mut input);
        let fuel = (2 * cost + SHORT).min(FUEL_MAX);
        let mut outcome = runner.run(&input, fuel, true);
        let mut spent = used(outcome, fuel);
        let mut on_credit = if cost > short { spent } else { 0 };
        if matches!(outcome, Outcome::OutOfFuel) && runner.workspace.credit > 0 {
            // Most long inputs are not very long, and should not wait for those that are.
            let fuel = if dice.below(8) == 0 { FUEL_MAX } else { (fuel << 6).min(FUEL_MAX / 2) };
            outcome = runner.run(&input, fuel, true);
            on_credit += used(outcome, fuel);
            spent += used(outcome, fuel);
        }
        let Workspace { credit, report, sample, .. } = runner.workspace;
        *credit = (*credit + ALLOWANCE).min(FUEL_MAX.cast_signed()) - on_credit.cast_signed();
        report.inputs += 1;
        done += 1 + spent;
        if done + 4 * short >= work && matches!(outcome, Outcome::Returned(cost) if cost <= short) {
            sample.input.assign(&input);
        }
    }
    runner.undo();
}

fn used(outcome: Outcome, fuel: u64) -> u64 {
    if let Outcome::Returned(cost) | Outcome::Faulted(cost) = outcome { cost } else { fuel }
}

/// Makes `input` a mutant, and gives the cost of its parent.
fn breed(workspace: &Workspace, dice: &mut Dice, short: u64, input: &mut Input) -> u64 {
    let Workspace { plan, parents, corpus, credit, .. } = workspace;
    let mut choose = || {
        let slot = dice.pick(parents).filter(|_| dice.below(4) > 0);
        let entry = slot.map(|&slot| &corpus[usize::from(slot)]).or_else(|| dice.pick(&plan.seeds));
        entry.filter(|it| it.cost <= short || *credit > 0).unwrap_or(&plan.seeds[0])
    };
    let (parent, donor) = (choose(), &choose().input);
    input.assign(&parent.input);
    let Plan { shared, fields, dictionary, .. } = plan;
    mutate(input, dice, &Hints { shared, fields, dictionary, donor }, baseline);
    parent.cost
}
