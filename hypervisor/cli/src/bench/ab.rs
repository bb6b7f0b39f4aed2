// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab bench ab`.

use std::path::PathBuf;

use fclab_bench::Error;
use fclab_results::Results;

use super::choice::{self, Choice};
use super::compare::GateArgs;
use super::interrupt;
use super::report::labels;
use super::show::{Destination, ShowArgs};

pub const STATUSES: &str = "\
Without a SUITE, it runs calls, control and syscall-cost.

Exit status:
  0  nothing regressed
  1  something regressed, or a suite failed on the new kernel
  2  a kernel or another argument is of no use";

#[derive(clap::Args)]
pub struct Args {
    /// The kernel before the change: a bzImage, a vmlinux or a built tree
    old: PathBuf,
    /// The kernel after it
    new: PathBuf,
    /// Boot each kernel this often for each measurement [default: 10 for what is noisy, else 1]
    #[arg(long, value_name = "N", value_parser = choice::boot_count())]
    boots: Option<u32>,
    /// Keep the results, in DIR/old and DIR/new
    #[arg(long, value_name = "DIR")]
    results: Option<PathBuf>,
    #[command(flatten)]
    gate: GateArgs,
    #[command(flatten)]
    show: ShowArgs,
    #[command(flatten)]
    choice: Choice,
}

pub fn main(args: &Args) -> u8 {
    let kernels = [args.old.clone(), args.new.clone()];
    let labels = labels(&kernels);
    let files = match args.show.claim() {
        Ok(files) => files,
        Err(status) => return status,
    };
    match measure(args, &files) {
        Ok([old, new]) => args.gate.conclude([&old, &new], [&labels[0], &labels[1]], &files),
        Err(error) => choice::refuse(&error),
    }
}

fn measure(args: &Args, files: &Destination) -> Result<[Results; 2], Error> {
    let (selection, mut settings) = args.choice.resolve()?;
    if settings.vm.kernel.is_some() {
        return Err(Error::Usage("the two kernels come first; leave --kernel out".into()));
    }
    settings.boots = args.boots;
    settings.times &= !args.gate.counts_only;
    let folder = args.results.as_deref();
    interrupt::watch(folder);
    let on_start = || files.set_aside().map_err(|error| Error::Results(error.into()));
    fclab_bench::compare_kernels(&selection, &settings, [&args.old, &args.new], folder, on_start)
}
