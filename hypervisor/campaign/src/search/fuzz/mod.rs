// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab fuzz`.
//!
//! The harness runs an instrumented copy of each function, at hundreds of thousands of calls a second
//! even under emulation. Each finding comes from a second run, in which the function's own code is
//! stepped. No fuzzing library fits, since the loop must run in ring 0 without an allocator or an OS.

mod corpus;
mod examine;
mod fuzzer;
mod harness;
mod shrink;

use std::collections::HashSet;

use fclab_checker::{Defect, Kind, Place};
use fclab_probe::{Control, Damage, Role, Violation, audit};

pub use self::corpus::Corpus;
use self::examine::Examiner;
use self::fuzzer::Fuzzer;
use self::harness::Harness;
use super::check::Checker;
use super::journal::Journal;
use super::recipe::Method;
use super::samples::{Samples, State};
use super::script::Script;
use super::session::{Ending, Guest, Session};
use super::watch::{STEPS_MAX, Watched};
use crate::Result;

/// The share of the budget by which the command's own run must end.
const WATCH_PERCENT: u32 = 25;
/// One follows the first call that takes each path.
const AUDITS_MAX: usize = 24;

pub fn run(guest: Guest, journal: &mut Journal) -> Result {
    let replay = journal.options.replay.as_ref().map(|it| it.method.clone());
    let work = |session: &mut Session, journal: &mut Journal| {
        let (mut samples, mut checker, mut harness) =
            (Samples::default(), Checker::default(), Harness::default());
        let (mut audited, percent) =
            (HashSet::new(), if replay.is_some() { 100 } else { WATCH_PERCENT });
        while let Some(call) = session.next_call(journal, |journal| journal.has_time(percent))? {
            if replay.is_none() {
                checker.check(session, journal, &call)?;
            }
            if matches!(replay, None | Some(Method::Audit))
                && audited.len() < AUDITS_MAX
                && audited.insert(call.trace.path())
            {
                audit_after(session, journal, &call)?;
            }
            let known = samples.states.len();
            samples.add(&mut session.watcher, journal, call)?;
            if let Some(Method::Run { state, script }) = &replay {
                for numbered in samples.states.iter().enumerate().skip(known.max(*state)) {
                    run_script(session, journal, &mut harness, numbered, script)?;
                }
            }
        }
        session.note_cut(journal);
        match &replay {
            None => Fuzzer::new(examiner(session, &mut harness), journal, &samples)?.run(journal),
            // The command may have gone another way this time.
            Some(Method::Run { state, script }) => {
                let mut earlier = samples.states.iter().enumerate().take(*state).rev();
                earlier.try_for_each(|numbered| {
                    run_script(session, journal, &mut harness, numbered, script)
                })
            }
            Some(_) => Ok(()),
        }
    };
    guest.session(journal, work).map(drop)
}

fn examiner<'a, 'b>(session: &'a mut Session<'b>, harness: &'a mut Harness) -> Examiner<'a, 'b> {
    Examiner {
        kernel: session.kernel,
        sandbox: &mut session.sandbox,
        harness,
        addresses: &mut session.watcher.addresses,
    }
}

fn run_script(
    session: &mut Session,
    journal: &mut Journal,
    harness: &mut Harness,
    (number, state): (usize, &State),
    script: &Script,
) -> Result {
    let scene = &state.scene;
    if !journal.has_time(100) {
        return Ok(());
    }
    for call in script.0.iter().filter_map(|action| scene.call(action)) {
        harness.load(&mut session.sandbox, journal, scene, &call.instance.function)?;
    }
    let ops = harness.ops(scene, script);
    let is_hang = journal.options.replay.as_ref().is_some_and(|it| it.kind == Kind::Hang);
    let (mut examiner, limit) =
        (examiner(session, harness), if is_hang { examine::LOOP_STEPS } else { STEPS_MAX });
    let thread =
        (ops.len() == script.0.len()).then(|| examiner.step(scene, &ops, limit)).transpose()?;
    let Some(mut thread) = thread.flatten() else { return Ok(()) };
    let is_wanted = |name: &str, kind, places: &[Place]| journal.is_new(name, kind, places);
    for defect in examiner.defects(scene, &ops, &mut thread, &is_wanted)? {
        let (step, method) = (defect.step, Method::Run { state: number, script: script.clone() });
        if journal.add(&thread.call.instance.name(), defect, script.to_string(), method)
            && journal.options.pauses
        {
            examiner.step(scene, &ops, step)?;
            session.ending = Ending::AtFinding;
            break;
        }
    }
    journal.tick()
}

fn audit_after(session: &mut Session, journal: &mut Journal, call: &Watched) -> Result {
    session.sandbox.close()?;
    session.control.pause()?;
    let audit = audit(session.kernel, Some(call.caught.task.pid), Damage::default());
    session.control.resume()?;
    let (audit, function) = (audit?, &call.instance.function);
    let write = |violation: &Violation| {
        call.trace.steps.iter().enumerate().rev().find_map(|(index, step)| {
            let mut changed = step.words.iter().filter(|it| it.before != it.after);
            Some((index, changed.find(|it| it.virtual_address == violation.address.0 & !7)?.after))
        })
    };
    // The audit cannot tell these from a process's numbers. Whoever has watched the call can.
    let is_certain = |it: &Violation| {
        let is_private = call.layout.role(it.address.0) == Some(&Role::Private);
        is_private
            && write(it).is_some_and(|(_, value)| session.watcher.addresses.is_kernels(value))
    };
    let stored = audit.possible_pointers.into_iter().find(is_certain);
    for violation in audit.rules.into_iter().flat_map(|rule| rule.violations).chain(stored).take(1)
    {
        let message = format!(
            "after the call, fastcall space breaks the rule {}: {}",
            violation.rule.name(),
            violation.detail
        );
        let writer = write(&violation).map(|(step, _)| step);
        let places = function.places_in(
            &call.trace,
            writer.unwrap_or(0),
            if writer.is_some() { "writes it here" } else { "the function starts here" },
        );
        let defect = Defect { kind: Kind::Audit, message, places, step: 0 };
        if journal.add(&call.instance.name(), defect, call.input(), Method::Audit)
            && journal.options.pauses
        {
            session.ending = Ending::AtFinding;
        }
    }
    Ok(())
}
