// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab kernel export`.

use std::path::PathBuf;

use fclab_image::{BASE_TAG, Error, Series};
use fclab_util::text::printable;
use serde_json::json;

use super::texts;
use crate::log::notice;
use crate::output::line;

#[derive(clap::Args)]
pub struct Args {
    /// A tree from `kernel checkout`
    tree: PathBuf,
    /// The directory for the fastcall series; the lab series goes into its lab/
    #[arg(short, long, value_name = "DIR", required_unless_present = "update")]
    output: Option<PathBuf>,
    /// The guest-kernel/ directory to rewrite, with the selftests beside it
    #[arg(long, value_name = "DIR")]
    update: Option<PathBuf>,
    /// The base commit that the patches apply to
    #[arg(long, value_name = "COMMIT", default_value = BASE_TAG)]
    base: String,
    /// Print the files as JSON
    #[arg(long)]
    json: bool,
}

pub fn main(args: &Args) -> Result<(), Error> {
    let series = Series::of(&args.tree, Some(&args.base))?;
    if series.has_uncommitted_changes()? {
        notice("the tree has changes that are not committed; they are left out");
    }
    let mut done = fclab_image::Export::default();
    if let Some(dir) = &args.output {
        done = series.write(dir)?;
        for subject in &done.moved_to_lab {
            notice(format_args!("{subject:?} changes a file of the lab series, so it is in lab/"));
        }
    }
    if let Some(dir) = &args.update {
        let patches = done.written;
        done = series.update(dir)?;
        if done.written.is_empty() && done.removed.is_empty() {
            notice(format_args!("{} is up to date", dir.display()));
        }
        done.written.splice(..0, patches);
    }
    if args.json {
        let (written, removed) = (texts(&done.written), texts(&done.removed));
        let report = json!({ "written": written, "removed": removed, "folded": done.folded });
        line(fclab_util::json::document("kernel-export", report));
        return Ok(());
    }
    texts(&done.written).iter().for_each(|path| line(printable(path)));
    texts(&done.removed).iter().for_each(|path| line(format_args!("removed {}", printable(path))));
    for subject in &done.folded {
        notice(format_args!("{subject:?} only edits whole files, so no patch keeps its message"));
    }
    Ok(())
}
