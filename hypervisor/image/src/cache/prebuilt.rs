// SPDX-License-Identifier: MIT OR Apache-2.0
//! The guest that a package ships: `PREFIX/lib/fclab`, beside `PREFIX/bin/fclab`. It is only read.

use std::env;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::Cache;
use crate::error::Context;
use crate::key::{FORMAT, Key};
use crate::progress::Progress;
use crate::runner::Runner;
use crate::store::Store;
use crate::workdir::WorkDir;
use crate::{Error, Image, Recipe, Sources, files, location};

const FOLDER: &str = "lib/fclab";
const RECORD: &str = "guest.json";
const IMAGES: &str = "images";
const HEADERS: &str = "headers";
/// The folders of guest-user/ whose programs are shipped.
const PROGRAMS: [&str; 3] = ["examples", "preload", "selftests"];

#[derive(Serialize, Deserialize)]
struct Record {
    schema: u32,
    /// The digest of the guest's sources. A binary with other sources builds its own guest.
    sources: String,
    image: String,
}

/// A guest that was built from the same sources as the running program has.
pub(super) struct Prebuilt {
    dir: PathBuf,
    image_key: String,
}

impl Prebuilt {
    /// The package's guest, if there is one and the recipe asks for nothing else.
    pub(super) fn find(recipe: &Recipe, sources: &Sources) -> Option<Self> {
        if *recipe != Recipe::default() || recipe.named_source().is_some() {
            return None;
        }
        let dir = env::current_exe().ok()?.ancestors().nth(2)?.join(FOLDER);
        let record: Record = files::load(&dir.join(RECORD))?;
        (record.schema == FORMAT && record.sources == sources.digest())
            .then_some(Self { dir, image_key: record.image })
    }

    pub(super) fn image(&self) -> Result<Image, Error> {
        Image::find(&Store(self.dir.join(IMAGES)), &self.image_key)
            .ok_or_else(|| Error::DamagedPackage(self.dir.clone()))
    }

    /// The programs of `guest-user/<folder>`, if they are shipped.
    pub(super) fn programs(&self, folder: &str) -> Option<Vec<PathBuf>> {
        PROGRAMS.contains(&folder).then(|| files::children(&self.dir.join(folder)).ok())?
    }

    /// Stands for the kernel in the keys of modules.
    pub(super) fn kernel_key(&self) -> String {
        Key::new().with(HEADERS).with(&self.image_key).finish()
    }

    /// The tree that modules are built against. If Kbuild cannot take its path, that is a copy in
    /// `cache`.
    pub(super) fn headers(&self, cache: &Path) -> Result<PathBuf, Error> {
        let shipped = self.dir.join(HEADERS);
        if !shipped.join("Module.symvers").is_file() {
            return Err(Error::DamagedPackage(self.dir.clone()));
        }
        if location::buildable(&shipped).is_ok() {
            return Ok(shipped);
        }
        let work = WorkDir::acquire(&cache.join("work/headers"), &self.image_key)?;
        let (copy, partial) = (work.join(HEADERS), work.join("partial"));
        if !copy.exists() {
            let _progress =
                Progress::new("copying the kernel's headers to a path that make can use");
            files::remove(&partial)?;
            copy_tree(&shipped, &partial)?;
            files::rename(&partial, &copy)?;
            work.prune_siblings(2)?;
        }
        Ok(copy)
    }
}

impl Cache {
    /// Puts the default guest, with its headers and programs, in `prefix/lib/fclab`, where a copy
    /// of this program in `prefix/bin` finds it.
    pub fn install_guest(&self, prefix: &Path) -> Result<Image, Error> {
        let dir = prefix.join(FOLDER);
        for folder in PROGRAMS {
            files::fresh_dir(&dir.join(folder))?;
            files::copy_into(&dir.join(folder), &self.programs(Recipe::default().arch, folder)?)?;
        }

        // Holding the tree keeps it in step with the image.
        let (tree, image) = self.build(&self.plan(&Recipe::default())?)?;
        files::fresh_dir(&dir.join(IMAGES))?;
        copy_tree(image.dir(), &dir.join(IMAGES).join(image.key()))?;

        // Linux's own script knows what modules need. Its path must suit make, as the prefix may not.
        let work = WorkDir::acquire(&self.root.join("work"), "package")?;
        let headers = work.join(HEADERS);
        files::remove(&headers)?;
        let script = "$(srctree)/scripts/package/install-extmod-build";
        let command = format!("KBUILD_RUN_COMMAND={script} {}", headers.display());
        let progress = Progress::new("collecting the kernel's headers");
        Runner::new(&work)?.run(&progress, tree.make().arg("run-command").arg(command))?;
        files::remove(&dir.join(HEADERS))?;
        copy_tree(&headers, &dir.join(HEADERS))?;
        files::remove(&headers)?;

        let sources = self.sources.digest();
        let record = Record { schema: FORMAT, sources, image: image.key().into() };
        files::save(&dir.join(RECORD), &record).map(|()| image)
    }
}

fn copy_tree(from: &Path, to: &Path) -> Result<(), Error> {
    for entry in WalkDir::new(from) {
        let entry = entry.context("list", from)?;
        let (path, copy) = (entry.path(), to.join(files::relative(&entry, from)));
        match entry.file_type() {
            kind if kind.is_dir() => files::create_dir(&copy)?,
            kind if kind.is_symlink() => symlink(fs::read_link(path).context("read", path)?, &copy)
                .context("create", &copy)?,
            _ => files::copy(path, &copy)?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_binary_has_no_packaged_guest_and_so_uses_the_cache() {
        assert!(Prebuilt::find(&Recipe::default(), &Sources::embedded()).is_none());
    }

    #[test]
    fn the_shipped_programs_have_embedded_sources() {
        for folder in PROGRAMS {
            Sources::embedded().require(&format!("guest-user/{folder}/Makefile")).unwrap();
        }
    }
}
