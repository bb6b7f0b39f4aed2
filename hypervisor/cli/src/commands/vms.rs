// SPDX-License-Identifier: MIT OR Apache-2.0

//! The commands for running VMs: `ls`, `exec`, `logs`, `pause`, `resume` and `stop`.

use std::error::Error;
use std::ffi::OsString;
use std::fs::File;
use std::io;

use clap::builder::{OsStringValueParser, TypedValueParser};
use fclab_lab::text::notice;
use fclab_lab::{Connection, GuestCommand, User, VmState, exit_status, running_vms};
use fclab_probe::Control;
use serde_json::{Value, json};

use super::run;
use crate::output::{self, line, status};
use crate::{examples, session, values};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List your running VMs
    #[command(after_help = examples::LS)]
    Ls {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Run one more command in a running VM, or a shell
    #[command(after_help = examples::before(examples::EXEC, run::STATUSES))]
    Exec {
        /// The VM
        name: String,
        /// An environment variable for the command; K alone passes it on from here
        #[arg(long, value_name = "K=V", value_parser = OsStringValueParser::new().try_map(values::variable))]
        env: Vec<(OsString, OsString)>,
        /// Who runs the command, by name or number [default: root]
        #[arg(long, value_name = "NAME", value_parser = User::find)]
        user: Option<User>,
        /// The program and its arguments, which no shell sees [default: a shell]
        #[arg(value_name = "CMD", trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Print what a detached VM's command has written so far
    #[command(after_help = examples::LOGS)]
    Logs {
        /// The VM
        name: String,
    },
    /// Stop a VM's vCPUs
    #[command(after_help = examples::PAUSE)]
    Pause {
        /// The VM
        name: String,
    },
    /// Let a paused VM go on
    #[command(after_help = examples::RESUME)]
    Resume {
        /// The VM
        name: String,
    },
    /// End a VM at once
    #[command(after_help = examples::STOP)]
    Stop {
        /// The VM
        name: String,
    },
}

pub fn main(command: &Command) -> u8 {
    match command {
        Command::Ls { json } => list(*json),
        Command::Exec { name, env, user, command } => {
            exec(name, &run::command(command, env), user.as_ref())
        }
        Command::Logs { name } => with_vm(name, |vm| {
            let log = File::open(vm.log_path()?)
                .map_err(|_| format!("{name} has no detached command"))?;
            match io::copy(&mut &log, &mut io::stdout()) {
                Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
                _ => Ok(()),
            }
        }),
        Command::Pause { name } => with_vm(name, |vm| Ok(vm.keep_paused(true)?)),
        Command::Resume { name } => with_vm(name, |vm| Ok(vm.keep_paused(false)?)),
        Command::Stop { name } => with_vm(name, |vm| Ok(vm.stop()?)),
    }
}

fn with_vm(name: &str, work: impl FnOnce(Connection) -> Result<(), Box<dyn Error>>) -> u8 {
    session::with_running_vm(name, |vm| work(vm).map(|()| status::OK))
}

fn exec(name: &str, command: &GuestCommand, user: Option<&User>) -> u8 {
    let end = Connection::open(name).map_err(Into::into).and_then(|vm| {
        if stays_paused(&vm) {
            let reason = format!("{name} is paused; `fclab resume {name}` lets it go on");
            return Err(fclab_lab::Failure::engine(reason));
        }
        run::explain(command, vm.run(command, user)?)
    });
    end.map_or_else(|failure| session::show(&failure), |exit| exit_status(&exit))
}

/// A debugger that lets the guest run still pauses it for moments.
fn stays_paused(vm: &Connection) -> bool {
    let is_still_paused = |_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        vm.current_info().is_ok_and(|info| info.state == VmState::Paused)
    };
    vm.info().state == VmState::Paused && (0..100).all(is_still_paused)
}

fn list(as_json: bool) -> u8 {
    let vms = match running_vms() {
        Ok(vms) => vms,
        Err(error) => {
            notice(error);
            return status::FAILED;
        }
    };
    let describe = |vm: &Connection| {
        let info = vm.info();
        json!({
            "name": info.name,
            "state": info.state,
            "engine": info.engine,
            "pid": info.pid,
            "cpus": info.cpus,
            "memory_bytes": info.memory_bytes,
            "command": info.command,
            "vmm_exits": vm.exits().ok(),
        })
    };
    let unreachable = |name, error: &dyn ToString| json!({ "name": name, "state": "unreachable", "reason": error.to_string() });
    let vms: Vec<Value> = vms
        .iter()
        .map(|(name, info)| info.as_ref().map_or_else(|error| unreachable(name, error), describe))
        .collect();
    if as_json {
        line(output::json("ls", json!({ "vms": vms })));
    } else if !vms.is_empty() {
        print_table(&vms);
    }
    status::OK
}

fn print_table(vms: &[Value]) {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let width = vms.iter().map(|vm| text(&vm["name"]).len()).max().unwrap_or(0).max(4);
    let row = |[name, state, engine, pid, command]: [&str; 5]| {
        line(
            format!("{name:<width$}  {state:<11}  {engine:<12}  {pid:>7}  {command:.60}")
                .trim_end(),
        );
    };
    row(["NAME", "STATE", "ENGINE", "PID", "COMMAND"]);
    for vm in vms {
        let pid = vm["pid"].as_u64().map(|pid| pid.to_string()).unwrap_or_default();
        let command: Vec<_> = vm["command"].as_array().into_iter().flatten().map(text).collect();
        row([
            &text(&vm["name"]),
            &text(&vm["state"]),
            &text(&vm["engine"]),
            &pid,
            &command.join(" "),
        ]);
    }
}
