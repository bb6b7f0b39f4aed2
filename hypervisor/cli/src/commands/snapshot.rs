// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab snapshot`.

use std::path::PathBuf;

use fclab_lab::{Connection, LabError, SnapshotSummary};
use fclab_util::text::printable;
use serde_json::json;

use crate::error::Result;
use crate::interrupt;
use crate::output::{self, status};

const MIB: u64 = 1 << 20;

pub const EXAMPLES: &str = "\
Examples:
  fclab snapshot dev dev.snapshot
  fclab run --from dev.snapshot -- ./my-test";

#[derive(clap::Args)]
pub struct Args {
    /// A running VM's name
    name: String,
    /// The file to write. It holds all of the guest's memory, so only you can read it
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn main(args: &Args) -> Result {
    interrupt::watch_stdout();
    let vm = Connection::open(&args.name)?;
    vm.info().require_vmm("snapshot")?;
    // The VM's own process writes the file, but a bad path is this command's mistake.
    drop(fclab_util::output::Output::claim_private(&args.file).map_err(LabError::from)?);
    let SnapshotSummary { size_bytes, stored_bytes, .. } = vm.snapshot(&args.file)?;
    let path = args.file.display().to_string();
    if args.json {
        let report =
            json!({ "path": path, "size_bytes": size_bytes, "stored_bytes": stored_bytes });
        output::line(fclab_util::json::document("snapshot", report));
    } else {
        let [size, stored] = [size_bytes, stored_bytes].map(|bytes| bytes.div_ceil(MIB));
        output::line(printable(format!("{path}: {size} MiB, of which {stored} MiB are stored")));
    }
    Ok(status::OK)
}
