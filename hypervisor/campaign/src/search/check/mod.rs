// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab check`.

mod fetches;

use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fclab_checker::{Analysis, Kind, Surroundings};

pub use self::fetches::try_double_fetch;
use super::journal::Journal;
use super::options::DEFAULT_TIME;
use super::recipe::Method;
use super::sandbox::Sandbox;
use super::scene::{Call, Scene};
use super::session::{Ending, Guest, Session};
use super::watch::Watched;
use crate::Result;

/// The double fetches that were harmless on some path. Beyond this many, they are tried again.
const TRIED_MAX: usize = 1 << 14;

pub fn run(guest: Guest, journal: &mut Journal) -> Result {
    let watch = |session: &mut Session, journal: &mut Journal| {
        let (mut checker, mut spent) = (Checker::default(), Duration::ZERO);
        let has_budget = journal.options.time.is_some();
        let goes_on = |journal: &Journal| {
            if has_budget { journal.has_time(100) } else { !journal.has_replayed() }
        };
        while has_budget || spent < DEFAULT_TIME {
            let started = Instant::now();
            let Some(call) = session.next_call(journal, goes_on)? else {
                session.note_cut(journal);
                return Ok(());
            };
            checker.check(session, journal, &call)?;
            // The command may have slept for most of that.
            let most = Duration::from_millis(20 + call.trace.steps.len() as u64);
            spent += started.elapsed().min(most);
        }
        journal.note(format!(
            "only the first {} calls were watched, which took a minute; --time 0 watches all",
            journal.report.calls
        ));
        session.let_go(journal)
    };
    guest.session(journal, watch).map(drop)
}

/// Judges the command's own calls.
#[derive(Default)]
pub struct Checker {
    tried: HashSet<([u64; 2], u64)>,
}

impl Checker {
    pub fn check(
        &mut self,
        session: &mut Session,
        journal: &mut Journal,
        call: &Watched,
    ) -> Result {
        let Watched { instance, layout, trace, caught, .. } = call;
        let (function, name) = (&*instance.function, instance.name());
        let addresses = &session.watcher.addresses;
        let is_address = |value| addresses.is_address(layout, value);
        let analysis = Analysis::new(
            function,
            trace,
            Surroundings { regions: &layout.regions, is_address: &is_address },
        );
        let (mut defects, mut fetches) = (analysis.defects(), analysis.double_fetches());
        defects.extend(call.failure());
        defects.retain(|it| journal.is_new(&name, it.kind, &it.places));
        if self.tried.len() >= TRIED_MAX {
            self.tried.clear();
        }
        fetches.retain(|it| {
            journal.is_new(&name, Kind::DoubleFetch, &it.places)
                && self.tried.insert((it.instructions, trace.path()))
        });

        let needs_scene = !fetches.is_empty() || !defects.is_empty() && journal.options.pauses;
        let scene =
            if needs_scene { session.watcher.scene_before(call)?.map(Rc::new) } else { None };
        let again = Call { space: 0, instance: instance.clone(), arguments: caught.arguments };
        let stage = |scene: &Rc<Scene>, sandbox: &mut Sandbox| {
            sandbox.open(scene, false).and_then(|()| sandbox.start(caught.cpu, &again)).map(Some)
        };
        for fetch in fetches {
            let mut stage =
                |sandbox: &mut Sandbox| scene.as_ref().map_or(Ok(None), |it| stage(it, sandbox));
            defects.extend(try_double_fetch(&mut session.sandbox, &mut stage, trace, fetch)?);
        }
        for defect in defects {
            let (step, is_hang) = (defect.step, defect.kind == Kind::Hang);
            if journal.add(&name, defect, call.input(), Method::Watch) && journal.options.pauses {
                match scene.as_ref().filter(|_| !is_hang).map(|it| stage(it, &mut session.sandbox))
                {
                    Some(thread) => {
                        thread?.iter_mut().try_for_each(|it| session.sandbox.advance(it, step))?
                    }
                    None if is_hang => {}
                    None => {
                        journal.note("the call cannot be repeated, so the VM stands at its end")
                    }
                }
                session.ending = Ending::AtFinding;
            }
        }
        Ok(())
    }
}
