// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab bench` and `fclab model`.

mod ab;
mod choice;
mod compare;
mod function;
mod gate;
mod interrupt;
pub mod model;
mod report;
mod run;
mod show;

use crate::examples;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Count instructions and take times, of the bundled suites or of your own
    #[command(after_help = run::EXAMPLES)]
    Run(Box<run::Args>),
    /// Call your own C function in every way, and say whether a fastcall pays for it
    #[command(after_help = function::EXAMPLES)]
    Function(Box<function::Args>),
    /// Measure two kernels in turn, and fail if the second is worse
    #[command(after_help = examples::before(examples::BENCH_AB, ab::STATUSES))]
    Ab(Box<ab::Args>),
    /// Compare two runs, and fail if anything got worse
    #[command(after_help = examples::before(examples::BENCH_COMPARE, compare::STATUSES))]
    Compare(compare::Args),
    /// Measure a base commit and the work tree, write reports, and fail on a regression
    #[command(after_help = gate::EXAMPLES)]
    Gate(gate::Args),
    /// Show results as tables, or draw them beside the papers' figures
    #[command(after_help = examples::BENCH_REPORT)]
    Report(report::Args),
}

pub fn main(command: &Command) -> crate::error::Result {
    let status = match command {
        Command::Run(args) => run::main(args),
        Command::Function(args) => function::main(args),
        Command::Ab(args) => ab::main(args),
        Command::Compare(args) => compare::main(args),
        Command::Gate(args) => gate::main(args),
        Command::Report(args) => report::main(args),
    };
    Ok(status?)
}
