// SPDX-License-Identifier: MIT OR Apache-2.0

//! The fastcall spaces of all processes, at one moment.

use std::ops::RangeInclusive;

use serde::Serialize;

use super::layout::ARM64_RESERVED;
use super::mappings;
use super::process::{Pgd, Process};
use super::table::Table;
use crate::arch::arm64::LOW_END;
use crate::{Arch, Damage, Error, Kernel, Result, Role, Task, VirtAddr};

/// Pages of fastcall space in all processes together: 16 GiB.
const PAGE_LIMIT: usize = 1 << 22;

/// How the kernel was built and booted.
#[derive(Clone, Debug, Serialize)]
pub struct KernelInfo {
    /// What it runs on.
    pub arch: Arch,
    /// In hex.
    pub build_id: String,
    /// Where its symbols and types were taken from.
    pub debug_info: String,
    /// How far it was moved.
    pub kaslr_offset: VirtAddr,
    /// 4 or 5.
    pub paging_levels: u32,
    /// Whether each process has two top-level page tables.
    pub kpti: bool,
    /// Where fastcall space starts. `None` if the kernel has none, or it is switched off.
    pub fastcall_space: Option<VirtAddr>,
}

pub struct Snapshot<'a> {
    pub kernel: &'a Kernel<'a>,
    pub kpti: bool,
    /// The addresses of fastcall space, unless fastcalls are off.
    pub area: Option<RangeInclusive<u64>>,
    pub processes: Vec<Process>,
    pub damage: Damage,
    page_budget: usize,
}

impl<'a> Snapshot<'a> {
    /// Reads the kernel's records of process `pid`, or of all, and adds to `damage`.
    pub fn new(kernel: &'a Kernel<'a>, pid: Option<u32>, damage: Damage) -> Result<Self> {
        let (kpti, processes) = (kernel.kpti()?, Vec::new());
        let mut snapshot =
            Self { kernel, kpti, area: None, processes, damage, page_budget: PAGE_LIMIT };
        for task in kernel.processes(&mut snapshot.damage)? {
            if let Some(mm) = task.mm.filter(|_| pid.is_none_or(|pid| pid == task.pid)) {
                let (what, mut damage) = (format!("process {}", task.pid), Damage::default());
                let process = snapshot.process(task, mm, &mut damage);
                snapshot.damage.absorb(&what, damage);
                snapshot.processes.extend(snapshot.damage.tolerate(what, process)?);
            }
        }
        snapshot.require(pid)?;

        let size = kernel.tables().slot_size();
        snapshot.area = snapshot.base().map(|base| base.0 & !(size - 1)..=base.0 | (size - 1));
        if let Some(start) = snapshot.start() {
            let empty = kernel.empty_space(start, &mut snapshot.damage);
            let empty = snapshot.damage.tolerate("the empty space", empty)?.unwrap_or_default();
            for process in snapshot.processes.iter_mut().filter(|process| !process.own_space) {
                process.space = empty.clone();
            }
        }
        Ok(snapshot)
    }

    /// Where fastcall space starts, unless fastcalls are off. The table comes first.
    fn start(&self) -> Option<VirtAddr> {
        self.area.as_ref().map(|area| VirtAddr(*area.start()))
    }

    /// Reads a process's table through one of its page tables, unless fastcalls are off.
    pub fn table(&self, process: &Process, pgd: Pgd) -> Result<Option<Table>> {
        self.start().map(|start| Table::read(self.kernel, process, pgd, start)).transpose()
    }

    pub fn kernel_info(&self) -> KernelInfo {
        KernelInfo {
            arch: self.kernel.arch(),
            build_id: self.kernel.debug().build_id(),
            debug_info: self.kernel.debug().origin().into(),
            kaslr_offset: VirtAddr(self.kernel.kaslr_offset()),
            paging_levels: self.kernel.tables().levels(),
            kpti: self.kpti,
            fastcall_space: self.start(),
        }
    }

    /// Fails if there is no process `pid`.
    pub fn require(&self, pid: Option<u32>) -> Result<()> {
        let found = |pid| self.processes.iter().any(|process| process.task.pid == pid);
        let Some(pid) = pid.filter(|pid| !found(*pid)) else { return Ok(()) };
        Err(Error::NotFound(match self.damage.lines().first() {
            Some(damage) => format!("cannot find or read process {pid}; {damage}"),
            None => format!("the guest has no user process {pid}; omit --pid to see them all"),
        }))
    }

    fn process(&self, task: Task, mm: VirtAddr, damage: &mut Damage) -> Result<Process> {
        let kernel = self.kernel;
        let own = kernel.tables_of(mm)?;
        let mut tables = vec![(Pgd::Kernel, own)];
        if self.kpti {
            tables.push((Pgd::User, kernel.user_tables(own)?));
        }
        let (space, changing) = if kernel.has_fastcalls() {
            (kernel.space(mm, damage)?, kernel.is_changing(mm)?)
        } else {
            (None, false)
        };
        let (own_space, space) = (space.is_some(), space.unwrap_or_default());
        let intact = damage.is_empty();
        Ok(Process { task, mm, own_space, space, changing, intact, tables, mappings: Vec::new() })
    }

    /// Only a macro says where fastcall space is, so go by where the kernel has put things: the
    /// shared empty tree, or else a table.
    fn base(&self) -> Option<VirtAddr> {
        if let Ok(reserved) = self.kernel.symbol(ARM64_RESERVED) {
            let size =
                self.kernel.word(reserved).ok().filter(|size| (1..LOW_END).contains(size))?;
            return Some(VirtAddr(LOW_END - size));
        }
        let empty_tree = self.kernel.empty_tree().ok().flatten();
        self.processes.iter().find_map(|process| {
            if process.own_space {
                return Some(process.space.with_role(&Role::Table).next()?.start);
            }
            process.tables.first()?.1.slot_of(self.kernel.target(), empty_tree?).ok()?
        })
    }

    /// Walks the page tables of every process that is left in `processes`.
    pub fn map(&mut self) -> Result<()> {
        let Some(area) = &self.area else { return Ok(()) };
        for process in &mut self.processes {
            let (target, mut damage) = (self.kernel.target(), Damage::default());
            let mappings =
                mappings::find(target, process, area, &mut self.page_budget, &mut damage);
            process.mappings = damage.tolerate("its page tables", mappings)?.unwrap_or_default();
            self.damage.absorb(format_args!("process {}", process.task.pid), damage);
        }
        Ok(())
    }
}
