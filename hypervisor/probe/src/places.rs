// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where each vCPU is, for crash reports.

use std::fmt;

use crate::bytes::words;
use crate::{
    Damage, Fastcall, Kernel, Location, Module, PAGE_SIZE, PageTables, Registers, Result, Role,
    Space, Task, VirtAddr,
};

/// The exceptions that Linux gives a stack of their own, in the order of the TSS.
const IST_NAMES: [&str; 5] = ["#DF", "NMI", "#DB", "#MC", "#VC"];
/// More than any of those stacks has, even with KASAN.
const IST_PAGE_LIMIT: u64 = 16;
/// RIP, CS, RFLAGS, RSP and SS.
const FRAME_SIZE: usize = 40;

/// A point in the code.
#[derive(Clone, Debug)]
pub struct Point {
    /// Its address.
    pub rip: VirtAddr,
    /// The stack pointer there.
    pub rsp: VirtAddr,
    /// Whether it is in user mode.
    pub user: bool,
    /// Its name, if it has one.
    pub location: Option<Location>,
}

/// What a vCPU was doing.
#[derive(Clone, Debug)]
pub enum Activity {
    /// Linux has not started it, or has taken it down.
    Offline,
    /// It has been reset under Linux's feet. KVM on AMD does that on a triple fault.
    Reset,
    /// It was at this point, in the handler of each of these exceptions, the innermost first. With
    /// each comes the point that it interrupted.
    At(Point, Vec<(&'static str, Point)>),
}

/// One vCPU's place. It displays as one line, which quotes the guest.
#[derive(Clone, Debug)]
pub struct Place {
    /// Its number.
    pub cpu: usize,
    /// What it was doing.
    pub activity: Activity,
    /// The task that it was running, if that can be read.
    pub task: Option<Task>,
    /// The fastcall that it was in. After a reset, the last that the task's process made there.
    pub fastcall: Option<Fastcall>,
}

/// The place of each vCPU. A live VM must be paused. What cannot be read is left out.
pub fn places(kernel: &Kernel) -> Result<Vec<Place>> {
    let modules = kernel.modules(&mut Damage::default()).unwrap_or_default();
    let registers = kernel.target().registers()?;
    let place = |(cpu, registers)| {
        let task = kernel.current_task(cpu).ok();
        let mm = task.as_ref().and_then(|task| task.mm);
        let space = mm.and_then(|mm| kernel.space(mm, &mut Damage::default()).ok()?);
        Scene { kernel, modules: &modules, cpu, process: mm.zip(space) }.place(registers, task)
    };
    Ok(registers.iter().enumerate().map(place).collect())
}

struct Scene<'a> {
    kernel: &'a Kernel<'a>,
    modules: &'a [Module],
    cpu: usize,
    process: Option<(VirtAddr, Space)>,
}

impl Scene<'_> {
    fn place(&self, registers: &Registers, task: Option<Task>) -> Place {
        let cpu = self.cpu;
        if PageTables::of(registers).is_none() {
            return if self.is_online().unwrap_or(true) {
                Place { cpu, activity: Activity::Reset, task, fastcall: self.last_call() }
            } else {
                Place { cpu, activity: Activity::Offline, task: None, fastcall: None }
            };
        }
        let now = self.point(registers.rip, registers.get("rsp"), registers.ring() == 3);
        let interrupted = self.interrupted(&now).unwrap_or_default();
        let mut points = std::iter::once(&now).chain(interrupted.iter().map(|(_, point)| point));
        let fastcall = points.find_map(|point| self.fastcall(point));
        Place { cpu, activity: Activity::At(now, interrupted), task, fastcall }
    }

    fn is_online(&self) -> Result<bool> {
        let cpu = self.cpu as u64;
        let word = self.kernel.word(self.kernel.symbol("__cpu_online_mask")?.plus(cpu / 64 * 8))?;
        Ok(word >> (cpu % 64) & 1 != 0)
    }

    fn point(&self, rip: u64, rsp: u64, user: bool) -> Point {
        let rip = VirtAddr(rip);
        let location = self.kernel.locate(rip, self.modules).or_else(|| {
            let (mm, space) = self.process.as_ref()?;
            self.kernel.locate_in_fastcall(rip, *mm, space.fastcall(rip)?)
        });
        Point { rip, rsp: VirtAddr(rsp), user, location }
    }

    /// Only exceptions with their own stack can interrupt a fastcall and stay out of its stack.
    /// The CPU leaves their frame at the top, where it is current as long as the stack is in use.
    fn interrupted(&self, now: &Point) -> Result<Vec<(&'static str, Point)>> {
        let ist = self.kernel.debug().field("tss_struct.x86_tss.ist")?;
        let tss = self.kernel.record(self.kernel.per_cpu("cpu_tss_rw", self.cpu)?, &[ist])?;
        let mut stacks: Vec<_> = IST_NAMES.into_iter().zip(words(tss.bytes(ist))).collect();
        let mut chain = Vec::new();
        let mut point = now.clone();
        while let Some(found) =
            stacks.iter().position(|(_, top)| !point.user && self.is_on_stack(point.rsp, *top))
        {
            let (name, top) = stacks.remove(found);
            let mut frame = [0; FRAME_SIZE];
            self.kernel.read(VirtAddr(top.wrapping_sub(FRAME_SIZE as u64)), &mut frame)?;
            let [rip, cs, _, rsp, _] = words(&frame).collect::<Vec<_>>()[..] else { break };
            point = self.point(rip, rsp, cs & 3 == 3);
            chain.push((name, point.clone()));
        }
        Ok(chain)
    }

    /// The stacks lie between guard pages, so `rsp` is on one if all up to its top is mapped.
    fn is_on_stack(&self, rsp: VirtAddr, top: u64) -> bool {
        let pages = top.wrapping_sub(rsp.page().0) / PAGE_SIZE;
        (1..=IST_PAGE_LIMIT).contains(&pages)
            && (0..pages).all(|page| self.kernel.translate(rsp.plus(page * PAGE_SIZE)).is_ok())
    }

    fn fastcall(&self, point: &Point) -> Option<Fastcall> {
        let (_, space) = self.process.as_ref().filter(|_| !point.user)?;
        // After a wild jump, only the stack gives it away. RSP may be at its top or in its guard.
        let on_stack = [PAGE_SIZE.wrapping_neg(), 0, PAGE_SIZE].into_iter().any(|shift| {
            space.region(point.rsp.plus(shift)).is_some_and(|region| region.role == Role::Stack)
        });
        space.fastcall(point.rip).cloned().or_else(|| on_stack.then(|| self.last_call())?)
    }

    fn last_call(&self) -> Option<Fastcall> {
        let (mm, space) = self.process.as_ref()?;
        let index = self.kernel.caller(*mm, self.cpu).ok()??.index;
        space.fastcalls.iter().find(|fastcall| fastcall.index == index).cloned()
    }
}

impl fmt::Display for Point {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.location {
            _ if self.user => write!(formatter, "{} in user mode", self.rip),
            Some(location) => write!(formatter, "{location}"),
            None => write!(formatter, "{}", self.rip),
        }
    }
}

impl fmt::Display for Place {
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
                for (exception, point) in interrupted {
                    write!(formatter, ", after {exception} at {point}")?;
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
