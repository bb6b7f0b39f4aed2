// SPDX-License-Identifier: MIT OR Apache-2.0
//! The cache: finds what is built, and builds what is not.

mod clean;
mod missing;
mod modprobe;
mod prebuilt;

use std::env;
use std::path::{Path, PathBuf};
use std::time::Instant;

use fclab_arch::Arch;
use tracing::info;

pub use self::clean::{CacheEntry, Cleaning};
pub use self::missing::missing_prerequisites;
pub use self::modprobe::InstalledModules;
use self::prebuilt::Prebuilt;
use crate::bundled::Plan;
use crate::custom::{self, Build, CustomKernel};
use crate::download::Download;
use crate::kconfig::Options;
use crate::key::Key;
use crate::location::{self, CUSTOM_TREES, KERNEL_TREES, SNAPSHOTS};
use crate::module::{Module, Target};
use crate::store::Store;
use crate::version::Version;
use crate::{Error, Image, Recipe, Sources, WorkTree, cross_rust, files, privacy, programs};

const KEEP_TREES: usize = 4;

/// Asks backup tools to leave a folder out (the Cache Directory Tagging Specification).
const CACHE_TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55\n";

/// A folder of built kernels, modules and programs, which any number of processes can share.
///
/// Finding something that is already built takes no lock, writes nothing and starts no process.
/// A build reports its [progress](crate::PROGRESS) through `tracing`, and stops when this process
/// ends. A program in `PREFIX/bin` uses the prebuilt guest in `PREFIX/lib/fclab` for the default
/// recipe, if that guest was built from the same sources. Any other program uses the cache.
#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
    pub(crate) sources: Sources,
}

impl Cache {
    /// The user's cache: `$FCLAB_CACHE`, else `$XDG_CACHE_HOME/fclab`, else `~/.cache/fclab`,
    /// else a private folder among the temporary files.
    pub fn locate() -> Result<Self, Error> {
        location::locate(|name| env::var_os(name)).map(Self::at)
    }

    /// A cache in `root`, which is created by the first build.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), sources: Sources::embedded() }
    }

    /// Builds from `sources` in place of the embedded ones.
    pub fn with_sources(self, sources: Sources) -> Self {
        Self { sources, ..self }
    }

    /// The cache's folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The folder of the booted guests for warm starts. Each is a folder with a key for its name.
    pub fn snapshots(&self) -> PathBuf {
        self.root.join(SNAPSHOTS)
    }

    /// The recipe's kernel, built if need be.
    pub fn kernel(&self, recipe: &Recipe) -> Result<Image, Error> {
        match self.prebuilt(recipe) {
            Some(prebuilt) => prebuilt.image(),
            None => self.find_or_build(&self.plan(recipe)?),
        }
    }

    /// The baseline of benchmarks, built if need be: the same Linux and configuration with no
    /// fastcall code. `source` is as in a [`Recipe`].
    pub fn stock_kernel(&self, arch: Arch, source: Option<PathBuf>) -> Result<Image, Error> {
        let sources = self.sources.stock()?;
        let mut plan =
            Plan::new(&Recipe { source, arch, ..Recipe::default() }, &sources, &self.root)?;
        plan.stock = true;
        self.find_or_build(&plan)
    }

    fn find_or_build(&self, plan: &Plan) -> Result<Image, Error> {
        match Image::find(&self.images(), &plan.image_key) {
            Some(image) if plan.base.is_public => Ok(image),
            Some(image) => {
                // The source may have been public when it was built. The cache may be read-only.
                let tree = self.root.join(KERNEL_TREES).join(plan.tree_name());
                let _ = [image.dir(), &tree].map(privacy::restrict);
                Ok(image)
            }
            None => self.build(plan).map(|(_, image)| image),
        }
    }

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
        let user_options = Options::from_arguments(kconfig)?;
        let bundled;
        let (source, providers) = match tree {
            Some(tree) => custom::read_tree(tree, &self.root)?,
            None => {
                bundled = self.work_tree(recipe)?;
                (bundled.source_dir(), self.sources.within("guest-kernel/providers").into())
            }
        };
        let linux = Version::of_or_oldest(&source);
        linux.require_port_to(recipe.arch)?;
        let (arch, fragments) = (recipe.arch, recipe.fragments());
        let mut options = Options::requested(&self.sources, &fragments, linux)?;
        options.merge(&user_options.to_string());
        Build { cache: &self.root, arch, fragments, source, providers, options, user_options }.run()
    }

    /// The recipe's kernel if it is built.
    pub fn cached_kernel(&self, recipe: &Recipe) -> Result<Option<Image>, Error> {
        match self.prebuilt(recipe) {
            Some(prebuilt) => prebuilt.image().map(Some),
            None => Ok(Image::find(&self.images(), &self.plan(recipe)?.image_key)),
        }
    }

    /// Every kernel that is built, whatever its recipe.
    pub fn kernels(&self) -> Vec<Image> {
        let store = self.images();
        let folders = store.0.read_dir().into_iter().flatten().flatten();
        let built = folders.filter_map(|folder| Image::find(&store, folder.file_name().to_str()?));
        built.chain(self.prebuilt(&Recipe::default()).and_then(|it| it.image().ok())).collect()
    }

    /// The tree in which the recipe's kernel is built, brought up to date.
    pub fn work_tree(&self, recipe: &Recipe) -> Result<WorkTree, Error> {
        self.build(&self.plan(recipe)?).map(|(tree, _)| tree)
    }

    /// The headers that modules are built against, if the recipe's kernel came in a package and so
    /// has no work tree.
    pub fn packaged_headers(&self, recipe: &Recipe) -> Result<Option<PathBuf>, Error> {
        self.prebuilt(recipe).map(|prebuilt| prebuilt.headers(&self.root)).transpose()
    }

    /// The tarball of [`PINNED_RELEASE`](crate::PINNED_RELEASE), downloaded if need be from
    /// `FCLAB_KERNEL_MIRROR` or else kernel.org, and checked against the pinned checksum.
    pub fn download_source(&self) -> Result<PathBuf, Error> {
        let download = Download::new(&self.sources, &self.root)?;
        download.fetch_if(|| true).map(|()| download.path())
    }

    /// Builds the out-of-tree modules in `dir`, which is only read, against `built_tree` or else
    /// the recipe's kernel. Gives the `.ko` files, with debug information, in load order.
    pub fn module(
        &self,
        recipe: &Recipe,
        built_tree: Option<&Path>,
        dir: &Path,
    ) -> Result<Vec<PathBuf>, Error> {
        let module = Module::find(dir, &self.root)?;
        if let Some(tree) = built_tree {
            return module.build(tree, Target::FOREIGN);
        }
        if let Some(prebuilt) = self.prebuilt(recipe) {
            let key = prebuilt.kernel_key();
            let target = Target { key: Some(&key), is_public: true };
            let build = || module.build(&prebuilt.headers(&self.root)?, target);
            return module.cached(&key)?.map_or_else(build, Ok);
        }
        let plan = self.plan(recipe)?;
        if let Some(modules) = module.cached(&plan.kernel_key)? {
            return Ok(modules);
        }
        let (tree, _) = self.build(&plan)?;
        let target = Target { key: Some(&plan.kernel_key), is_public: plan.base.is_public };
        module.build(&tree.build_dir(), target)
    }

    /// As [`Self::module`], against the very kernel of `image`. With another configuration or
    /// other headers, a module would load and then misread the kernel's structs.
    pub fn module_for(&self, image: &Image, dir: &Path) -> Result<Vec<PathBuf>, Error> {
        for recipe in
            [false, true].map(|full| Recipe { full, arch: image.arch(), ..Recipe::default() })
        {
            if self.cached_kernel(&recipe).ok().flatten().is_some_and(|it| it.key() == image.key())
            {
                return self.module(&recipe, None, dir);
            }
        }
        let module = Module::find(dir, &self.root)?;
        for folder in [KERNEL_TREES, CUSTOM_TREES] {
            let is_current = |tree: &WorkTree| match folder {
                KERNEL_TREES => tree.finished().is_some(),
                _ => custom::is_as_built(tree),
            };
            for tree in WorkTree::all_in(&self.root.join(folder)) {
                let mut tree = tree?;
                if image.came_from(&tree) {
                    tree.dir.lock.shared()?;
                    if image.came_from(&tree) && is_current(&tree) {
                        return module.build(&tree.build_dir(), Target::FOREIGN);
                    }
                }
            }
        }
        Err(Error::ObjectsGone(image.dir().into()))
    }

    /// The C selftests, built if need be, sorted by name: those of the Linux `tree`, if it has any.
    pub fn selftests(&self, arch: Arch, tree: Option<&Path>) -> Result<Vec<PathBuf>, Error> {
        match tree.map(|tree| programs::with_selftests_of(tree, &self.sources)).transpose()? {
            Some(Some(sources)) => programs::get(&self.root, &sources, arch, "selftests"),
            _ => self.programs(arch, "selftests"),
        }
    }

    /// The programs that `make -C guest-user/<folder> O=DIR` puts in `DIR/bin`, sorted by name.
    pub fn programs(&self, arch: Arch, folder: &str) -> Result<Vec<PathBuf>, Error> {
        let shipped =
            self.prebuilt(&Recipe { arch, ..Recipe::default() }).and_then(|it| it.programs(folder));
        shipped.map_or_else(|| programs::get(&self.root, &self.sources, arch, folder), Ok)
    }

    /// One of the Rust programs of guest-user/, built for arm64 if need be.
    pub fn arm64_program(&self, name: &str) -> Result<PathBuf, Error> {
        cross_rust::get(&self.root, name)
    }

    /// A file with these contents, which are the debug information of some verified fastcalls.
    pub fn verified_symbols(&self, contents: &[u8]) -> Result<PathBuf, Error> {
        const NAME: &str = "verified.debug";
        let (store, key) = (Store(self.root.join("verified")), Key::new().with(contents).finish());
        let publish = || store.publish(&key, |dir| files::write(&dir.join(NAME), contents));
        Ok(store.get(&key).map_or_else(publish, Ok)?.dir.join(NAME))
    }

    fn plan(&self, recipe: &Recipe) -> Result<Plan<'_>, Error> {
        Plan::new(recipe, &self.sources, &self.root)
    }

    fn prebuilt(&self, recipe: &Recipe) -> Option<Prebuilt> {
        Prebuilt::find(recipe, &self.sources)
    }

    fn images(&self) -> Store {
        Store(self.root.join("images"))
    }

    /// Gives the plan's tree, current and under a shared lock, and its image.
    fn build(&self, plan: &Plan) -> Result<(WorkTree, Image), Error> {
        let mut tree = WorkTree::open(&self.root.join(KERNEL_TREES), &plan.tree_name(), plan.arch)?;
        let mut built = false;
        // This polls, because blocking on the exclusive lock would go on waiting while another
        // process merely reads the very tree that is wanted.
        loop {
            if tree.dir.lock.try_shared()? && tree.is_current(plan) {
                tree.dir.mark_used()?;
                let mut image = Image::publish(&self.images(), &tree, plan.origin())?;
                image.built = built;
                return Ok((tree, image));
            }
            tree.dir.lock.release()?;
            if !tree.dir.lock.try_exclusive()? {
                tree.dir.lock.pause();
            } else if !tree.is_current(plan) {
                self.update(&tree, plan)?;
                built = true;
            }
        }
    }

    fn update(&self, tree: &WorkTree, plan: &Plan) -> Result<(), Error> {
        let started = Instant::now();
        files::write(&self.root.join("work/CACHEDIR.TAG"), CACHE_TAG)?;
        if let Err(error) = tree.update(plan, &self.root.join("edited")) {
            // A source that was refused must not push a real tree out of the cache.
            if matches!(
                error,
                Error::BadSource { .. } | Error::NoSource(_) | Error::Download { .. }
            ) {
                files::remove(&tree.dir.path)?;
            }
            return Err(error);
        }
        let image = Image::publish(&self.images(), tree, plan.origin())?;
        tree.dir.prune_siblings(KEEP_TREES)?;
        info!("built Linux {} in {} s", image.release(), started.elapsed().as_secs());
        Ok(())
    }
}
