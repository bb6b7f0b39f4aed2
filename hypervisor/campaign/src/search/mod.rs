// SPDX-License-Identifier: MIT OR Apache-2.0

//! Looks for the bugs of fastcalls: `fclab check`, `fclab race` and `fclab fuzz`.
//!
//! Each of them runs a command, and steps its calls where they happen. Before some of those calls it
//! copies the caller's fastcall space, which gives a *scene*. All experiments then run in a
//! *sandbox*: on vCPUs that the paused guest has lent, in ring 0, with the function's own code at its
//! own address, and on page tables that hold nothing but a copy of a scene. So no experiment can harm
//! the guest, a device or a file, and each starts from a known state.
//!
//! ```no_run
//! use fclab_campaign::search::{Search, SearchOptions, Tool};
//! use fclab_lab::{GuestCommand, VmOptions};
//!
//! let mut guest = VmOptions::from_env()?;
//! guest.modules.push("counter".into());
//! let command = GuestCommand::new(["counter/test"]);
//! let mut search = Search::new(guest, command, &[], SearchOptions::new(Tool::Race))?;
//! search.run(&mut (), &|| false)?;
//! assert!(search.report().findings.is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod check;
mod fuzz;
mod journal;
mod options;
mod race;
mod recipe;
mod report;
mod samples;
mod sandbox;
mod scene;
mod script;
mod session;
mod watch;

use std::ffi::OsString;

pub use fclab_checker::{Kind, Place};
use fclab_lab::{Engine, GuestCommand, LabError, Plan, Vm, VmOptions, VmState};
use fclab_probe::{Control, Kernel};

use self::journal::Journal;
pub use self::journal::SearchObserver;
pub use self::options::{SearchOptions, Tool};
pub use self::recipe::Recipe;
pub use self::report::{Finding, FuzzCounts, RaceCounts, SearchReport};
use self::session::Guest;
use crate::replay::{Replay, fix_addresses};
use crate::witness::{Stop, poll_until};
use crate::{Error, Result};

/// A search that is ready to run.
pub struct Search {
    plan: Option<Plan>,
    command: GuestCommand,
    options: SearchOptions,
    replay: Replay,
    report: SearchReport,
}

impl Search {
    /// Checks the request, and builds the kernel and the modules if need be. The values of `env`
    /// stay out of the report.
    pub fn new(
        mut guest: VmOptions,
        command: GuestCommand,
        env: &[(OsString, OsString)],
        options: SearchOptions,
    ) -> Result<Self> {
        let tool = options.tool;
        let needs_vmm = || Error::from(LabError::NeedsVmm(tool.name()));
        guest.require_vmm(tool.name())?;
        let problem = match () {
            () if guest.wait_for_debugger || !guest.break_at.is_empty() => {
                "needs the breakpoints for itself; to stop for gdb, add --then pause to a replay"
            }
            () if tool == Tool::Race && guest.cpus == Some(1) => {
                "needs two vCPUs; leave --cpus 1 out"
            }
            () if options.replay.as_ref().is_some_and(|it| it.tool() != tool) => {
                "cannot replay that; use the command that the finding gives"
            }
            () => "",
        };
        if !problem.is_empty() {
            return Err(Error::Usage(format!("{} {problem}", tool.name())));
        }
        options.corpus.iter().try_for_each(|folder| fuzz::Corpus::open(folder).map(drop))?;
        let replay = Replay::new(&guest, env, Some(&command));
        fix_addresses(&mut guest);
        guest.checkpoints = tool == Tool::Race;
        let plan = Plan::new(&guest)?;
        if plan.info().engine == Engine::Qemu {
            return Err(needs_vmm());
        }
        let report = SearchReport::new(&options, plan.info().engine);
        Ok(Self { plan: Some(plan), command: command.envs(env.to_vec()), options, replay, report })
    }

    /// The results so far.
    pub fn report(&self) -> &SearchReport {
        &self.report
    }

    /// Searches until there is nothing left to try, the time is up, or `stop` says so. After an
    /// error, the findings so far remain.
    pub fn run(&mut self, observer: &mut dyn SearchObserver, stop: Stop) -> Result {
        let plan = self.plan.take().ok_or(Error::Usage("a search runs only once".into()))?;
        let vm = Vm::start(plan)?;
        observer.started(&self.report)?;
        let machine = vm.connect()?;
        let has_booted = || vm.info().state != VmState::Booting || machine.current_info().is_err();
        poll_until(std::time::Duration::MAX, stop, || has_booted().then_some(()))?;
        self.report.start = Some(vm.await_boot()?.start);

        let mut journal =
            Journal::new(&mut self.report, observer, stop, &self.options, &self.replay);
        let mut search = || {
            machine.pause()?;
            let kernel = Kernel::open(&machine, &machine.info().debug_files())?;
            machine.resume()?;
            let guest =
                Guest { vm: &vm, machine: &machine, kernel: &kernel, command: &self.command };
            match self.options.tool {
                Tool::Check => check::run(guest, &mut journal),
                Tool::Race => race::run(guest, &mut journal),
                Tool::Fuzz => fuzz::run(guest, &mut journal),
            }
        };
        let end = search();
        journal.finish();
        match (end, machine.failure()) {
            // A request that was under way when the guest died knows less of the reason.
            (Err(Error::Guest(_)), Some(failure)) => Err(failure.into()),
            (end, _) => end,
        }
    }
}
