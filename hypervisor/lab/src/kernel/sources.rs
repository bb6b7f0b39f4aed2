// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where the user's modules come from, so that any process can build them again.

use std::ffi::OsString;
use std::path::{self, Path, PathBuf};

use fclab_image::{Cache, Image, Recipe};
use serde::{Deserialize, Serialize};

use crate::{Arch, Result};

/// What a running VM tells its clients of `--module`. Its paths need not be UTF-8.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ModuleSources {
    pub arch: Arch,
    /// Folders and `.ko` files.
    pub paths: Vec<OsString>,
    /// What to build against, if fclab has not built the kernel.
    pub headers: Option<OsString>,
    /// With the modules' parameters.
    pub append: String,
    /// In load order.
    pub loaded: Vec<LoadedModule>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadedModule {
    /// As the kernel has it.
    pub name: String,
    pub file: OsString,
}

impl ModuleSources {
    pub fn new(arch: Arch, paths: &[PathBuf], headers: Option<PathBuf>, append: &[String]) -> Self {
        let absolute = |it: &PathBuf| path::absolute(it).unwrap_or_else(|_| it.clone()).into();
        Self {
            arch,
            paths: paths.iter().map(absolute).collect(),
            headers: headers.as_ref().map(absolute),
            append: append.join(" "),
            loaded: Vec::new(),
        }
    }

    /// The modules as their sources are now, in load order. `image` is the kernel, if it is ours.
    pub fn build(&self, cache: &Cache, image: Option<&Image>) -> Result<Vec<PathBuf>> {
        self.build_with(|folder| match image {
            Some(image) => cache.module_for(image, folder),
            None => cache.module(
                &Recipe { arch: self.arch, ..Recipe::default() },
                self.headers.as_ref().map(Path::new),
                folder,
            ),
        })
    }

    pub fn build_with(
        &self,
        build: impl Fn(&Path) -> Result<Vec<PathBuf>, fclab_image::Error>,
    ) -> Result<Vec<PathBuf>> {
        let mut modules = Vec::new();
        for path in self.paths.iter().map(Path::new) {
            modules.extend(if path.is_dir() { build(path)? } else { vec![path.into()] });
        }
        Ok(modules)
    }

    pub fn files(&self) -> Vec<PathBuf> {
        self.loaded.iter().map(|module| module.file.clone().into()).collect()
    }
}
