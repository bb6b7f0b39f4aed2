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
pub use self::record::{Call, CallKind, CodePath, Instruction};

use crate::fastcall::EntryPath;
use crate::fastcall::layout::{ARGUMENT_REGISTERS, INDEX_REGISTER};
use crate::{CallEnd, Control, Kernel, Register, Registers, Result, Trap, VirtAddr};

/// What to record.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TraceOptions {
    /// Whether to record each instruction of a fastcall.
    pub steps: bool,
    /// Whether to fill [`Call::path`]. That is much faster than `steps`.
    pub paths: bool,
    /// System calls to record too, each with its instructions.
    pub syscalls: Vec<String>,
    /// Which calls to keep.
    pub filter: Filter,
}

/// A trace in progress. It ends with its [`Control`].
pub struct Tracer<'a> {
    kernel: &'a Kernel<'a>,
    control: &'a dyn Control,
    options: TraceOptions,
    path: EntryPath,
    /// The system call entries, if calls are caught there, so that their steps start at the start.
    entries: Vec<VirtAddr>,
    syscalls: BTreeMap<u64, String>,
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
        let path = EntryPath::of(kernel)?;
        let syscalls =
            options.syscalls.iter().map(|name| Ok((kernel.syscall_number(name)?, name.clone())));
        let syscalls = syscalls.collect::<Result<BTreeMap<_, _>>>()?;
        let is_stepping = options.steps || !syscalls.is_empty();
        let entries = if is_stepping { path.entries.clone() } else { Vec::new() };
        let starts = if is_stepping { &entries[..] } else { &[path.dispatcher.start] };

        for &address in [path.exception].iter().chain(&path.exits).chain(starts) {
            control.set_breakpoint(kernel.translate(address)?)?;
        }

        Ok(Self {
            kernel,
            control,
            options,
            path,
            entries,
            syscalls,
            in_flight: BTreeMap::new(),
            held: None,
            stepped_into: None,
            started: Instant::now(),
        })
    }

    /// Whether the guest was booted with fastcalls on.
    pub fn has_fastcalls(&self) -> bool {
        self.path.branch.is_some()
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
        let is_at_dispatcher =
            self.entries.is_empty() && registers.pc() == self.path.dispatcher.start;
        if is_at_dispatcher || self.entries.contains(&registers.pc()) {
            let call =
                self.begin(cpu, &registers)?.filter(|call| self.options.filter.may_keep(call));
            let Some(mut call) = call else { return Ok(None) };
            let is_syscall = call.kind == CallKind::Syscall;
            if is_syscall || self.options.steps {
                let has_returned;
                (has_returned, registers) =
                    steps::follow(self.kernel, self.control, &mut call, registers)
                        // The call that killed the guest is the one that matters most.
                        .inspect_err(|_| drop(self.in_flight.insert(cpu, call.clone())))?;
                if self.entries.contains(&registers.pc()) {
                    self.stepped_into = Some(Trap { cpu, registers });
                }
                call.steps_complete = has_returned || registers.pc() == self.path.exception;
                if is_syscall {
                    let result =
                        has_returned.then(|| CallEnd::Returned(registers.get(Register::RESULT)));
                    return Ok(Some(self.end(call, result.unwrap_or(CallEnd::Unknown))));
                }
            }
            if self.options.paths {
                registers =
                    steps::add_path(self.kernel, self.control, &self.path, &mut call, registers)?;
            }
            self.in_flight.insert(cpu, call);
        }
        let Some(end) = self.path.end_at(&registers) else { return Ok(None) };
        Ok(self.in_flight.remove(&cpu).map(|call| self.end(call, end)))
    }

    /// The start of a record, unless this is a system call that nobody asked for.
    fn begin(&self, cpu: usize, registers: &Registers) -> Result<Option<Call>> {
        let is_fastcall = self.entries.is_empty() || self.path.is_fastcall(registers);
        let syscall = self.syscalls.get(&registers.syscall_number());
        if !is_fastcall && syscall.is_none() {
            return Ok(None);
        }
        let (task, start) = (self.kernel.current_task(cpu)?, self.started.elapsed());
        let fastcall = self.kernel.called_fastcall(task.mm.filter(|_| is_fastcall), registers)?;
        let name = if is_fastcall { fastcall.as_ref().map(|it| &it.name) } else { syscall };
        let (kind, index, arguments): (_, _, &[_]) = match is_fastcall {
            true => (CallKind::Fastcall, registers.get(INDEX_REGISTER), &ARGUMENT_REGISTERS),
            false => (CallKind::Syscall, registers.syscall_number(), &Register::SYSCALL_ARGUMENTS),
        };
        Ok(Some(Call {
            kind,
            cpu,
            task,
            index,
            name: name.cloned(),
            fastcall,
            args: arguments.iter().map(|&register| registers.get(register)).collect(),
            end: CallEnd::Unknown,
            start,
            duration: Duration::ZERO,
            steps: Vec::new(),
            steps_complete: false,
            path: None,
        }))
    }

    fn end(&self, call: Call, end: CallEnd) -> Call {
        Call { end, duration: self.started.elapsed().saturating_sub(call.start), ..call }
    }
}
