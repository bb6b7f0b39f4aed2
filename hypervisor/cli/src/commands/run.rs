// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab run`.

use std::ffi::OsString;
use std::io;

use fclab_lab::text::{notice, printable};
use fclab_lab::{Exit, Failure, GuestCommand};

use crate::output::status;
use crate::session;
use crate::vm_args::VmArgs;

pub const STATUSES: &str = "\
Exit status:
  the command's own, or 128+N if signal N ended it
  123  the guest kernel crashed, hung or powered off
  124  --timeout ran out
  125  wrong usage, or fclab or the engine failed
  126  the command cannot be run
  127  the command was not found

On a terminal, Ctrl-] three times ends the guest.";

#[derive(clap::Args)]
pub struct Args {
    /// The program and its arguments, which no shell sees [default: a shell]
    #[arg(value_name = "CMD", trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    vm: VmArgs,
}

pub fn main(args: &Args) -> u8 {
    let command = if args.command.is_empty() {
        GuestCommand::shell()
    } else {
        GuestCommand::new(&args.command)
    };
    let command = command.envs(args.vm.env.clone());
    session::with_guest(&args.vm, status::FAILED, |vm, _| {
        let program = printable(command.program().as_os_str().as_encoded_bytes());
        let exit = vm.run(&command)?;
        match &exit {
            Exit::CannotStart(reason) => return Err(Failure::engine(printable(reason))),
            Exit::CannotExecute(libc::ENOENT) if program.contains(' ') => notice(format_args!(
                "{program}: command not found; for a shell's syntax, use sh -c '...'"
            )),
            Exit::CannotExecute(libc::ENOENT) => {
                notice(format_args!("{program}: command not found"))
            }
            Exit::CannotExecute(errno) => {
                notice(format_args!(
                    "cannot run {program}: {}",
                    io::Error::from_raw_os_error(*errno)
                ));
            }
            Exit::Code(_) | Exit::Signal(_) => {}
        }
        Ok(exit)
    })
}
