// SPDX-License-Identifier: MIT OR Apache-2.0

//! Records fastcalls from outside the guest.
//!
//! A call costs two exits: one breakpoint is on the dispatcher's first instruction, and one on its
//! `sysretq`. Only the calling vCPU waits. Nothing in fastcall space is changed.

mod filter;
mod record;
mod steps;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub use self::filter::{Condition, Filter};
pub use self::record::{Call, CallEnd, CallKind, Instruction};
use self::steps::{Stepper, Walk};
use crate::{Control, Error, Kernel, Registers, Result, Trap, VirtAddr};

const FASTCALL_ARGUMENTS: [&str; 4] = ["rsi", "rdx", "r10", "r8"];
const SYSCALL_ARGUMENTS: [&str; 6] = ["rdi", "rsi", "rdx", "r10", "r8", "r9"];
/// Beyond any number that Linux has given out.
const SYSCALLS_MAX: u64 = 1024;
const CMP_EAX: u8 = 0x3d;

/// What to record.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TraceOptions {
    /// Whether to record each instruction of a fastcall.
    pub steps: bool,
    /// System calls to record too, each with its instructions.
    pub syscalls: Vec<String>,
    /// Which calls to keep.
    pub filter: Filter,
}

/// Where the breakpoints of fastcalls are.
#[derive(Clone, Copy)]
struct Dispatcher {
    start: VirtAddr,
    sysret: VirtAddr,
    exception: VirtAddr,
    /// The system call number that leads there, if fastcalls are on.
    number: Option<u32>,
}

/// A trace in progress. It ends with its [`Control`].
pub struct Tracer<'a> {
    kernel: &'a Kernel<'a>,
    control: &'a dyn Control,
    options: TraceOptions,
    dispatcher: Dispatcher,
    /// `entry_SYSCALL_64`, if calls are caught there, so that their steps start at the start.
    entry: Option<VirtAddr>,
    syscalls: BTreeMap<u32, String>,
    /// By vCPU. A fastcall runs with interrupts off, so it ends where it began.
    in_flight: BTreeMap<usize, Call>,
    /// The vCPU of the call that was returned last, which waits at that call's end.
    held: Option<usize>,
    /// The start of another call, at which a step that overran has ended. No trap reports that.
    stepped_into: Option<Trap>,
    started: Instant,
}

impl<'a> Tracer<'a> {
    /// Sets the breakpoints.
    pub fn attach(
        kernel: &'a Kernel<'a>,
        control: &'a dyn Control,
        options: TraceOptions,
    ) -> Result<Self> {
        if !kernel.has_fastcalls() {
            return Err(Error::NoFastcalls);
        }
        let mut branch = [0; 5];
        kernel.read(kernel.symbol("fastcall_entry_branch")?, &mut branch)?;
        let [opcode, number @ ..] = branch;
        let dispatcher = Dispatcher {
            start: kernel.symbol("fastcall_dispatch")?,
            sysret: kernel.symbol("fastcall_dispatch_sysret")?,
            exception: kernel.symbol("fastcall_exception")?,
            number: (opcode == CMP_EAX).then(|| u32::from_le_bytes(number)),
        };
        let syscalls =
            options.syscalls.iter().map(|name| Ok((syscall_number(kernel, name)?, name.clone())));
        let syscalls = syscalls.collect::<Result<BTreeMap<_, _>>>()?;
        let is_stepping = options.steps || !syscalls.is_empty();
        let entry = is_stepping.then(|| kernel.symbol("entry_SYSCALL_64")).transpose()?;

        for address in [dispatcher.exception, dispatcher.sysret, entry.unwrap_or(dispatcher.start)]
        {
            control.set_breakpoint(kernel.translate(address)?)?;
        }
        let (in_flight, started) = (BTreeMap::new(), Instant::now());
        Ok(Self {
            kernel,
            control,
            options,
            dispatcher,
            entry,
            syscalls,
            in_flight,
            held: None,
            stepped_into: None,
            started,
        })
    }

    /// Whether the guest was booted with fastcalls on.
    pub fn has_fastcalls(&self) -> bool {
        self.dispatcher.number.is_some()
    }

    /// Serves one trap, if one comes in time, and gives the call that it completes. That call's
    /// vCPU waits at its end until the next use of this.
    pub fn poll(&mut self, timeout: Duration) -> Result<Option<Call>> {
        let held = self.held.take();
        let trap = match self.stepped_into.take() {
            Some(trap) => Some(trap),
            None => {
                held.into_iter().try_for_each(|cpu| self.control.release(cpu))?;
                self.control.wait(timeout)?
            }
        };
        let Some(trap) = trap else { return Ok(None) };
        let call = self.on_trap(&trap)?.filter(|call| self.options.filter.keeps(call));
        match call {
            Some(_) => self.held = Some(trap.cpu),
            None if self.stepped_into.is_some() => {}
            None => self.control.release(trap.cpu)?,
        }
        Ok(call)
    }

    /// The calls that have begun and not ended.
    pub fn unfinished(self) -> impl Iterator<Item = Call> {
        self.in_flight.into_values().filter(move |call| self.options.filter.keeps(call))
    }

    fn on_trap(&mut self, trap: &Trap) -> Result<Option<Call>> {
        let Trap { cpu, mut registers } = *trap;
        if registers.rip == self.entry.unwrap_or(self.dispatcher.start).0 {
            let call =
                self.begin(cpu, &registers)?.filter(|call| self.options.filter.may_keep(call));
            let Some(mut call) = call else { return Ok(None) };
            let is_syscall = call.kind == CallKind::Syscall;
            if is_syscall || self.options.steps {
                let walk;
                (walk, registers) = Stepper::new(self.kernel, self.control, cpu)?
                    .follow(&mut call, registers)
                    // The call that killed the guest is the one that matters most.
                    .inspect_err(|_| drop(self.in_flight.insert(cpu, call.clone())))?;
                if self.entry == Some(VirtAddr(registers.rip)) {
                    self.stepped_into = Some(Trap { cpu, registers });
                }
                call.steps_complete =
                    walk == Walk::Returned || registers.rip == self.dispatcher.exception.0;
                if is_syscall {
                    let result =
                        (walk == Walk::Returned).then(|| CallEnd::Returned(registers.get("rax")));
                    return Ok(Some(self.end(call, result.unwrap_or(CallEnd::Unknown))));
                }
            }
            self.in_flight.insert(cpu, call);
        }
        let end = match VirtAddr(registers.rip) {
            rip if rip == self.dispatcher.sysret => CallEnd::Returned(registers.get("rax")),
            rip if rip == self.dispatcher.exception => CallEnd::Killed(registers.get("rdi")),
            _ => return Ok(None),
        };
        Ok(self.in_flight.remove(&cpu).map(|call| self.end(call, end)))
    }

    /// The start of a record, unless this is a system call that nobody asked for.
    fn begin(&self, cpu: usize, registers: &Registers) -> Result<Option<Call>> {
        // Linux ignores the upper half of RAX.
        let number = u32::try_from(registers.get("rax") & u64::from(u32::MAX)).ok();
        let is_fastcall = self.entry.is_none() || number == self.dispatcher.number;
        let syscall = number.and_then(|number| self.syscalls.get_key_value(&number));
        if !is_fastcall && syscall.is_none() {
            return Ok(None);
        }
        let task = self.kernel.current_task(cpu)?;
        let values = |names: &[&str]| names.iter().map(|name| registers.get(name)).collect();
        let mut call = Call::new(cpu, task, self.started.elapsed());
        match syscall.filter(|_| !is_fastcall) {
            Some((&number, name)) => {
                (call.kind, call.index, call.args) =
                    (CallKind::Syscall, number.into(), values(&SYSCALL_ARGUMENTS));
                call.name = Some(name.clone());
            }
            None => {
                (call.index, call.args) = (registers.get("rdi"), values(&FASTCALL_ARGUMENTS));
                call.fastcall =
                    call.task.mm.map_or(Ok(None), |mm| self.kernel.fastcall(mm, call.index))?;
                call.name = call.fastcall.as_ref().map(|fastcall| fastcall.name.clone());
            }
        }
        Ok(Some(call))
    }

    fn end(&self, call: Call, end: CallEnd) -> Call {
        Call { end, duration: self.started.elapsed().saturating_sub(call.start), ..call }
    }
}

/// Finds a system call in the guest's own table, or takes a number.
fn syscall_number(kernel: &Kernel<'_>, name: &str) -> Result<u32> {
    if let Ok(number) = name.parse() {
        return Ok(number);
    }
    let unknown = || {
        Error::NotFound(format!(
            "the guest has no system call {name:?}; give a name such as getppid, or a number"
        ))
    };
    let function = kernel.symbol(&format!("__x64_sys_{name}")).map_err(|_| unknown())?;
    let mut table = vec![0; crate::bytes::length(8 * SYSCALLS_MAX)];
    kernel.read(kernel.symbol("sys_call_table")?, &mut table)?;
    let number = (0..).zip(crate::bytes::words(&table)).find(|&(_, entry)| entry == function.0);
    number.map(|(number, _)| number).ok_or_else(unknown)
}
