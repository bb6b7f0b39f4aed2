// SPDX-License-Identifier: MIT OR Apache-2.0
//! Lists the guest's sources, so that the library embeds them.

use std::error::Error;
use std::fmt::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{env, fs};

use walkdir::WalkDir;

#[path = "src/select.rs"]
mod select;

fn main() -> Result<(), Box<dyn Error>> {
    list("embedded.rs", &select::GUEST_FOLDERS)?;
    list("rust.rs", &[&select::RUST_PACKAGES[..], &["Cargo.lock", "Cargo.toml"]].concat())
}

fn list(table_name: &str, folders: &[&str]) -> Result<(), Box<dyn Error>> {
    let checkout = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../..").canonicalize()?;
    let mut table = String::from("&[\n");
    for folder in folders {
        let folder = checkout.join(folder);
        // Cargo takes a missing path as changed on every run, so the parent is watched until
        // the folder appears.
        let parent = folder.parent().filter(|parent| *parent != checkout && !folder.exists());
        println!("cargo::rerun-if-changed={}", parent.unwrap_or(&folder).display());
        if !folder.exists() {
            continue;
        }
        let walk = WalkDir::new(&folder).follow_links(true).sort_by_file_name();
        for entry in walk.into_iter().filter_entry(|entry| select::is_source(entry.file_name())) {
            let entry = entry?;
            if entry.file_type().is_file() {
                let path = entry.path();
                let name = path.strip_prefix(&checkout)?;
                let executable = entry.metadata()?.mode() & 0o100 != 0;
                writeln!(table, "({name:?}, {executable}, include_bytes!({path:?})),")?;
            }
        }
    }
    table.push(']');
    fs::write(Path::new(&env::var("OUT_DIR")?).join(table_name), table)?;
    Ok(())
}
