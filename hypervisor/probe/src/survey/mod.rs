// SPDX-License-Identifier: MIT OR Apache-2.0

//! Each process's fastcall space, both as the kernel records it and as the page tables have it.

mod mappings;
mod table;

use std::ops::RangeInclusive;

pub use self::mappings::{Half, Mapping};
pub use self::table::{Table, TableLayout};
use crate::bytes::length;
use crate::{
    Damage, Error, Kernel, PAGE_SIZE, PageTables, Region, Result, Role, Space, Task, VirtAddr,
};

/// Pages of fastcall space in all processes together: 16 GiB.
const PAGE_LIMIT: usize = 1 << 22;

/// A process with an address space.
pub struct Process {
    pub task: Task,
    pub mm: VirtAddr,
    /// Whether it has a space of its own. If not, `space` describes the shared empty one.
    pub own_space: bool,
    pub space: Space,
    /// Whether the kernel was stopped while it held the lock for changing the space.
    pub changing: bool,
    /// Whether all of the kernel's records of the space could be read.
    pub intact: bool,
    pub tables: Vec<(Half, PageTables)>,
    /// By address. [`Survey::map`] fills it.
    pub mappings: Vec<Mapping>,
}

pub struct Survey<'a> {
    pub kernel: &'a Kernel<'a>,
    pub kpti: bool,
    /// The addresses of fastcall space, unless fastcalls are off.
    pub area: Option<RangeInclusive<u64>>,
    pub processes: Vec<Process>,
    pub damage: Damage,
    page_budget: usize,
}

impl<'a> Survey<'a> {
    /// Reads the kernel's records of process `pid`, or of all, and adds to `damage`.
    pub fn new(kernel: &'a Kernel<'a>, pid: Option<u32>, damage: Damage) -> Result<Self> {
        let mut survey = Self {
            kernel,
            kpti: kernel.kpti()?,
            area: None,
            processes: Vec::new(),
            damage,
            page_budget: PAGE_LIMIT,
        };
        for task in kernel.processes(&mut survey.damage)? {
            if let Some(mm) = task.mm.filter(|_| pid.is_none_or(|pid| pid == task.pid)) {
                let (what, mut damage) = (format!("process {}", task.pid), Damage::default());
                let process = survey.process(task, mm, &mut damage);
                survey.damage.absorb(&what, damage);
                survey.processes.extend(survey.damage.tolerate(what, process)?);
            }
        }
        survey.require(pid)?;

        let size = kernel.tables().slot_size();
        survey.area = survey.base().map(|base| base.0 & !(size - 1)..=base.0 | (size - 1));
        if let Some(start) = survey.area.as_ref().map(|area| VirtAddr(*area.start())) {
            let header = Region {
                start,
                size: PAGE_SIZE,
                role: Role::Table,
                index: None,
                user_address: None,
                view: None,
            };
            for process in survey.processes.iter_mut().filter(|process| !process.own_space) {
                process.space.regions.push(header.clone());
            }
        }
        Ok(survey)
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
        let mut tables = vec![(Half::Kernel, own)];
        if self.kpti {
            tables.push((Half::User, own.user_half()));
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
        let empty_tree = self.kernel.empty_tree().ok().flatten();
        self.processes.iter().find_map(|process| {
            if process.own_space {
                let mut regions = process.space.regions.iter();
                return Some(regions.find(|region| region.role == Role::Table)?.start);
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

impl Process {
    pub fn halves(&self) -> Vec<Half> {
        self.tables.iter().map(|(half, _)| *half).collect()
    }

    /// The page tables on which its fastcalls run.
    pub fn running_half(&self) -> Half {
        self.tables.last().map_or(Half::Kernel, |(half, _)| *half)
    }

    /// What one of its page tables has at `address`.
    pub fn mapping(&self, half: Half, address: VirtAddr) -> Option<&Mapping> {
        let after = self.mappings.partition_point(|mapping| mapping.start <= address);
        let mapping = self.mappings.get(..after)?.iter().rfind(|it| it.tables.contains(&half))?;
        address.offset_in(mapping.start, mapping.size).map(|_| mapping)
    }

    /// Reads fastcall space, without another walk.
    pub fn read(&self, kernel: &Kernel, half: Half, start: VirtAddr, size: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length(size)];
        let (mut address, mut rest) = (start, bytes.as_mut_slice());
        while !rest.is_empty() {
            let mapping = self.mapping(half, address).ok_or(Error::Unmapped(address))?;
            let offset = address.0.wrapping_sub(mapping.start.0);
            let left = mapping.size.saturating_sub(offset);
            let (now, later) = rest.split_at_mut(rest.len().min(length(left)));
            kernel.target().read(mapping.frame.plus(offset), now)?;
            (address, rest) = (address.plus(left), later);
        }
        Ok(bytes)
    }
}
