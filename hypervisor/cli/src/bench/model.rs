// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab model`.

use std::path::PathBuf;

use fclab_report::model::{Inputs, Model};
use fclab_results::Results;
use fclab_util::units;

use super::show::{PlotArgs, refuse};

const WINDOW: &str = "When a fastcall pays off";
const IO: &str = "I/O throughput model";

#[derive(clap::Args)]
pub struct Args {
    /// Take the overheads from what `bench run` or `bench function` wrote [default: the papers' figures]
    #[arg(value_name = "DIR")]
    results: Option<PathBuf>,
    /// Which of the results to use, such as pti=on [default: default]
    #[arg(long, value_name = "NAME", requires = "results")]
    variant: Option<String>,
    #[command(flatten)]
    plots: PlotArgs,

    /// The overhead of a fastcall [default: measured, else 24ns]
    #[arg(long, value_name = "TIME", value_parser = units::nanoseconds, help_heading = WINDOW)]
    fastcall: Option<f64>,
    /// The overhead of a system call [default: measured, else 355ns]
    #[arg(long, value_name = "TIME", value_parser = units::nanoseconds, help_heading = WINDOW)]
    syscall: Option<f64>,
    /// Your benchmark whose iteration is one fastcall [default: the one with "fastcall" in its name]
    #[arg(long, value_name = "NAME", requires = "results", help_heading = WINDOW)]
    fastcall_result: Option<String>,
    /// Your benchmark whose iteration is one system call [default: the one with "syscall" or "ioctl"
    /// in its name]
    #[arg(long, value_name = "NAME", requires = "results", help_heading = WINDOW)]
    syscall_result: Option<String>,
    /// The share of a call below which an overhead is negligible [default: 5%]
    #[arg(long, value_name = "PERCENT", value_parser = units::share, help_heading = WINDOW)]
    share: Option<f64>,

    /// The size b of one I/O [default: 4KiB]
    #[arg(long, value_name = "SIZE", value_parser = units::bytes, help_heading = IO)]
    block: Option<f64>,
    /// The link's bandwidth, 1/G [default: 2Gbit/s]
    #[arg(long, value_name = "RATE", value_parser = units::bandwidth, help_heading = IO)]
    bandwidth: Option<f64>,
    /// The application's time a for each I/O [default: 0]
    #[arg(long, value_name = "TIME", value_parser = units::nanoseconds, help_heading = IO)]
    application: Option<f64>,
    /// The host's overhead o for each I/O with kernel bypass [default: 19us,99us]
    #[arg(long, value_name = "TIME,…", value_parser = units::nanoseconds, value_delimiter = ',')]
    #[arg(help_heading = IO)]
    overhead: Vec<f64>,
    /// What an interface spends on checks and policy, beyond its two crossings [default: 0]
    #[arg(long, value_name = "TIME", value_parser = units::nanoseconds, help_heading = IO)]
    checks: Option<f64>,
    /// All that an interface adds to each I/O [default: two crossings and the checks]
    #[arg(long, value_name = "TIME", value_parser = units::nanoseconds, help_heading = IO)]
    #[arg(conflicts_with = "checks")]
    epsilon: Option<f64>,
}

pub fn main(args: &Args) -> crate::error::Result {
    let mut inputs = Inputs::default();
    inputs.variant = args.variant.clone().unwrap_or(inputs.variant);
    inputs.fastcall_ns = args.fastcall;
    inputs.syscall_ns = args.syscall;
    inputs.fastcall_result.clone_from(&args.fastcall_result);
    inputs.syscall_result.clone_from(&args.syscall_result);
    inputs.share = args.share.unwrap_or(inputs.share);
    inputs.block_bytes = args.block.unwrap_or(inputs.block_bytes);
    inputs.bytes_per_second = args.bandwidth.unwrap_or(inputs.bytes_per_second);
    inputs.application_ns = args.application.unwrap_or(inputs.application_ns);
    inputs.checks_ns = args.checks.unwrap_or(inputs.checks_ns);
    inputs.epsilon_ns = args.epsilon;
    if !args.overhead.is_empty() {
        inputs.overheads_ns.clone_from(&args.overhead);
    }
    let results = args.results.as_deref().map(Results::load).transpose().map_err(refuse)?;
    let model = Model::new(&inputs, results.as_ref()).map_err(refuse)?;
    Ok(args.plots.show(&model.document(), "model", &model)?)
}
