// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab race`.

mod explore;
mod oracle;
mod pair;
mod removal;

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use fclab_checker::Function;
use fclab_harness::Dice;
use itertools::Itertools;

use self::explore::Exploration;
use self::pair::Pair;
use super::journal::Journal;
use super::recipe::{Method, Schedule};
use super::samples::{Sample, Samples};
use super::sandbox::Sandbox;
use super::script::{Script, plain};
use super::session::{Ending, Guest, Session};
use crate::Result;

/// The shares of the budget by which the command's run, and then the single preemptions, must end.
const WATCH_PERCENT: u32 = 25;
const SINGLE_PERCENT: u32 = 70;
/// How many pairs that seem alike are explored.
const ALIKE_MAX: usize = 2;
/// Two kinds of call are given up after so many pairs in a row have shown nothing new.
const DULL_PAIRS_MAX: usize = 10;
/// The schedules with several preemptions that each pair gets, unless the user gives a time.
const SEEDED_DEFAULT: usize = 24;
/// Explorations that are kept for those.
const KEPT_MAX: usize = 256;

pub fn run(guest: Guest, journal: &mut Journal) -> Result {
    let replay = journal.options.replay.as_ref().map(|it| it.method.clone());
    let (mut functions, mut explorations) = (Vec::new(), Vec::new());
    let ending = guest.session(journal, |session, journal| {
        let samples = watch(session, journal, replay.as_ref())?;
        functions = samples
            .calls
            .iter()
            .map(|it| Rc::clone(&it.instance.function))
            .unique_by(|it| it.fastcall.full_name())
            .collect();
        match &replay {
            None => explorations = explore_pairs(&mut session.sandbox, journal, &samples)?,
            Some(Method::Interleave { script, .. }) => {
                search_again(&mut session.sandbox, journal, &samples, script)?
            }
            Some(_) => {}
        }
        Ok(())
    })?;
    if ending != Ending::Sound {
        return Ok(());
    }
    for function in &functions {
        let is_meant =
            |function: &Function, name: &str| plain(&function.fastcall.full_name()) == name;
        let only = match &replay {
            Some(Method::Remove { fastcall, steps }) if is_meant(function, &fastcall.full) => {
                Some(*steps)
            }
            Some(_) => continue,
            None => None,
        };
        if removal::run(guest, journal, function, only)? != Ending::Sound {
            return Ok(());
        }
    }
    let control = guest.vm.connect()?;
    let mut sandbox = Sandbox::new(&control, guest.kernel.tables().levels());
    explore_seeded(&mut sandbox, journal, explorations)
}

fn watch(session: &mut Session, journal: &mut Journal, replay: Option<&Method>) -> Result<Samples> {
    let mut samples = Samples::default();
    let percent = if replay.is_some() { SINGLE_PERCENT } else { WATCH_PERCENT };
    while let Some(call) = session.next_call(journal, |journal| journal.has_time(percent))? {
        Session::add_failure(journal, &call);
        let (known, name) = (samples.states.len(), plain(&call.instance.name()));
        samples.add(&mut session.watcher, journal, call)?;
        match replay {
            Some(Method::Interleave { state, script, schedule }) => {
                for (number, it) in samples.states.iter().enumerate().skip(known.max(*state)) {
                    if let Some(pair) = Pair::new(number, &it.scene, script.clone())
                        .filter(|_| !journal.has_replayed())
                    {
                        replay_schedule(session, journal, pair, schedule)?;
                    }
                }
            }
            Some(Method::Remove { fastcall, .. }) if fastcall.full == name => break,
            _ => {}
        }
    }
    session.note_cut(journal);
    Ok(samples)
}

fn replay_schedule(
    session: &mut Session,
    journal: &mut Journal,
    pair: Pair,
    schedule: &Schedule,
) -> Result {
    let (state, scene, script) = (pair.state, pair.scene(), pair.script.clone());
    if let Some(mut exploration) = Exploration::new(&mut session.sandbox, journal, pair)? {
        exploration.try_schedule(&mut session.sandbox, journal, schedule)?;
    }
    if let Some(pair) = Pair::new(state, &scene, script)
        .filter(|_| journal.has_replayed() && journal.options.pauses)
    {
        pair.stage(&mut session.sandbox, schedule)?;
        session.ending = Ending::AtFinding;
    }
    Ok(())
}

/// A schedule counts instructions, so after an edit it may miss a race that is still there.
fn search_again(
    sandbox: &mut Sandbox,
    journal: &mut Journal,
    samples: &Samples,
    script: &Script,
) -> Result {
    let mut seen = HashSet::new();
    for (number, state) in samples.states.iter().enumerate() {
        let Some(pair) =
            Pair::new(number, &state.scene, script.clone()).filter(|_| journal.has_time(100))
        else {
            continue;
        };
        if let Some(mut exploration) =
            Exploration::new(sandbox, journal, pair)?.filter(|it| seen.insert(it.signature()))
        {
            exploration.try_all_single(sandbox, journal, 100)?;
        }
    }
    Ok(())
}

/// The arguments of a second call that differs a little from `arguments`, in case the command has none.
fn variations(arguments: [u64; 4]) -> impl Iterator<Item = [u64; 4]> {
    let used = arguments.iter().rposition(|&it| it != 0).map_or(1, |last| last + 1);
    let swapped = (1..used).map(move |index| {
        let mut swapped = arguments;
        swapped.swap(index - 1, index);
        swapped
    });
    let next = (0..used).map(move |index| {
        std::array::from_fn(|at| arguments[at].wrapping_add((at == index).into()))
    });
    swapped.chain(next).filter(move |it| *it != arguments)
}

/// Each state's own call with each other call, the most varied first.
fn candidates(samples: &Samples) -> impl Iterator<Item = (usize, &Sample, [u64; 4], bool)> {
    let all = samples.states.iter().enumerate().flat_map(|(number, state)| {
        let own = &*state.call;
        let others = samples.calls.iter().map(|it| (1 + it.rank, &**it, it.arguments, false));
        let varied = variations(own.arguments).map(move |arguments| (3, own, arguments, true));
        let partners = [(0, own, own.arguments, false)].into_iter().chain(others).chain(varied);
        partners.map(move |(rank, partner, arguments, is_varied)| {
            (state.rank + rank, (number, partner, arguments, is_varied))
        })
    });
    all.sorted_by_key(|(rank, _)| *rank).map(|(_, candidate)| candidate)
}

fn explore_pairs(
    sandbox: &mut Sandbox,
    journal: &mut Journal,
    samples: &Samples,
) -> Result<Vec<Exploration>> {
    let (mut scripts, mut alike, mut dull, mut kept) =
        (HashSet::new(), HashMap::new(), HashMap::new(), Vec::new());
    for (number, partner, arguments, is_varied) in candidates(samples) {
        let (scene, own) = (&samples.states[number].scene, &samples.states[number].call);
        let dull: &mut usize = dull.entry((own.kind, partner.kind, is_varied)).or_default();
        if *dull >= DULL_PAIRS_MAX {
            continue;
        } else if !journal.has_time(SINGLE_PERCENT) {
            journal.note("the time was up before every pair had run; give more with --time");
            break;
        }
        let scripts_of_pair = partner.script(scene, arguments, &own.fields).zip(own.script(
            scene,
            own.arguments,
            &[],
        ));
        let script = scripts_of_pair.map(|(mut first, second)| {
            first.0.extend(second.0);
            first
        });
        let script = script.filter(|it| scripts.insert((number, it.clone())));
        let Some(pair) = script.and_then(|script| Pair::new(number, scene, script)) else {
            continue;
        };
        journal.report.race.get_or_insert_default().pairs += 1;
        *dull += 1;
        let exploration = Exploration::new(sandbox, journal, pair)?;
        journal.tick()?;
        let Some((signature, mut exploration)) =
            exploration.and_then(|it| Some((it.signature()?, it)))
        else {
            continue;
        };
        let count: &mut usize = alike.entry(signature).or_default();
        *count += 1;
        if *count <= ALIKE_MAX {
            *dull = 0;
            journal.report.race.get_or_insert_default().interleaved_pairs += 1;
            exploration.try_all_single(sandbox, journal, SINGLE_PERCENT)?;
            kept.extend(
                (!exploration.is_faulty && *count == 1 && kept.len() < KEPT_MAX)
                    .then_some(exploration),
            );
        }
    }
    Ok(kept)
}

fn explore_seeded(
    sandbox: &mut Sandbox,
    journal: &mut Journal,
    mut explorations: Vec<Exploration>,
) -> Result {
    let mut dice = Dice::new(journal.options.seed);
    for _ in 0..if journal.options.time.is_some() { usize::MAX } else { SEEDED_DEFAULT } {
        for mut exploration in std::mem::take(&mut explorations) {
            let Some(schedule) =
                exploration.next_seeded(&mut dice).filter(|_| journal.has_time(100))
            else {
                continue;
            };
            if exploration.claim(journal, &schedule) {
                journal.report.race.get_or_insert_default().seeded_schedules += 1;
                exploration.try_schedule(sandbox, journal, &schedule)?;
            }
            explorations.extend((!exploration.is_faulty).then_some(exploration));
        }
        if explorations.is_empty() {
            break;
        }
    }
    Ok(())
}
