// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab run`.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, thread};

use fclab_lab::{Exit, Failure, GuestCommand, Vm, VmInfo};
use fclab_util::text::printable;

use crate::detach::{self, Foreground};
use crate::kernel_events;
use crate::log::notice;
use crate::output::status;
use crate::session::Session;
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
    /// The program and its arguments, passed without shell expansion [default: a shell]
    #[arg(value_name = "CMD", trailing_var_arg = true)]
    command: Vec<OsString>,
    /// Leave the VM running in the background, and print its name; without CMD, it runs until `fclab stop`
    #[arg(short, long)]
    detach: bool,
    /// With --detach, end the VM when stdin does, so that it cannot outlive a program that holds the other end
    #[arg(long, requires = "detach")]
    stop_on_eof: bool,
    /// Use the exit statuses of `git bisect run`: a crash, a hang or a failed command is bad, and a failed build is skipped
    #[arg(long, conflicts_with = "detach", requires = "command")]
    bisect: bool,
    /// Go on from a file of `fclab snapshot`; without CMD, its own command goes on if it had one
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    #[command(flatten)]
    vm: VmArgs,
}

const TRACERS: [&str; 4] = ["bpftool", "bpftrace", "perf", "trace-cmd"];
const SIGHUP: u8 = 1;
const BOOT_POLL: Duration = Duration::from_millis(10);

pub fn main(args: &Args) -> u8 {
    let command = command(&args.command, &args.vm.env);
    if !args.vm.arch.is_native()
        && args.vm.root.is_none()
        && args.command.is_empty()
        && !args.detach
    {
        notice(
            "the host's shell is not for arm64; name a static arm64 program, or add --root with an arm64 tree",
        );
        return if args.bisect { crate::bisect::ABORT } else { status::FAILED };
    }
    let mut session = Session::new(&args.vm, status::FAILED);
    session.from = args.from.as_deref();
    if !args.detach {
        let end = session.run(|vm| match args.command.is_empty() && vm.has_saved_command() {
            true => explain(&command, vm.resume_command()?),
            false => execute(vm, &command),
        });
        return if args.bisect { end.bisect_status } else { end.status };
    }
    let command = Some(&command).filter(|_| !args.command.is_empty());
    if command.is_none() && !args.vm.env.is_empty() {
        notice("there is no command for --env to apply to; give it to each `fclab exec`");
    }
    session.is_reported = |_| false;
    detach::in_background(|foreground| {
        let work = |vm: &Vm| {
            if args.stop_on_eof {
                stop_on_eof(vm)
                    .map_err(|error| Failure::engine(format!("cannot watch stdin: {error}")))?;
            }
            detached(vm, command, foreground)
        };
        session.run_from_boot(work, |name, status| foreground.release(name, status)).status
    })
}

pub fn command(argv: &[OsString], env: &[(OsString, OsString)]) -> GuestCommand {
    if argv.is_empty() { GuestCommand::shell() } else { GuestCommand::new(argv) }.envs(env.to_vec())
}

pub fn execute(vm: &Vm, command: &GuestCommand) -> Result<Exit, Failure> {
    explain(command, vm.run(command)?).inspect(|exit| advise(command, exit, &vm.info()))
}

/// Says why a tracer or a program for another machine has failed, which their messages do not.
pub fn advise(command: &GuestCommand, exit: &Exit, vm: &VmInfo) {
    if !vm.arch.is_native() && matches!(exit, Exit::CannotExecute(libc::ENOEXEC | libc::ENOENT)) {
        notice(
            "this guest runs only arm64 programs; link one with `aarch64-linux-gnu-gcc -static`, \
             or give --root an arm64 tree with its libraries",
        );
    }
    let program = command.argv().first().and_then(|program| Path::new(program).file_name());
    let has_failed = matches!(exit, Exit::Code(1..));
    if has_failed && vm.has_lean_kernel && TRACERS.iter().any(|it| program == Some(it.as_ref())) {
        notice(
            "the default kernel has no ftrace, kprobes or BPF; start the guest with --full-kernel",
        );
    }
}

fn stop_on_eof(vm: &Vm) -> io::Result<()> {
    let (mut input, stop) = (File::from(io::stdin().as_fd().try_clone_to_owned()?), vm.stopper());
    let watch = move || {
        let _ = io::copy(&mut input, &mut io::sink());
        stop(Failure::stopped(SIGHUP));
    };
    thread::Builder::new().spawn(watch).map(drop)
}

fn detached(
    vm: &Vm,
    command: Option<&GuestCommand>,
    foreground: &Foreground,
) -> Result<Exit, Failure> {
    let is_up = &AtomicBool::new(false);
    let come_up = || is_up.store(true, Ordering::Relaxed);
    thread::scope(|scope| {
        let work = scope.spawn(move || match command {
            Some(command) => explain(command, vm.run_detached(command, come_up)?),
            None if vm.has_saved_command() => vm.resume_command_detached(come_up),
            None => vm.await_boot().map(|_| come_up()).and_then(|()| Err(vm.idle())),
        });
        // A VM that waits for the user must not keep the user waiting.
        let can_go = || is_up.load(Ordering::Relaxed) || vm.is_paused_by_user();
        while !can_go() && !work.is_finished() {
            thread::sleep(BOOT_POLL);
        }
        if can_go() {
            // The user's stderr goes with the foreground.
            kernel_events::show_all(&vm.kernel_events());
            foreground.release(&vm.info().name, status::OK);
        }
        work.join().unwrap_or_else(|_| Err(Failure::engine("a thread failed")))
    })
}

/// Says why a command could not start, as a shell would.
pub fn explain(command: &GuestCommand, exit: Exit) -> Result<Exit, Failure> {
    let program =
        command.argv().first().map(|it| printable(it.as_encoded_bytes())).unwrap_or_default();
    match &exit {
        Exit::CannotStart(reason) => return Err(Failure::engine(printable(reason))),
        Exit::CannotExecute(libc::ENOENT) if program.contains(' ') => {
            notice(format_args!(
                "{program}: command not found; for a shell's syntax, use sh -c '...'"
            ));
        }
        Exit::CannotExecute(libc::ENOENT) if program.contains('/') => {
            notice(format_args!("{program}: command not found; build it first, or check the path"));
        }
        Exit::CannotExecute(libc::ENOENT) => notice(format_args!("{program}: command not found")),
        Exit::CannotExecute(errno) => {
            notice(format_args!("cannot run {program}: {}", io::Error::from_raw_os_error(*errno)));
        }
        Exit::Code(_) | Exit::Signal(_) => {}
    }
    Ok(exit)
}
