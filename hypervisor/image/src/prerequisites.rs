// SPDX-License-Identifier: MIT OR Apache-2.0
//! What has to be installed for a build.

use std::path::Path;
use std::process::Stdio;

use fclab_arch::Arch;

use crate::kconfig::Options;
use crate::packages::Prerequisite;
use crate::{Error, runner};

const fn need(name: &'static str, package: &'static str) -> Prerequisite {
    Prerequisite { name, package }
}

const C_TOOLS: [Prerequisite; 4] = [
    need("make", "make"),
    need("gcc", "gcc"),
    need("objcopy", "binutils"),
    need("stdio.h", "libc6-dev"),
];

const ARM64_TOOLS: [Prerequisite; 2] = [
    need("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu"),
    need("aarch64-linux-gnu/stdio.h", "libc6-dev-arm64-cross"),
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

/// What compiles and links C for `arch`.
pub(crate) fn for_c(arch: Arch) -> Vec<Prerequisite> {
    C_TOOLS.into_iter().chain(ARM64_TOOLS.into_iter().filter(|_| arch == Arch::Arm64)).collect()
}

pub(crate) fn for_kernel(arch: Arch, options: &Options, source: &Path) -> Vec<Prerequisite> {
    let chosen = BY_OPTION.into_iter().filter(|(option, _)| options.value(option) == "y");
    let xz = (source.extension() == Some("xz".as_ref())).then_some(XZ);
    for_c(arch)
        .into_iter()
        .chain(KERNEL_TOOLS)
        .chain(chosen.map(|(_, tool)| tool))
        .chain(xz)
        .collect()
}

pub(crate) fn require(needed: &[Prerequisite]) -> Result<(), Error> {
    let missing: Vec<_> = needed.iter().copied().filter(|it| !is_installed(it.name)).collect();
    if missing.is_empty() { Ok(()) } else { Err(Error::Missing(missing)) }
}

pub(crate) fn is_installed(name: &str) -> bool {
    if Path::new(name).is_absolute() {
        Path::new(name).exists()
    } else if name.ends_with(".h") {
        has_header(name)
    } else {
        which::which_in(name, Some(runner::search_path()), ".").is_ok()
    }
}

/// Only the compiler knows its search path. Without one, the usual place has to do.
/// `TARGET/NAME` is a header of the cross compiler for that target.
fn has_header(name: &str) -> bool {
    let (compiler, header) = match name.split_once('/') {
        Some((target, header)) => (format!("{target}-gcc"), header),
        None => ("gcc".into(), name),
    };
    let mut gcc = runner::tool(compiler);
    gcc.args(["-E", "-include", header, "-x", "c", "/dev/null"]);
    match gcc.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status() {
        Ok(status) => status.success(),
        Err(_) => Path::new("/usr/include").join(name).exists(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DEBIAN_SOURCE, Sources};

    #[test]
    fn only_what_is_absent_is_reported() {
        let absent = [need("fclab-absent", "a"), need("fclab-absent.h", "b")];
        let Err(Error::Missing(missing)) = require(&[&C_TOOLS[..], &absent].concat()) else {
            panic!("nothing is missing");
        };
        assert_eq!(missing, absent);
    }

    #[test]
    fn the_set_up_script_installs_everything_that_the_guest_needs() {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/lib.sh");
        let script = std::fs::read_to_string(script).unwrap();
        let options =
            Options::requested(&Sources::embedded(), &["debug"], crate::version::Version::OLDEST)
                .unwrap_or_default();
        for Prerequisite { name, package } in
            for_kernel(Arch::Arm64, &options, DEBIAN_SOURCE.as_ref())
        {
            assert!(script.contains(&format!("{name}:{package}")), "{name} is not set up");
        }
    }
}
