// SPDX-License-Identifier: MIT OR Apache-2.0
//! What has to be installed for a build.

use std::env;
use std::path::Path;
use std::process::Stdio;

use rustix::fs::{Access, access};

use crate::download::{self, Download};
use crate::kconfig::Options;
use crate::{Cache, DEBIAN_SOURCE, Error, Recipe, Sources, base, packages, runner};

/// A program, C header or file that a build needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prerequisite {
    /// The program's or header's name, or the file's path.
    pub name: &'static str,
    /// The Debian package that holds it.
    pub package: &'static str,
}

const fn need(name: &'static str, package: &'static str) -> Prerequisite {
    Prerequisite { name, package }
}

const C_TOOLS: [Prerequisite; 4] = [
    need("make", "make"),
    need("gcc", "gcc"),
    need("objcopy", "binutils"),
    need("stdio.h", "libc6-dev"),
];

const KERNEL_TOOLS: [Prerequisite; 10] = [
    need("flex", "flex"),
    need("bison", "bison"),
    need("bc", "bc"),
    need("perl", "perl"),
    need("patch", "patch"),
    need("tar", "tar"),
    need("awk", "gawk"),
    need("cmp", "diffutils"),
    need("find", "findutils"),
    need("gelf.h", "libelf-dev"),
];

const BY_OPTION: [(&str, Prerequisite); 2] = [
    ("CONFIG_KERNEL_LZ4", need("lz4", "lz4")),
    ("CONFIG_DEBUG_INFO_BTF", need("pahole", "pahole")),
];

const XZ: Prerequisite = need("xz", "xz-utils");
pub(crate) const GIT: Prerequisite = need("git", "git");
pub(crate) const CURL: Prerequisite = need("curl", "curl");
pub(crate) const SOURCE: Prerequisite = need(DEBIAN_SOURCE, "linux-source-6.12");

impl Prerequisite {
    /// The packages that hold `prerequisites`, for [`install_command`](crate::install_command).
    pub fn packages(prerequisites: &[Self]) -> Vec<&'static str> {
        prerequisites.iter().map(|prerequisite| prerequisite.package).collect()
    }

    fn is_installed(&self) -> bool {
        if Path::new(self.name).is_absolute() {
            Path::new(self.name).exists()
        } else if self.name.ends_with(".h") {
            has_header(self.name)
        } else {
            env::split_paths(&runner::search_path())
                .map(|dir| dir.join(self.name))
                .any(|path| path.is_file() && access(&path, Access::EXEC_OK).is_ok())
        }
    }
}

/// What this host lacks for building the recipe's kernel.
pub fn missing_prerequisites(recipe: &Recipe) -> Vec<Prerequisite> {
    let options = Options::requested(&Sources::embedded(), recipe.debug).unwrap_or_default();
    let named = recipe.named_source();
    let mut needed = for_kernel(&options, named.as_deref().unwrap_or(DEBIAN_SOURCE.as_ref()));
    needed.extend(named.is_none().then(for_source).flatten());
    needed.retain(|prerequisite| !prerequisite.is_installed());
    needed
}

/// What it takes to get a source when none is named, unless one is here.
fn for_source() -> Option<Prerequisite> {
    let is_downloaded = || {
        let download = Cache::locate().and_then(|it| Download::new(it.sources(), it.root()));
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

pub(crate) fn for_programs() -> Vec<Prerequisite> {
    C_TOOLS.to_vec()
}

pub(crate) fn for_kernel(options: &Options, source: &Path) -> Vec<Prerequisite> {
    let chosen = BY_OPTION.into_iter().filter(|(option, _)| options.value(option) == "y");
    let xz = (source.extension() == Some("xz".as_ref())).then_some(XZ);
    C_TOOLS.into_iter().chain(KERNEL_TOOLS).chain(chosen.map(|(_, tool)| tool)).chain(xz).collect()
}

pub(crate) fn require(mut needed: Vec<Prerequisite>) -> Result<(), Error> {
    needed.retain(|prerequisite| !prerequisite.is_installed());
    if needed.is_empty() { Ok(()) } else { Err(Error::Missing(needed)) }
}

/// Only the compiler knows its search path. Without one, the usual place has to do.
fn has_header(name: &str) -> bool {
    let mut gcc = runner::tool("gcc");
    gcc.args(["-E", "-include", name, "-x", "c", "/dev/null"]);
    match gcc.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status() {
        Ok(status) => status.success(),
        Err(_) => Path::new("/usr/include").join(name).exists(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_absent_is_reported() {
        let absent = [need("fclab-absent", "a"), need("fclab-absent.h", "b")];
        let Err(Error::Missing(missing)) = require([&C_TOOLS[..], &absent].concat()) else {
            panic!("nothing is missing");
        };
        assert_eq!(missing, absent);
    }

    #[test]
    fn the_set_up_script_installs_everything_that_the_guest_needs() {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/lib.sh");
        let script = std::fs::read_to_string(script).unwrap();
        let options = Options::requested(&Sources::embedded(), true).unwrap_or_default();
        for Prerequisite { name, package } in for_kernel(&options, DEBIAN_SOURCE.as_ref()) {
            assert!(script.contains(&format!("{name}:{package}")), "{name} is not set up");
        }
    }
}
