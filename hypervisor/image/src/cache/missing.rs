// SPDX-License-Identifier: MIT OR Apache-2.0
//! What a host lacks for a first build, for `fclab doctor`.

use super::Cache;
use crate::base::{self, Recipe};
use crate::download::{self, Download};
use crate::kconfig::Options;
use crate::packages::{self, Prerequisite, SOURCE};
use crate::prerequisites::{CURL, for_kernel, is_installed};
use crate::version::Version;
use crate::{DEBIAN_SOURCE, Sources};

/// What this host lacks for building the recipe's kernel.
pub fn missing_prerequisites(recipe: &Recipe) -> Vec<Prerequisite> {
    let options = Options::requested(&Sources::embedded(), &recipe.fragments(), Version::OLDEST)
        .unwrap_or_default();
    let named = recipe.named_source();
    let mut needed =
        for_kernel(recipe.arch, &options, named.as_deref().unwrap_or(DEBIAN_SOURCE.as_ref()));
    needed.extend(named.is_none().then(for_source).flatten());
    needed.retain(|prerequisite| !is_installed(prerequisite.name));
    needed
}

/// What it takes to get a source when none is named, unless one is here.
fn for_source() -> Option<Prerequisite> {
    let is_downloaded = || {
        let download = Cache::locate().and_then(|it| Download::new(&it.sources, &it.root));
        download.is_ok_and(|it| it.path().is_file())
    };
    if base::uses_debians_source() || is_downloaded() {
        None
    } else if download::named_mirror().is_none() && packages::has_source() {
        Some(SOURCE)
    } else {
        Some(CURL)
    }
}
