// SPDX-License-Identifier: MIT OR Apache-2.0

//! Turns options into all that a boot needs. Cheap checks come before any build.

mod arm64;
mod engine;
mod grants;
mod initramfs;
mod resources;

use std::path::{Path, PathBuf};

use fclab_engine::{Backend, Devices, Linux, VmSpec};
use fclab_image::{Cache, InstalledModules};
use fclab_protocol::agent::{Preload, Present, Setup};
use fclab_vmm::MachineConfig;
use tracing::warn;

use self::grants::Grants;
use crate::artifacts::Artifacts;
use crate::cmdline::Cmdline;
use crate::command::Environment;
use crate::control::registry::{Claim, Registry};
use crate::crash::CrashHandler;
use crate::early_stop::EarlyStop;
use crate::kernel::installed::{self, ModulesFolder};
use crate::kernel::{self, Bundled, GuestKernel, ModuleSources, UserKernel};
use crate::kernel_events::Classifier;
use crate::snapshot::{Restore, Surroundings, WarmCache, WarmSlot};
use crate::watchdog::Timeouts;
use crate::{Engine, LabError, Net, Result, VmInfo, VmOptions, VmState, files};

/// A guest that is ready to boot: options checked, engine chosen, kernel and modules built.
pub struct Plan {
    pub(crate) backend: Box<dyn Backend>,
    pub(crate) spec: VmSpec,
    pub(crate) origin: Origin,
    pub(crate) surroundings: Surroundings,
    pub(crate) environment: Environment,
    pub(crate) artifacts: Artifacts,
    pub(crate) classifier: Classifier,
    pub(crate) timeouts: Timeouts,
    pub(crate) info: VmInfo,
    pub(crate) claim: Option<Claim>,
    pub(crate) on_crash: CrashHandler,
    pub(crate) early_stop: Option<EarlyStop>,
    pub(crate) modules_folder: Option<ModulesFolder>,
}

/// Where a guest comes from.
pub enum Origin {
    Boot(Box<Boot>),
    Snapshot(Box<Restore>),
}

pub struct Boot {
    pub linux: Linux,
    pub preload: Preload,
    /// The supervisor fills in what it knows only then.
    pub setup: Setup,
    /// Where the cache keeps this guest, unless it must boot.
    pub warm: Option<WarmSlot>,
}

/// Options that have been checked, with the names and files that they claim on the host.
struct Checked {
    cpus: u8,
    memory_bytes: u64,
    engine: Engine,
    timeouts: Timeouts,
    grants: Grants,
    early_stop: Option<EarlyStop>,
    cmdline: Cmdline,
    named_kernel: Option<UserKernel>,
    claim: Claim,
}

impl Checked {
    fn new(options: &VmOptions) -> Result<Self> {
        let (cpus, memory_bytes) = (resources::cpus(options)?, resources::memory(options)?);
        let (timeouts, grants) = (Timeouts::new(options, cpus)?, Grants::new(options)?);
        kernel::check_modules(options)?;
        let engine = options.choose_engine()?;
        Ok(Self {
            early_stop: EarlyStop::new(options, engine)?,
            cmdline: Cmdline::new(options, engine)?,
            named_kernel: UserKernel::named(options, engine)?,
            claim: Registry::claim_for_vm(options.name.as_deref())?,
            cpus,
            memory_bytes,
            engine,
            timeouts,
            grants,
        })
    }

    fn info(&self, options: &VmOptions) -> VmInfo {
        VmInfo {
            name: self.claim.name.clone(),
            pid: std::process::id(),
            arch: options.arch,
            engine: self.engine,
            state: VmState::Booting,
            is_paused_by_user: false,
            cpus: self.cpus,
            memory_bytes: self.memory_bytes,
            command: Vec::new(),
            trapped_cpu: None,
            vmlinux: None,
            modules: Vec::new(),
            path: options.path.iter().map(Into::into).collect(),
            root: options.root.as_ref().and_then(|root| root.canonicalize().ok()).map(Into::into),
            gdb_script: None,
            has_lean_kernel: options.kernel.is_none()
                && options.kconfig.is_empty()
                && !options.full_kernel
                && options.from.is_none(),
            failure: None,
            module_sources: ModuleSources::default(),
        }
    }

    /// Builds whatever is missing, and notes in `info` where its debug information is.
    fn boot(
        &mut self,
        options: &VmOptions,
        bundled: &Bundled,
        info: &mut VmInfo,
    ) -> Result<(Boot, InstalledModules)> {
        let programs = initramfs::programs(options, bundled.cache)?;
        let kernel = GuestKernel::build(options, self.named_kernel.take(), bundled, self.engine)?;
        info.vmlinux = kernel.vmlinux.clone();
        info.modules = kernel.loaded().map(|module| module.unstripped.clone()).collect();
        info.module_sources = kernel.sources.clone();
        let Cmdline { text, is_quiet, users } = &self.cmdline;
        check_cmdline(&self.cmdline, &kernel)?;
        let packed =
            initramfs::pack(options, &programs, &kernel, users).map_err(LabError::Initramfs)?;
        resources::check_fit(self.memory_bytes, self.cpus, &kernel.image, &packed.bytes)?;
        let user_net =
            options.nets.iter().position(Net::is_user).map(|index| format!("eth{index}"));
        let boot = Boot {
            linux: Linux { kernel: kernel.image, initramfs: packed.bytes, cmdline: text.clone() },
            preload: Preload { raise_log_level: *is_quiet, modules: packed.providers },
            setup: Setup {
                now: Present::default(),
                revealed_disks: 0,
                writable: Vec::new(),
                modules: packed.modules,
                user_net,
                grants: self.grants.terms.clone(),
                offers: packed.offers,
            },
            warm: None,
        };
        Ok((boot, kernel.installed))
    }

    /// Whether anything must see the boot, or be seen by it.
    fn must_boot(&self, options: &VmOptions) -> bool {
        let has_devices = !options.nets.is_empty() || !options.disks.is_empty();
        options.cold || self.early_stop.is_some() || has_devices && self.cmdline.users.use_devices()
    }
}

impl Plan {
    /// Prepares a guest. This takes minutes if it has to build the kernel.
    pub fn new(options: &VmOptions) -> Result<Self> {
        arm64::check(options)?;
        let restore =
            options.from.as_deref().map(|path| Restore::open(path, options)).transpose()?;
        let options =
            &restore.as_ref().map_or_else(|| Ok(options.clone()), |it| it.complete(options))?;
        let (mut checked, cache) = (Checked::new(options)?, Cache::locate()?);
        let warm_cache = WarmCache::new(&cache)?.filter(|_| !checked.must_boot(options));
        let owner = restore.as_ref().map_or_else(|| files::owner(options), Restore::owner);
        let mut export = files::export(options, owner, &checked.claim.name, &cache)?;
        let mut info = checked.info(options);
        let environment = Environment::of_caller(
            options.user.as_ref(),
            cache.root(),
            info.root.as_deref(),
            &info.path,
        )?;
        let on_crash = CrashHandler::new(options, &checked.claim.name);
        let artifacts = Artifacts::claim(options, on_crash.core.clone())?;
        let mut surroundings = Surroundings::new(options, &export, owner, &checked.cmdline.text);
        let functions = &checked.grants.functions;
        let devices = match &restore {
            Some(restore) => restore.open_devices(options, functions, &mut surroundings)?,
            None => Devices::open(&options.nets, functions, &options.disks, options.pmem.as_ref())?,
        };

        let bundled = Bundled::new(&cache, options.arch);
        let mut machine = MachineConfig {
            cpu_features: grants::cpu_features(options, checked.engine),
            trap_at_first_device: checked.early_stop.is_some(),
            ..devices.machine(checked.cpus, checked.memory_bytes)
        };
        let (mut origin, installed) = match restore {
            Some(restore) => {
                machine = restore.describe(&mut info);
                let installed = restore.image(&cache).as_ref().map(installed::of_image);
                (Origin::Snapshot(restore.into()), installed.unwrap_or_default())
            }
            None => {
                let (boot, installed) = checked.boot(options, &bundled, &mut info)?;
                (Origin::Boot(boot.into()), installed)
            }
        };
        let script = installed.vmlinux.as_ref().map(|it| it.with_file_name("vmlinux-gdb.py"));
        // gdb runs it on the host, so the guest must have no say in it.
        let is_writable = |path: &Path| export.writable().iter().any(|it| path.starts_with(it));
        let is_safe = |it: &PathBuf| {
            it.canonicalize().is_ok_and(|end| !is_writable(&end) && !is_writable(it))
        };
        info.gdb_script = script.filter(is_safe);
        let modules_folder = ModulesFolder::new(&cache, installed);
        if let Some(folder) = &modules_folder {
            folder.set_users_modules(&info.module_sources.files());
            folder.show_in(&mut export);
        }
        if let Some(catalog) = options.verified.as_ref().filter(|it| !it.functions.is_empty()) {
            info.modules.push(cache.verified_symbols(&catalog.symbols)?);
        }
        let backend = engine::backend(info.engine, options, checked.cpus, &bundled)?;
        let spec = VmSpec { machine, takes_checkpoints: options.checkpoints, export, devices };
        if let Origin::Boot(boot) = &mut origin {
            let Boot { linux, preload, warm, .. } = &mut **boot;
            *warm = warm_cache
                .and_then(|it| it.slot(&*backend, &spec, linux, preload, &options.append));
        }
        Ok(Self {
            classifier: Classifier::new(checked.cmdline.users, &info.modules),
            timeouts: checked.timeouts,
            claim: Some(checked.claim),
            early_stop: checked.early_stop,
            backend,
            spec,
            origin,
            surroundings,
            environment,
            artifacts,
            info,
            on_crash,
            modules_folder,
        })
    }

    /// Sets the files of an earlier run aside, and starts new ones. Until now none has changed.
    pub(crate) fn start_files(&mut self) -> Result {
        self.artifacts.start(&self.surroundings.cmdline)?;
        Ok(self.spec.devices.start()?)
    }

    /// What is known of the VM before it boots, such as its name and its engine.
    pub fn info(&self) -> &VmInfo {
        &self.info
    }
}

/// Refuses a command line that is too long, and warns of arguments that Linux would ignore silently.
fn check_cmdline(cmdline: &Cmdline, kernel: &GuestKernel) -> Result {
    kernel.image.check_cmdline(&cmdline.text)?;
    let loaded: Vec<_> =
        kernel.drivers.iter().chain(kernel.loaded()).map(|it| it.info("name")).collect();
    for stray in kernel.vmlinux.iter().flat_map(|it| cmdline.users.without_owner(&loaded, it)) {
        warn!(
            "nothing takes the argument {stray}: it belongs neither to the kernel nor to a module \
             that fclab loads; check its spelling, or add --module"
        );
    }
    Ok(())
}
