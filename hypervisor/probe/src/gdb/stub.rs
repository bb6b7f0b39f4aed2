// SPDX-License-Identifier: MIT OR Apache-2.0

//! Answers to gdb's requests. None of them is fatal: a refusal leaves gdb attached.

use std::convert::Infallible;

use gdbstub::common::{Signal, Tid};
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::multithread::{
    MultiThreadBase, MultiThreadResume, MultiThreadResumeOps, MultiThreadSchedulerLocking,
    MultiThreadSchedulerLockingOps, MultiThreadSingleStep, MultiThreadSingleStepOps,
};
use gdbstub::target::ext::breakpoints::{
    Breakpoints, BreakpointsOps, HwWatchpoint, HwWatchpointOps, SwBreakpoint, SwBreakpointOps,
    WatchKind,
};
use gdbstub::target::ext::libraries::{Libraries, LibrariesOps};
use gdbstub::target::ext::monitor_cmd::{ConsoleOutput, MonitorCmd, MonitorCmdOps, outputln};
use gdbstub::target::ext::thread_extra_info::{ThreadExtraInfo, ThreadExtraInfoOps};
use gdbstub::target::{Target, TargetError, TargetResult};

use super::Debugger;
use super::run_state::Request;
use super::script::NO_WATCHPOINTS;
use crate::arch::gdb::{GdbArch, Packet};
use crate::bytes::length;
use crate::{Error, Result, VirtAddr};

/// gdb's threads count from 1.
pub fn thread_of(cpu: usize) -> Tid {
    Tid::MIN.saturating_add(cpu)
}

fn cpu_of(thread: Tid) -> usize {
    thread.get() - 1
}

fn fill(buffer: &mut [u8], bytes: impl Iterator<Item = u8>) -> usize {
    buffer.iter_mut().zip(bytes).map(|(to, from)| *to = from).count()
}

impl Debugger<'_> {
    /// gdb gets only a number, so the reason goes to the user directly.
    fn report_refusal<T>(&self, result: Result<T>) -> TargetResult<T, Self> {
        result.map_err(|error| {
            self.host.tell(&error.to_string());
            TargetError::NonFatal
        })
    }

    fn set_registers(&mut self, cpu: usize, packet: &Packet) -> Result<()> {
        if self.hand_overs.contains_key(&self.registers(cpu)?.pc()) {
            return Err(Error::NotFound(
                "a fastcall that has faulted never goes on, so its registers cannot change".into(),
            ));
        }
        let new = packet.apply(self.registers(cpu)?).ok_or_else(|| {
            Error::NotFound("only the general registers, rip and eflags can be written".into())
        })?;
        self.control.set_registers(cpu, &new)?;
        self.cpus = self.control.registers()?;
        Ok(())
    }
}

impl Target for Debugger<'_> {
    type Arch = GdbArch;
    type Error = Infallible;

    fn base_ops(&mut self) -> BaseOps<'_, GdbArch, Infallible> {
        BaseOps::MultiThread(self)
    }

    fn support_breakpoints(&mut self) -> Option<BreakpointsOps<'_, Self>> {
        Some(self)
    }

    fn support_libraries(&mut self) -> Option<LibrariesOps<'_, Self>> {
        Some(self)
    }

    fn support_monitor_cmd(&mut self) -> Option<MonitorCmdOps<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadBase for Debugger<'_> {
    fn read_registers(&mut self, packet: &mut Packet, thread: Tid) -> TargetResult<(), Self> {
        *packet = Packet::of(&self.report_refusal(self.shown_registers(cpu_of(thread)))?);
        Ok(())
    }

    fn write_registers(&mut self, packet: &Packet, thread: Tid) -> TargetResult<(), Self> {
        let result = self.set_registers(cpu_of(thread), packet);
        self.report_refusal(result)
    }

    fn read_addrs(&mut self, at: u64, data: &mut [u8], thread: Tid) -> TargetResult<usize, Self> {
        match self.read(cpu_of(thread), VirtAddr(at), data) {
            0 => Err(TargetError::NonFatal),
            count => Ok(count),
        }
    }

    fn write_addrs(&mut self, at: u64, data: &[u8], thread: Tid) -> TargetResult<(), Self> {
        self.report_refusal(self.write(cpu_of(thread), VirtAddr(at), data))
    }

    fn list_active_threads(&mut self, add: &mut dyn FnMut(Tid)) -> Result<(), Infallible> {
        let first = self.first_cpu.unwrap_or(0);
        (first..self.cpus.len()).chain(0..first).map(thread_of).for_each(add);
        Ok(())
    }

    fn support_resume(&mut self) -> Option<MultiThreadResumeOps<'_, Self>> {
        Some(self)
    }

    fn support_thread_extra_info(&mut self) -> Option<ThreadExtraInfoOps<'_, Self>> {
        Some(self)
    }
}

impl ThreadExtraInfo for Debugger<'_> {
    fn thread_extra_info(&self, thread: Tid, buffer: &mut [u8]) -> Result<usize, Infallible> {
        let cpu = cpu_of(thread);
        let name = match self.kernel.current_task(cpu) {
            Ok(task) => format!("vCPU {cpu}: {}[{}]", task.comm.escape_default(), task.tid),
            Err(_) => format!("vCPU {cpu}"),
        };
        Ok(fill(buffer, name.bytes()))
    }
}

/// A signal means nothing to a vCPU, so none is passed on.
impl MultiThreadResume for Debugger<'_> {
    fn resume(&mut self) -> Result<(), Infallible> {
        if self.frozen.is_none() && !self.run.request.is_step {
            // `fclab pause` may have come since. If this fails, so does running, which says why.
            let _ = self.control.keep_paused(false);
        }
        Ok(())
    }

    fn clear_resume_actions(&mut self) -> Result<(), Infallible> {
        self.run.request = Request::default();
        Ok(())
    }

    fn set_resume_action_continue(&mut self, it: Tid, _: Option<Signal>) -> Result<(), Infallible> {
        self.run.request.cpu.get_or_insert(cpu_of(it));
        Ok(())
    }

    fn support_single_step(&mut self) -> Option<MultiThreadSingleStepOps<'_, Self>> {
        Some(self)
    }

    fn support_scheduler_locking(&mut self) -> Option<MultiThreadSchedulerLockingOps<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadSingleStep for Debugger<'_> {
    fn set_resume_action_step(&mut self, thread: Tid, _: Option<Signal>) -> Result<(), Infallible> {
        self.run.request = Request { cpu: Some(cpu_of(thread)), is_step: true, is_alone: true };
        Ok(())
    }
}

impl MultiThreadSchedulerLocking for Debugger<'_> {
    fn set_resume_action_scheduler_lock(&mut self) -> Result<(), Infallible> {
        self.run.request.is_alone = true;
        Ok(())
    }
}

impl Breakpoints for Debugger<'_> {
    fn support_sw_breakpoint(&mut self) -> Option<SwBreakpointOps<'_, Self>> {
        Some(self)
    }

    fn support_hw_watchpoint(&mut self) -> Option<HwWatchpointOps<'_, Self>> {
        Some(self)
    }
}

/// Only to say why not.
impl HwWatchpoint for Debugger<'_> {
    fn add_hw_watchpoint(&mut self, _: u64, _: u64, _: WatchKind) -> TargetResult<bool, Self> {
        self.report_refusal(Err(Error::NotFound(NO_WATCHPOINTS.into())))
    }

    fn remove_hw_watchpoint(&mut self, _: u64, _: u64, _: WatchKind) -> TargetResult<bool, Self> {
        Ok(true)
    }
}

impl SwBreakpoint for Debugger<'_> {
    fn add_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        // None of these can be reached. If the guest cannot run, gdb hears why once it tries.
        if self.frozen.is_some() || self.host.end().is_some() || self.libraries.is_unloaded(address)
        {
            return Ok(true);
        }
        let frame = self.breakpoint_frame(VirtAddr(address));
        let result = frame.and_then(|frame| self.breakpoints.add(VirtAddr(address), frame));
        self.report_refusal(result).map(|()| true)
    }

    fn remove_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        Ok(self.breakpoints.remove(VirtAddr(address)).is_ok() || self.host.end().is_some())
    }
}

impl Libraries for Debugger<'_> {
    fn get_libraries(&self, at: u64, most: usize, buffer: &mut [u8]) -> TargetResult<usize, Self> {
        Ok(fill(buffer, self.libraries.xml().bytes().skip(length(at)).take(most)))
    }
}

impl MonitorCmd for Debugger<'_> {
    fn handle_monitor_cmd(
        &mut self,
        command: &[u8],
        mut output: ConsoleOutput<'_>,
    ) -> Result<(), Infallible> {
        let result = match command.trim_ascii() {
            b"fastcalls on" => self.watch_fastcalls(true),
            b"fastcalls off" => self.watch_fastcalls(false),
            _ => {
                outputln!(output, "fastcalls off  run fastcalls at full speed, past breakpoints");
                outputln!(output, "fastcalls on   look at each call again");
                Ok(())
            }
        };
        let _ = self.report_refusal(result);
        Ok(())
    }
}
