// SPDX-License-Identifier: MIT OR Apache-2.0

//! Holds the source to its layers, and `fastcall::layout` to the kernel.

use std::fs;
use std::path::{Path, PathBuf};

use crate::fastcall::layout;
use crate::linux;

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// Each file beneath `path`, without its comments and tests.
fn code(path: &Path) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        return path.read_dir().unwrap().flat_map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let lines = text.lines().take_while(|line| *line != "mod tests {");
    let lines = lines.filter(|line| !line.trim().starts_with("//") && !path.ends_with("tests.rs"));
    vec![(path.into(), lines.collect())]
}

/// The strings that could be a symbol, or the path of a member.
fn names(code: &str) -> impl Iterator<Item = &str> {
    code.split('"').filter(|it| it.chars().all(|it| it.is_alphanumeric() || "_.".contains(it)))
}

#[test]
fn every_type_that_the_probe_reads_in_a_core_is_listed() {
    let readers = ["audit", "inspect", "linux", "fastcall", "cpu_status.rs"];
    let mut count = 0;
    for (file, code) in readers.iter().flat_map(|name| code(&source().join(name))) {
        // Only a live VM is seen to register a fastcall.
        let paths = names(&code).filter(|path| !layout::REGISTRATION_NAMES.contains(path));
        for (name, _) in paths.filter_map(|it| it.split_once('.')).filter(|it| !it.0.is_empty()) {
            let is_listed = linux::CORE_TYPES.contains(&name) || layout::CORE_TYPES.contains(&name);
            assert!(is_listed, "{name} in {file:?}");
            count += 1;
        }
    }
    assert!(count > 40, "{count}");
}

#[test]
fn the_lower_layers_know_nothing_of_fastcalls() {
    for (file, code) in ["arch", "linux"].iter().flat_map(|name| code(&source().join(name))) {
        assert!(!code.to_lowercase().contains("fastcall"), "{file:?}");
    }
}

#[test]
fn only_the_layout_names_fastcall_symbols_and_structs() {
    let is_fastcall = |name: &str| name.starts_with("fastcall_") || name.starts_with("fastcall.");
    for (file, code) in code(&source()) {
        assert_eq!(names(&code).any(is_fastcall), file.ends_with("fastcall/layout.rs"), "{file:?}");
    }
}

#[test]
fn the_sizes_are_the_kernels() {
    let overlay = source().join("../../../guest-kernel/overlay");
    let header = ["arch/x86/include/asm", "include/asm-generic"]
        .map(|folder| fs::read_to_string(overlay.join(folder).join("fastcall_layout.h")).unwrap())
        .concat();
    let value = |name: &str| {
        header
            .lines()
            .find_map(|line| line.strip_prefix("#define ")?.strip_prefix(name))
            .unwrap()
            .trim()
    };
    assert_eq!(1 << value("FASTCALL_ENTRY_SHIFT").parse::<u32>().unwrap(), layout::ENTRY_SIZE);
    assert_eq!(value("FASTCALL_SLOT_SIZE"), format!("_AC({:#x}, UL)", layout::SLOT_SIZE));
    assert_eq!(value("FASTCALL_STUB_SIZE"), layout::STUB_SIZE.to_string());
}
