// SPDX-License-Identifier: MIT OR Apache-2.0
//! Brings the work folder of one tree up to date.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use fclab_arch::Arch;
use tracing::warn;

use super::inputs::Inputs;
use super::seed::Seed;
use super::{CustomKernel, PROVIDERS};
use crate::error::Context;
use crate::image::{self, Origin};
use crate::kconfig::Options;
use crate::key::Key;
use crate::location::CUSTOM_TREES;
use crate::module::ModuleFiles;
use crate::progress::Progress;
use crate::runner::Runner;
use crate::store::Store;
use crate::{Error, Image, WorkTree, files, kbuild, module, prerequisites, privacy, recovery};

const KEEP_BUILDS: usize = 4;

pub(crate) struct Build<'a> {
    pub(crate) cache: &'a Path,
    pub(crate) arch: Arch,
    /// Those of its recipe.
    pub(crate) fragments: Vec<&'static str>,
    pub(crate) source: PathBuf,
    pub(crate) providers: ModuleFiles,
    pub(crate) options: Options,
    /// Those of `options` that the user asked for.
    pub(crate) user_options: Options,
}

impl Build<'_> {
    pub(crate) fn run(&self) -> Result<CustomKernel, Error> {
        let name = Key::new().with_path(&self.source).with(self.fragments.join(" ")).finish();
        let mut work = WorkTree::open(&self.cache.join(CUSTOM_TREES), &name, self.arch)?;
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
        Ok(CustomKernel { image, kernel_key, work, cache: self.cache.to_owned() })
    }

    /// Separate from the bundled images, so that many rebuilds do not evict those.
    fn store(&self) -> Store {
        Store(self.cache.join("custom"))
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
        // Which files and options go into it shows only as it is built, so it counts as private.
        privacy::restrict(&work.dir.path)?;
        files::remove(&work.source_dir())?;
        symlink(&self.source, work.source_dir()).context("create", &work.source_dir())?;
        let inputs = Inputs::load(work);
        let runner = Runner::new(&work.dir)?;
        let kernel_key = match self.current_key(&inputs) {
            Some(key) if work.build_dir().is_dir() && work.output_dir().is_dir() => key,
            _ => self.build_kernel(work, &runner, inputs)?,
        };

        self.build_providers(work, &runner)?;
        let key = self.image_key(&kernel_key);
        let origin = Origin { key: &key, source: &self.source, is_public: false };
        let mut image = Image::publish(&self.store(), work, origin)?;
        image.built = true;
        work.dir.prune_siblings(KEEP_BUILDS)?;
        Ok((kernel_key, image))
    }

    fn build_providers(&self, work: &WorkTree, runner: &Runner) -> Result<(), Error> {
        let (copy, original) = (work.providers_dir(), self.source.join(PROVIDERS));
        let (mut inputs, stamp) = (Inputs::load(work), copy.join("fclab.key"));
        let progress = &mut Progress::new("building the providers");
        if !self.providers.has_kbuild() || !self.has_modules() {
            files::fresh_dir(&copy)?;
            files::write(&copy.join("modules.order"), "")?;
        } else if files::read_text(&stamp).ok() != Some(self.providers_key(work, &inputs)?) {
            files::remove(&stamp)?;
            let original = original.is_dir().then_some(&*original);
            inputs.with_modules(work, &self.source, &copy, || {
                module::compile(
                    runner,
                    progress,
                    self.arch,
                    work.make(),
                    &self.providers,
                    &copy,
                    original,
                )
            })?;
            files::write(&stamp, self.providers_key(work, &inputs)?)?;
        }
        image::export_providers(runner, progress, work)
    }

    /// An edit to the kernel's code mostly leaves it as it is, which spares a second make.
    fn providers_key(&self, work: &WorkTree, inputs: &Inputs) -> Result<String, Error> {
        let build = work.build_dir();
        let mut generated = files::children(&build.join("include/generated")).unwrap_or_default();
        generated.extend(["Module.symvers", ".config"].map(|name| build.join(name)));
        // A module's BTF continues the kernel's.
        let has_btf = self.options.value("CONFIG_DEBUG_INFO_BTF") == "y";
        let kernel = inputs.key.as_deref().filter(|_| has_btf).unwrap_or_default();
        let mut key = inputs.interface(Key::new().with(self.providers.digest()).with(kernel));
        for path in generated {
            key = key.with(files::read(&path)?.map(|it| it.bytes).unwrap_or_default());
        }
        Ok(key.finish())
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
        let is_another_tree = 2 * changed.len() > inputs.files.len();
        if is_another_tree || !inputs.touch_changed(&self.source, &changed) {
            files::remove(&build)?;
        }
        if !build.exists() {
            inputs = Inputs::default();
            inputs.save(work)?;
            files::remove(&work.output_dir())?;
            if let Some(seed) = Seed::find(self.cache, &self.source, &self.fragments)? {
                seed.copy_to(&self.source, work)?;
            }
        }
        let options = Some(self.options.to_string());
        let must_configure =
            inputs.options != options || changed.iter().any(|name| name.contains("Kconfig"));
        if must_configure {
            prerequisites::require(&prerequisites::for_kernel(
                self.arch,
                &self.options,
                &self.source,
            ))?;
            inputs.options = None;
        }

        inputs.begin(work, &self.source)?;
        let outcome = recovery::guarded(&build, || {
            if must_configure {
                self.configure(work, runner)?;
                inputs.options = options;
            }
            let mut make = work.make();
            make.args(kbuild::targets(self.arch)).args(self.has_modules().then_some("modules"));
            let progress = match build.join("built-in.a").exists() {
                true => Progress::new("rebuilding the kernel"),
                false => work.compile_progress(),
            };
            runner.run(&progress, &mut make)
        });
        let outcome = outcome.and_then(|()| image::export_kernel(runner, work));
        let key = inputs.end(work, &self.source, must_configure, outcome.is_ok())?;
        outcome.map(|()| key)
    }

    /// Only the user's options are required. fclab's own may not exist in this version of Linux.
    fn configure(&self, work: &WorkTree, runner: &Runner) -> Result<(), Error> {
        let config = work.configure(runner, &self.options)?;
        self.user_options.check(&config).map_err(Error::UserOptions)?;
        if let Err(lost) = self.options.check(&config) {
            warn!("this kernel goes without {}", lost.join(", "));
        }
        Ok(())
    }
}
