// SPDX-License-Identifier: MIT OR Apache-2.0
//! The unpatched Linux source that a kernel starts from.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};

use fclab_arch::Arch;

use crate::download::{self, Download};
use crate::error::Context;
use crate::key::Key;
use crate::mirror::{Listing, Stamp};
use crate::packages::DEBIAN_SOURCE;
use crate::progress::Progress;
use crate::runner::{self, Runner};
use crate::version::Version;
use crate::{Error, Sources, files, kbuild, privacy};

/// Over a third of the source by size, and of no use to a guest.
const NOT_UNPACKED: [&str; 2] = ["drivers/gpu/drm/amd/include/asic_reg", "arch/*/boot/dts"];

/// Which kernel to build.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recipe {
    /// A tree or tarball of Linux 6.12 or later, which is only read. Without one,
    /// `FCLAB_KERNEL_SOURCE` is used, then [`DEBIAN_SOURCE`], and failing that a download of
    /// [`PINNED_RELEASE`](crate::PINNED_RELEASE).
    pub source: Option<PathBuf>,
    /// Adds guest-kernel/config/debug.config to the configuration.
    pub debug: bool,
    /// Adds guest-kernel/config/full.config.
    pub full: bool,
    /// What it runs on.
    pub arch: Arch,
}

impl Recipe {
    /// The files of guest-kernel/config/ that it adds to base.config, without their extension.
    pub(crate) fn fragments(&self) -> Vec<&'static str> {
        let choices =
            [(self.arch == Arch::Arm64, "arm64"), (self.full, "full"), (self.debug, "debug")];
        choices.into_iter().filter_map(|(is_chosen, name)| is_chosen.then_some(name)).collect()
    }

    /// The source that the user named, here or in the environment.
    pub fn named_source(&self) -> Option<PathBuf> {
        let from_env = || env::var_os("FCLAB_KERNEL_SOURCE").filter(|value| !value.is_empty());
        self.source.clone().or_else(|| from_env().map(PathBuf::from))
    }
}

pub(crate) struct Base {
    pub(crate) path: PathBuf,
    pub(crate) kind: Kind,
    /// Whether every user can read it.
    pub(crate) is_public: bool,
    /// What makes `path` exist. An image is found without it.
    download: Option<Download>,
}

pub(crate) enum Kind {
    /// With its digest.
    Tarball(String),
    Tree(Listing),
}

impl Base {
    pub(crate) fn find(recipe: &Recipe, sources: &Sources, cache: &Path) -> Result<Self, Error> {
        if !recipe.arch.is_native() && (recipe.full || recipe.debug) {
            return Err(Error::NoSuchVariant(recipe.arch));
        }
        let named = match recipe.named_source() {
            Some(path) => path,
            None if uses_debians_source() => DEBIAN_SOURCE.into(),
            None => {
                let download = Download::new(sources, cache)?;
                let kind = Kind::Tarball(Key::new().with(&download.sum).finish());
                let path = download.path();
                return Ok(Self { path, kind, is_public: true, download: Some(download) });
            }
        };
        let unreadable = |cause: std::io::Error| invalid(&named, &cause.to_string());
        let path = named.canonicalize().map_err(unreadable)?;
        let metadata = path.metadata().map_err(unreadable)?;
        let mut is_public = privacy::is_public(&path);
        let kind = if metadata.is_dir() {
            check_version(&path, &named)?;
            Kind::Tree(Listing::of(&path, |it| is_public &= privacy::is_world_readable(it))?)
        } else if metadata.is_file() {
            Kind::Tarball(Stamp::of(&metadata).add_to(Key::new()).finish())
        } else {
            return Err(invalid(&named, "it is neither a file nor a folder"));
        };
        Ok(Self { path, kind, is_public, download: None })
    }

    /// Changes when the contents do.
    pub(crate) fn digest(&self) -> String {
        match &self.kind {
            Kind::Tarball(digest) => digest.clone(),
            Kind::Tree(listing) => listing.digest(),
        }
    }

    /// Stays the same for as long as one work tree can follow this source.
    pub(crate) fn tree_key(&self) -> String {
        match self.kind {
            Kind::Tarball(_) => self.digest(),
            Kind::Tree(_) => Key::new().with_path(&self.path).finish(),
        }
    }

    /// Unpacks the tarball. `target` appears only when it is complete, and Linux 6.12 or later.
    pub(crate) fn unpack(&self, runner: &Runner, target: &Path) -> Result<(), Error> {
        self.download.as_ref().map_or(Ok(()), Download::fetch_if_allowed)?;
        File::open(&self.path).context("read", &self.path)?;
        let partial = target.with_extension("partial");
        files::fresh_dir(&partial)?;
        let outcome = self.extract(runner, &partial).and_then(|top| files::rename(&top, target));
        files::remove(&partial)?;
        outcome
    }

    fn extract(&self, runner: &Runner, dir: &Path) -> Result<PathBuf, Error> {
        let mut tar = runner::tool("tar");
        // --touch: files dated after this host's clock would be rebuilt on every run.
        tar.args(["--extract", "--touch", "--no-same-owner", "--force-local"]);
        tar.args(NOT_UNPACKED.map(|pattern| format!("--exclude={pattern}")));
        tar.arg("--file").arg(&self.path).arg("--directory").arg(dir).env("XZ_OPT", "-T0");
        let progress = Progress::new(&format!("unpacking {}", self.path.display()));
        runner.run(&progress, &mut tar).map_err(|error| match error {
            Error::Step { unreported, .. } => {
                let reason = unreported.lines().nth(1).unwrap_or("as reported above");
                invalid(&self.path, &format!("tar cannot unpack it, {reason}"))
            }
            other => other,
        })?;
        let top = match files::children(dir)?.as_slice() {
            [only] => only.clone(),
            _ => dir.to_owned(),
        };
        check_version(&top, &self.path)?;
        Ok(top)
    }
}

/// For a recipe that names no source. Naming a mirror asks for the pinned release.
pub(crate) fn uses_debians_source() -> bool {
    download::named_mirror().is_none() && Path::new(DEBIAN_SOURCE).exists()
}

fn check_version(tree: &Path, named: &Path) -> Result<(), Error> {
    match Version::of(tree).filter(|_| kbuild::is_linux(tree)) {
        Some(version) if version >= Version::OLDEST => Ok(()),
        Some(version) => {
            Err(invalid(named, &format!("it is Linux {version}, older than {}", Version::OLDEST)))
        }
        None => Err(invalid(named, "it is not the source of Linux")),
    }
}

fn invalid(path: &Path, problem: &str) -> Error {
    Error::BadSource { path: path.to_owned(), problem: problem.to_owned() }
}
