// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs a fastcall's first call against its removal, at each of some of its instructions.
//!
//! That takes the real kernel, so the command starts again and the VM is reset after each trial.

use std::rc::Rc;

use fclab_checker::{Defect, Function, Kind};
use fclab_lab::{Connection, KernelEventKind, Process};
use fclab_probe::{CallEnd, Catcher, Control, Removal, RemovalTrial};

use crate::search::journal::Journal;
use crate::search::recipe::Method;
use crate::search::script::{Name, plain};
use crate::search::session::{Ending, Guest, POLL};
use crate::witness::{RESPONSE_TIMEOUT, poll_until};
use crate::{Error, Result};

/// The most instructions of the call.
const STEPS_MAX: usize = 2000;
/// Besides those around the dispatcher's call of the function.
const POINTS_IN_FUNCTION: usize = 4;
const POINTS_BEFORE_FUNCTION: usize = 3;
/// What a call gives once its slot is empty.
const EINVAL: u64 = 22_u64.wrapping_neg();

/// With `only`, it is a replay of that point.
pub fn run(
    guest: Guest,
    journal: &mut Journal,
    function: &Rc<Function>,
    only: Option<usize>,
) -> Result<Ending> {
    let name = function.fastcall.full_name();
    let Some((process, removal, function)) = prepare(guest, journal, function)? else {
        return Ok(Ending::Sound);
    };
    let trials = Trials { guest, removal: &removal, function: &function, name: &name };
    if trials.run(journal, only)? == Ending::AtFinding {
        guest.hand_over(journal, None);
        return Ok(Ending::AtFinding);
    }
    guest.machine.pause()?;
    guest.vm.reset()?;
    removal.end(&guest.vm.connect()?)?;
    let process = guest.vm.connect()?.rejoin(&process)?;
    guest.machine.resume()?;
    end(journal, &process).map(|()| Ending::Sound)
}

fn end(journal: &Journal, process: &Process) -> Result {
    process.kill();
    poll_until(RESPONSE_TIMEOUT, journal.stop, || process.output()).map(drop)
}

/// The text may be at another address in this run, so the function is given anew.
fn prepare(
    guest: Guest,
    journal: &mut Journal,
    function: &Function,
) -> Result<Option<(Process, Removal, Function)>> {
    let (name, control) = (function.fastcall.full_name(), guest.vm.connect()?);
    let kernel = guest.kernel.through(&control);
    let (catcher, process) = (Catcher::arm(&kernel, &control)?, guest.start()?);
    let prepared = loop {
        journal.tick()?;
        match catcher.wait(POLL)? {
            Some(call) if call.fastcall.full_name() == name => {
                catcher.disarm()?;
                break Removal::prepare(&kernel, &control, &call).map(|it| (it, call.fastcall));
            }
            Some(call) => control.release(call.cpu)?,
            None if process.has_ended() => {
                break Err(fclab_probe::Error::NotFound(
                    "a second run of the command does not call it".into(),
                ));
            }
            None => {}
        }
        if !journal.has_time(100) {
            break Err(fclab_probe::Error::NotFound("the time was up".into()));
        }
    };
    let reason = match prepared {
        Ok((removal, fastcall)) => {
            guest.machine.pause()?;
            drop(control);
            match guest.vm.checkpoint() {
                Ok(()) => return Ok(Some((process, removal, function.moved_to(fastcall)))),
                Err(failure) => {
                    removal.end(&guest.vm.connect()?)?;
                    guest.machine.resume()?;
                    failure.to_string()
                }
            }
        }
        Err(fclab_probe::Error::NotFound(reason)) => {
            process.kill();
            drop(control);
            reason
        }
        Err(error) => return Err(error.into()),
    };
    journal.note(format!("{name} was not run against its removal: {reason}"));
    end(journal, &process).map(|()| None)
}

struct Trials<'a> {
    guest: Guest<'a>,
    removal: &'a Removal,
    function: &'a Function,
    name: &'a str,
}

impl Trials<'_> {
    fn attempt(&self, steps: usize, more: usize) -> Result<(Connection, RemovalTrial)> {
        self.guest.machine.pause()?;
        self.guest.vm.reset()?;
        let control = self.guest.vm.connect()?;
        let trial =
            self.removal.try_after(&self.guest.kernel.through(&control), &control, steps, more)?;
        Ok((control, trial))
    }

    fn run(&self, journal: &mut Journal, only: Option<usize>) -> Result<Ending> {
        let (plain_run, again) = (self.attempt(STEPS_MAX, 0)?.1, self.attempt(STEPS_MAX, 0)?.1);
        let is_own = |at: &_| self.function.fastcall.contains(*at);
        let range =
            plain_run.path.iter().position(is_own).zip(plain_run.path.iter().rposition(is_own));
        let Some((first, last)) = range.filter(|_| matches!(plain_run.end, CallEnd::Returned(_)))
        else {
            journal.note(format!("{} was not run against its removal: its first call does not return within {STEPS_MAX} instructions", self.name));
            return Ok(Ending::Sound);
        };
        let expected = (plain_run.end == again.end).then_some(plain_run.end);
        let inside =
            (0..=POINTS_IN_FUNCTION).map(|part| first + (last - first) * part / POINTS_IN_FUNCTION);
        let mut points = Vec::from_iter(
            (first.saturating_sub(POINTS_BEFORE_FUNCTION)..first).chain(inside).chain([last + 1]),
        );
        points.dedup();
        for (number, steps) in only.map_or(points, |steps| vec![steps]).into_iter().enumerate() {
            if !journal.has_time(100) {
                journal.note("the time was up before every fastcall had run against its removal");
                break;
            } else if only.is_none()
                && journal.options.shard.is_some_and(|shard| !shard.has(number))
            {
                continue;
            }
            journal.report.race.get_or_insert_default().removals += 1;
            let found = self.judge(steps, (first..=last).contains(&steps), expected)?;
            journal.tick()?;
            let Some((kind, what)) = found else { continue };
            let at = plain_run.path[steps.clamp(first, last)].0;
            let message = format!("if another thread removes the fastcall during a call, {what}");
            let defect = Defect {
                kind,
                message,
                places: self.function.places(at, "the call stands here"),
                step: 0,
            };
            let fastcall = Name { full: plain(self.name), instance: 0 };
            let input = format!("the first call of {fastcall}, and munmap() of its handle");
            if journal.add(self.name, defect, input, Method::Remove { fastcall, steps })
                && journal.options.pauses
            {
                self.attempt(steps, 0)?.0.keep_paused(true)?;
                self.guest.machine.resume()?;
                return Ok(Ending::AtFinding);
            }
            break;
        }
        Ok(Ending::Sound)
    }

    fn judge(
        &self,
        steps: usize,
        is_inside: bool,
        expected: Option<CallEnd>,
    ) -> Result<Option<(Kind, String)>> {
        let Guest { vm, machine, kernel, .. } = self.guest;
        let known_events = vm.kernel_events().first.len();
        let attempt = || {
            let (control, RemovalTrial { end, has_overtaken, .. }) =
                self.attempt(steps, STEPS_MAX)?;
            let is_expected =
                end == CallEnd::Returned(EINVAL) || expected.is_none_or(|it| it == end);
            Ok(Some(match end {
                CallEnd::Killed(vector) => {
                    (Kind::Race, format!("the call raises exception {vector}"))
                }
                _ if has_overtaken && is_inside => {
                    (Kind::Race, "munmap() returns while the function still runs".into())
                }
                CallEnd::Unknown => (Kind::Deadlock, "the call does not return".into()),
                _ if !is_expected => {
                    (Kind::Race, format!("the call has {end}, as in no serial order"))
                }
                _ if has_overtaken => return Ok(None),
                _ => match machine.resume().map_err(Error::from).and_then(|()| {
                    Ok(self.removal.finish(&kernel.through(&control), &control)?)
                })? {
                    true => return Ok(None),
                    false => {
                        (Kind::Deadlock, "munmap() does not return, although the call has".into())
                    }
                },
            }))
        };
        let found: Result<_> = attempt();
        let events = vm.kernel_events().first.into_iter().skip(known_events);
        let mut bugs =
            events.filter(|it| matches!(it.kind, KernelEventKind::Oops | KernelEventKind::Warning));
        match (machine.failure(), bugs.next().and_then(|it| it.lines.into_iter().next())) {
            (Some(failure), _) if failure.is_crash() => Ok(Some((Kind::Fault, failure.reason))),
            (_, Some(line)) => Ok(Some((Kind::Fault, format!("the kernel reports \"{line}\"")))),
            _ => found,
        }
    }
}
