// SPDX-License-Identifier: MIT OR Apache-2.0

//! One process's fastcall space, both as the kernel records it and as the page tables have it.

use serde::Serialize;
use strum::IntoStaticStr;

use super::layout::CALLER_SIZE;
use crate::bytes::length;
use crate::{Access, Error, Kernel, PageTables, PhysAddr, Result, Role, Space, Task, VirtAddr};

/// One of a process's top-level page tables. Without KPTI it has only the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Pgd {
    /// For kernel mode.
    Kernel,
    /// For user mode, and fastcalls.
    User,
}

impl Pgd {
    /// Its spelling.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Pages of fastcall space that follow each other in both address spaces, and are otherwise alike.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Mapping {
    /// The first address.
    pub start: VirtAddr,
    /// Its bytes.
    #[serde(rename = "size_bytes")]
    pub size: u64,
    /// What the kernel has put there. `None` if it knows of nothing.
    pub role: Option<Role>,
    /// The fastcall that it belongs to, if it belongs to one.
    pub index: Option<u64>,
    /// What the page tables allow.
    #[serde(flatten)]
    pub access: Access,
    /// Whether the pages' own entries let user mode in, whatever those above them say.
    #[serde(skip)]
    pub marked_user: bool,
    /// The page tables that hold it.
    pub tables: Vec<Pgd>,
    /// The first frame.
    pub frame: PhysAddr,
    /// Where the process was given a view of it.
    pub user_address: Option<VirtAddr>,
}

impl Mapping {
    /// Such as "a text page of fastcall 3".
    pub(crate) fn describe(&self) -> String {
        match (&self.role, self.index) {
            (Some(role), Some(index)) => format!("a {role} page of fastcall {index}"),
            (Some(role), None) => format!("a {role} page"),
            (None, _) => "a page outside every region".into(),
        }
    }
}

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
    pub tables: Vec<(Pgd, PageTables)>,
    /// By address. It is empty until the page tables have been walked.
    pub mappings: Vec<Mapping>,
}

impl Process {
    pub fn pgds(&self) -> Vec<Pgd> {
        self.tables.iter().map(|(pgd, _)| *pgd).collect()
    }

    /// The page tables on which its fastcalls run.
    pub fn running_pgd(&self) -> Pgd {
        self.tables.last().map_or(Pgd::Kernel, |(pgd, _)| *pgd)
    }

    /// What one of its page tables has at `address`.
    pub fn mapping(&self, pgd: Pgd, address: VirtAddr) -> Option<&Mapping> {
        let after = self.mappings.partition_point(|mapping| mapping.start <= address);
        let mapping = self.mappings.get(..after)?.iter().rfind(|it| it.tables.contains(&pgd))?;
        address.offset_in(mapping.start, mapping.size).map(|_| mapping)
    }

    /// Reads fastcall space, without another walk.
    pub fn read(&self, kernel: &Kernel, pgd: Pgd, start: VirtAddr, size: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length(size)];
        let (mut address, mut rest) = (start, bytes.as_mut_slice());
        while !rest.is_empty() {
            let mapping = self.mapping(pgd, address).ok_or(Error::Unmapped(address))?;
            let offset = address.0.wrapping_sub(mapping.start.0);
            let left = mapping.size.saturating_sub(offset);
            let (now, later) = rest.split_at_mut(rest.len().min(length(left)));
            kernel.target().read(mapping.frame.plus(offset), now)?;
            (address, rest) = (address.plus(left), later);
        }
        Ok(bytes)
    }

    /// Whether the kernel's records of the space are whole, and not in the middle of a change.
    pub fn is_settled(&self) -> bool {
        self.intact && !self.changing
    }

    /// Before any function runs, the dispatcher leaves a return address on the stack. Only an
    /// exception clears that, and then the caller's RIP is saved.
    pub fn has_called(&self, kernel: &Kernel) -> Result<bool> {
        for mapping in &self.mappings {
            let place = match mapping.role {
                Some(Role::Caller) => mapping.frame,
                Some(Role::Stack) => mapping.frame.plus(mapping.size.saturating_sub(CALLER_SIZE)),
                _ => continue,
            };
            if kernel.target().read_bytes(place, CALLER_SIZE)?.iter().any(|&it| it != 0) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
