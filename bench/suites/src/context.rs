// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a step can do: boot guests, run workers, and record results.

use std::time::Duration;

use fclab_image::Cache;
use fclab_lab::text::printable;
use fclab_lab::{Engine, Exit, GuestCommand, OWN_EXECUTABLE, Plan, QemuCpu, Vm, VmOptions};
use fclab_results::{DEFAULT_VARIANT, Guest, Measurement, engine, unit};

use crate::catalog::Part;
use crate::error::{Doing, Error, Result};
use crate::step::{Boot, STOCK, Task};
use crate::worker::{self, Message, Mode};
use crate::{Settings, process};

/// Random addresses change how many page tables a process has, and where hashes put things.
const REPEATABLE: &str = "nokaslr norandmaps";
const BOOT_LIMIT: Duration = Duration::from_secs(30 * 60);
/// How much of a failed worker's stderr is kept.
const LAST_WORDS: usize = 5;

pub struct Context<'a> {
    pub settings: &'a Settings,
    pub part: &'static Part,
    pub suite: &'a str,
    pub variant: &'a str,
    /// Names the step's folder among the artifacts.
    pub number: usize,
    pub results: Vec<Measurement>,
    pub guests: Vec<Guest>,
    /// What had to be left out, and why.
    pub omissions: Vec<String>,
}

impl Context<'_> {
    /// The engine for what only our own VMM can show.
    pub fn vmm_engine(&self) -> Engine {
        self.settings.vm.engine.filter(|&it| it == Engine::Kvm).unwrap_or(Engine::EmulatedKvm)
    }

    /// The user's options, with `boot` on top.
    pub fn options(&self, boot: &Boot) -> Result<VmOptions> {
        let mut options = self.settings.vm.clone();
        options.engine = boot.engine.or(options.engine);
        options.icount = boot.mode == Mode::Count;
        if options.icount {
            (options.engine, options.qemu_cpu) = (Some(Engine::Qemu), QemuCpu::Fixed);
            (options.cpus, options.outer_cpus) = (None, 1);
            options.append.insert(0, REPEATABLE.into());
        }
        match &*boot.variant {
            DEFAULT_VARIANT => {}
            STOCK => {
                options.kernel = Some(Cache::locate()?.stock_kernel(None)?.bzimage());
                options.modules.clear();
                options.kconfig.clear();
            }
            arguments => options.append.push(arguments.into()),
        }
        options.append.push(boot.append.into());
        // Nothing else ends a guest that hangs while it counts.
        options.timeout = options.timeout.or(Some(BOOT_LIMIT));
        options.artifacts = options.artifacts.map(|it| it.join(format!("{:03}", self.number)));
        Ok(options)
    }

    /// The options of an ordinary guest of our own VMM.
    pub fn vmm_options(&self) -> Result<VmOptions> {
        self.options(&Boot {
            engine: Some(self.vmm_engine()),
            ..Boot::new(Mode::Time, self.variant)
        })
    }

    pub fn boot(&self, options: &VmOptions) -> Result<Vm> {
        Ok(Vm::boot(Plan::new(options)?)?)
    }

    /// Runs a worker for each task in the guest, and records what they report. A task that fails
    /// does not keep the next from running.
    pub fn work_in(&mut self, vm: &Vm, mode: Mode, tasks: &[Task]) -> Result {
        let mut outcome = Ok(());
        for task in tasks {
            let argv = [OWN_EXECUTABLE.into()].into_iter().chain(self.arguments(mode, task));
            let output = vm.output(&GuestCommand::new(argv).envs(self.settings.env.clone()))?;
            self.take(vm.info().engine.name(), &output.stdout)?;
            if output.exit != Exit::Code(0) {
                outcome = outcome.and(Err(failed(&format!("{:?}", output.exit), &output.stderr)));
            }
        }
        outcome
    }

    /// The same on the host.
    pub fn work_on_host(&mut self, tasks: &[Task]) -> Result {
        let mut outcome = Ok(());
        for task in tasks {
            let mut worker = process::fclab()?;
            let output =
                worker.args(self.arguments(Mode::Time, task)).output().doing("start a worker")?;
            self.take(engine::HOST, &output.stdout)?;
            if !output.status.success() {
                outcome = outcome.and(Err(failed(&output.status.to_string(), &output.stderr)));
            }
        }
        outcome
    }

    fn arguments(&self, mode: Mode, task: &Task) -> Vec<String> {
        worker::arguments(self.part, mode, self.settings.quick, task)
    }

    fn take(&mut self, engine: &str, report: &[u8]) -> Result {
        for message in serde_json::Deserializer::from_slice(report).into_iter() {
            let damaged = |error| Error::Measure(format!("a worker's report is damaged: {error}"));
            match message.map_err(damaged)? {
                Message::System(_) if engine == engine::HOST => {}
                Message::System(mut guest) => {
                    (guest.engine, guest.variant) = (engine.into(), self.variant.into());
                    self.guests.push(guest);
                }
                Message::Omission(reason) => self.omissions.push(printable(reason)),
                Message::Result(it) => {
                    let result = self.record(&it.name, engine, &it.unit, it.samples)?;
                    (result.exact, result.higher_is_better) = (it.is_exact, it.is_gain);
                }
            }
        }
        Ok(())
    }

    /// Records a result of the step's suite and variant.
    pub fn record(
        &mut self,
        name: &str,
        engine: &str,
        unit: &str,
        samples: Vec<f64>,
    ) -> Result<&mut Measurement> {
        let mut result = Measurement::new(self.suite, name, engine, unit, samples)?;
        result.emulated |= fclab_vmm::is_cpu_emulated() && unit::depends_on_speed(unit);
        let place = self.results.len();
        self.results.push(result.with_variant(self.variant));
        Ok(&mut self.results[place])
    }
}

/// The error for a process that ended as `how` says.
pub fn failed(how: &str, stderr: &[u8]) -> Error {
    let lines = stderr.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
    let mut last: Vec<_> =
        lines.rev().take(LAST_WORDS).map(|it| printable(&it[..it.len().min(400)])).collect();
    last.reverse();
    Error::Measure(if last.is_empty() { format!("it ended with {how}") } else { last.join("; ") })
}
