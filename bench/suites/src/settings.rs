// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the user asks of a run.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use fclab_image::Cache;
use fclab_lab::{Engine, QemuCpu, VmOptions, kernel_arguments};
use fclab_results::{DEFAULT_VARIANT, Results, Secrets};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::error::{Error, IoContext, Result};

/// The variant of the kernel that has no fastcall code.
pub const STOCK: &str = "stock";
/// Linux's own choice for the CPU. `fastcall=on` alone forces KPTI, which would flatter fastcalls.
pub const DEFAULT_KPTI: &str = "pti=auto";
/// Random addresses change how many page tables a process has, and where hashes put things.
const NO_RANDOMIZATION: &str = "nokaslr norandmaps";
const GUEST_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// How to run the suites. Start from the default and change fields, since more will be added.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// What each guest starts from.
    pub vm: VmOptions,
    /// The `fclab` program, for the suites that time its commands. By default it is sought in `PATH`.
    pub fclab: PathBuf,
    /// More environment for the commands of a user's suite.
    pub env: Vec<(OsString, OsString)>,
    /// Whether to take few samples, and leave the slow parts out.
    pub quick: bool,
    /// Whether to count instructions.
    pub counts: bool,
    /// Whether to take times, and to run whatever else needs no `icount`.
    pub times: bool,
    /// Whether to measure the stock kernel too.
    pub stock: bool,
    /// How often to boot each guest. `None` is as often as a verdict takes.
    pub boots: Option<u32>,
    /// Earlier rounds of a comparison. With any, only what they cannot decide is measured.
    pub earlier: Vec<Results>,
    /// The host CPUs to stay on.
    pub pin: Option<Pin>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            vm: VmOptions::default(),
            fclab: "fclab".into(),
            env: Vec::new(),
            quick: false,
            counts: true,
            times: true,
            stock: false,
            boots: None,
            earlier: Vec::new(),
            pin: None,
        }
    }
}

/// A choice of host CPUs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Pin {
    /// The last that this process may use, one for each vCPU. Interrupts favour the first.
    Last,
    /// These.
    Cpus(Vec<usize>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Instructions, in a guest whose TSC counts them.
    Count,
    /// Nanoseconds, by criterion.
    Time,
}

/// How to boot a guest, beyond what the user asked for.
#[derive(Clone)]
pub struct Boot {
    pub mode: Mode,
    /// `default`, [`STOCK`], or else kernel arguments.
    pub variant: String,
    /// Kernel arguments that make no variant of their own.
    pub append: &'static str,
    /// For times, in place of the user's.
    pub engine: Option<Engine>,
}

impl Boot {
    pub fn new(mode: Mode, variant: &str) -> Self {
        Self { mode, variant: variant.into(), append: "", engine: None }
    }

    /// Each variant, counted and timed.
    pub fn each<'a>(variants: &'a [&str]) -> impl Iterator<Item = Self> + 'a {
        let modes = [Mode::Count, Mode::Time].into_iter();
        modes.flat_map(move |mode| variants.iter().map(move |variant| Self::new(mode, variant)))
    }
}

impl Settings {
    /// The values of `env`, which no file and no message may have.
    pub fn secrets(&self) -> Secrets {
        Secrets::new(self.env.iter().map(|it| (it.0.to_string_lossy(), it.1.to_string_lossy())))
    }

    /// The user's options, with `boot` on top. `number` names the folder among the artifacts.
    pub(crate) fn options(&self, boot: &Boot, number: usize) -> Result<VmOptions> {
        let mut options = self.vm.clone();
        options.engine = boot.engine.or(options.engine);
        // A warm guest's memory is mapped from a file, and so not in huge pages.
        options.cold = true;
        options.icount = boot.mode == Mode::Count;
        if options.icount {
            (options.engine, options.qemu_cpu) = (Some(Engine::Qemu), QemuCpu::Fixed);
            (options.cpus, options.outer_cpus) = (None, 1);
            options.append.insert(0, NO_RANDOMIZATION.into());
        }
        match &*boot.variant {
            DEFAULT_VARIANT => {}
            STOCK => {
                options.kernel = Some(Cache::locate()?.stock_kernel(options.arch, None)?.bzimage());
                options.modules.clear();
                options.kconfig.clear();
            }
            arguments => options.append.push(arguments.into()),
        }
        options.append.push(boot.append.into());
        let chooses_kpti = |word: &str| word == "nopti" || word.starts_with("pti=");
        if !options.append.iter().flat_map(|it| kernel_arguments(it)).any(chooses_kpti) {
            options.append.insert(0, DEFAULT_KPTI.into());
        }
        // Nothing else ends a guest that hangs while it counts.
        options.timeout = options.timeout.or(Some(GUEST_TIMEOUT));
        options.artifacts = options.artifacts.map(|it| it.join(format!("{number:03}")));
        Ok(options)
    }

    /// Pins this thread, and so every engine and worker that it starts. Gives the CPUs.
    pub(crate) fn apply_pin(&self) -> Result<Option<Vec<usize>>> {
        let Some(pin) = &self.pin else { return Ok(None) };
        let allowed = allowed_cpus()?;
        let cpus = match pin {
            Pin::Cpus(cpus) => cpus.clone(),
            Pin::Last => {
                allowed[allowed.len().saturating_sub(self.vm.cpus.unwrap_or(2).into())..].into()
            }
        };
        if let Some(cpu) = cpus.iter().find(|cpu| !allowed.contains(cpu)) {
            return Err(Error::Usage(format!("cannot pin to CPU {cpu}; choose among {allowed:?}")));
        }
        let mut set = CpuSet::new();
        cpus.iter().for_each(|&cpu| set.set(cpu));
        sched_setaffinity(None, &set).doing("pin to the CPUs").map(|()| Some(cpus))
    }
}

pub fn allowed_cpus() -> Result<Vec<usize>> {
    let set = sched_getaffinity(None).doing("list the CPUs")?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kpti_is_linux_s_choice_on_every_engine_unless_the_user_or_the_variant_chooses() {
        for engine in [Engine::Kvm, Engine::EmulatedKvm, Engine::Qemu] {
            for (users, variant, expected) in [
                ("", DEFAULT_VARIANT, "pti=auto"),
                ("quiet", "spectre_v2=off", "pti=auto"),
                ("quiet pti=on", DEFAULT_VARIANT, "pti=on"),
                ("nopti", "quiet", "nopti"),
                ("", "pti=on", "pti=on"),
            ] {
                let mut settings = Settings::default();
                (settings.vm.engine, settings.vm.append) = (Some(engine), vec![users.into()]);
                let options = settings.options(&Boot::new(Mode::Time, variant), 0).unwrap();
                let line = options.append.join(" ");
                let choices: Vec<_> = line.split(' ').filter(|it| it.contains("pti")).collect();
                assert_eq!(choices, [expected], "{line}");
            }
        }
    }
}
