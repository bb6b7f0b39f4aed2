// SPDX-License-Identifier: MIT OR Apache-2.0

//! One run of the command, with its calls watched.

use std::time::Duration;

use fclab_checker::End;
use fclab_lab::{Connection, Exit, GuestCommand, Process, Vm, exit_status};
use fclab_probe::{Control, Kernel};

use super::journal::Journal;
use super::recipe::Method;
use super::sandbox::Sandbox;
use super::watch::{STEPS_MAX, Watched, Watcher};
use crate::witness::poll_until;
use crate::{Error, Result};

pub const POLL: Duration = Duration::from_millis(5);

/// The VM of a search.
#[derive(Clone, Copy)]
pub struct Guest<'a> {
    pub vm: &'a Vm,
    /// It never has breakpoints.
    pub machine: &'a Connection,
    pub kernel: &'a Kernel<'a>,
    pub command: &'a GuestCommand,
}

/// How a session's work has left the VM.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// It can go on.
    Sound,
    /// A vCPU is in a call that does not end.
    Stuck,
    /// It stands at the finding of a replay, and is for the user.
    AtFinding,
}

pub struct Session<'a> {
    pub kernel: &'a Kernel<'a>,
    pub control: &'a Connection,
    pub watcher: Watcher<'a>,
    pub sandbox: Sandbox<'a>,
    pub ending: Ending,
    process: &'a Process,
    /// The vCPU of the last call, which waits at its end.
    held: Option<usize>,
}

impl Guest<'_> {
    pub fn start(&self) -> Result<Process> {
        let process = self.vm.spawn(self.command)?;
        process.end_input();
        Ok(process)
    }

    /// Starts the command, does `work`, and ends the command unless it has ended.
    pub fn session(
        &self,
        journal: &mut Journal,
        work: impl FnOnce(&mut Session, &mut Journal) -> Result,
    ) -> Result<Ending> {
        let control = self.vm.connect()?;
        let kernel = self.kernel.through(&control);
        let (watcher, sandbox) =
            (Watcher::arm(&kernel, &control)?, Sandbox::new(&control, kernel.tables().levels()));
        let process = self.start()?;
        let mut session = Session {
            kernel: &kernel,
            control: &control,
            watcher,
            sandbox,
            ending: Ending::Sound,
            process: &process,
            held: None,
        };
        work(&mut session, journal)?;
        let ending = session.ending;
        match ending {
            Ending::Sound => {
                process.kill();
                session.sandbox.close()?;
            }
            Ending::Stuck => self.machine.pause()?,
            Ending::AtFinding => control.keep_paused(true)?,
        }
        drop(control);
        match ending {
            Ending::Sound => {
                _ = poll_until(crate::witness::RESPONSE_TIMEOUT, journal.stop, || process.output())?
            }
            Ending::Stuck => {}
            Ending::AtFinding => self.hand_over(journal, Some(&process)),
        }
        Ok(ending)
    }

    /// Waits while the user has the VM, and then for the command. Whatever ends that is no failure.
    pub fn hand_over(&self, journal: &mut Journal, process: Option<&Process>) {
        journal.observer.paused(journal.report, self.vm);
        let _ = poll_until(Duration::MAX, journal.stop, || {
            process
                .iter()
                .flat_map(|it| it.take_output())
                .for_each(|bytes| journal.observer.output(&bytes));
            let has_ended = process.map_or(!self.vm.is_paused_by_user(), Process::has_ended);
            (has_ended || self.machine.failure().is_some()).then_some(())
        });
    }
}

impl Session<'_> {
    /// Lets the last call go, and watches the next. `None` if the command has ended, or `goes_on`
    /// says no first. A fault or a hang is a finding for each of the tools.
    pub fn next_call(
        &mut self,
        journal: &mut Journal,
        goes_on: impl Fn(&Journal) -> bool,
    ) -> Result<Option<Watched>> {
        while self.ending == Ending::Sound && goes_on(journal) {
            self.sandbox.close()?;
            self.held.take().map(|cpu| self.control.release(cpu)).transpose()?;
            if self.has_ended(journal)? {
                break;
            }
            let Some(caught) = self.watcher.catcher.wait(POLL)? else { continue };
            self.held = Some(caught.cpu);
            let Some(call) = self.watcher.watch(caught, journal.stop)? else { continue };
            let name = call.instance.name();
            journal.count_call(name.clone());
            journal.tick()?;
            if call.end == End::Unfinished {
                self.ending = Ending::Stuck;
            } else if call.trace.end != call.end {
                journal.note(format!("a call of {name} was watched only in part: the limit is {STEPS_MAX} instructions, and a wait ends it too"));
            }
            return Ok(Some(call));
        }
        Ok(None)
    }

    /// Passes the command's output on, and notes how it ends.
    fn has_ended(&mut self, journal: &mut Journal) -> Result<bool> {
        let end = self.process.output().transpose()?;
        let outputs = end
            .iter()
            .flat_map(|it| [it.stdout.clone(), it.stderr.clone()])
            .chain(self.process.take_output());
        outputs.filter(|it| !it.is_empty()).for_each(|bytes| journal.observer.output(&bytes));
        journal.tick()?;
        let Some(exit) = end.map(|it| it.exit) else { return Ok(false) };
        let status = exit_status(&exit);
        journal.report.exit_status = Some(status);
        match exit {
            Exit::CannotExecute(_) | Exit::CannotStart(_) => return Err(Error::Command(exit)),
            _ if journal.report.calls == 0 => {
                return Err(Error::Usage(format!(
                    "the command ended with status {status} and called no fastcall, so nothing was \
                     checked; give a program that calls yours, and its provider with --module"
                )));
            }
            _ if status != 0 => journal.note(format!("the command ended with status {status}")),
            _ => {}
        }
        Ok(true)
    }

    /// Says so if a search has stopped watching a command that goes on.
    pub fn note_cut(&self, journal: &mut Journal) {
        if journal.report.exit_status.is_none()
            && journal.options.replay.is_none()
            && self.ending == Ending::Sound
        {
            let calls = journal.report.calls;
            journal.note(format!(
                "only the command's first {calls} calls were watched; a longer --time watches more"
            ));
        }
    }

    /// Lets the command run to its end at full speed.
    pub fn let_go(&mut self, journal: &mut Journal) -> Result {
        self.watcher.catcher.disarm()?;
        while self.next_call(journal, |_| true)?.is_some() {}
        Ok(())
    }

    /// Adds the exception or the hang of one of the command's own calls.
    pub fn add_failure(journal: &mut Journal, call: &Watched) {
        call.failure()
            .map(|defect| journal.add(&call.instance.name(), defect, call.input(), Method::Watch));
    }
}
