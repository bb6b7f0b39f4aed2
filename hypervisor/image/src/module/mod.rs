// SPDX-License-Identifier: MIT OR Apache-2.0
//! Out-of-tree kernel modules. They are built in a copy, since Kbuild 6.12 writes beside its input.

mod folder;
mod needs;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use fclab_arch::Arch;
use tracing::warn;
use walkdir::WalkDir;

pub(crate) use self::folder::ModuleFiles;
use crate::error::Context;
use crate::kbuild::{self, assign, record_words};
use crate::key::Key;
use crate::progress::Progress;
use crate::runner::Runner;
use crate::store::Store;
use crate::workdir::WorkDir;
use crate::{Error, files, location, prerequisites, privacy};

const KEEP_WORK_DIRS: usize = 8;

/// The kernel that a module is for.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    /// Known if the kernel is one of ours.
    pub(crate) key: Option<&'a str>,
    /// Whether every user can read its source, whose headers end up in the module.
    pub(crate) is_public: bool,
}

impl Target<'_> {
    pub(crate) const FOREIGN: Self = Self { key: None, is_public: false };
}

/// A user's folder of module sources.
pub(crate) struct Module {
    dir: PathBuf,
    cache: PathBuf,
}

impl Module {
    pub(crate) fn find(dir: &Path, cache: &Path) -> Result<Self, Error> {
        let dir = dir.canonicalize().context("find", dir)?;
        if !kbuild::has_makefile(&dir) {
            return Err(Error::NoModule(dir));
        }
        Ok(Self { dir, cache: cache.into() })
    }

    /// The modules, if these sources have been built for the kernel with this key.
    pub(crate) fn cached(&self, kernel_key: &str) -> Result<Option<Vec<PathBuf>>, Error> {
        let key = self.key(kernel_key, &ModuleFiles::read(&self.dir, &self.cache)?);
        Ok(self.store().get(&key).map(|entry| entry.paths()))
    }

    /// Builds against the kernel in `tree`.
    pub(crate) fn build(&self, tree: &Path, target: Target) -> Result<Vec<PathBuf>, Error> {
        if !tree.join("Module.symvers").is_file() {
            return Err(Error::UnbuiltTree(tree.to_owned()));
        }
        let arch = kbuild::arch_in(&tree.join(".config"));
        prerequisites::require(&prerequisites::for_c(arch))?;
        let tree = tree.canonicalize().context("find", tree)?;
        let work = WorkDir::acquire(&self.work_dirs(), &self.work_name(&tree))?;
        // Only its result is ever shared, and it may have the objects of a source that was private.
        privacy::restrict(&work.path)?;
        let (sources, copy) = (ModuleFiles::read(&self.dir, &self.cache)?, self.copy_for(&tree));
        let progress = &mut Progress::new(&format!("building {}", self.dir.display()));
        let runner = Runner::new(&work)?;
        let outcome = compile(
            &runner,
            progress,
            arch,
            kbuild::make_for(arch, &tree),
            &sources,
            &copy,
            Some(&self.dir),
        );

        // No key covers such files, so make has to look at them each time.
        let is_self_contained = !reads_other_files(&copy, &tree);
        let is_private = sources.is_private || !target.is_public || !is_self_contained;
        if is_private {
            privacy::restrict_all(&work.path)?;
        }
        if let Err(Error::Step { log, .. }) = &outcome {
            for name in sources.missed(&files::read_text(log)?) {
                warn!("the build lacks {name:?}, since nothing names it; name it in Kbuild");
            }
        }
        outcome?;

        let modules = load_order(&copy)?;
        if modules.is_empty() {
            return Err(Error::NoModule(self.dir.clone()));
        }
        let key = match target.key.filter(|_| is_self_contained) {
            Some(kernel_key) => self.key(kernel_key, &sources),
            None => digest(&modules)?,
        };
        let entry = self.store().publish(&key, |dir| {
            if is_private {
                privacy::restrict(dir)?;
            }
            files::copy_into(dir, &modules)
        })?;
        work.prune_siblings(KEEP_WORK_DIRS)?;
        Ok(entry.paths())
    }

    /// Where it is compiled for the kernel at this real path.
    pub(crate) fn copy_for(&self, tree: &Path) -> PathBuf {
        let parent = self.work_dirs();
        parent.canonicalize().unwrap_or(parent).join(self.work_name(tree)).join("module")
    }

    fn store(&self) -> Store {
        Store(self.cache.join("modules"))
    }

    fn work_dirs(&self) -> PathBuf {
        self.cache.join("work/modules")
    }

    fn work_name(&self, tree: &Path) -> String {
        Key::new().with_path(&self.dir).with_path(tree).finish()
    }

    fn key(&self, kernel_key: &str, sources: &ModuleFiles) -> String {
        let key = Key::new().with(kernel_key).with_path(&self.dir).with(sources.digest());
        key.with([u8::from(sources.is_private)]).finish()
    }
}

/// Whether the commands and dependency lists that Kbuild saved in `copy` name a file that belongs
/// to neither the module, the kernel in `tree`, nor the system's tools.
fn reads_other_files(copy: &Path, tree: &Path) -> bool {
    let source = tree.join("source").canonicalize().unwrap_or_else(|_| tree.into());
    let system = ["/usr", "/bin", "/lib", "/nix"].map(Path::new);
    let is_known =
        |path: &Path| [copy, tree, &source].iter().chain(&system).any(|dir| path.starts_with(dir));
    let entries = WalkDir::new(copy).into_iter().flatten();
    let mut others = HashSet::new();
    for record in entries.filter(|it| it.path().extension() == Some("cmd".as_ref())) {
        let text = files::read_text(record.path()).unwrap_or_default();
        let paths = record_words(&text).map(Path::new);
        others.extend(paths.filter(|it| it.is_absolute() && !is_known(it)).map(Path::to_owned));
    }
    others.iter().any(|path| path.is_file())
}

/// Brings `dir` in line with `sources`, and builds it with `make`, which is set up for a kernel.
/// Messages and debug information name the files in `original`.
pub(crate) fn compile(
    runner: &Runner,
    progress: &mut Progress,
    arch: Arch,
    mut make: Command,
    sources: &ModuleFiles,
    dir: &Path,
    original: Option<&Path>,
) -> Result<(), Error> {
    if let Some(original) = original {
        progress.map_paths(dir, original);
        // Only CC reaches the compiler of fastcall functions too.
        if location::unbuildable(original).is_none() {
            let (gcc, from, to) = (arch.tool("gcc"), dir.display(), original.display());
            make.arg(format!("CC={gcc} -fdebug-prefix-map={from}={to}"));
        }
    }
    // A killed build may have left partial files. Modules are small enough to start afresh.
    let marker = dir.with_extension("unfinished");
    if marker.exists() {
        files::remove(dir)?;
    }
    files::touch(&marker)?;
    sources.sync_to(dir)?;
    runner.run(progress, make.arg(assign("M", dir)).arg("modules"))?;
    files::remove(&marker)
}

/// The modules built in `dir`: in Kbuild's order, but each after those whose symbols it uses.
pub(crate) fn load_order(dir: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut pending = Vec::new();
    for line in files::read_text(&dir.join("modules.order"))?.lines() {
        let object = dir.join(line);
        let needs = dependencies(&files::read_text(&object.with_extension("mod.c"))?);
        pending.push((object.with_extension("ko"), needs));
    }
    let mut ordered = Vec::new();
    while !pending.is_empty() {
        let is_pending = |name: &String| pending.iter().any(|(ko, _)| module_name(ko) == *name);
        // A cycle is left for the guest's kernel to report.
        let next = pending.iter().position(|(_, needs)| !needs.iter().any(is_pending)).unwrap_or(0);
        ordered.push(pending.remove(next).0);
    }
    Ok(ordered)
}

/// Reads the `depends` field from the C file that modpost writes for a module.
fn dependencies(mod_c: &str) -> Vec<String> {
    let list =
        mod_c.split_once("MODULE_INFO(depends, \"").and_then(|(_, rest)| rest.split_once('"'));
    list.into_iter().flat_map(|(list, _)| list.split(',')).map(|n| n.replace('-', "_")).collect()
}

fn module_name(ko: &Path) -> String {
    ko.file_stem().unwrap_or_default().to_string_lossy().replace('-', "_")
}

fn digest(modules: &[PathBuf]) -> Result<String, Error> {
    let mut key = Key::new();
    for ko in modules {
        key = key.with_path(ko).with(files::sha256(ko)?);
    }
    Ok(key.finish())
}
