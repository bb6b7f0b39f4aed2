// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab kernel`.

mod clean;
mod export;

use std::path::{Path, PathBuf};

use fclab_image::{Arch, BASE_TAG, Cache, Error, Image, Recipe};
use fclab_util::text::shell_quote;
use serde_json::json;

use crate::output::{line, status};

#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  fclab kernel checkout linux     # then edit it
  fclab run -k linux -- ./my-test
  fclab kernel export linux -o patches")]
pub enum Command {
    /// Build the guest kernel, if need be, and print the image's path
    #[command(after_help = "\
Examples:
  fclab kernel build
  fclab selftest -m 2g -k \"$(fclab kernel build --debug)\"
  fclab kernel build --tree linux --kconfig KFENCE=y --json")]
    Build(Build),
    /// Download the pinned release of Linux, check it, and print its path
    ///
    /// Builds use it on hosts that lack Debian's linux-source-6.12. $FCLAB_KERNEL_MIRROR names a
    /// copy of kernel.org's directory v6.x.
    #[command(after_help = "Examples:\n  fclab kernel download && fclab demo")]
    Download,
    /// Make a Git tree of Linux with the fastcall series on top, to edit and boot with -k
    #[command(after_help = "\
Examples:
  fclab kernel checkout linux
  fclab run -k linux -- uname -r")]
    Checkout {
        /// A new or empty directory
        dir: PathBuf,
        /// A tree or tarball of Linux 6.12 or later [default: the source that `kernel build` uses]
        #[arg(long, value_name = "PATH")]
        source: Option<PathBuf>,
        /// The architecture that the tree must build for. A tree of Linux 6.12 builds for both
        #[arg(long, default_value_t, value_parser = crate::values::arch)]
        arch: Arch,
    },
    /// Turn a tree's commits into patches for `git am`, or back into guest-kernel/
    #[command(after_help = "\
Examples:
  fclab kernel export linux -o patches
  fclab kernel export linux --update fastcall-lab/guest-kernel")]
    Export(export::Args),
    /// List the cache, and delete everything but the current kernel
    #[command(after_help = "\
Examples:
  fclab kernel clean --dry-run
  fclab kernel clean --all")]
    Clean(clean::Args),
}

#[derive(clap::Args)]
pub struct Build {
    /// A tree or tarball of Linux 6.12 or later [default: $FCLAB_KERNEL_SOURCE, else Debian's
    /// 6.12, else the pinned release]
    #[arg(long, value_name = "PATH")]
    source: Option<PathBuf>,
    /// Build this tree without patching it, as `run -k` does
    #[arg(long, value_name = "DIR", conflicts_with = "source")]
    tree: Option<PathBuf>,
    /// A Kconfig option, as in KFENCE=y, or a config fragment
    #[arg(long, value_name = "OPTION|FILE")]
    kconfig: Vec<String>,
    /// The architecture to build for: x86_64 or arm64
    #[arg(long, default_value_t, value_parser = crate::values::arch)]
    arch: Arch,
    /// Add ftrace, kprobes, BPF and IPv6, as --full-kernel does
    #[arg(long)]
    full: bool,
    /// Add lockdep, KASAN and kmemleak; boot the result with -k
    #[arg(long)]
    debug: bool,
    /// Build the baseline of `bench run --stock`, which has no fastcall code
    #[arg(long, conflicts_with_all = ["full", "debug", "json", "tree", "kconfig"])]
    stock: bool,
    /// Print every file of the image, and the tree that it was built in, as JSON
    #[arg(long)]
    json: bool,
}

pub fn main(command: &Command) -> crate::error::Result {
    match command {
        Command::Build(args) => build(args),
        Command::Download => {
            Cache::locate().and_then(|it| it.download_source()).map(|it| line(it.display()))
        }
        Command::Checkout { dir, source, arch } => checkout(dir, source.clone(), *arch),
        Command::Export(args) => export::main(args),
        Command::Clean(args) => clean::main(args),
    }?;
    Ok(status::OK)
}

fn text(path: &Path) -> String {
    path.display().to_string()
}

fn texts(paths: &[PathBuf]) -> Vec<String> {
    paths.iter().map(|path| text(path)).collect()
}

fn build(args: &Build) -> Result<(), Error> {
    let recipe =
        Recipe { source: args.source.clone(), debug: args.debug, full: args.full, arch: args.arch };
    let cache = Cache::locate()?;
    let is_custom = args.tree.is_some() || !args.kconfig.is_empty();
    let custom =
        is_custom.then(|| cache.custom_kernel(&recipe, args.tree.as_deref(), &args.kconfig));
    let custom = custom.transpose()?;
    let image = match &custom {
        Some(custom) => custom.image().clone(),
        None if args.stock => cache.stock_kernel(args.arch, recipe.source.clone())?,
        None => cache.kernel(&recipe)?,
    };
    line(match custom {
        _ if !args.json => text(&image.bzimage()),
        Some(it) => {
            describe(&image, [it.source_dir(), it.build_dir(), it.providers_dir()].map(Some))
        }
        None => match cache.packaged_headers(&recipe)? {
            Some(headers) => describe(&image, [None, Some(headers), None]),
            None => {
                let it = cache.work_tree(&recipe)?;
                describe(&image, [it.source_dir(), it.build_dir(), it.providers_dir()].map(Some))
            }
        },
    });
    Ok(())
}

fn describe(image: &Image, folders: [Option<PathBuf>; 3]) -> String {
    let [source, build, providers] = folders.map(|it| it.as_deref().map(text));
    let report = json!({
        "release": image.release(),
        "key": image.key(),
        "built": image.was_built(),
        "image": text(&image.bzimage()),
        "vmlinux": text(&image.vmlinux()),
        "config": text(&image.config()),
        "providers": texts(&image.providers()),
        "source_dir": source,
        "build_dir": build,
        "providers_dir": providers,
    });
    fclab_util::json::document("kernel", report)
}

fn checkout(dir: &Path, source: Option<PathBuf>, arch: Arch) -> Result<(), Error> {
    let subjects = Cache::locate()?.checkout(&Recipe { source, arch, ..Recipe::default() }, dir)?;
    let dir = shell_quote(dir.as_os_str());
    line(format_args!("{dir} has Linux at the tag {BASE_TAG}, and on top:"));
    subjects.iter().for_each(|subject| line(format_args!("  {subject}")));
    let command = if arch.is_native() { "run" } else { "demo --arch arm64" };
    line(format_args!("\nEdit it, and then build and boot it:\n  fclab {command} -k {dir}"));
    Ok(())
}
