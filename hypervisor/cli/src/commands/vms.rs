// SPDX-License-Identifier: MIT OR Apache-2.0

//! The commands for running VMs. `ls`, `pause`, `resume` and `stop` are here whole.

use fclab_lab::{Connection, Failure, running_vms};
use fclab_probe::Control;
use itertools::Itertools;
use serde_json::{Value, json};

use super::{exec, logs, run};
use crate::output::{line, status};
use crate::{error, examples};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List your running VMs
    #[command(after_help = examples::LS)]
    Ls {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Run a command or a shell in a running VM
    #[command(after_help = examples::before(exec::EXAMPLES, run::STATUSES))]
    Exec(exec::Args),
    /// Build a running VM's modules again, and load them in place of the old ones
    #[command(after_help = exec::RELOAD_EXAMPLES)]
    Reload(exec::ReloadArgs),
    /// Print what a detached VM's command has written, or its kernel's console
    #[command(after_help = logs::EXAMPLES)]
    Logs(logs::Args),
    /// Pause a VM's vCPUs
    #[command(after_help = examples::PAUSE)]
    Pause(Name),
    /// Resume a paused VM
    #[command(after_help = examples::RESUME)]
    Resume(Name),
    /// End a VM at once
    #[command(after_help = examples::STOP)]
    Stop(Name),
}

#[derive(clap::Args)]
pub struct Name {
    /// The VM's name
    name: String,
}

pub fn main(command: &Command) -> error::Result {
    match command {
        Command::Ls { json } => list(*json)?,
        Command::Exec(args) => return exec::main(args),
        Command::Reload(args) => return exec::reload(args),
        Command::Logs(args) => return logs::main(args),
        Command::Pause(vm) => Connection::open(&vm.name)?.keep_paused(true)?,
        Command::Resume(vm) => Connection::open(&vm.name)?.keep_paused(false)?,
        Command::Stop(vm) => Connection::open(&vm.name)?.stop()?,
    }
    Ok(status::OK)
}

fn list(as_json: bool) -> Result<(), Failure> {
    let vms = running_vms()?;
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
        line(fclab_util::json::document("ls", json!({ "vms": vms })));
    } else if !vms.is_empty() {
        print_table(&vms);
    }
    Ok(())
}

fn print_table(vms: &[Value]) {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let width = vms.iter().map(|vm| text(&vm["name"]).len()).max().unwrap_or(0).max(4);
    let row = |[name, state, engine, pid, command]: [&str; 5]| {
        let text = format!("{name:<width$}  {state:<11}  {engine:<12}  {pid:>7}  {command:.60}");
        line(text.trim_end());
    };
    row(["NAME", "STATE", "ENGINE", "PID", "COMMAND"]);
    for vm in vms {
        let pid = vm["pid"].as_u64().map(|pid| pid.to_string()).unwrap_or_default();
        let command = vm["command"].as_array().into_iter().flatten().map(text).join(" ");
        let [name, state, engine] = ["name", "state", "engine"].map(|key| text(&vm[key]));
        row([&name, &state, &engine, &pid, &command]);
    }
}
