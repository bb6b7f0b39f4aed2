// SPDX-License-Identifier: MIT OR Apache-2.0
//! The persistent tree in which a kernel is patched, configured and built.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use fclab_arch::Arch;
use walkdir::WalkDir;

use crate::kbuild::{self, assign};
use crate::kconfig::Options;
use crate::progress::Progress;
use crate::runner::Runner;
use crate::workdir::WorkDir;
use crate::{Error, files};

/// About how many files the guest's configuration compiles. Only the progress bar relies on it.
const EXPECTED_OBJECTS: u64 = 1350;

/// Each holds the key of what was last built, and is absent while that is being changed.
pub(crate) const KERNEL_STAMP: &str = "kernel.key";
pub(crate) const IMAGE_STAMP: &str = "image.key";

/// A patched and built kernel tree.
///
/// Builds that would change the tree wait until this is dropped, in this process too.
#[derive(Debug)]
pub struct WorkTree {
    pub(crate) dir: WorkDir,
    pub(crate) arch: Arch,
}

impl WorkTree {
    /// Linux with the overlay and the patches on it.
    pub fn source_dir(&self) -> PathBuf {
        self.dir.join("source")
    }

    /// Kbuild's `O=` folder.
    pub fn build_dir(&self) -> PathBuf {
        self.dir.join("build")
    }

    /// The copy of guest-kernel/providers/, built in place.
    pub fn providers_dir(&self) -> PathBuf {
        self.dir.join("providers")
    }

    /// `make` with the folders and environment of the build, to which targets can be added.
    pub fn make(&self) -> Command {
        let mut make = kbuild::make_for(self.arch, &self.source_dir());
        make.arg(assign("O", &self.build_dir()));
        make
    }

    /// The trees in `parent`, not yet locked.
    pub(crate) fn all_in(parent: &Path) -> impl Iterator<Item = Result<Self, Error>> {
        let dirs = files::children(parent).unwrap_or_default().into_iter().filter(|it| it.is_dir());
        dirs.map(|dir| {
            let arch = kbuild::arch_in(&dir.join("build/.config"));
            Self::open(parent, &dir.file_name().unwrap_or_default().to_string_lossy(), arch)
        })
    }

    pub(crate) fn open(parent: &Path, name: &str, arch: Arch) -> Result<Self, Error> {
        WorkDir::open(parent, name).map(|dir| Self { dir, arch })
    }

    /// Copies of the kernel's files, which images share by hard link.
    pub(crate) fn output_dir(&self) -> PathBuf {
        self.dir.join("output")
    }

    /// When its kernel was built, unless a build has begun since.
    pub(crate) fn finished(&self) -> Option<SystemTime> {
        let is_whole = self.source_dir().is_dir() && self.build_dir().is_dir();
        files::modified(&self.dir.join(KERNEL_STAMP)).filter(|_| is_whole)
    }

    /// Runs Kconfig with `options`, and gives the resulting `.config`.
    pub(crate) fn configure(&self, runner: &Runner, options: &Options) -> Result<String, Error> {
        let requested = self.dir.join("requested.config");
        files::write(&requested, options.to_string())?;
        files::create_dir(&self.build_dir())?;
        runner.run(
            &Progress::new("configuring the kernel"),
            self.make().env("KCONFIG_ALLCONFIG", &requested).arg("allnoconfig"),
        )?;
        files::read_text(&self.build_dir().join(".config"))
    }

    pub(crate) fn compile_progress(&self) -> Progress {
        if self.output_dir().exists() {
            return Progress::new("rebuilding the kernel");
        }
        let entries = WalkDir::new(self.build_dir()).into_iter().flatten();
        let objects = entries.filter(|entry| entry.path().extension() == Some("o".as_ref()));
        Progress::estimated("building the kernel", objects.count() as u64, Some(EXPECTED_OBJECTS))
    }
}
