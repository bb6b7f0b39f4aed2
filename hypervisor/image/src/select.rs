// SPDX-License-Identifier: MIT OR Apache-2.0
//! Which files count as sources. The build script shares this module.

use std::ffi::OsStr;

/// The folders of a checkout that the guest is built from.
pub(crate) const GUEST_FOLDERS: [&str; 5] = [
    "guest-kernel",
    "guest-user/examples",
    "guest-user/include",
    "guest-user/preload",
    "guest-user/selftests",
];

/// The packages of the guest's Rust programs.
pub(crate) const RUST_PACKAGES: [&str; 5] = [
    "guest-user/agent",
    "guest-user/bench",
    "guest-user/fastcall",
    "guest-user/protocol",
    "guest-user/tools",
];

/// False for the name of what Git, an editor or Kbuild leaves among sources.
pub(crate) fn is_source(name: &OsStr) -> bool {
    const NAMES: [&str; 4] = [".git", "Module.symvers", "modules.order", "vmlinux"];
    const PREFIXES: [&str; 3] = ["#", ".#", ".tmp_"];
    const SUFFIXES: [&str; 11] =
        ["~", ".swp", ".orig", ".rej", ".a", ".cmd", ".ko", ".mod", ".mod.c", ".o", ".o.d"];

    let name = name.to_string_lossy();
    !(NAMES.contains(&&*name)
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || SUFFIXES.iter().any(|suffix| name.ends_with(suffix)))
}
