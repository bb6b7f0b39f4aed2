// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tasks and processes.

use super::record::layout;
use super::{Kernel, arm64};
use crate::{Arch, Damage, PAGE_SIZE, PageTables, Result, VirtAddr};

/// Far more than a guest of this lab has, and few enough to walk in minutes.
const TASK_LIMIT: usize = 1 << 18;

layout!(Layout {
    tid: "task_struct.pid",
    pid: "task_struct.tgid",
    comm: "task_struct.comm",
    mm: "task_struct.mm",
    processes: "task_struct.tasks",
    signal: "task_struct.signal",
    thread_node: "task_struct.thread_node",
    threads: "signal_struct.thread_head",
    pgd: "mm_struct.pgd",
});

/// A thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    /// Its `task_struct`.
    pub address: VirtAddr,
    /// The ID of its process, in the first PID namespace.
    pub pid: u32,
    /// Its own ID.
    pub tid: u32,
    /// Its name.
    pub comm: String,
    /// Its `mm_struct`. Kernel threads and tasks that are exiting have none.
    pub mm: Option<VirtAddr>,
}

impl Kernel<'_> {
    /// The task whose `task_struct` is at `address`.
    pub fn task(&self, address: VirtAddr) -> Result<Task> {
        let Layout { tid, pid, comm, mm, .. } = Layout::resolve(&self.debug)?;
        let task = self.record(address, &[tid, pid, comm, mm])?;
        let [pid, tid] = [pid, tid].map(|id| u32::try_from(task.number(id)).unwrap_or(u32::MAX));
        Ok(Task { address, pid, tid, comm: task.text(comm), mm: task.pointer(mm) })
    }

    /// The task that a vCPU is running, in three reads.
    pub fn current_task(&self, cpu: usize) -> Result<Task> {
        let name = match self.arch() {
            Arch::X86_64 => self.x86_current_task(),
            Arch::Arm64 => arm64::CURRENT_TASK,
        };
        self.task(VirtAddr(self.word(self.per_cpu(name, cpu)?)?))
    }

    /// The leader of each process, by PID. If it has exited before its threads, it has their `mm`.
    pub fn processes(&self, damage: &mut Damage) -> Result<Vec<Task>> {
        let member = Layout::resolve(&self.debug)?.processes;
        let head = self.symbol("init_task")?.plus(member.offset);
        let mut processes = Vec::new();
        for address in self.list("the task list", head, member, TASK_LIMIT, damage)? {
            let leader = self.leader(address, damage);
            processes.extend(damage.tolerate(format_args!("the task at {address}"), leader)?);
        }
        processes.sort_by_key(|process| process.pid);
        Ok(processes)
    }

    fn leader(&self, address: VirtAddr, damage: &mut Damage) -> Result<Task> {
        /// Only threads that are exiting lack the `mm`, so the first few settle it.
        const THREAD_LIMIT: usize = 1 << 12;

        let layout = Layout::resolve(&self.debug)?;
        let mut leader = self.task(address)?;
        if leader.mm.is_none() {
            let signal = VirtAddr(self.word(address.plus(layout.signal.offset))?);
            let head = signal.plus(layout.threads.offset);
            let what = format!("the thread list of process {}", leader.pid);
            for thread in self.list(&what, head, layout.thread_node, THREAD_LIMIT, damage)? {
                if thread != address && leader.mm.is_none() {
                    leader.mm = self.task(thread)?.mm;
                }
            }
        }
        Ok(leader)
    }

    /// The page tables of an `mm`. Under KPTI these are the ones for kernel mode, which map all.
    pub fn tables_of(&self, mm: VirtAddr) -> Result<PageTables> {
        let pgd = VirtAddr(self.word(mm.plus(Layout::resolve(&self.debug)?.pgd.offset))?);
        Ok(self.tables().with_root(self.translate(pgd)?.0))
    }

    /// Whether user mode runs on page tables that lack nearly all of the kernel.
    pub fn kpti(&self) -> Result<bool> {
        match self.arch() {
            Arch::X86_64 => self.has_x86_kpti(),
            Arch::Arm64 => Ok(self.trampoline_tables()?.is_some()),
        }
    }

    /// Under KPTI, the tables for user mode that go with a process's `own`.
    pub(crate) fn user_tables(&self, own: PageTables) -> Result<PageTables> {
        Ok(match self.arch() {
            Arch::X86_64 => own.with_root(own.root().plus(PAGE_SIZE).0),
            Arch::Arm64 => self.trampoline_tables()?.unwrap_or(own).with_root(own.root().0),
        })
    }
}
