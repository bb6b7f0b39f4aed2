// SPDX-License-Identifier: MIT OR Apache-2.0
//! What can go wrong. The cache stays usable after each of these.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use fclab_arch::Arch;

use crate::packages::{Prerequisite, install_command, install_source_command};

const NAME_A_SOURCE: &str = "name a tree or tarball of Linux 6.12 or later with FCLAB_KERNEL_SOURCE \
    or `fclab kernel build --source`";

/// A failure. It displays as one line that holds the cause and the fix.
///
/// If no `tracing` subscriber took a failed tool's diagnostics, the last of them are in
/// `unreported`, and follow that line.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum Error {
    /// A file operation failed.
    #[error("cannot {action} {}: {cause}; {}", path.display(), io_fix(cause))]
    Io { action: &'static str, path: PathBuf, cause: io::Error },

    /// A file in a folder of the user's cannot be written.
    #[error(transparent)]
    Output(#[from] fclab_util::output::Error),

    /// The fallback cache folder could be written by someone else.
    #[error("{} is not a private folder of yours; set FCLAB_CACHE to another folder", .0.display())]
    UnsafeCache(PathBuf),

    /// Kbuild cannot work under this path.
    #[error(
        "Linux cannot be built in {path:?}, because the path holds {character:?}; \
         set FCLAB_CACHE to a path of letters, digits and ._-+@"
    )]
    UnbuildablePath { path: PathBuf, character: char },

    /// No source was named or is installed, and the user has not allowed a download.
    #[error(
        "there is no source of Linux 6.12; {install}run `fclab kernel download` to get {0} \
         from kernel.org, or {NAME_A_SOURCE}",
        install = install_source_command()
            .map(|command| format!("run `{command}`, or "))
            .unwrap_or_default()
    )]
    NoSource(&'static str),

    /// The pinned release did not arrive whole. Nothing of it is kept.
    #[error(
        "cannot download {url}: {problem}; try again, set FCLAB_KERNEL_MIRROR to another copy of \
         kernel.org's folder v6.x, or {NAME_A_SOURCE}"
    )]
    Download { url: String, problem: String },

    /// Files of the packaged guest are missing or cut short.
    #[error("the prebuilt guest in {} is incomplete or unreadable; install fclab again", .0.display())]
    DamagedPackage(PathBuf),

    /// The source is unreadable, not Linux, or too old.
    #[error("cannot build from {}: {problem}; {NAME_A_SOURCE}", path.display())]
    BadSource { path: PathBuf, problem: String },

    /// The series has no patches for this architecture and this version of Linux.
    #[error(
        "fastcall space for {arch} needs Linux 6.12, and this is {linux}; name a source of 6.12"
    )]
    NotPorted { arch: Arch, linux: String },

    /// A variant of the kernel exists only for x86-64.
    #[error("the full kernel and the debug kernel exist only for x86-64; use --kconfig on {0}")]
    NoSuchVariant(Arch),

    /// Rust cannot build for arm64.
    #[error(
        "an arm64 guest's programs need Rust {} or later with its arm64 library; install rustup, \
         and run `rustup target add aarch64-unknown-linux-gnu`",
        env!("CARGO_PKG_RUST_VERSION")
    )]
    NoRustTarget,

    /// Build tools are not installed.
    #[error(
        "the build needs {}; run `{}`",
        .0.iter().map(|missing| missing.name).collect::<Vec<_>>().join(", "),
        install_command(&Prerequisite::packages(.0))
    )]
    Missing(Vec<Prerequisite>),

    /// One of the guest's own sources is absent.
    #[error("the guest's sources lack {0}; build fclab from a complete checkout")]
    IncompleteSources(String),

    /// A patch does not fit the source.
    #[error(
        "guest-kernel/patches/{patch} does not apply to {}; \
         refresh the patch or name an unpatched source (log: {}){unreported}",
        base.display(), log.display()
    )]
    Patch { patch: String, base: PathBuf, log: PathBuf, unreported: String },

    /// Kconfig dropped or changed requested options.
    #[error(
        "these kernel options did not take: {}; \
         correct them, or add what they depend on, in guest-kernel/config/",
        .0.join(", ")
    )]
    Options(Vec<String>),

    /// A build tool failed.
    #[error(
        "{step} failed ({status}); fix what is reported {} (log: {}){unreported}",
        if unreported.is_empty() { "above" } else { "below" }, log.display()
    )]
    Step { step: String, status: ExitStatus, log: PathBuf, unreported: String },

    /// The folder builds no kernel module.
    #[error(
        "{} builds no kernel module; give it a Kbuild file with a line such as `obj-m += name.o`",
        .0.display()
    )]
    NoModule(PathBuf),

    /// Modules cannot be built against this tree.
    #[error(
        "{} is not a built kernel tree, as it has no Module.symvers; \
         run `make bzImage modules` there, or name its O= folder",
        .0.display()
    )]
    UnbuiltTree(PathBuf),

    /// The objects that an image was linked from have been rebuilt or deleted since.
    #[error(
        "no module can be built for the kernel in {0:?}, as the cache no longer has its objects; \
         build it again, or name its tree with -k"
    )]
    ObjectsGone(PathBuf),

    /// Something is where a new folder should go.
    #[error("{0:?} already exists; name a new or empty folder")]
    Occupied(PathBuf),

    /// An argument of `--kconfig` makes no sense.
    #[error("cannot use --kconfig {argument:?}: {problem}; give NAME=VALUE, or a file of options")]
    BadOption { argument: String, problem: String },

    /// Kconfig dropped or changed options of the user's.
    #[error(
        "these kernel options did not take: {}; correct them, or add what they depend on",
        .0.join(", ")
    )]
    UserOptions(Vec<String>),

    /// The folder is not Linux's source, or has been configured in place.
    #[error(
        "{0:?} is not a clean tree of Linux; name one from `fclab kernel checkout`, \
         or save its .config and run `make mrproper` there"
    )]
    NotCleanTree(PathBuf),

    /// Kbuild cannot take its source from this path.
    #[error(
        "Linux cannot be built from {path:?}, because the path holds {character:?}; \
         put the tree at a path of letters, digits and ._-+@"
    )]
    UnbuildableTree { path: PathBuf, character: char },

    /// A git command failed.
    #[error("git {verb} failed in {dir:?}: {cause}; fix that and try again")]
    Git { verb: String, dir: PathBuf, cause: String },

    /// The tree's commits are not a series on top of Linux.
    #[error("cannot export {tree:?}: {problem}")]
    BadSeries { tree: PathBuf, problem: String },

    /// The folder for a series has a patch that is not part of it.
    #[error("{0:?} is not part of this series; delete the old patches, or name another folder")]
    OtherPatch(PathBuf),

    /// The folder to update is not a guest-kernel/.
    #[error("{0:?} has no config/base.config; name the guest-kernel/ folder of fastcall-lab")]
    NotGuestKernel(PathBuf),

    /// The tree's selftests have changed, and an update has nowhere to put them.
    #[error(
        "the tree's selftests have changed, but {0:?} has no guest-user/ beside it; \
         name the guest-kernel/ folder of a whole fastcall-lab"
    )]
    NoGuestUser(PathBuf),

    /// An update would lose a file that the tree has never seen.
    #[error(
        "{0:?} has changes that the tree lacks, so nothing was updated; \
         commit them in the tree too, or move that file away"
    )]
    EditedThere(PathBuf),
}

impl Error {
    /// Whether the request is at fault, and not the host or a build.
    pub fn is_usage(&self) -> bool {
        matches!(
            self,
            Self::BadSource { .. }
                | Self::NotPorted { .. }
                | Self::NoSuchVariant(_)
                | Self::Occupied(_)
                | Self::BadOption { .. }
                | Self::NotCleanTree(_)
                | Self::UnbuildableTree { .. }
                | Self::BadSeries { .. }
                | Self::OtherPatch(_)
                | Self::NotGuestKernel(_)
                | Self::NoGuestUser(_)
                | Self::EditedThere(_)
        )
    }
}

fn io_fix(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            "free some space, or set FCLAB_CACHE to a folder on another disk"
        }
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
            "check its permissions, or set FCLAB_CACHE to a folder that you can write"
        }
        _ => "check the path; if it is in the cache, deleting the cache is safe",
    }
}

/// Adds the action and the path to an I/O error.
pub(crate) trait Context<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause: cause.into() })
    }
}
