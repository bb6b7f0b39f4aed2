// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel's own account of a process's fastcall space.

use std::fmt;

use serde::{Serialize, Serializer};

use super::record::layout;
use super::{Fastcall, Kernel};
use crate::bytes::words;
use crate::{Damage, DebugInfo, Error, Field, PAGE_SIZE, PhysAddr, Result, VirtAddr};

/// Two for each of the most CPUs that Linux supports, and then some.
const REGION_LIMIT: usize = 1 << 15;
/// All that is mapped lies in 4 GiB.
const REGION_SIZE_LIMIT: u64 = 1 << 32;

layout!(Fields {
    common_regions: "fastcall_space.regions",
    own_regions: "fastcall.regions",
    node: "fastcall_region.node",
    start: "fastcall_region.addr",
    size: "fastcall_region.size",
    role: "fastcall_region.role",
    user_address: "fastcall_region.user_addr",
    view: "fastcall_region.view",
});

pub(super) struct Layout {
    fields: Fields,
    roles: Vec<(u64, Role)>,
    /// The owners of the mutexes for creating a space and for changing one. PREEMPT_RT has none.
    locks: Option<[Field; 2]>,
}

impl Layout {
    fn resolve(debug: &DebugInfo) -> Result<Self> {
        let roles = debug.enumerators("fastcall_role")?.into_iter().map(|(name, value)| {
            let name = name.trim_start_matches("FASTCALL_ROLE_").to_lowercase().replace('_', "-");
            (value, Role::named(name))
        });
        let creation = debug.field("mm_struct.context.lock.owner").ok();
        let locks = creation.zip(debug.field("fastcall_space.lock.owner").ok()).map(Into::into);
        Ok(Self { fields: Fields::resolve(debug)?, roles: roles.collect(), locks })
    }
}

/// What a region is for. It is spelled as in `/proc/PID/fastcall_maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// The table.
    Table,
    /// Code.
    Text,
    /// One CPU's stack.
    Stack,
    /// Memory that the process can read and write too.
    Shared,
    /// Memory that the process can read too.
    SharedReadOnly,
    /// A device's registers.
    Mmio,
    /// Memory of the provider's, which several processes may have.
    Device,
    /// `private`, `caller`, or one that a changed kernel adds. Only fastcalls may reach it.
    Other(String),
}

impl Role {
    fn named(name: String) -> Self {
        use Role::{Device, Mmio, Shared, SharedReadOnly, Stack, Table, Text};
        let known = [Table, Text, Stack, Shared, SharedReadOnly, Mmio, Device];
        known.into_iter().find(|role| role.name() == name).unwrap_or(Self::Other(name))
    }

    /// Its spelling.
    pub fn name(&self) -> &str {
        match self {
            Self::Table => "table",
            Self::Text => "text",
            Self::Stack => "stack",
            Self::Shared => "shared",
            Self::SharedReadOnly => "shared-ro",
            Self::Mmio => "mmio",
            Self::Device => "device",
            Self::Other(name) => name,
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl Serialize for Role {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// What the kernel means to have mapped somewhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    /// Its first address.
    pub start: VirtAddr,
    /// Its bytes, in whole pages.
    pub size: u64,
    /// What it is for.
    pub role: Role,
    /// The fastcall that it belongs to, if it belongs to one.
    pub index: Option<u64>,
    /// Where the process was given a view of it.
    pub user_address: Option<VirtAddr>,
    /// The `struct file` behind that view.
    pub view: Option<VirtAddr>,
}

/// The fastcalls of one `mm`.
#[derive(Clone, Debug, Default)]
pub struct Space {
    /// By index.
    pub fastcalls: Vec<Fastcall>,
    /// By address.
    pub regions: Vec<Region>,
}

impl Space {
    /// The region that holds `address`.
    pub fn region(&self, address: VirtAddr) -> Option<&Region> {
        let after = self.regions.partition_point(|region| region.start <= address);
        let region = self.regions.get(after.checked_sub(1)?)?;
        address.offset_in(region.start, region.size).map(|_| region)
    }

    /// The fastcall whose text holds `address`.
    pub fn fastcall(&self, address: VirtAddr) -> Option<&Fastcall> {
        self.fastcalls.iter().find(|call| address.offset_in(call.text, call.text_size).is_some())
    }
}

impl Kernel<'_> {
    /// All fastcalls and regions of an `mm`. `None` if it never had a fastcall.
    pub fn space(&self, mm: VirtAddr, damage: &mut Damage) -> Result<Option<Space>> {
        let Some(address) = self.space_address(mm)? else { return Ok(None) };
        let fields = &self.layout(&self.layouts.space, Layout::resolve)?.fields;
        let slots = self.slots()?;
        let record = self.record(address, &[slots])?;

        let mut space = Space::default();
        self.add_regions(&mut space, address.plus(fields.common_regions.offset), None, damage)?;
        for (index, slot) in (0..).zip(words(record.bytes(slots))).filter(|(_, slot)| *slot != 0) {
            let fastcall = self.fastcall_at(VirtAddr(slot), index);
            if let Some(fastcall) = damage.tolerate(format_args!("fastcall {index}"), fastcall)? {
                space.fastcalls.push(fastcall);
                let head = VirtAddr(slot).plus(fields.own_regions.offset);
                self.add_regions(&mut space, head, Some(index), damage)?;
            }
        }
        space.regions.sort_by_key(|region| region.start);
        Ok(Some(space))
    }

    /// Whether a lock is held under which the page tables and these records may disagree.
    pub(crate) fn is_changing(&self, mm: VirtAddr) -> Result<bool> {
        let Some([creation, change]) = self.layout(&self.layouts.space, Layout::resolve)?.locks
        else {
            return Ok(false);
        };
        let owner = match self.space_address(mm)? {
            Some(space) => space.plus(change.offset),
            None => mm.plus(creation.offset),
        };
        Ok(self.word(owner)? != 0)
    }

    /// The highest page table of the space that all processes without fastcalls share.
    pub(crate) fn empty_tree(&self) -> Result<Option<PhysAddr>> {
        let tree = self.symbol("fastcall_empty_tree")?;
        let root = self.pointer(tree.plus(self.debug.field("fastcall_tree.root")?.offset))?;
        root.map(|root| self.translate(root)).transpose()
    }

    fn add_regions(
        &self,
        space: &mut Space,
        head: VirtAddr,
        index: Option<u64>,
        damage: &mut Damage,
    ) -> Result<()> {
        let layout = self.layout(&self.layouts.space, Layout::resolve)?;
        let limit = REGION_LIMIT.saturating_sub(space.regions.len());
        for address in self.list("a list of regions", head, layout.fields.node, limit, damage)? {
            let region = self.region(layout, address, index);
            space.regions.extend(damage.tolerate(format_args!("the region at {address}"), region)?);
        }
        Ok(())
    }

    fn region(&self, layout: &Layout, address: VirtAddr, index: Option<u64>) -> Result<Region> {
        let Fields { start, size, role, user_address, view, .. } = layout.fields;
        let record = self.record(address, &[start, size, role, user_address, view])?;
        let (start, size, role) = (record.address(start), record.number(size), record.number(role));
        if (start.0 | size) % PAGE_SIZE != 0 || !(1..=REGION_SIZE_LIMIT).contains(&size) {
            return Err(Error::Damaged(format!("it claims {size:#x} bytes at {start}")));
        }
        let known = layout.roles.iter().find(|(value, _)| *value == role);
        let (_, role) = known.ok_or_else(|| Error::Damaged(format!("there is no role {role}")))?;
        let (user_address, view) = (record.pointer(user_address), record.pointer(view));
        Ok(Region { start, size, role: role.clone(), index, user_address, view })
    }
}
