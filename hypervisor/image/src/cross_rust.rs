// SPDX-License-Identifier: MIT OR Apache-2.0
//! The Rust programs under guest-user/, for arm64.
//!
//! Those for x86-64 are built with fclab and embedded. These are built when they are first needed,
//! so that nobody else needs their tools.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use fclab_arch::Arch;

use crate::files::Contents;
use crate::key::Key;
use crate::location::RUST_TREES;
use crate::progress::Progress;
use crate::runner::Runner;
use crate::select::RUST_PACKAGES;
use crate::store::Store;
use crate::workdir::WorkDir;
use crate::{Error, Sources, files, prerequisites};

const TARGET: &str = "aarch64-unknown-linux-gnu";
/// What follows it in a package's manifest is for x86-64 alone, and lies outside guest-user/.
const X86_ONLY: &str = "\n[target.";

/// The static program called `name`, which is built unless `cache` has it.
pub(crate) fn get(cache: &Path, name: &str) -> Result<PathBuf, Error> {
    let sources = workspace(&Sources::embedded_rust())?;
    let key = Key::new().with(TARGET).with(name).with(sources.digest()).finish();
    let store = Store(cache.join("programs"));
    if let Some(entry) = store.get::<Vec<PathBuf>>(&key) {
        return Ok(entry.dir.join(name));
    }

    require_tools()?;
    let work = WorkDir::acquire(&cache.join(RUST_TREES), &Key::new().with(TARGET).finish())?;
    let (source, build) = (work.join("source"), work.join("build"));
    let profile = if name == "fclab-bench-worker" { "bench-worker" } else { "embedded" };
    let entry = store.publish(&key, |dir| {
        sources.sync_to(&source)?;
        let (gcc, mut cargo) = (Arch::Arm64.tool("gcc"), rust_tool("cargo"));
        cargo.args(["build", "--quiet", "--target", TARGET, "--profile", profile, "--bin", name]);
        cargo.arg("--target-dir").arg(&build).current_dir(&source);
        // The guest's root need not have a C library that it can run.
        let flags = format!("-Ctarget-feature=+crt-static\x1f-Clinker={gcc}");
        cargo.env("CARGO_ENCODED_RUSTFLAGS", flags).env("CARGO_BUILD_BUILD_DIR", &build);
        Runner::new(&work)?
            .run(&Progress::new(&format!("building {name} for arm64")), &mut cargo)?;
        files::copy_into(dir, &[build.join(TARGET).join(profile).join(name)])
    })?;
    Ok(entry.dir.join(name))
}

fn require_tools() -> Result<(), Error> {
    prerequisites::require(&prerequisites::for_c(Arch::Arm64))?;
    let libraries = rust_tool("rustc").args(["--print=target-libdir", "--target", TARGET]).output();
    let is_installed = libraries
        .is_ok_and(|it| Path::new(String::from_utf8_lossy(&it.stdout).trim_end()).is_dir());
    if is_installed { Ok(()) } else { Err(Error::NoRustTarget) }
}

/// From the toolchain in `FCLAB_RUST`, or else from `PATH`.
fn rust_tool(name: &str) -> Command {
    let toolchain = env::var_os("FCLAB_RUST").filter(|it| !it.is_empty());
    let Some(programs) = toolchain.map(|it| Path::new(&it).join("bin")) else {
        return Command::new(name);
    };
    let mut command = Command::new(programs.join(name));
    command.env("RUSTC", programs.join("rustc"));
    command
}

/// The checkout's workspace, with only the guest's packages.
fn workspace(all: &Sources) -> Result<Sources, Error> {
    let text = |path: &str| all.require(path).map(String::from_utf8_lossy);
    let mut sources = all.clone();
    let root = text("Cargo.toml")?;
    let shared = root.find("[workspace.package]").map_or("", |start| &root[start..]);
    let root = format!("[workspace]\nresolver = \"3\"\nmembers = {RUST_PACKAGES:?}\n{shared}");
    sources.insert("Cargo.toml".into(), Contents::plain(root));
    for manifest in RUST_PACKAGES.map(|package| format!("{package}/Cargo.toml")) {
        let portable = text(&manifest)?.split(X86_ONLY).next().map(String::from);
        sources.insert(manifest.into(), Contents::plain(portable.unwrap_or_default()));
    }
    Ok(sources)
}
