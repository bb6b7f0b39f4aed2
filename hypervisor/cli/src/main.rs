// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `fclab` command: arguments and printing.

mod bench;
mod bisect;
mod commands;
mod detach;
mod error;
mod examples;
mod interrupt;
mod kernel_events;
mod log;
mod output;
mod probing;
mod result_files;
mod session;
mod values;
mod vm_args;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use fclab_util::text::printable;

use crate::commands::{
    audit, demo, doctor, dump, inject, inspect, kernel, run, search, selftest, snapshot, trace,
    verified_guest, verify, vms,
};
use crate::log::stderr_line;
use crate::output::status;

/// Develop, trace and measure fastcalls in a VM.
///
/// A fastcall is a small trusted function that runs in ring 0 straight from the `syscall` entry.
/// fclab boots a Linux that has them, with the host's files inside. Start with `fclab demo`.
#[derive(Parser)]
#[command(name = "fclab", version, max_term_width = 100, after_help = examples::FCLAB)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Boot the guest, make real fastcalls and show what happened
    #[command(after_help = examples::DEMO)]
    Demo(demo::Args),
    /// Boot a guest, and run a host program or a shell in it
    #[command(after_help = examples::before(examples::RUN, run::STATUSES))]
    Run(run::Args),
    #[command(flatten)]
    Vms(vms::Command),
    /// Show each process's fastcalls and mappings, as the host sees them
    #[command(after_help = examples::INSPECT)]
    Inspect(inspect::Args),
    /// Check from the host that fastcall space is protected
    #[command(after_help = examples::AUDIT)]
    Audit(audit::Args),
    /// Save a running VM as an ELF core, for inspect, audit, drgn and crash
    #[command(after_help = examples::DUMP)]
    Dump(dump::Args),
    /// Save a running VM in a file, for `fclab run --from`
    #[command(after_help = snapshot::EXAMPLES)]
    Snapshot(snapshot::Args),
    /// Record the fastcalls of a command or of a running VM
    #[command(after_help = examples::TRACE)]
    Trace(trace::Args),
    /// Inject faults into fastcalls, and report what the guest survives
    #[command(after_help = inject::EXAMPLES)]
    Inject(inject::Args),
    /// Check each memory access of the fastcalls that a command makes
    #[command(after_help = search::CHECK_EXAMPLES)]
    Check(search::Args),
    /// Run a command's fastcalls against each other and against their removal, under chosen schedules
    #[command(after_help = search::RACE_EXAMPLES)]
    Race(search::RaceArgs),
    /// Mutate the arguments and shared pages of a command's fastcalls, and check what they then do
    #[command(after_help = search::FUZZ_EXAMPLES)]
    Fuzz(search::FuzzArgs),
    /// Attach gdb to a running VM, with the symbols of its kernel, modules and fastcalls
    #[command(after_help = examples::GDB)]
    Gdb(commands::gdb::Args),
    /// Open a running VM or a core in drgn, with the symbols of its kernel and modules
    #[command(after_help = commands::drgn::EXAMPLES)]
    Drgn(commands::drgn::Args),
    /// Run the guest kernel's selftests, with TAP output
    #[command(after_help = examples::SELFTEST)]
    Selftest(selftest::Args),
    /// Check that a C function is safe as a fastcall, and bound its instruction count
    #[command(after_help = verify::EXAMPLES)]
    Verify(verify::Args),
    /// In a guest: start a daemon that gives verified fastcalls to the users in a policy
    #[command(after_help = verified_guest::PROVIDE_EXAMPLE)]
    Provide(verified_guest::ProvideArgs),
    /// In a guest: get a verified fastcall, call it, and print the result
    #[command(after_help = verified_guest::CALL_EXAMPLE)]
    Call(verified_guest::CallArgs),
    /// Compile a C program so that each function marked `virtine` runs in a VM of its own
    #[command(after_help = commands::cc::EXAMPLES)]
    Cc(commands::cc::Args),
    /// Measure what calls cost, compare two runs, and write reports
    #[command(subcommand, after_help = examples::BENCH)]
    Bench(bench::Command),
    /// Calculate when a fastcall pays off, and how much I/O throughput an interface costs
    #[command(after_help = examples::MODEL)]
    Model(bench::model::Args),
    /// Show which engines work on this host, and how to fix the others
    #[command(after_help = examples::DOCTOR)]
    Doctor(doctor::Args),
    /// Build, check out or export the guest kernel
    #[command(subcommand, after_help = examples::KERNEL)]
    Kernel(kernel::Command),
    /// Create a provider: a kernel module with your own fastcalls
    #[command(subcommand)]
    Provider(commands::provider::Command),
    /// Print the script that completes fclab's arguments in a shell
    #[command(after_help = examples::COMPLETIONS)]
    Completions {
        /// The shell
        shell: commands::package::Shell,
    },
    /// For packagers: write the man pages, the completions and the prebuilt guest beneath a prefix
    #[command(after_help = "Example:\n  fclab package-files staging/usr")]
    PackageFiles {
        /// The directory that has, or will have, bin/fclab
        prefix: std::path::PathBuf,
    },
}

fn main() -> ExitCode {
    log::install();
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(error) => return refuse(&error).into(),
    };
    let status = match command {
        Command::Demo(args) => Ok(demo::main(&args)),
        Command::Run(args) => Ok(run::main(&args)),
        Command::Vms(command) => vms::main(&command),
        Command::Inspect(args) => inspect::main(&args),
        Command::Audit(args) => audit::main(&args),
        Command::Dump(args) => dump::main(&args),
        Command::Snapshot(args) => snapshot::main(&args),
        Command::Trace(args) => Ok(trace::main(&args)),
        Command::Inject(args) => Ok(inject::main(&args)),
        Command::Check(args) => Ok(search::check(&args)),
        Command::Race(args) => Ok(search::race(&args)),
        Command::Fuzz(args) => Ok(search::fuzz(&args)),
        Command::Gdb(args) => commands::gdb::main(&args),
        Command::Drgn(args) => commands::drgn::main(&args),
        Command::Selftest(args) => selftest::main(&args),
        Command::Verify(args) => verify::main(&args),
        Command::Provide(args) => verified_guest::provide(&args),
        Command::Call(args) => verified_guest::call(&args),
        Command::Cc(args) => Ok(commands::cc::main(&args)),
        Command::Bench(command) => bench::main(&command),
        Command::Model(args) => bench::model::main(&args),
        Command::Doctor(args) => doctor::main(&args),
        Command::Kernel(command) => kernel::main(&command),
        Command::Provider(command) => commands::provider::main(&command),
        Command::Completions { shell } => Ok(commands::package::completions(shell)),
        Command::PackageFiles { prefix } => commands::package::files(&prefix),
    };
    status.unwrap_or_else(error::Error::report).into()
}

fn refuse(error: &clap::Error) -> u8 {
    let is_plain =
        |text: std::ffi::OsString| text.to_str() == Some(&printable(text.as_encoded_bytes()));
    if error.use_stderr() && !std::env::args_os().all(is_plain) {
        // It may quote the argument.
        stderr_line(error.render().to_string().trim_end());
    } else {
        let _ = error.print();
    }
    if !error.use_stderr() {
        status::OK
    } else if std::env::args_os().take_while(|it| it != "--").any(|it| it == "--bisect") {
        bisect::ABORT
    } else if passes_status_on() {
        // A 2 could be the guest command's own.
        status::FAILED
    } else {
        status::USAGE
    }
}

fn passes_status_on() -> bool {
    let mut arguments = std::env::args_os().skip(1);
    match arguments.next().as_ref().and_then(|command| command.to_str()) {
        Some("run" | "exec") => true,
        Some("trace") => !arguments.any(|it| it.as_encoded_bytes().starts_with(b"--attach")),
        Some("inject") => inject::seems_to_pass_status_on(arguments),
        _ => false,
    }
}
