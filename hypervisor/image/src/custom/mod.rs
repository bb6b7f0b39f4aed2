// SPDX-License-Identifier: MIT OR Apache-2.0
//! Kernels of the user's making: from their own tree, or with their own options.
//!
//! The tree is Kbuild's source folder, so messages and debug information name the user's files.
//! All output goes to a work folder in the cache.

mod inputs;
mod seed;

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use self::inputs::Inputs;
use self::seed::Seed;
use crate::error::Context;
use crate::image::Origin;
use crate::kconfig::Options;
use crate::key::Key;
use crate::lock::Lock;
use crate::module::Module;
use crate::progress::{self, Progress};
use crate::runner::Runner;
use crate::store::Store;
use crate::workdir::WorkDir;
use crate::{Cache, Error, Image, Recipe, Sources, WorkTree};
use crate::{files, image, location, module, prerequisites, recovery};

/// Where a tree has what is guest-kernel/providers/ here.
pub(crate) const PROVIDERS: &str = "drivers/fastcall";
const KEEP_BUILDS: usize = 4;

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
        let module = Module::read(dir, &self.cache)?;
        if let Some(modules) = module.cached(&self.kernel_key) {
            return Ok(modules);
        }
        let mut lock = Lock::open(&self.work.dir.path)?;
        lock.shared()?;
        // Another fclab may have built the tree again since.
        let key = Inputs::load(&self.work).key.filter(|key| *key == self.kernel_key);
        module.build(&self.build_dir(), key.as_deref())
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
                let providers = folder.is_dir().then(|| Sources::from_folder(&folder, self.root()));
                (source, providers.transpose()?.unwrap_or_default())
            }
            None => {
                bundled = self.work_tree(recipe)?;
                (bundled.source_dir(), self.sources().within("guest-kernel/providers"))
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

struct Build<'a> {
    cache: &'a Cache,
    debug: bool,
    source: PathBuf,
    providers: Sources,
    options: Options,
    /// Those of `options` that the user asked for.
    users: Options,
}

impl Build<'_> {
    fn run(&self) -> Result<CustomKernel, Error> {
        let name = Key::new().with_path(&self.source).with([u8::from(self.debug)]).finish();
        let dir = WorkDir::open(&self.cache.root().join("work/trees"), &name)?;
        let mut work = WorkTree { dir };
        let (kernel_key, image) = match self.find(&work) {
            Some(found) => found,
            None => {
                work.dir.lock.exclusive()?;
                let built = self.find(&work).map_or_else(|| self.update(&work), Ok)?;
                work.dir.lock.release()?;
                built
            }
        };
        work.dir.mark_used()?;
        Ok(CustomKernel { image, kernel_key, work, cache: self.cache.root().to_owned() })
    }

    /// Apart from the bundled images, which a morning's edits would otherwise push out.
    fn store(&self) -> Store {
        Store(self.cache.root().join("custom"))
    }

    fn image_key(&self, kernel_key: &str) -> String {
        Key::new().with(kernel_key).with(self.providers.digest()).finish()
    }

    /// The key of the last kernel, if nothing that went into it has changed.
    fn current_key(&self, inputs: &Inputs) -> Option<String> {
        let is_current = inputs.options == Some(self.options.to_string())
            && inputs.changed(&self.source).is_empty();
        inputs.key.clone().filter(|_| is_current)
    }

    fn find(&self, work: &WorkTree) -> Option<(String, Image)> {
        let key = self.current_key(&Inputs::load(work))?;
        Image::find(&self.store(), &self.image_key(&key)).map(|image| (key, image))
    }

    fn update(&self, work: &WorkTree) -> Result<(String, Image), Error> {
        work.dir.mark_used()?;
        files::remove(&work.source_dir())?;
        symlink(&self.source, work.source_dir()).context("create", &work.source_dir())?;
        let inputs = Inputs::load(work);
        let runner = Runner::new(&work.dir)?;
        let kernel_key = match self.current_key(&inputs) {
            Some(key) if work.build_dir().is_dir() && work.output_dir().is_dir() => key,
            _ => self.build_kernel(work, &runner, inputs)?,
        };

        let (copy, original) = (work.providers_dir(), self.source.join(PROVIDERS));
        let progress = &mut Progress::new("building the providers");
        if self.providers.get("Kbuild").is_some() && self.has_modules() {
            let original = original.is_dir().then_some(&*original);
            module::compile(&runner, progress, work.make(), &self.providers, &copy, original)?;
        } else {
            files::fresh_dir(&copy)?;
            files::write(&copy.join("modules.order"), "")?;
        }
        image::export_providers(&runner, progress, work)?;
        let key = self.image_key(&kernel_key);
        let origin = Origin { key: &key, source: &self.source, debug: self.debug };
        let mut image = Image::publish(&self.store(), work, origin)?;
        image.built = true;
        work.dir.prune_siblings(KEEP_BUILDS)?;
        Ok((kernel_key, image))
    }

    fn has_modules(&self) -> bool {
        self.options.value("CONFIG_MODULES") == "y"
    }

    fn build_kernel(
        &self,
        work: &WorkTree,
        runner: &Runner,
        mut inputs: Inputs,
    ) -> Result<String, Error> {
        let build = work.build_dir();
        let changed = inputs.changed(&self.source);
        // As when the tree was deleted and checked out again.
        let is_another_tree = 2 * changed.len() > inputs.len();
        if is_another_tree || !inputs.show_to_make(&self.source, &changed) {
            files::remove(&build)?;
        }
        if !build.exists() {
            inputs = Inputs::default();
            inputs.save(work)?;
            files::remove(&work.output_dir())?;
            if let Some(seed) = Seed::find(self.cache, self.debug)? {
                seed.plant(&self.source, work)?;
            }
        }
        let options = Some(self.options.to_string());
        let must_configure =
            inputs.options != options || changed.iter().any(|name| name.contains("Kconfig"));
        if must_configure {
            prerequisites::require(prerequisites::for_kernel(&self.options, &self.source))?;
            inputs.options = None;
        }

        inputs.begin(work, &self.source)?;
        let outcome = recovery::guarded(&build, || {
            if must_configure {
                self.configure(work, runner)?;
                inputs.options = options;
            }
            let mut make = work.make();
            make.arg("bzImage").args(self.has_modules().then_some("modules"));
            let progress = match build.join("built-in.a").exists() {
                true => Progress::new(&format!("building {}", self.source.display())),
                false => work.compile_progress(),
            };
            runner.run(&progress, &mut make)
        });
        let outcome = outcome.and_then(|()| image::export_kernel(runner, work));
        let key = inputs.end(work, &self.source, must_configure, outcome.is_ok())?;
        outcome.map(|()| key)
    }

    /// Only the user's options must take. Ours may not exist at this commit, or in this version.
    fn configure(&self, work: &WorkTree, runner: &Runner) -> Result<(), Error> {
        let config = work.configure(runner, &self.options)?;
        match self.users.lost(&config) {
            lost if lost.is_empty() => {}
            lost => return Err(Error::UserOptions(lost)),
        }
        let lost = self.options.lost(&config);
        if !lost.is_empty() {
            progress::notice(&format!("this kernel goes without {}", lost.join(", ")));
        }
        Ok(())
    }
}
