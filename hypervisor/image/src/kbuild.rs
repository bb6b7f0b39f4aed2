// SPDX-License-Identifier: MIT OR Apache-2.0
//! How to run Kbuild, and how to recognise its trees and files.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::thread;

use fclab_arch::Arch;

use crate::progress::Progress;
use crate::runner::{Runner, tool};
use crate::{Error, files};

/// What makes the files of an image, apart from its modules.
pub(crate) fn targets(arch: Arch) -> [&'static str; 2] {
    [if arch == Arch::Arm64 { "Image" } else { "bzImage" }, "scripts_gdb"]
}

/// What Kbuild tells depmod.
pub(crate) const MODULE_LISTS: [&str; 3] =
    ["modules.builtin", "modules.builtin.modinfo", "modules.order"];

/// A parallel make in `dir`, whose results do not say who built them, where or when.
pub(crate) fn make(dir: &Path) -> Command {
    let jobs = thread::available_parallelism().map_or(1, usize::from);
    let mut make = tool("make");
    make.arg("--no-print-directory").arg(format!("-j{jobs}")).arg("-C").arg(dir).envs([
        ("KBUILD_BUILD_USER", "fclab"),
        ("KBUILD_BUILD_HOST", "fclab"),
        ("KBUILD_BUILD_VERSION", "1"),
        ("KBUILD_BUILD_TIMESTAMP", "Thu Jan  1 00:00:00 UTC 1970"),
        ("LOCALVERSION", ""),
    ]);
    make
}

/// The same, with the tools for `arch`.
pub(crate) fn make_for(arch: Arch, dir: &Path) -> Command {
    let mut make = make(dir);
    if !arch.is_native() {
        make.env("ARCH", arch.linux_name()).env("CROSS_COMPILE", arch.tool(""));
    }
    make
}

/// What the kernel with this `.config` runs on.
pub(crate) fn arch_in(config: &Path) -> Arch {
    let text = files::read_text(config).unwrap_or_default();
    if text.contains("\nCONFIG_ARM64=y\n") { Arch::Arm64 } else { Arch::X86_64 }
}

/// A make argument that sets a variable to a path.
pub(crate) fn assign(variable: &str, path: &Path) -> OsString {
    let mut argument = OsString::from(format!("{variable}="));
    argument.push(path);
    argument
}

/// The words of a `.cmd` file, among which are the paths that it names.
pub(crate) fn record_words(record: &str) -> impl Iterator<Item = &str> {
    record.split_ascii_whitespace().map(|word| word.trim_matches([')', ';', '"', '\'']))
}

/// Whether a file of this name tells Kbuild or Kconfig what to do.
pub(crate) fn is_build_file(name: &str) -> bool {
    ["Makefile", "Kbuild", "Kconfig"].iter().any(|it| name.starts_with(it))
}

/// Whether Kbuild can descend into `dir`.
pub(crate) fn has_makefile(dir: &Path) -> bool {
    ["Kbuild", "Makefile"].iter().any(|name| dir.join(name).is_file())
}

/// Whether `dir` has Linux's code. A package of kernel headers has the Makefile too, but no code.
pub(crate) fn is_linux(dir: &Path) -> bool {
    dir.join("arch/x86/entry/entry_64.S").is_file()
}

/// Whether `dir` is Linux's source and has not been configured in place, so that fclab can build it.
pub fn is_clean_tree(dir: &Path) -> bool {
    let traces = [
        ".config",
        "include/config",
        "arch/x86/include/generated",
        "arch/x86/boot/bzImage",
        "arch/arm64/include/generated",
        "vmlinux",
    ];
    is_linux(dir) && !traces.iter().any(|trace| dir.join(trace).exists())
}

/// Cleans a copy of the user's tree. Kbuild refuses `O=` with a source that has been built in.
pub(crate) fn clean_source(runner: &Runner, copy: &Path) -> Result<(), Error> {
    if is_clean_tree(copy) {
        return Ok(());
    }
    let progress = Progress::new("cleaning the copy of the source");
    runner.run(&progress, make(copy).arg("mrproper"))
}
