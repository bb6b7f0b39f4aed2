// SPDX-License-Identifier: MIT OR Apache-2.0

//! The arguments that the measuring commands share: what to measure, and how.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use fclab_bench::{Error, Pin, Selection, Settings};
use fclab_lab::OnCrash;

use crate::vm_args::VmArgs;

#[derive(clap::Args)]
pub struct Choice {
    /// A suite, a part of one such as vmm/boot, or a TOML file of your own
    #[arg(value_name = "SUITE")]
    suites: Vec<OsString>,
    /// A guest command to measure, as the suite `command`
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
    /// What to call that command's results [default: the command]
    #[arg(long, value_name = "NAME", requires = "command")]
    label: Option<String>,
    /// How often that command repeats its work, to get the cost of each iteration. It replaces
    /// {iterations} in CMD
    #[arg(long, value_name = "N", requires = "command")]
    iterations: Option<u64>,
    #[command(flatten)]
    method: Method,
}

#[derive(clap::Args)]
pub struct Method {
    /// Take few samples, and leave the slow parts out
    #[arg(long)]
    quick: bool,
    /// Only take times; --icount only counts instructions
    #[arg(long, conflicts_with = "icount")]
    no_counts: bool,
    /// Stay on these host CPUs, as in --pin=2,3 [default: the last ones]
    #[arg(long, value_name = "CPUS", num_args = 0..=1, require_equals = true, value_delimiter = ',')]
    pin: Option<Vec<usize>>,
    #[command(flatten)]
    vm: VmArgs,
}

impl Choice {
    pub fn resolve(&self) -> Result<(Selection, Settings), Error> {
        let (settings, mut selection) = (self.method.settings()?, Selection::default());
        self.suites.iter().try_for_each(|name| selection.add(name))?;
        if !self.command.is_empty() {
            let label = self.label.as_deref();
            selection.add_command(label, &self.command, self.iterations, &settings.secrets())?;
        }
        Ok((selection, settings))
    }
}

impl Method {
    pub fn settings(&self) -> Result<Settings, Error> {
        let mut settings = Settings::default();
        settings.vm = self.vm.options().map_err(Error::Usage)?;
        (settings.env, settings.fclab) = (self.vm.env.clone(), own_path());
        (settings.quick, settings.counts) = (self.quick, !self.no_counts);
        settings.times = !self.vm.icount;
        settings.pin =
            self.pin.clone().map(|it| if it.is_empty() { Pin::Last } else { Pin::Cpus(it) });

        let vm = &settings.vm;
        let conflicts = [
            (vm.user.is_some(), "--user", "run your command under setpriv"),
            (self.vm.result.is_some(), "--result", "results.json says how each suite ended"),
            (vm.console_log.is_some(), "--console-log", "--artifacts keeps the log of each boot"),
            (vm.on_crash == OnCrash::Pause, "--on-crash pause", "use --on-crash dump"),
            (vm.wait_for_debugger || !vm.break_at.is_empty(), "a debugger", "use `fclab run`"),
        ];
        if let Some((_, option, fix)) = conflicts.into_iter().find(|(is_given, ..)| *is_given) {
            return Err(Error::Usage(format!("benchmarks cannot be used with {option}; {fix}")));
        }
        Ok(settings)
    }
}

pub fn boot_count() -> impl clap::builder::TypedValueParser<Value = u32> {
    clap::value_parser!(u32).range(1..=1000)
}

/// The path of this program, for the suites that run its other commands.
pub fn own_path() -> PathBuf {
    env::current_exe().unwrap_or_else(|_| "fclab".into())
}
