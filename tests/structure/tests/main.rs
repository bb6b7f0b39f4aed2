// SPDX-License-Identifier: MIT OR Apache-2.0

//! Holds the source to the structure that docs/internals/architecture.md describes.

#![allow(clippy::unwrap_used, reason = "tests")]

mod modules;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use toml::Table;
use walkdir::WalkDir;

use crate::modules::Crate;

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

fn files(folder: &Path, suffix: &str) -> Vec<PathBuf> {
    let walk = WalkDir::new(folder).into_iter().filter_entry(|it| it.file_name() != "target");
    let paths = walk.map(|entry| entry.unwrap().into_path());
    paths.filter(|path| path.to_str().unwrap().ends_with(suffix)).collect()
}

fn manifest(folder: &Path) -> Table {
    toml::from_str(&fs::read_to_string(folder.join("Cargo.toml")).unwrap()).unwrap()
}

/// The folders of the packages beneath some folders of the checkout.
fn packages(folders: &[&str]) -> Vec<PathBuf> {
    let manifests = folders.iter().flat_map(|it| files(&checkout().join(it), "/Cargo.toml"));
    let packages: Vec<PathBuf> = manifests.map(|path| path.parent().unwrap().into()).collect();
    assert!(packages.len() >= folders.len());
    packages
}

fn dependencies(package: &Path, section: &str) -> Vec<String> {
    let table = manifest(package).remove(section);
    table.iter().flat_map(|table| table.as_table().unwrap().keys().cloned()).collect()
}

/// The code in a folder, and in the files that it takes in by `#[path]`.
fn sources(folder: &Path) -> String {
    let mut code = String::new();
    for file in files(folder, ".rs") {
        let text = fs::read_to_string(&file).unwrap();
        let others = text.split("#[path = \"").skip(1).filter_map(|rest| rest.split('"').next());
        code.extend(others.flat_map(|other| fs::read_to_string(file.with_file_name(other))));
        code += &text;
    }
    code
}

const ALL: [&str; 3] = ["bench", "guest-user", "hypervisor"];

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let roots = packages(&ALL).into_iter().flat_map(|package| files(&package.join("src"), ".rs"));
    let roots = roots.filter(|path| path.ends_with("lib.rs") || path.ends_with("main.rs"));
    let cycles: Vec<_> = roots.flat_map(|root| Crate::read(&root).cycles()).collect();
    assert!(cycles.is_empty(), "{}", cycles.join("\n"));
}

#[test]
fn a_circle_is_found_through_reexports_and_submodules() {
    let cycles = |source: &str| Crate::parse(source).cycles().len();
    let a = "mod a { pub struct A; mod inner { fn f() { m!(super::super::b::B) } } } pub use a::A;";
    assert_eq!(cycles(&format!("{a} mod b {{ use crate::A; pub struct B; }}")), 1);
    assert_eq!(cycles(&format!("{a} mod b {{ pub struct B; }}")), 0);
    assert_eq!(cycles("struct P; use c::C; mod c { use super::P; pub struct C; }"), 0);
}

#[test]
fn every_dependency_is_used() {
    let (mut unused, mut all) = (Vec::new(), Vec::new());
    for package in packages(&ALL).into_iter().chain(packages(&["tests"])) {
        for section in ["dependencies", "dev-dependencies", "build-dependencies"] {
            let scope =
                if section == "dependencies" { package.join("src") } else { package.clone() };
            for name in dependencies(&package, section) {
                let (code, path) = (sources(&scope), name.replace('-', "_"));
                let uses = [format!("{path}::"), format!("use {path}"), format!("\"{path}\"")];
                if !uses.iter().any(|it| code.contains(it)) {
                    unused.push(format!("{name} in {}", package.display()));
                }
                all.push(name);
            }
        }
    }
    let workspace = manifest(&checkout());
    let declared = workspace["workspace"]["dependencies"].as_table().unwrap().keys();
    unused.extend(declared.filter(|name| !all.contains(name)).cloned());
    assert!(unused.is_empty(), "{unused:#?}");
}

#[test]
fn guest_programs_depend_on_no_host_crate() {
    let in_guest = ["fclab-protocol", "fclab-tools"];
    for package in packages(&["guest-user"]) {
        let is_ours = |name: &String| name.starts_with("fclab-") && !in_guest.contains(&&**name);
        let ours: Vec<_> =
            dependencies(&package, "dependencies").into_iter().filter(is_ours).collect();
        assert!(ours.is_empty(), "{} depends on {ours:?}", package.display());
    }
}

#[test]
fn libraries_do_not_print() {
    // Programs, what speaks to cargo, and what carries a command's or a virtine's own output.
    let exempt = [
        "/cli/",
        "/embed/",
        "/program/src/main.rs",
        "/net/src/main.rs",
        "/lab/src/stdio/",
        "/virtine/",
    ];
    let sources =
        packages(&["bench", "hypervisor"]).into_iter().flat_map(|it| files(&it.join("src"), ".rs"));
    for file in sources.filter(|file| !exempt.iter().any(|it| file.to_str().unwrap().contains(it)))
    {
        let text = fs::read_to_string(&file).unwrap();
        let code = text.split("#[cfg(test)]").next().unwrap().lines();
        for line in code.filter(|line| !line.trim_start().starts_with("//")) {
            // That only connects a child's stream.
            let line = line.replace(".stdout(io::stderr())", "");
            let prints = ["print!(", "println!(", "io::stdout()", "io::stderr()", "indicatif"];
            assert!(!prints.iter().any(|it| line.contains(it)), "{}: {line}", file.display());
        }
    }
}

/// Cargo gives a crate the features that any package of the same command wants. If the tests wanted
/// more than `fclab` does, `scripts/test` would compile nearly everything twice.
#[test]
fn the_tests_turn_on_no_more_features_than_fclab_does() {
    let crates = |selection: &[&str]| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["tree", "--locked", "--offline", "--prefix=none", "--format={p} {f}"]);
        let output = cargo.args(selection).current_dir(checkout()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let lines = String::from_utf8(output.stdout).unwrap().replace(" (*)", "");
        lines.lines().map(String::from).collect::<BTreeSet<_>>()
    };
    let (own, all) = (crates(&["-p", "fclab", "--edges=no-dev"]), crates(&["--workspace"]));
    let differing: Vec<_> = own.difference(&all).collect();
    assert!(
        own.len() > 100 && differing.is_empty(),
        "give these the tests' features: {differing:?}"
    );
}
