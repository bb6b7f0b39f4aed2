// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab bench run`.

use std::path::PathBuf;

use fclab_bench::Error;
use fclab_report::{Run, report};
use fclab_results::Results;
use fclab_util::text::printable;

use super::choice::{self, Choice};
use super::interrupt;
use super::show::refuse;
use crate::log::notice;
use crate::output::{line, status};

pub const EXAMPLES: &str = "\
Examples:
  fclab bench run --quick -o out                every suite, in a few minutes
  fclab bench run calls --icount -o out         instruction counts alone
  fclab bench run my-suite.toml -o out          your own suite
  fclab bench run -o out -- ./my-test --flag    one command
  fclab bench run -o out --iterations 100000 -- ./my-loop {iterations}

The status is 1 if a suite fails; the results of the others are kept.";

#[derive(clap::Args)]
pub struct Args {
    /// The folder for results.json and results.csv
    #[arg(short, long, value_name = "DIR", required_unless_present = "list")]
    output: Option<PathBuf>,
    /// List the suites and their parts
    #[arg(long, exclusive = true)]
    list: bool,
    /// Add a kernel with no fastcall code as the baseline; the first time, that builds one
    #[arg(long)]
    stock: bool,
    /// Boot each guest this often [default: 5 to count your own commands, else 1]
    #[arg(long, value_name = "N", value_parser = choice::boot_count())]
    boots: Option<u32>,
    /// Repeat only the measurements that are too noisy to judge from the run in DIR. May be repeated
    #[arg(long, value_name = "DIR")]
    again: Vec<PathBuf>,
    /// Also fail if a result misses the project's target for it
    #[arg(long)]
    check: bool,
    /// Print results.json in place of the tables
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    choice: Choice,
}

pub fn main(args: &Args) -> Result<u8, Error> {
    let Some(folder) = &args.output else {
        for (name, about, is_slow) in fclab_bench::list() {
            let note = if is_slow { " (not in --quick)" } else { "" };
            line(format_args!("{name:<18} {about}{note}"));
        }
        return Ok(status::OK);
    };
    let (selection, mut settings) = args.choice.resolve()?;
    (settings.stock, settings.boots) = (args.stock, args.boots);
    let earlier = args.again.iter().map(|path| Results::load(path).map_err(refuse));
    settings.earlier = earlier.collect::<Result<_, _>>()?;
    interrupt::watch(Some(folder));
    let results = fclab_bench::run(&selection, &settings, folder)?;
    if args.json {
        line(results.to_json());
    } else {
        line(report(&[Run::new(&folder.display().to_string(), &results)]).text());
    }

    let failed: Vec<_> = results.failed_suites().collect();
    let missed: Vec<_> =
        results.results.iter().filter(|it| it.meets_target() == Some(false)).collect();
    if args.check && results.results.iter().all(|it| it.target.is_none()) {
        notice("none of these results has a target, so --check has checked none");
    }
    missed.iter().for_each(|it| notice(printable(format!("{} misses its target", it.key()))));
    failed.iter().for_each(|it| notice(printable(format!("the suite {} failed", it.name))));
    notice(printable(format!("the results are in {}", folder.display())));
    Ok(status::of_check(failed.is_empty() && (missed.is_empty() || !args.check)))
}
