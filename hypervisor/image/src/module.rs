// SPDX-License-Identifier: MIT OR Apache-2.0
//! Out-of-tree kernel modules. They are built in a copy, since Kbuild 6.12 writes beside its input.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::error::Context;
use crate::key::Key;
use crate::progress::Progress;
use crate::runner::{self, Runner, assign};
use crate::store::Store;
use crate::workdir::WorkDir;
use crate::{Error, Sources, files, location, prerequisites};

const KEEP_WORK_DIRS: usize = 8;

/// A user's folder of module sources.
pub(crate) struct Module {
    dir: PathBuf,
    sources: Sources,
    store: Store,
    work_dirs: PathBuf,
}

impl Module {
    pub(crate) fn read(dir: &Path, cache: &Path) -> Result<Self, Error> {
        let dir = dir.canonicalize().context("find", dir)?;
        if !["Kbuild", "Makefile"].iter().any(|name| dir.join(name).is_file()) {
            return Err(Error::NoModule(dir));
        }
        let sources = Sources::from_folder(&dir, cache)?;
        let (store, work_dirs) = (Store(cache.join("modules")), cache.join("work/modules"));
        Ok(Self { dir, sources, store, work_dirs })
    }

    /// The modules, if these sources have been built for the kernel with this key.
    pub(crate) fn cached(&self, kernel_key: &str) -> Option<Vec<PathBuf>> {
        self.store.get(&self.key(kernel_key)).map(|entry| entry.paths())
    }

    /// Builds against the kernel in `tree`, whose key is known if it is one of ours.
    pub(crate) fn build(
        &self,
        tree: &Path,
        kernel_key: Option<&str>,
    ) -> Result<Vec<PathBuf>, Error> {
        if !tree.join("Module.symvers").is_file() {
            return Err(Error::UnbuiltTree(tree.to_owned()));
        }
        prerequisites::require(prerequisites::for_programs())?;
        let tree = tree.canonicalize().context("find", tree)?;
        let work = WorkDir::acquire(&self.work_dirs, &self.work_name(&tree))?;
        let copy = self.copy_for(&tree);
        let progress = &mut Progress::new(&format!("building {}", self.dir.display()));
        compile(
            &Runner::new(&work)?,
            progress,
            runner::make(&tree),
            &self.sources,
            &copy,
            Some(&self.dir),
        )?;

        let modules = load_order(&copy)?;
        if modules.is_empty() {
            return Err(Error::NoModule(self.dir.clone()));
        }
        let key = match kernel_key {
            Some(kernel_key) => self.key(kernel_key),
            None => digest(&modules)?,
        };
        let entry = self.store.publish(&key, |dir| {
            let names = names(&modules);
            modules
                .iter()
                .zip(&names)
                .try_for_each(|(ko, name)| files::copy(ko, &dir.join(name)))?;
            Ok(names)
        })?;
        work.prune_siblings(KEEP_WORK_DIRS)?;
        Ok(entry.paths())
    }

    /// Where it is compiled for the kernel at this real path.
    pub(crate) fn copy_for(&self, tree: &Path) -> PathBuf {
        let parent = self.work_dirs.canonicalize().unwrap_or_else(|_| self.work_dirs.clone());
        parent.join(self.work_name(tree)).join("module")
    }

    fn work_name(&self, tree: &Path) -> String {
        Key::new().with_path(&self.dir).with_path(tree).finish()
    }

    fn key(&self, kernel_key: &str) -> String {
        Key::new().with(kernel_key).with_path(&self.dir).with(self.sources.digest()).finish()
    }
}

/// Brings `dir` in line with `sources`, and builds it with `make`, which is set up for a kernel.
/// Messages and debug information name the files in `original`.
pub(crate) fn compile(
    runner: &Runner,
    progress: &mut Progress,
    mut make: Command,
    sources: &Sources,
    dir: &Path,
    original: Option<&Path>,
) -> Result<(), Error> {
    if let Some(original) = original {
        progress.of_copy(dir, original);
        // Only CC reaches the compiler of fastcall functions too.
        if location::unbuildable(original).is_none() {
            make.arg(format!("CC=gcc -fdebug-prefix-map={}={}", dir.display(), original.display()));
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

/// The last component of each path.
pub(crate) fn names(paths: &[PathBuf]) -> Vec<PathBuf> {
    paths.iter().map(|path| path.file_name().unwrap_or_default().into()).collect()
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
        key = key.with_path(ko).with(std::fs::read(ko).context("read", ko)?);
    }
    Ok(key.finish())
}
