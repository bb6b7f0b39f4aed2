// SPDX-License-Identifier: MIT OR Apache-2.0
//! A finished guest kernel with its providers.

use std::fs;
use std::path::{Path, PathBuf};

use fclab_arch::Arch;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::error::Context;
use crate::kbuild::{self, MODULE_LISTS};
use crate::progress::Progress;
use crate::runner::{self, Runner};
use crate::store::{Entry, Store};
use crate::{Error, WorkTree, files, module, privacy};

const VMLINUX: &str = "vmlinux";
const BOOT_ELF: &str = "boot.elf";
const CONFIG: &str = "config";
const MODULES: &str = "modules";
/// As in a built tree, so that whoever has the vmlinux finds them.
const GDB_SCRIPT: &str = "vmlinux-gdb.py";
const GDB_PACKAGE: &str = "scripts/gdb/linux";
const PROVIDERS: &str = "providers";
const UNSTRIPPED: &str = "providers-debug";

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Description {
    release: String,
    source: String,
    #[serde(default)]
    arch: Arch,
    /// File names, in load order.
    providers: Vec<PathBuf>,
}

/// What an image is made from.
pub(crate) struct Origin<'a> {
    pub(crate) key: &'a str,
    pub(crate) source: &'a Path,
    /// Whether every user can read that source.
    pub(crate) is_public: bool,
}

/// A built kernel in the cache. Its files never change, and stay for at least ten minutes.
#[derive(Clone, Debug)]
pub struct Image {
    entry: Entry<Description>,
    key: String,
    pub(crate) built: bool,
}

impl Image {
    /// The folder that holds all of the image's files.
    pub fn dir(&self) -> &Path {
        &self.entry.dir
    }

    /// What it runs on.
    pub fn arch(&self) -> Arch {
        self.entry.contents.arch
    }

    /// The file that a boot loader takes: a bzImage, or on arm64 an Image.
    pub fn bzimage(&self) -> PathBuf {
        self.dir().join(boot_file(self.arch()))
    }

    /// The kernel's ELF file, with symbols and DWARF.
    pub fn vmlinux(&self) -> PathBuf {
        self.dir().join(VMLINUX)
    }

    /// The ELF file stripped. It keeps the PVH note, so QEMU's `-kernel` takes it.
    pub fn boot_elf(&self) -> PathBuf {
        self.dir().join(BOOT_ELF)
    }

    /// The kernel's `.config`.
    pub fn config(&self) -> PathBuf {
        self.dir().join(CONFIG)
    }

    /// The kernel's own modules and Kbuild's lists of them, laid out as in /lib/modules/RELEASE.
    pub fn modules_dir(&self) -> PathBuf {
        self.dir().join(MODULES)
    }

    /// The bundled providers without debug information, in load order.
    pub fn providers(&self) -> Vec<PathBuf> {
        self.providers_in(PROVIDERS)
    }

    /// The same modules with their debug information.
    pub fn unstripped_providers(&self) -> Vec<PathBuf> {
        self.providers_in(UNSTRIPPED)
    }

    /// What `uname -r` prints in the guest.
    pub fn release(&self) -> &str {
        &self.entry.contents.release
    }

    /// The tree or tarball of Linux that it was built from, on the host that built it.
    pub fn source(&self) -> &Path {
        self.entry.contents.source.as_ref()
    }

    /// The hash of the image's inputs.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Whether the call that returned this had to build it.
    pub fn was_built(&self) -> bool {
        self.built
    }

    /// The image that `file` is part of, if it is in a cache.
    pub fn holding(file: &Path) -> Option<Self> {
        let file = file.canonicalize().ok()?;
        let dir = file.parent()?;
        Self::find(&Store(dir.parent()?.into()), dir.file_name()?.to_str()?)
    }

    /// Whether this is the kernel that `tree` has last built.
    pub(crate) fn came_from(&self, tree: &WorkTree) -> bool {
        let sums = [self.bzimage(), tree.output_dir().join(boot_file(tree.arch))]
            .map(|it| files::sha256(&it));
        matches!(sums, [Ok(ours), Ok(theirs)] if ours == theirs)
    }

    pub(crate) fn find(store: &Store, key: &str) -> Option<Self> {
        store.get(key).map(|entry| Self { entry, key: key.to_owned(), built: false })
    }

    /// Publishes what a current tree has exported.
    pub(crate) fn publish(store: &Store, tree: &WorkTree, origin: Origin) -> Result<Self, Error> {
        let entry = store.publish(origin.key, |dir| {
            if !origin.is_public {
                privacy::restrict(dir)?;
            }
            let output = tree.output_dir();
            for entry in WalkDir::new(&output).min_depth(1) {
                let entry = entry.context("list", &output)?;
                let path = dir.join(files::relative(&entry, &output));
                match entry.file_type().is_dir() {
                    true => files::create_dir(&path)?,
                    false => link(entry.path(), &path)?,
                }
            }
            let providers = files::names(&module::load_order(&tree.providers_dir())?);
            let release =
                files::read_text(&tree.build_dir().join("include/config/kernel.release"))?;
            let (release, source) = (release.trim().into(), origin.source.display().to_string());
            Ok(Description { release, source, arch: tree.arch, providers })
        })?;
        Ok(Self { entry, key: origin.key.into(), built: false })
    }

    fn providers_in(&self, folder: &str) -> Vec<PathBuf> {
        let dir = self.dir().join(folder);
        self.entry.contents.providers.iter().map(|name| dir.join(name)).collect()
    }
}

fn boot_file(arch: Arch) -> &'static str {
    kbuild::targets(arch)[0]
}

/// Copies the kernel out of the build folder, where a later build may overwrite it in place.
pub(crate) fn export_kernel(runner: &Runner, tree: &WorkTree) -> Result<(), Error> {
    let (build, output) = (tree.build_dir(), tree.output_dir());
    let progress = Progress::new("storing the kernel");
    files::fresh_dir(&output)?;
    let (boot, name) =
        (build.join("arch").join(tree.arch.linux_name()).join("boot"), boot_file(tree.arch));
    files::copy(&boot.join(name), &output.join(name))?;
    files::copy(&build.join("vmlinux"), &output.join(VMLINUX))?;
    files::copy(&build.join(".config"), &output.join(CONFIG))?;
    let mut strip = runner::tool(tree.arch.tool("objcopy"));
    strip.arg("--strip-all").arg(output.join(VMLINUX)).arg(output.join(BOOT_ELF));
    runner.run(&progress, &mut strip)?;
    export_gdb_scripts(tree)?;
    export_modules(runner, &progress, tree)
}

fn export_gdb_scripts(tree: &WorkTree) -> Result<(), Error> {
    let (build, output) = (tree.build_dir(), tree.output_dir());
    let mut scripts = files::children(&tree.source_dir().join(GDB_PACKAGE))?;
    scripts.retain(|path| path.extension() == Some("py".as_ref()));
    scripts.push(build.join(GDB_PACKAGE).join("constants.py"));
    files::create_dir(&output.join(GDB_PACKAGE))?;
    files::copy_into(&output.join(GDB_PACKAGE), &scripts)?;
    files::copy(&tree.source_dir().join("scripts/gdb").join(GDB_SCRIPT), &output.join(GDB_SCRIPT))
}

fn export_modules(runner: &Runner, progress: &Progress, tree: &WorkTree) -> Result<(), Error> {
    let (build, output) = (tree.build_dir(), tree.output_dir().join(MODULES));
    let lists = MODULE_LISTS.into_iter().map(|name| build.join(name)).filter(|it| it.exists());
    files::create_dir(&output)?;
    files::copy_into(&output, &lists.collect::<Vec<_>>())?;
    // A kernel without CONFIG_MODULES has no such file.
    for object in files::read_text(&build.join("modules.order")).unwrap_or_default().lines() {
        let name = Path::new(object).with_extension("ko");
        let copy = output.join("kernel").join(&name);
        copy.parent().map_or(Ok(()), files::create_dir)?;
        let mut strip = runner::tool(tree.arch.tool("objcopy"));
        runner.run(progress, strip.arg("--strip-debug").arg(build.join(name)).arg(copy))?;
    }
    Ok(())
}

/// The same for the providers.
pub(crate) fn export_providers(
    runner: &Runner,
    progress: &Progress,
    tree: &WorkTree,
) -> Result<(), Error> {
    let [stripped, unstripped] = [PROVIDERS, UNSTRIPPED].map(|name| tree.output_dir().join(name));
    files::fresh_dir(&stripped)?;
    files::fresh_dir(&unstripped)?;
    let modules = module::load_order(&tree.providers_dir())?;
    for (module, name) in modules.iter().zip(files::copy_into(&unstripped, &modules)?) {
        let mut strip = runner::tool(tree.arch.tool("objcopy"));
        runner.run(progress, strip.arg("--strip-debug").arg(module).arg(stripped.join(&name)))?;
    }
    Ok(())
}

/// Some file systems have no hard links.
fn link(from: &Path, to: &Path) -> Result<(), Error> {
    fs::hard_link(from, to).or_else(|_| files::copy(from, to))
}
