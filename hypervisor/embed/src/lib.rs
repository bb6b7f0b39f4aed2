// SPDX-License-Identifier: MIT OR Apache-2.0

//! For build scripts: builds another package of this workspace, to be embedded.
//!
//! Stable cargo cannot depend on a program or a static library, so this runs a cargo of its own.
//! Embedding is what lets one `cargo install`, or one dependency on `fclab-lab`, bring everything.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const STATIC: &str = "-Ctarget-feature=+crt-static";
/// From the package of a build script to the checkout.
const TO_ROOT: &str = "../..";

/// What a build script returns.
pub type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// Where a program finds the C library.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Linking {
    /// In itself, since it starts in an initramfs.
    Static,
    /// In the root file system.
    Dynamic,
    /// Nowhere, since it runs without an operating system. Its package has a feature `program`.
    Freestanding,
}

/// Builds the binary `name` of `package`, for `fclab_util::embedded!(name)`.
pub fn program(package: &str, name: &str, profile: &str, linking: Linking) -> Result {
    let arguments: &[&str] = match linking {
        Linking::Static => {
            &["rustc", "-p", package, "--bin", name, "--", STATIC, "-Crelocation-model=static"]
        }
        Linking::Freestanding => &[
            "rustc",
            "-p",
            package,
            "--bin",
            name,
            "--features=program",
            "--",
            STATIC,
            "-Clink-arg=-nostartfiles",
        ],
        // All at once, so that they are linked in parallel.
        Linking::Dynamic => &["build", "-p", package, "--bins"],
    };
    let built = build(profile, arguments, name)?;
    fs::copy(built, Path::new(&env::var("OUT_DIR")?).join(name))?;
    Ok(())
}

/// Runs the cargo command in `arguments`, and gives the path of its product `file`. The build script
/// runs again when one of the product's sources changes.
pub fn build(profile: &str, arguments: &[&str], file: &str) -> Result<PathBuf> {
    let checkout = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join(TO_ROOT).canonicalize()?;
    let (out, target) = (PathBuf::from(env::var("OUT_DIR")?), env::var("TARGET")?);
    // Each build script has an OUT_DIR for builds and another for clippy. All share this folder.
    let builds = out.ancestors().nth(2).filter(|folder| folder.ends_with("build"));
    let folder = builds.unwrap_or(&out).join("embedded");
    run(Command::new(env::var("CARGO")?)
        .args([arguments[0], "--locked", "--profile", profile, "--target", &target, "--target-dir"])
        .arg(&folder)
        .args(&arguments[1..])
        .current_dir(&checkout)
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        // Flags for the host, such as its CPU or coverage, are not for guests or users' programs.
        .env("CARGO_ENCODED_RUSTFLAGS", "")
        .env_remove("RUSTC_WORKSPACE_WRAPPER"))
    .map_err(|error| format!("{error}; docs/guides/installing.md lists what a build needs"))?;

    let product = folder.join(target).join(profile).join(file);
    // A makefile rule, in which a backslash escapes each space of a path.
    let rule = fs::read_to_string(product.with_extension("d"))?.replace("\\ ", "\0");
    let sources =
        rule.split_whitespace().skip(1).map(|path| PathBuf::from(path.replace('\0', " ")));
    for source in sources.chain([checkout.join("Cargo.lock")]) {
        let manifests = source.ancestors().map(|it| it.join("Cargo.toml")).filter(|it| it.exists());
        for input in manifests.chain([source.clone()]) {
            // Relative, so that a copy of the checkout watches its own files.
            let Ok(input) = input.strip_prefix(&checkout) else { continue };
            println!("cargo::rerun-if-changed={TO_ROOT}/{}", input.display());
        }
    }
    Ok(product)
}

/// Runs a tool to its successful end.
pub fn run(command: &mut Command) -> Result {
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("{command:?} failed with {status}").into()),
        Err(error) => Err(format!("cannot run {command:?}: {error}; install it").into()),
    }
}
