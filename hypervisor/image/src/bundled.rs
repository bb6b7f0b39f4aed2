// SPDX-License-Identifier: MIT OR Apache-2.0
//! The bundled kernel: Linux with guest-kernel/ applied, and how a work tree is brought up to it.

use std::path::Path;

use fclab_arch::Arch;

use crate::base::{Base, Kind, Recipe};
use crate::copies::Copies;
use crate::image::{self, Origin};
use crate::kconfig::{self, Options};
use crate::key::Key;
use crate::patching::Patcher;
use crate::progress::Progress;
use crate::runner::Runner;
use crate::tree::{IMAGE_STAMP, KERNEL_STAMP, WorkTree};
use crate::version::Version;
use crate::{Error, Sources, files, kbuild, module, prerequisites, privacy, recovery};

/// The inputs of a kernel build, and their keys.
pub(crate) struct Plan<'a> {
    pub(crate) base: Base,
    pub(crate) arch: Arch,
    fragments: Vec<&'static str>,
    pub(crate) stock: bool,
    sources: &'a Sources,
    /// Covers everything but the providers.
    pub(crate) kernel_key: String,
    pub(crate) image_key: String,
}

impl<'a> Plan<'a> {
    pub(crate) fn new(recipe: &Recipe, sources: &'a Sources, cache: &Path) -> Result<Self, Error> {
        let base = Base::find(recipe, sources, cache)?;
        let digest = |folder| sources.within(Path::new("guest-kernel").join(folder)).digest();
        let fragments = recipe.fragments();
        let kernel_key = Key::new()
            .with(base.digest())
            .with(digest("overlay"))
            .with(digest("patches"))
            .with(kconfig::requested_lines(sources, &fragments)?.join("\n"))
            .with(kbuild::targets(recipe.arch).join(" "))
            .finish();
        let image_key = Key::new().with(&kernel_key).with(digest("providers")).finish();
        Ok(Self {
            base,
            arch: recipe.arch,
            fragments,
            stock: false,
            sources,
            kernel_key,
            image_key,
        })
    }

    fn options(&self, linux: Version) -> Result<Options, Error> {
        Options::requested(self.sources, &self.fragments, linux)
    }

    pub(crate) fn origin(&self) -> Origin<'_> {
        let Base { path: source, is_public, .. } = &self.base;
        Origin { key: &self.image_key, source, is_public: *is_public }
    }

    /// Each configuration has a tree of its own, since switching would recompile every file.
    pub(crate) fn tree_name(&self) -> String {
        let kinds = self.fragments.iter().chain(self.stock.then_some(&"stock"));
        kinds.fold(self.base.tree_key(), |name, kind| name + "-" + kind)
    }
}

impl WorkTree {
    pub(crate) fn is_current(&self, plan: &Plan) -> bool {
        self.has_stamp(IMAGE_STAMP, &plan.image_key) && self.has_kernel(plan)
    }

    /// Brings the tree up to date. The caller holds the lock exclusively. Copies that were edited
    /// are saved in `backups`.
    pub(crate) fn update(&self, plan: &Plan, backups: &Path) -> Result<(), Error> {
        let options = plan.options(Version::OLDEST)?;
        prerequisites::require(&prerequisites::for_kernel(plan.arch, &options, &plan.base.path))?;
        self.dir.mark_used()?;
        if !plan.base.is_public {
            privacy::restrict(&self.dir.path)?;
        }
        let runner = Runner::new(&self.dir)?;
        files::remove(&self.dir.join(IMAGE_STAMP))?;

        // Providers include the kernel's headers, so an edit there counts for them too.
        let edited = Copies::in_tree(&self.source_dir()).edited();
        if !self.has_kernel(plan) || !edited.names.is_empty() {
            files::remove(&self.dir.join(KERNEL_STAMP))?;
            edited.save(backups)?;
            let outcome = self.update_source(&runner, plan, &edited);
            Copies::in_tree(&self.source_dir()).seal().and(outcome)?;
            let options = plan.options(Version::of_or_oldest(&self.source_dir()))?;
            recovery::guarded(&self.build_dir(), || {
                let config = self.configure(&runner, &options)?;
                options.check(&config).map_err(Error::Options)?;
                runner.run(
                    &self.compile_progress(),
                    self.make().args(kbuild::targets(plan.arch)).arg("modules"),
                )
            })?;
            image::export_kernel(&runner, self)?;
            files::write(&self.dir.join(KERNEL_STAMP), plan.kernel_key.as_str())?;
        }

        plan.sources.require("guest-kernel/providers/Kbuild")?;
        let providers = plan.sources.within("guest-kernel/providers");
        let progress = &mut Progress::new("building the providers");
        let dir = self.providers_dir();
        let copies = Copies::among(&dir, providers.paths());
        copies.clone().edited().save(backups)?;
        let outcome = module::compile(
            &runner,
            progress,
            plan.arch,
            self.make(),
            &providers.into(),
            &dir,
            None,
        );
        copies.seal().and(outcome)?;
        image::export_providers(&runner, progress, self)?;
        files::write(&self.dir.join(IMAGE_STAMP), plan.image_key.as_str())
    }

    fn has_kernel(&self, plan: &Plan) -> bool {
        self.has_stamp(KERNEL_STAMP, &plan.kernel_key)
            && [self.source_dir(), self.build_dir(), self.output_dir()].iter().all(|d| d.is_dir())
    }

    fn has_stamp(&self, name: &str, key: &str) -> bool {
        files::read_text(&self.dir.join(name)).is_ok_and(|stamp| stamp == key)
    }

    fn update_source(&self, runner: &Runner, plan: &Plan, edited: &Copies) -> Result<(), Error> {
        let (source, state) = (self.source_dir(), self.dir.join("patching"));
        // Only the files that guest-kernel/ changes are written anew each time.
        let patcher = Patcher::open(source.clone(), state.clone());
        if edited.names.iter().any(|name| !patcher.tracks(name)) {
            files::remove_atomically(&source, &source.with_extension("partial"))?;
        }
        if !source.exists() {
            files::remove(&state)?;
        }
        let mut patcher = Patcher::open(source.clone(), state.clone());
        match &plan.base.kind {
            Kind::Tarball(_) if source.exists() => {}
            Kind::Tarball(_) => plan.base.unpack(runner, &source)?,
            Kind::Tree(listing) => {
                let _progress = Progress::new(&format!("copying {}", plan.base.path.display()));
                let place = |name: &str| patcher.original(Path::new(name));
                listing.mirror(&plan.base.path, &state.join("mirrored.json"), place)?;
            }
        }
        kbuild::clean_source(runner, &source)?;
        Version::of_or_oldest(&source).require_port_to(plan.arch)?;
        patcher.apply(runner, plan.sources, plan.arch, &plan.base.path)
    }
}
