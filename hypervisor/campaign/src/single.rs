// SPDX-License-Identifier: MIT OR Apache-2.0

//! One fault for a VM that is already running.

use std::time::{Duration, Instant};

use fclab_lab::{Connection, GuestCommand, Vm, VmInfo, VmState};
use fclab_probe::Fault;

use crate::guest::{CallSelection, TestGuest, Workload, check_cpu};
use crate::reference::Reference;
use crate::verdict::Evidence;
use crate::{Error, Injection, Mode, Report, Result};

/// How long a fault in memory waits for a call, before it goes for a fastcall at rest.
const IDLE_AFTER: Duration = Duration::from_secs(2);
/// How long the process is watched after the call. Nobody else would report its death.
const LINGER: Duration = Duration::from_secs(1);

/// Runs `command` in `vm` under `fault`, and judges the outcome against two runs without it.
///
/// The damage stays, so a test that goes on should check [`Injection::acceptable`] first.
pub fn inject(vm: &Vm, command: &GuestCommand, fault: &Fault) -> Result<Injection> {
    check(&vm.info(), fault)?;
    let (machine, connect) = (vm.connect()?, || vm.connect());
    let guest = TestGuest::new(&connect, &machine, &|| false)?;
    let workload =
        Workload { command: command.clone(), user: vm.user().cloned(), needs_fresh_guests: false };
    let run = || guest.run_without_fault(&workload, &CallSelection::default()).map(|(run, _)| run);
    let mut reference = Reference::of(&run()?, &run()?, true).ok_or_else(Error::status_varies)?;
    let started = Instant::now();
    let evidence = guest.try_fault(fault, &workload, &mut reference)?;
    Ok(Injection::new(0, fault, evidence, Some(&reference), started))
}

/// Delivers `fault` to the VM called `name`, if its trigger comes within `timeout`.
///
/// There is no other run, so only the call's own dry run can show a wrong result. The damage stays.
/// `on_attached` gets the empty report once the trigger is set.
pub fn attach(
    name: &str,
    fault: &Fault,
    timeout: Duration,
    on_attached: &mut dyn FnMut(&Report) -> Result,
    stop: &dyn Fn() -> bool,
) -> Result<Report> {
    let connect = || Connection::open(name);
    let machine = connect()?;
    let info = machine.info();
    check(info, fault)?;
    let guest = TestGuest::new(&connect, &machine, stop)?;
    let mut report = Report::new(Mode::Attach, info.engine);
    report.planned = 1;
    let started = Instant::now();
    let (delivery, _) = guest.armed(fault, |injector| {
        on_attached(&report)?;
        injector.linger(LINGER);
        Ok(injector.inject(timeout.min(IDLE_AFTER), stop)
            || !stop() && injector.inject_idle()
            || injector.inject(timeout.saturating_sub(IDLE_AFTER), stop))
    })?;
    if stop() {
        return Err(Error::Interrupted);
    }
    let mut evidence = Evidence { delivery, ..Default::default() };
    guest.examine(&mut evidence)?;

    // A VM ends with its first command, which the fault may have killed.
    if machine.failure().is_some_and(|failure| !failure.is_crash()) {
        (evidence.has_ended, evidence.guest_problem, evidence.host_error) = (true, None, None);
    }
    let injection = Injection::new(0, fault, evidence, None, started);
    report.injections.push(Injection { replay: crate::replay::attached(name, fault), ..injection });
    Ok(report)
}

fn check(info: &VmInfo, fault: &Fault) -> Result {
    let name = &info.name;
    info.require_vmm("inject")?;
    if info.state != VmState::Running {
        return Err(Error::Usage(format!(
            "{name} is not running; wait for its boot, or use `fclab resume {name}`"
        )));
    }
    check_cpu(fault, info.cpus)
}
