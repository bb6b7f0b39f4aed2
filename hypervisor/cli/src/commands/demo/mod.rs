// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab demo`. This half boots the guest and prints what the other half found there.

mod host_view;

use fclab_lab::{Arch, Engine, Exit, Failure, GuestCommand, Vm, tools};
use fclab_protocol::demo::{Call, Cost, Findings};
use fclab_util::text::printable;
use itertools::Itertools;
use serde::Serialize;

use self::host_view::HostView;
use crate::interrupt;
use crate::log::notice;
use crate::output::{line, status};
use crate::session::Session;
use crate::vm_args::VmArgs;

#[derive(clap::Args)]
pub struct Args {
    /// Print what happened as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    vm: VmArgs,
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    arch: Arch,
    engine: Engine,
    emulated: bool,
    /// If so, a TSC tick is an instruction.
    icount: bool,
    #[serde(flatten)]
    findings: Findings,
    #[serde(flatten)]
    host_view: Option<HostView>,
}

pub fn main(args: &Args) -> u8 {
    interrupt::watch_stdout();
    let mut session = Session::new(&args.vm, status::USAGE);
    session.programs.push(&tools::DEMO);
    let end = session.run(|vm| {
        let engine = vm.info().engine;
        let Some(findings) = ask(vm)? else { return Ok(Exit::Code(status::CHECK_FAILED)) };
        let host_view = HostView::gather(vm).map_err(|error| {
            notice(printable(format!("cannot look at the guest from the host: {error}")));
        });
        // A kernel of the user's may come without debug information.
        let is_excused = vm.info().vmlinux.is_none();
        let ok = findings.calls.iter().all(|call| call.result == call.expected)
            && host_view.as_ref().map_or(is_excused, HostView::is_healthy);
        let (emulated, icount) = (engine.is_emulated(), args.vm.icount);
        let report = Report {
            ok,
            arch: args.vm.arch,
            engine,
            emulated,
            icount,
            findings,
            host_view: host_view.ok(),
        };
        if args.json {
            line(fclab_util::json::document("demo", &report));
        } else {
            report.text().iter().for_each(|text| line(printable(text)));
        }
        Ok(Exit::Code(status::of_check(ok)))
    });
    end.status
}

/// Gives `None` if the guest could make no fastcalls, having said why.
fn ask(vm: &Vm) -> Result<Option<Findings>, Failure> {
    if vm.user().is_some_and(|user| !user.is_root()) {
        return Err(Failure::engine("the demo needs root; leave --user out"));
    }
    let output = vm.output(&GuestCommand::tool(&tools::DEMO))?;
    match output.exit {
        Exit::Code(0) => serde_json::from_slice(&output.stdout).map(Some).map_err(|error| {
            Failure::engine(printable(format!("the guest's report is damaged: {error}")))
        }),
        Exit::Code(status::CHECK_FAILED) => {
            notice(printable(output.stderr.trim_ascii()));
            Ok(None)
        }
        exit => Err(Failure::engine(format!(
            "the demo ended in the guest with {exit:?}; -v shows the kernel's messages"
        ))),
    }
}

impl Report {
    fn text(&self) -> Vec<String> {
        let Findings { release, page_table_isolation, syscall_number, calls, table, .. } =
            &self.findings;
        let isolation = if *page_table_isolation { "on" } else { "off" };
        let engine = self.engine;
        let release = if self.arch.is_native() {
            release.clone()
        } else {
            format!("{release} for {}", self.arch)
        };
        let mut text = vec![
            format!("Booted Linux {release} on {engine}, with page-table isolation {isolation}."),
            String::new(),
            "A process registered these fastcalls (/proc/self/fastcalls):".into(),
        ];
        text.extend(table.iter().map(|row| format!("  {row}")));
        text.extend([
            String::new(),
            match self.arch {
                Arch::X86_64 => {
                    format!("It called them by `syscall` with rax = {syscall_number:#x}:")
                }
                Arch::Arm64 => format!("It called them by `svc #{syscall_number:#x}`:"),
            },
        ]);
        for Call { name, args, result, expected, shows, .. } in calls {
            let call = format!("{name}({})", args.iter().join(", "));
            let verdict =
                if result == expected { "ok".into() } else { format!("WRONG, not {expected}") };
            text.push(format!("  {call:<16} = {result:<7} {verdict}  {shows}"));
        }
        text.push(String::new());
        text.extend(self.host_view.iter().flat_map(HostView::text));
        text.extend(self.costs());
        text
    }

    fn costs(&self) -> Vec<String> {
        let heading = match (self.icount, self.emulated) {
            (true, _) if self.arch == Arch::Arm64 => "Instructions at EL1, for one call:",
            (true, _) => "Instructions in ring 0, for one call:",
            (false, true) => "Emulated time for one call, which says nothing about hardware:",
            (false, false) => "Time for one call:",
        };
        let rows = self.findings.costs.iter().map(|Cost { name, time_ns, tsc_ticks }| {
            if self.icount {
                format!("  {name:<16}{tsc_ticks:>8}")
            } else {
                format!("  {name:<16}{time_ns:>8.0} ns")
            }
        });
        let arch = if self.arch.is_native() { "" } else { " --arch arm64" };
        let hint = (!self.icount)
            .then(|| format!("`fclab demo{arch} --icount` counts instructions exactly."));
        [heading.into()].into_iter().chain(rows).chain(hint).collect()
    }
}
