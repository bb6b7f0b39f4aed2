// SPDX-License-Identifier: MIT OR Apache-2.0
//! Kernels of the user's making: from their own tree, or with their own options.
//!
//! The tree is Kbuild's source folder, so messages and debug information name the user's files.
//! All output goes to a work folder in the cache.

mod build;
mod inputs;
mod seed;

use std::path::{Path, PathBuf};
use std::process::Command;

use self::build::Build;
use self::inputs::Inputs;
use crate::kconfig::Options;
use crate::lock::Lock;
use crate::module::{Module, ModuleFiles, Target};
use crate::{Cache, Error, Image, Recipe, WorkTree, location};

/// Where a tree has what is guest-kernel/providers/ here.
pub(crate) const PROVIDERS: &str = "drivers/fastcall";
/// The work folders, in the cache.
pub(crate) const TREES: &str = "work/trees";

/// Whether the last build in this work folder has succeeded, and its tree is unchanged since.
pub(crate) fn is_as_built(work: &WorkTree) -> bool {
    let inputs = Inputs::load(work);
    inputs.key.is_some() && inputs.changed(&work.source_dir()).is_empty()
}

/// Whether `dir` is Linux's source and has not been configured in place, so that fclab can build it.
pub fn is_clean_tree(dir: &Path) -> bool {
    let traces = [
        ".config",
        "include/config",
        "arch/x86/include/generated",
        "arch/x86/boot/bzImage",
        "vmlinux",
    ];
    dir.join("arch/x86/entry/entry_64.S").is_file()
        && !traces.iter().any(|trace| dir.join(trace).exists())
}

/// What [`Cache::custom_kernel`] built.
#[derive(Debug)]
pub struct CustomKernel {
    image: Image,
    kernel_key: String,
    /// Not locked.
    work: WorkTree,
    cache: PathBuf,
}

impl CustomKernel {
    /// The kernel and its providers.
    pub fn image(&self) -> &Image {
        &self.image
    }

    /// Kbuild's `O=` folder, which the next build of the same tree changes.
    pub fn build_dir(&self) -> PathBuf {
        self.work.build_dir()
    }

    /// Where the providers were built.
    pub fn providers_dir(&self) -> PathBuf {
        self.work.providers_dir()
    }

    /// The tree that it was built from.
    pub fn source_dir(&self) -> PathBuf {
        let link = self.work.source_dir();
        link.read_link().unwrap_or(link)
    }

    /// `make` with the folders and environment of the build, to which targets can be added.
    pub fn make(&self) -> Command {
        self.work.make()
    }

    /// As [`Cache::module`], against this kernel.
    pub fn module(&self, dir: &Path) -> Result<Vec<PathBuf>, Error> {
        let module = Module::find(dir, &self.cache)?;
        if let Some(modules) = module.cached(&self.kernel_key)? {
            return Ok(modules);
        }
        let mut lock = Lock::open(&self.work.dir.path)?;
        lock.exclusive()?;
        let (mut inputs, build) = (Inputs::load(&self.work), self.build_dir());
        // Another fclab may have built the tree again since.
        let key = inputs.key.clone().filter(|key| *key == self.kernel_key);
        inputs.with_modules(&self.work, &self.source_dir(), &module.copy_for(&build), || {
            module.build(&build, Target { key: key.as_deref(), is_public: false })
        })
    }
}

impl Cache {
    /// Builds what has changed in `tree`, or in the recipe's own source, with the guest's options
    /// and then those of `kconfig`. Each of these is `NAME=VALUE`, `NAME` or a fragment's path.
    ///
    /// A first build starts from the objects of the recipe's kernel, if the cache has them.
    pub fn custom_kernel(
        &self,
        recipe: &Recipe,
        tree: Option<&Path>,
        kconfig: &[String],
    ) -> Result<CustomKernel, Error> {
        let users = Options::from_arguments(kconfig)?;
        let bundled;
        let (source, providers) = match tree {
            Some(tree) => {
                let source = buildable_tree(tree)?;
                let folder = source.join(PROVIDERS);
                let providers = folder.is_dir().then(|| ModuleFiles::read(&folder, self.root()));
                (source, providers.transpose()?.unwrap_or_default())
            }
            None => {
                bundled = self.work_tree(recipe)?;
                (bundled.source_dir(), self.sources().within("guest-kernel/providers").into())
            }
        };
        let mut options = Options::requested(self.sources(), recipe.debug)?;
        options.merge(&users.to_string());
        Build { cache: self, debug: recipe.debug, source, providers, options, users }.run()
    }
}

/// The real path of a tree that Kbuild can take as its source.
fn buildable_tree(tree: &Path) -> Result<PathBuf, Error> {
    if !is_clean_tree(tree) {
        return Err(Error::NotCleanTree(tree.to_owned()));
    }
    location::buildable(tree).map_err(|error| match error {
        Error::UnbuildablePath { path, character } => Error::UnbuildableTree { path, character },
        other => other,
    })
}
