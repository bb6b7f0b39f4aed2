// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where each vCPU is, for crash reports.

use std::fmt;

use crate::arch::exception::Context;
use crate::{
    Arch, Arm64Registers, Cpus, Damage, Fastcall, Kernel, Location, Module, PAGE_SIZE, PageTables,
    Registers, Result, Role, Space, Task, VirtAddr,
};

/// A point in the code, with its name if it has one.
#[derive(Clone, Debug)]
pub struct Frame {
    context: Context,
    location: Option<Location>,
}

/// What a vCPU was doing.
#[derive(Clone, Debug)]
pub enum Activity {
    /// Linux has not started it, or has taken it down.
    Offline,
    /// It has been reset while Linux counts it as online. KVM on AMD does that on a triple fault.
    Reset,
    /// It was at this point, in the handler of each of these exceptions, the innermost first. With
    /// each comes the point that it interrupted.
    At(Frame, Vec<(&'static str, Frame)>),
}

/// One vCPU's status. It displays as one line, which quotes the guest.
#[derive(Clone, Debug)]
pub struct CpuStatus {
    /// Its number.
    pub cpu: usize,
    /// What it was doing.
    pub activity: Activity,
    /// The task that it was running, if that can be read.
    pub task: Option<Task>,
    /// The fastcall that it was in. After a reset, the last that the task's process made there.
    pub fastcall: Option<Fastcall>,
}

/// The status of each vCPU. A live VM must be paused. What cannot be read is left out.
pub fn cpu_statuses(kernel: &Kernel) -> Result<Vec<CpuStatus>> {
    let modules = kernel.modules(&mut Damage::default()).unwrap_or_default();
    let of_x86 = |it: &Registers| {
        PageTables::of(it).map(|_| Context { pc: it.pc(), sp: it.sp(), is_user: it.is_user() })
    };
    let of_arm64 = |(cpu, it): (_, &Arm64Registers)| {
        let now = Context { pc: VirtAddr(it.pc), sp: VirtAddr(it.sp), is_user: it.is_user() };
        // A panic takes the other CPUs offline, but leaves them in the kernel.
        (kernel.is_online(cpu).unwrap_or(true) || kernel.panicked_cpu().is_some()).then_some(now)
    };
    let contexts: Vec<_> = match kernel.target().cpus()? {
        Cpus::X86_64(all) => all.iter().map(of_x86).collect(),
        Cpus::Arm64(all) => all.iter().enumerate().map(of_arm64).collect(),
    };
    let status = |(cpu, now)| {
        let task = kernel.current_task(cpu).ok();
        let mm = task.as_ref().and_then(|task| task.mm);
        let space = mm.and_then(|mm| kernel.space(mm, &mut Damage::default()).ok()?);
        CpuReader { kernel, modules: &modules, cpu, process: mm.zip(space) }.status(now, task)
    };
    Ok(contexts.into_iter().enumerate().map(status).collect())
}

struct CpuReader<'a> {
    kernel: &'a Kernel<'a>,
    modules: &'a [Module],
    cpu: usize,
    process: Option<(VirtAddr, Space)>,
}

impl CpuReader<'_> {
    /// `now` is where the vCPU is, if it runs Linux.
    fn status(&self, now: Option<Context>, task: Option<Task>) -> CpuStatus {
        let cpu = self.cpu;
        let Some(now) = now else {
            return if self.kernel.is_online(cpu).unwrap_or(true) {
                CpuStatus { cpu, activity: Activity::Reset, task, fastcall: self.last_call() }
            } else {
                CpuStatus { cpu, activity: Activity::Offline, task: None, fastcall: None }
            };
        };
        // Only exceptions with their own stack can interrupt a fastcall and stay out of its stack.
        let chain = (self.kernel.arch() == Arch::X86_64).then(|| self.kernel.interrupted(cpu, now));
        let chain = chain.and_then(Result::ok).into_iter().flatten();
        let interrupted: Vec<_> = chain.map(|(name, it)| (name, self.frame(it))).collect();
        let now = self.frame(now);
        let mut frames = std::iter::once(&now).chain(interrupted.iter().map(|(_, frame)| frame));
        let fastcall = frames.find_map(|frame| self.fastcall(frame.context));
        CpuStatus { cpu, activity: Activity::At(now, interrupted), task, fastcall }
    }

    fn frame(&self, context: Context) -> Frame {
        let location = self.kernel.locate(context.pc, self.modules).or_else(|| {
            let (mm, space) = self.process.as_ref()?;
            let fastcall = space.fastcall(context.pc)?;
            fastcall.locate(context.pc, self.kernel.blob(*mm, fastcall))
        });
        Frame { context, location }
    }

    fn fastcall(&self, context: Context) -> Option<Fastcall> {
        let (_, space) = self.process.as_ref().filter(|_| !context.is_user)?;
        // After a wild jump, only the stack gives it away. RSP may be at its top or in its guard.
        let on_stack = [PAGE_SIZE.wrapping_neg(), 0, PAGE_SIZE].into_iter().any(|shift| {
            space.region(context.sp.plus(shift)).is_some_and(|region| region.role == Role::Stack)
        });
        space.fastcall(context.pc).cloned().or_else(|| on_stack.then(|| self.last_call())?)
    }

    fn last_call(&self) -> Option<Fastcall> {
        let (mm, space) = self.process.as_ref()?;
        let index = self.kernel.called_index(*mm, self.cpu).ok()??;
        space.fastcalls.iter().find(|fastcall| fastcall.index == index).cloned()
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.location {
            _ if self.context.is_user => write!(formatter, "{} in user mode", self.context.pc),
            Some(location) => write!(formatter, "{location}"),
            None => write!(formatter, "{}", self.context.pc),
        }
    }
}

impl fmt::Display for CpuStatus {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "vCPU {}: ", self.cpu)?;
        let mut relation = "in fastcall";
        match &self.activity {
            Activity::Offline => formatter.write_str("offline")?,
            Activity::Reset => {
                formatter.write_str("registers lost in a reset, as after a triple fault on AMD")?;
                relation = "whose last fastcall here was";
            }
            Activity::At(now, interrupted) => {
                write!(formatter, "{now}")?;
                for (exception, frame) in interrupted {
                    write!(formatter, ", after {exception} at {frame}")?;
                }
            }
        }
        if let Some(Task { comm, pid, .. }) = &self.task {
            write!(formatter, ", running {comm}[{pid}]")?;
        }
        if let Some(Fastcall { provider, name, index, .. }) = &self.fastcall {
            write!(formatter, ", {relation} {provider}/{name} (index {index})")?;
        }
        Ok(())
    }
}
