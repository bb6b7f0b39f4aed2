// SPDX-License-Identifier: MIT OR Apache-2.0

//! Why a guest cannot be booted.

use std::io;
use std::path::PathBuf;

use fclab_engine::Error as EngineError;
use fclab_vmm::{BootError, ImageError, MAX_CPUS};

/// Something that stops a guest before it boots. Each message gives the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum LabError {
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    Build(#[from] fclab_image::Error),
    #[error("cannot pack the guest's initramfs: {0}; load fewer or smaller modules")]
    Initramfs(io::Error),
    #[error("cannot register the VM in {path:?}: {cause}; set FCLAB_RUNTIME_DIR")]
    Registry { path: PathBuf, cause: io::Error },
    #[error("cannot reach the VM {name}: {cause}; `kill` its process if it is stuck")]
    Unreachable { name: String, cause: io::Error },

    #[error(transparent)]
    Kernel(#[from] ImageError),
    #[error(
        "{0:?} holds no built kernel; run `make bzImage` there, name the build directory, \
         or name a tree without a .config for fclab to build"
    )]
    UnbuiltTree(PathBuf),
    #[error("{0:?} is built already; leave --kconfig out, or name a tree without a .config")]
    AlreadyConfigured(PathBuf),
    #[error("{kernel:?} lacks {}; build it with {}", options.join(", "), match options.len() {
        1 => "that option",
        _ => "those options",
    })]
    MissingOptions { kernel: PathBuf, options: Vec<String> },
    #[error(
        "{kernel:?} needs its module {module} to boot; put its modules in lib/modules/{release}, \
         below / or beside the kernel's directory"
    )]
    MissingDriver { kernel: PathBuf, module: String, release: String },
    #[error("{0:?} is built already; leave --full-kernel out, or name a tree without a .config")]
    AlreadyBuilt(PathBuf),
    #[error("{0} has no modules of yours to reload; start it with --module")]
    NoModules(String),
    #[error("QEMU cannot enter {0:?}, a vmlinux without CONFIG_PVH; give its bzImage")]
    NoPvh(PathBuf),
    #[error("cannot load {path:?}: {cause}; give a .ko file, or a directory with its source")]
    Module { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Boot(#[from] BootError),
    #[error("the kernel's arguments hold a control character; remove it from --append")]
    ControlInCmdline,
    #[error("{given_mib} MiB is too little memory for this guest; give at least -m {needed_mib}M")]
    TooLittleMemory { given_mib: u64, needed_mib: u64 },
    #[error("{given_mib} MiB is more memory than this host has; give at most -m {host_mib}M")]
    TooMuchMemory { given_mib: u64, host_mib: u64 },
    #[error("a guest cannot have {0} CPUs; give from 1 to {MAX_CPUS}")]
    CpuCount(u8),
    #[error("--icount needs the qemu engine and one CPU; leave {0} out")]
    Icount(&'static str),
    #[error("{0:?} is not a valid name; use up to 63 letters, digits, - and _")]
    Name(String),
    #[error("a VM called {0} is running; choose another name, or end it with `fclab stop {0}`")]
    NameTaken(String),
    #[error("no VM is called {name:?}; {}", match running.as_slice() {
        [] => "none is running, and `fclab run --detach` starts one".into(),
        names => format!("there are {}", names.join(", ")),
    })]
    NoSuchVm { name: String, running: Vec<String> },
    #[error("{0} does not work on the qemu engine; use --engine emulated-kvm or kvm")]
    NeedsVmm(&'static str),
    #[error("{0} does not work on arm64; use an x86-64 guest for that")]
    NeedsX86(&'static str),
    #[error("{path:?} is built for {arch}; add --arch {arch}, or name another")]
    OtherArch { path: PathBuf, arch: crate::Arch },
    #[error("cannot read {path:?}: {cause}; delete it, and fclab builds it again")]
    Program { path: PathBuf, cause: io::Error },
    #[error("there is no user {0:?} on this host; give a name that `id` knows, or a number")]
    UnknownUser(String),
    #[error("{name} is {value:?}; set it to a number of seconds, or unset it")]
    TimeoutVariable { name: &'static str, value: String },
    #[error("FCLAB_SNAPSHOT_LIMIT is {0:?}; set it to a size such as 4G, or to 0")]
    SnapshotLimit(String),
    #[error("cannot start from {path:?}: {cause}")]
    Restore { path: PathBuf, cause: RestoreError },
    #[error(transparent)]
    Device(#[from] crate::DeviceError),
    #[error("the grant {name} needs {device}, which the guest lacks; add {option}")]
    NothingToGrant { name: String, device: String, option: &'static str },
    #[error("two grants are called {0}; add name= to one")]
    GrantName(String),
    #[error(transparent)]
    Share(#[from] fclab_share::ExportError),
    #[error("cannot find the working directory: {0}; run fclab from another directory")]
    WorkingDirectory(io::Error),
    #[error(transparent)]
    Output(#[from] fclab_util::output::Error),
}

pub type Result<T = (), E = LabError> = std::result::Result<T, E>;

impl LabError {
    /// Whether the request is at fault, and not the host or fclab.
    pub fn is_usage(&self) -> bool {
        match self {
            Self::Build(error) => error.is_usage(),
            Self::Engine(error) => matches!(error, EngineError::Variable(_)),
            Self::Initramfs(_) | Self::Registry { .. } | Self::Unreachable { .. } => false,
            _ => true,
        }
    }
}

/// Why a guest cannot go on from a snapshot.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum RestoreError {
    #[error(transparent)]
    File(#[from] fclab_engine::snapshot::FileError),
    #[error("its guest has booted already, so {0} cannot apply; leave that out")]
    Booted(String),
    #[error("it was saved on the {0} engine; use --engine {0}")]
    Engine(fclab_engine::Engine),
    #[error(
        "its guest had no --root, writable folders or devices, and cannot get any now; leave them out"
    )]
    Extra,
    #[error(
        "its guest needs the root, writable folders and devices that it had, and no others; give {0}"
    )]
    Lacking(String),
    #[error(
        "{0:?} has changed since, and the guest would corrupt it; name a new file in its place, \
         which gets the contents as they were saved"
    )]
    Changed(PathBuf),
    #[error("{0:?} has changed since, and the guest has cached parts of it; give the old image")]
    ReadOnlyChanged(PathBuf),
}

/// Refuses `what` on a guest that QEMU runs by itself, as it does each arm64 guest.
pub(crate) fn require_vmm(
    what: &'static str,
    arch: crate::Arch,
    is_on_qemu: bool,
) -> Result<(), LabError> {
    match () {
        () if !arch.is_native() => Err(LabError::NeedsX86(what)),
        () if is_on_qemu => Err(LabError::NeedsVmm(what)),
        () => Ok(()),
    }
}
