// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab kernel`.

use std::path::{Path, PathBuf};

use fclab_image::{Cache, Error, Recipe, WorkTree};
use fclab_lab::text::notice;
use serde_json::json;

use crate::output::{self, status};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Build the guest kernel, if need be, and print the image's path
    #[command(
        after_help = "Examples:\n  fclab kernel build\n  fclab kernel build --source ~/linux-6.12 --json"
    )]
    Build {
        /// A Linux 6.12 tree or tarball [default: $FCLAB_KERNEL_SOURCE, else Debian's, else
        /// the pinned release]
        #[arg(long, value_name = "PATH")]
        source: Option<PathBuf>,
        /// Add lockdep, KASAN and kmemleak; boot the result with -k
        #[arg(long)]
        debug: bool,
        /// Build the baseline of `bench run --stock`, which has no fastcall code
        #[arg(long, conflicts_with_all = ["debug", "json"])]
        stock: bool,
        /// Print every file of the image, and the tree that it was built in, as JSON
        #[arg(long)]
        json: bool,
    },
    /// Download the pinned release of Linux, check it, and print its path
    ///
    /// Builds use it on hosts that lack Debian's linux-source-6.12. $FCLAB_KERNEL_MIRROR names a
    /// copy of kernel.org's folder v6.x.
    #[command(after_help = "Examples:\n  fclab kernel download && fclab demo")]
    Download,
}

pub fn main(command: &Command) -> u8 {
    let outcome = match command {
        Command::Build { source, debug, stock, json } => {
            build(&Recipe { source: source.clone(), debug: *debug }, *stock, *json)
        }
        Command::Download => download(),
    };
    match outcome {
        Ok(report) => {
            output::line(report);
            status::OK
        }
        Err(error) => refuse(&error),
    }
}

/// Reports an error, and gives its status.
pub fn refuse(error: &Error) -> u8 {
    notice(error);
    if error.is_usage() { status::USAGE } else { status::FAILED }
}

fn download() -> Result<String, Error> {
    Ok(Cache::locate()?.download_source()?.display().to_string())
}

fn build(recipe: &Recipe, stock: bool, as_json: bool) -> Result<String, Error> {
    let text = |path: &Path| path.display().to_string();
    let cache = Cache::locate()?;
    let image =
        if stock { cache.stock_kernel(recipe.source.clone())? } else { cache.kernel(recipe)? };
    if !as_json {
        return Ok(text(&image.bzimage()));
    }
    let headers = cache.packaged_headers(recipe)?;
    let tree = headers.is_none().then(|| cache.work_tree(recipe)).transpose()?;
    let folder = |of: fn(&WorkTree) -> PathBuf| tree.as_ref().map(|tree| text(&of(tree)));
    let report = json!({
        "release": image.release(),
        "key": image.key(),
        "built": image.was_built(),
        "image": text(&image.bzimage()),
        "vmlinux": text(&image.vmlinux()),
        "config": text(&image.config()),
        "providers": image.providers().iter().map(|path| text(path)).collect::<Vec<_>>(),
        "source_dir": folder(WorkTree::source_dir),
        "build_dir": folder(WorkTree::build_dir).or(headers.as_deref().map(text)),
        "providers_dir": folder(WorkTree::providers_dir),
    });
    Ok(output::json("kernel", report))
}
