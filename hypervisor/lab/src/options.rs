// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the user asks of a guest.

use std::path::PathBuf;
use std::time::Duration;

use fastcall::abi::FASTCALL_KIND_NET;
use fastcall::devices::Terms;
use fclab_protocol::verified::Catalog;
use fclab_util::program::Program;
use fclab_vmm::{CpuFeatures, MIB};

use crate::{Arch, Disk, Engine, Net, Pmem, QemuCpu, Result, User};

/// See [`VmOptions::console_echo`].
pub type ConsoleEcho = fn(&str) -> std::io::Result<()>;

/// How to boot a guest. Start from the default and change fields, since more will be added.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct VmOptions {
    /// The guest's architecture. arm64 implies the `qemu` engine.
    pub arch: Arch,
    /// `None` picks `kvm` if it can run Linux, and else `emulated-kvm`.
    pub engine: Option<Engine>,
    /// The number of vCPUs. `None` is 2, or 1 with `icount`.
    pub cpus: Option<u8>,
    /// The number of CPUs of the emulated machine beneath `emulated-kvm`. On both emulated engines,
    /// vCPUs take turns unless this is above 1.
    pub outer_cpus: u8,
    /// Changes to the CPU's features.
    pub cpu_features: CpuFeatures,
    /// The size of the guest's RAM, which is rounded up to a mebibyte.
    pub memory_bytes: u64,
    /// More for the kernel's command line.
    pub append: Vec<String>,
    /// A bzImage, a vmlinux, a built tree, or a clean tree to build. `None` is the bundled kernel.
    pub kernel: Option<PathBuf>,
    /// Whether a kernel that fclab builds gets ftrace, kprobes, BPF, IPv6 and more. That is a build
    /// of its own.
    pub full_kernel: bool,
    /// More options for a kernel that fclab builds: `NAME=VALUE`, `NAME` or a fragment's path.
    pub kconfig: Vec<String>,
    /// Whether to load the bundled providers into a kernel that they fit.
    pub providers: bool,
    /// Modules to load: `.ko` files, or folders to build.
    pub modules: Vec<PathBuf>,
    /// Loads the device of verified fastcalls, and starts their daemon if there are any functions.
    /// `fclab_verify::compile` makes a catalog.
    pub verified: Option<Catalog>,
    /// More [programs](crate::tools) for the guest's /dev/fclab/bin.
    pub programs: Vec<&'static Program>,
    /// More host folders for the end of the commands' `PATH`.
    pub path: Vec<PathBuf>,
    /// Another distribution's tree, for the guest's root. Of the host, the guest then gets only the
    /// working directory, `writable` and `readable`.
    pub root: Option<PathBuf>,
    /// The host folders that the guest may change.
    pub writable: Vec<PathBuf>,
    /// Host files and folders that the guest may read although they are private.
    pub readable: Vec<PathBuf>,
    /// Up to four network devices: eth0, eth1 and so on.
    pub nets: Vec<Net>,
    /// Up to four disks: vda, vdb and so on.
    pub disks: Vec<Disk>,
    /// Persistent memory.
    pub pmem: Option<Pmem>,
    /// Parts of those devices that fastcalls may drive. Each is for `user`, unless it names another.
    pub grants: Vec<Terms>,
    /// Who runs commands. `None` is root.
    pub user: Option<User>,
    /// The longest that the guest may live, from the start of its boot.
    pub timeout: Option<Duration>,
    /// The CPU time after which a fastcall counts as stuck, unless `FCLAB_FASTCALL_TIMEOUT` is set.
    /// Zero is never. The `qemu` engine does not watch.
    pub fastcall_timeout: Duration,
    /// The VM's name, which is also its host name. `None` is `fclab-PID`, with a number after it
    /// if this process has several VMs.
    pub name: Option<String>,
    /// A file for the whole kernel console.
    pub console_log: Option<PathBuf>,
    /// A folder for the console, the engine's log and the kernel's command line.
    pub artifacts: Option<PathBuf>,
    /// Gets each line of the whole kernel console. If it gives `BrokenPipe`, the VM ends.
    pub console_echo: Option<ConsoleEcho>,
    /// Whether the guest's TSC counts instructions. Needs `qemu` and one CPU, and implies them.
    pub icount: bool,
    /// The CPU of the `qemu` engine.
    pub qemu_cpu: QemuCpu,
    /// What becomes of a guest that crashes or hangs.
    pub on_crash: OnCrash,
    /// Kernel symbols or fastcalls at the first of which the VM pauses.
    pub break_at: Vec<String>,
    /// Whether the VM pauses before its first user instruction.
    pub wait_for_debugger: bool,
    /// Whether the guest boots even if the cache has it booted, and is not saved there.
    pub cold: bool,
    /// A [snapshot](crate::Connection::snapshot) to go on from. It decides the guest's shape, but
    /// its writable folders and its devices must be given again.
    pub from: Option<PathBuf>,
    /// Whether [`Vm::checkpoint`](crate::Vm::checkpoint) may be used. That can double the memory
    /// that the guest takes.
    pub checkpoints: bool,
}

/// What becomes of a guest that crashes or hangs, once that is reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnCrash {
    /// It ends.
    #[default]
    Exit,
    /// It is kept for inspection, until it is stopped.
    Pause,
    /// A core is written, to the artifacts or else to `NAME.core`, and it ends.
    Dump,
}

impl Default for VmOptions {
    fn default() -> Self {
        Self {
            arch: Arch::X86_64,
            engine: None,
            cpus: None,
            outer_cpus: 1,
            cpu_features: CpuFeatures::default(),
            memory_bytes: 512 * MIB,
            append: Vec::new(),
            kernel: None,
            full_kernel: false,
            kconfig: Vec::new(),
            providers: true,
            modules: Vec::new(),
            verified: None,
            programs: Vec::new(),
            path: Vec::new(),
            root: None,
            writable: Vec::new(),
            readable: Vec::new(),
            nets: Vec::new(),
            disks: Vec::new(),
            pmem: None,
            grants: Vec::new(),
            user: None,
            timeout: None,
            fastcall_timeout: Duration::from_secs(5),
            name: None,
            console_log: None,
            artifacts: None,
            console_echo: None,
            icount: false,
            qemu_cpu: QemuCpu::Max,
            on_crash: OnCrash::Exit,
            break_at: Vec::new(),
            wait_for_debugger: false,
            cold: false,
            from: None,
            checkpoints: false,
        }
    }
}

impl VmOptions {
    /// The defaults, with the engine that `FCLAB_ENGINE` names, as the `fclab` command has them.
    pub fn from_env() -> Result<Self> {
        Ok(Self { engine: Engine::from_env()?, ..Self::default() })
    }

    /// Which of the networks a `net` grant is for.
    pub(crate) fn net_of(&self, terms: &Terms) -> Option<usize> {
        let is_net = terms.raw().kind == FASTCALL_KIND_NET;
        (0..self.nets.len()).find(|net| is_net && terms.device() == format!("eth{net}"))
    }

    /// Whether somebody will read the boot messages, which are slow to print under emulation.
    pub(crate) fn wants_boot_log(&self) -> bool {
        self.console_echo.is_some() || self.console_log.is_some() || self.artifacts.is_some()
    }
}
