// SPDX-License-Identifier: MIT OR Apache-2.0
//! The persistent tree in which a kernel is patched, configured and built.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use walkdir::WalkDir;

use crate::base::{Base, Kind};
use crate::copies::Copies;
use crate::image::Origin;
use crate::kconfig::Options;
use crate::key::Key;
use crate::patching::Patcher;
use crate::progress::Progress;
use crate::runner::{self, Runner, assign};
use crate::workdir::WorkDir;
use crate::{Error, Recipe, Sources, files, image, module, prerequisites, privacy, recovery};

/// About how many files the guest's configuration compiles. Only the progress bar relies on it.
const EXPECTED_OBJECTS: u64 = 1350;

/// Each holds the key of what was last built, and is absent while that is being changed.
const KERNEL_STAMP: &str = "kernel.key";
const IMAGE_STAMP: &str = "image.key";

/// The inputs of a kernel build, and their keys.
pub(crate) struct Plan<'a> {
    pub(crate) base: Base,
    pub(crate) debug: bool,
    pub(crate) stock: bool,
    sources: &'a Sources,
    options: Options,
    /// Covers everything but the providers.
    pub(crate) kernel_key: String,
    pub(crate) image_key: String,
}

impl<'a> Plan<'a> {
    pub(crate) fn new(recipe: &Recipe, sources: &'a Sources, cache: &Path) -> Result<Self, Error> {
        let base = Base::find(recipe, sources, cache)?;
        let options = Options::requested(sources, recipe.debug)?;
        let digest = |folder| sources.within(Path::new("guest-kernel").join(folder)).digest();
        let kernel_key = Key::new()
            .with(base.digest())
            .with(digest("overlay"))
            .with(digest("patches"))
            .with(options.to_string())
            .finish();
        let image_key = Key::new().with(&kernel_key).with(digest("providers")).finish();
        Ok(Self {
            base,
            debug: recipe.debug,
            stock: false,
            sources,
            options,
            kernel_key,
            image_key,
        })
    }

    pub(crate) fn origin(&self) -> Origin<'_> {
        let Base { path: source, is_public, .. } = &self.base;
        Origin { key: &self.image_key, source, debug: self.debug, is_public: *is_public }
    }

    /// Debug and stock builds have their own trees, since switching would recompile every file.
    pub(crate) fn tree_name(&self) -> String {
        self.base.lineage()
            + if self.debug { "-debug" } else { "" }
            + if self.stock { "-stock" } else { "" }
    }
}

/// A patched and built kernel tree.
///
/// Builds that would change the tree wait until this is dropped, in this process too.
#[derive(Debug)]
pub struct WorkTree {
    pub(crate) dir: WorkDir,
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
        let mut make = runner::make(&self.source_dir());
        make.arg(assign("O", &self.build_dir()));
        make
    }

    /// Copies of the kernel's files, which images share by hard link.
    pub(crate) fn output_dir(&self) -> PathBuf {
        self.dir.join("output")
    }

    pub(crate) fn is_current(&self, plan: &Plan) -> bool {
        self.has_stamp(IMAGE_STAMP, &plan.image_key) && self.has_kernel(plan)
    }

    /// When its kernel was built, unless a build has begun since.
    pub(crate) fn finished(&self) -> Option<SystemTime> {
        let is_whole = self.source_dir().is_dir() && self.build_dir().is_dir();
        files::modified(&self.dir.join(KERNEL_STAMP)).filter(|_| is_whole)
    }

    /// Brings the tree up to date. The caller holds the lock exclusively. Copies that were edited
    /// are saved in `shelter`.
    pub(crate) fn update(&self, plan: &Plan, shelter: &Path) -> Result<(), Error> {
        prerequisites::require(prerequisites::for_kernel(&plan.options, &plan.base.path))?;
        self.dir.mark_used()?;
        if !plan.base.is_public {
            privacy::close(&self.dir.path)?;
        }
        let runner = Runner::new(&self.dir)?;
        files::remove(&self.dir.join(IMAGE_STAMP))?;

        // Providers include the kernel's headers, so an edit there counts for them too.
        let edited = Copies::in_tree(&self.source_dir()).edited();
        if !self.has_kernel(plan) || !edited.is_empty() {
            files::remove(&self.dir.join(KERNEL_STAMP))?;
            edited.save(shelter)?;
            let outcome = self.update_source(&runner, plan, &edited);
            Copies::in_tree(&self.source_dir()).seal().and(outcome)?;
            recovery::guarded(&self.build_dir(), || {
                plan.options.check(&self.configure(&runner, &plan.options)?)?;
                runner.run(&self.compile_progress(), self.make().args(["bzImage", "modules"]))
            })?;
            image::export_kernel(&runner, self)?;
            files::write(&self.dir.join(KERNEL_STAMP), plan.kernel_key.as_str())?;
        }

        plan.sources.require("guest-kernel/providers/Kbuild")?;
        let providers = plan.sources.within("guest-kernel/providers");
        let progress = &mut Progress::new("building the providers");
        let dir = self.providers_dir();
        let copies = Copies::among(&dir, providers.paths());
        copies.clone().edited().save(shelter)?;
        let outcome =
            module::compile(&runner, progress, self.make(), &providers.into(), &dir, None);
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
        if edited.names().any(|name| !patcher.tracks(name)) {
            // Half of a deleted tree must not pass for a whole one.
            let trash = source.with_extension("partial");
            files::remove(&trash)?;
            files::rename(&source, &trash)?;
            files::remove(&trash)?;
        }
        if !source.exists() {
            files::remove(&state)?;
        }
        let mut patcher = Patcher::open(source.clone(), state.clone());
        match &plan.base.kind {
            Kind::Tarball(_) if source.exists() => {}
            Kind::Tarball(_) => plan.base.unpack(runner, &source)?,
            Kind::Tree(listing) => {
                let progress = Progress::new(&format!("copying {}", plan.base.path.display()));
                let place = |name: &str| patcher.original(Path::new(name));
                listing.mirror(&plan.base.path, &state.join("mirrored.json"), place)?;
                drop(progress);
            }
        }
        clean_source(runner, &source)?;
        patcher.apply(runner, plan.sources, &plan.base.path)
    }

    /// Gives the `.config` that came of it.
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
        Progress::estimated("building the kernel", objects.count() as u64, EXPECTED_OBJECTS)
    }
}

/// Kbuild refuses O= with a source that has been built in, as the one that `copy` is of may have been.
pub(crate) fn clean_source(runner: &Runner, copy: &Path) -> Result<(), Error> {
    if crate::is_clean_tree(copy) {
        return Ok(());
    }
    let progress = Progress::new("cleaning the copy of the source");
    runner.run(&progress, runner::make(copy).arg("mrproper"))
}
