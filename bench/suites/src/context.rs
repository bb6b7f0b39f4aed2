// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a step can do: run workers and `fclab` commands, and record results.

use std::env;
use std::path::Path;
use std::process::Command;
use std::sync::Once;

use fclab_lab::{Engine, Exit, GuestCommand, Vm, VmOptions, kernel_arguments};
use fclab_protocol::bench::{Answer, Request, Task};
use fclab_results::{Guest, Measurement, Noise, Results, engine, unit};
use fclab_util::text::printable;
use tracing::warn;

use crate::error::{Error, Result};
use crate::process;
use crate::settings::{Boot, DEFAULT_KPTI, Mode, Settings};
use crate::worker::{self, WORKER};

const FTRACE_NOTE: &str = "this kernel has ftrace, whose NOPs slow system calls and not fastcalls; \
    compare the two on the default kernel";
/// Names the folder in which `scripts/bench` has built the first release.
const FIRST_RELEASE: &str = "FCLAB_BENCH_FIRST_RELEASE";

pub struct Context<'a> {
    pub settings: &'a Settings,
    pub suite: &'a str,
    pub variant: &'a str,
    /// Names the step's folder among the artifacts.
    pub number: usize,
    /// The results and the guests of this step alone.
    pub measured: Results,
    /// What had to be left out, and why.
    pub omissions: Vec<String>,
    /// What a user's function gave the last worker: its first answers, and its last result.
    pub answers: (Vec<Answer>, Option<i64>),
}

impl Context<'_> {
    /// The engine for what only our own VMM can show.
    pub fn vmm_engine(&self) -> Engine {
        self.settings.vm.engine.filter(|&it| it == Engine::Kvm).unwrap_or(Engine::EmulatedKvm)
    }

    /// The user's options, with `boot` on top.
    pub fn options(&self, boot: &Boot) -> Result<VmOptions> {
        self.settings.options(boot, self.number)
    }

    /// The options of an ordinary guest of our own VMM.
    pub fn vmm_options(&self) -> Result<VmOptions> {
        let engine = Some(self.vmm_engine());
        self.options(&Boot { engine, ..Boot::new(Mode::Time, self.variant) })
    }

    /// `fclab SUBCOMMAND --cold`, for a subcommand that boots a guest.
    pub fn fclab(&self, subcommand: &str, engine: Engine, kernel: Option<&Path>) -> Command {
        let mut command = self.warm_fclab(subcommand, engine, kernel);
        command.arg("--cold");
        command
    }

    /// The same as a user would run it.
    pub fn warm_fclab(&self, subcommand: &str, engine: Engine, kernel: Option<&Path>) -> Command {
        let mut command = boot_command(&self.settings.fclab, subcommand, engine);
        command.args(kernel.iter().flat_map(|path| [Path::new("--kernel"), path]));
        command
    }

    /// `fclab SUBCOMMAND` of the first release, if `scripts/bench BENCHMARK` has provided it.
    pub fn first_release(
        &mut self,
        benchmark: &str,
        subcommand: &str,
        engine: Engine,
    ) -> Option<Command> {
        let Some(folder) = env::var_os(FIRST_RELEASE) else {
            self.omissions
                .push(format!("the first release: `scripts/bench {benchmark}` builds it"));
            return None;
        };
        let mut command = boot_command(&Path::new(&folder).join("fclab"), subcommand, engine);
        command.env("FCLAB_CACHE", Path::new(&folder).join("cache"));
        Some(command)
    }

    /// Runs a worker for each task in the guest, and records what they report. A task that fails
    /// does not keep the next from running.
    pub fn work_in(&mut self, vm: &Vm, mode: Mode, tasks: &[Task]) -> Result {
        let mut outcome = Ok(());
        for task in tasks {
            let worker =
                GuestCommand::program(&WORKER, [worker::argument(&self.request(mode, task))]);
            let output = vm.output(&worker.envs(self.settings.env.clone()))?;
            self.record_report(vm.info().engine.name(), &output.stdout)?;
            if output.exit != Exit::Code(0) {
                outcome = outcome.and(self.fail(&format!("{:?}", output.exit), &output.stderr));
            }
        }
        if self.settings.vm.kernel.is_some() && has_function_tracer(vm) {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| warn!("{FTRACE_NOTE}"));
            self.measured.host.notes.insert("ftrace".into(), FTRACE_NOTE.into());
        }
        // `mitigations=off` overrules it, and a kernel may be built without.
        let wants_kpti = kernel_arguments(self.variant).any(|word| word == "pti=on");
        if wants_kpti && self.measured.guests.iter().any(|guest| guest.pti == Some(false)) {
            self.measured = Results::default();
            let reason = format!("the variant {}, since its guest has KPTI off", self.variant);
            return outcome.and(Err(Error::Unavailable(printable(reason))));
        }
        outcome
    }

    /// The same on the host.
    pub fn work_on_host(&mut self, tasks: &[Task]) -> Result {
        let mut outcome = Ok(());
        for task in tasks {
            let output = worker::run_on_host(&self.request(Mode::Time, task))?;
            self.record_report(engine::HOST, &output.stdout)?;
            if !output.status.success() {
                outcome = outcome.and(self.fail(&output.status.to_string(), &output.stderr));
            }
        }
        outcome
    }

    fn request(&self, mode: Mode, task: &Task) -> Request {
        let (is_counting, is_quick) = (mode == Mode::Count, self.settings.quick);
        Request { task: task.clone(), is_counting, is_quick }
    }

    fn fail(&self, status: &str, stderr: &[u8]) -> Result {
        let stderr = self.settings.secrets().conceal(&String::from_utf8_lossy(stderr));
        Err(process::failure(status, stderr.as_bytes()))
    }

    fn record_report(&mut self, engine: &str, stdout: &[u8]) -> Result {
        // A worker that crashed has no report, and its stderr says why.
        if stdout.is_empty() {
            return Ok(());
        }
        let report = worker::parse_report(stdout)?;
        for it in report.results {
            let result = self.record(&it.name, engine, &it.unit, it.samples)?;
            (result.exact, result.higher_is_better) = (it.is_exact, it.higher_is_better);
            result.noise = it.has_host_noise.map(|it| if it { Noise::Host } else { Noise::Slight });
        }
        self.omissions.extend(report.omissions.iter().map(printable));
        self.answers = (report.answers, report.last_result);
        if let Some(runtime) = report.container_runtime {
            let place = if engine == engine::HOST { "on the host" } else { "in guests" };
            self.measured.host.notes.insert(format!("container runtime {place}"), runtime);
        }
        if engine != engine::HOST {
            let (mut guest, system) = (Guest::default(), report.system);
            (guest.engine, guest.variant) = (engine.into(), self.variant.into());
            (guest.kernel, guest.mitigations) = (system.kernel_release, system.mitigations);
            guest.arguments = self.settings.secrets().conceal(&system.kernel_arguments);
            guest.pti = system.has_kpti;
            self.measured.guests.push(guest);
        }
        Ok(())
    }

    /// Adds samples to the step's result of this name and unit, which is made if need be.
    pub fn record(
        &mut self,
        name: &str,
        engine: &str,
        unit: &str,
        samples: impl IntoIterator<Item = f64>,
    ) -> Result<&mut Measurement> {
        let results = &mut self.measured.results;
        let known = results.iter().position(|it| it.name == name && it.unit == unit);
        let earlier = known.into_iter().flat_map(|place| results[place].samples.clone());
        let mut result =
            Measurement::new(self.suite, name, engine, unit, earlier.chain(samples).collect())?;
        result.emulated |= fclab_vmm::is_cpu_emulated() && unit::depends_on_speed(unit);
        result.variant = self.variant.into();
        match known {
            Some(place) => results[place] = result,
            None => results.push(result),
        }
        let place = known.unwrap_or(results.len() - 1);
        Ok(&mut results[place])
    }
}

fn boot_command(fclab: &Path, subcommand: &str, engine: Engine) -> Command {
    let mut command = process::command(fclab);
    command.args([subcommand, "--engine", engine.name(), "-a", DEFAULT_KPTI]);
    command
}

fn has_function_tracer(vm: &Vm) -> bool {
    let test = GuestCommand::new(["test", "-e", "/proc/sys/kernel/ftrace_enabled"]);
    vm.output(&test).is_ok_and(|output| output.exit == Exit::Code(0))
}
