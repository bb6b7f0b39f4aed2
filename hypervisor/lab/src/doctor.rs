// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds out which engines work on this host, by trying them.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

pub use fclab_engine::qemu_version;
use fclab_image::{Cache, Prerequisite, Recipe, install_command, missing_prerequisites};
use serde::Serialize;

use crate::{Engine, Exit, Failure, GuestCommand, LabError, Result, Vm, VmOptions};

const TRIAL_TIMEOUT: Duration = Duration::from_secs(120);

/// How far an engine got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// It booted the guest with two CPUs and ran a command.
    Works,
    /// The host has what it needs, but there is no kernel to boot yet.
    Untried,
    /// It cannot be used.
    Unavailable,
}

/// The verdict on one engine.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct EngineReport {
    /// The engine.
    pub name: Engine,
    /// How far it got.
    pub state: State,
    /// What was seen. For an engine that is unavailable, the cause and the fix.
    pub detail: String,
    /// The end of the log of a boot that failed.
    pub last_messages: Vec<String>,
}

/// Examines `engine`. With `boot`, that includes a real boot, and a kernel build if need be.
///
/// The second CPU starts with paging off, so the boot also catches a QEMU that cannot nest that.
pub fn examine(engine: Engine, boot: bool) -> EngineReport {
    let trial = || {
        engine.check().map_err(LabError::from)?;
        if !boot {
            return Ok((State::Untried, "the host has what it needs".into()));
        }
        let timeout = Some(TRIAL_TIMEOUT);
        let options = VmOptions { engine: Some(engine), timeout, cold: true, ..Default::default() };
        let vm = Vm::boot(&options)?;
        match vm.output(&GuestCommand::new(["/bin/true"]))?.exit {
            Exit::Code(0) => {
                let seconds = vm.await_boot()?.time.as_secs_f64();
                let mark = if engine.is_emulated() { " (emulated)" } else { "" };
                Ok((State::Works, format!("booted the guest in {seconds:.1} s{mark}")))
            }
            exit => Err(Failure::engine(format!("a command in the guest ended with {exit:?}"))),
        }
    };
    let (state, detail, last_messages) = match trial() {
        Ok((state, detail)) => (state, detail, Vec::new()),
        Err(failure) => (State::Unavailable, failure.reason, failure.last_messages),
    };
    EngineReport { name: engine, state, detail, last_messages }
}

/// The state of the bundled kernel.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct KernelReport {
    /// Its release, if it is built.
    pub release: Option<String>,
    /// The cache's folder.
    pub cache: String,
    /// The programs and files that a build lacks.
    pub missing: Vec<&'static str>,
    /// The command that installs them.
    pub install: Option<String>,
}

impl KernelReport {
    /// Looks at the cache and the build tools. Builds nothing.
    pub fn new() -> Result<Self> {
        let (cache, recipe) = (Cache::locate()?, Recipe::default());
        let missing = missing_prerequisites(&recipe);
        Ok(Self {
            release: cache.cached_kernel(&recipe)?.map(|image| image.release().into()),
            cache: cache.root().display().to_string(),
            install: (!missing.is_empty())
                .then(|| install_command(&Prerequisite::packages(&missing))),
            missing: missing.iter().map(|prerequisite| prerequisite.name).collect(),
        })
    }
}

/// What a bug report should say about the host. It holds no host or user name.
#[derive(Debug, Serialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it")]
pub struct HostReport {
    pub distribution: Option<String>,
    pub kernel: String,
    pub cpu: Option<String>,
    pub cpus: usize,
    /// Those CPU flags that bear on virtualization and on the entry path.
    pub cpu_flags: Vec<String>,
    pub kvm_module: Option<String>,
    pub qemu: Option<String>,
}

impl HostReport {
    /// Reads the facts off the host.
    pub fn gather() -> Self {
        const FLAGS: [&str; 9] =
            ["vmx", "svm", "hypervisor", "pcid", "rdpid", "la57", "x2apic", "ibt", "fred"];
        let field = |path: &str, key: &str| {
            let text = fs::read_to_string(path).ok()?;
            let value = text.lines().find_map(|line| line.strip_prefix(key))?;
            Some(value.trim_matches(['\t', ' ', ':', '=', '"']).to_owned())
        };
        let flags = field("/proc/cpuinfo", "flags").unwrap_or_default();
        let cpu_flags = flags.split(' ').filter(|flag| FLAGS.contains(flag));
        let kvm_modules = ["kvm_pvm", "kvm_intel", "kvm_amd"];
        let is_loaded = |name: &&str| PathBuf::from("/sys/module").join(name).exists();
        Self {
            distribution: field("/etc/os-release", "PRETTY_NAME"),
            kernel: rustix::system::uname().release().to_string_lossy().into(),
            cpu: field("/proc/cpuinfo", "model name"),
            cpus: std::thread::available_parallelism().map_or(1, Into::into),
            cpu_flags: cpu_flags.map(Into::into).collect(),
            kvm_module: kvm_modules.into_iter().find(is_loaded).map(Into::into),
            qemu: qemu_version(crate::Arch::X86_64),
        }
    }
}
