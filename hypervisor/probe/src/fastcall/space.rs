// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel's own records of a process's fastcall space.

use serde::Serialize;
use strum::{AsRefStr, Display, EnumString};

use super::layout::{self, REGION_LIMIT, REGION_SIZE_LIMIT, RegionLayout};
use crate::bytes::words;
use crate::{Arch, Damage, Error, Fastcall, Kernel, PAGE_SIZE, PhysAddr, Result, VirtAddr};

/// What a region is for. It is spelled as in `/proc/PID/fastcall_maps`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, AsRefStr, Display, EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    /// The table, or one CPU's alias of its first page.
    Table,
    /// Code.
    Text,
    /// One CPU's stack.
    Stack,
    /// Where the dispatcher saves the caller on one CPU.
    Caller,
    /// Memory that only its fastcall can reach.
    Private,
    /// Memory that the process can read and write too.
    Shared,
    /// Memory that the process can read too.
    #[serde(rename = "shared-ro")]
    #[strum(serialize = "shared-ro")]
    SharedReadOnly,
    /// A device's registers.
    Mmio,
    /// Memory of the provider's, which several processes may have.
    Device,
    /// One that a changed kernel adds. Only fastcalls may reach it.
    #[serde(untagged)]
    #[strum(default, transparent)]
    Other(String),
}

impl Role {
    /// Its spelling.
    pub fn name(&self) -> &str {
        self.as_ref()
    }

    /// Whether a space has one such region for each CPU, as the dispatcher's scratch space.
    pub fn is_per_cpu(&self) -> bool {
        matches!(self, Self::Stack | Self::Caller)
    }

    /// Whether it is a provider's, and so may be in several processes.
    pub fn is_device(&self) -> bool {
        matches!(self, Self::Mmio | Self::Device)
    }
}

/// What the kernel means to have mapped somewhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    /// Its first address.
    pub start: VirtAddr,
    /// Its bytes, in whole pages.
    pub size: u64,
    /// The bytes that were asked for. A kernel that does not record them gives `size`.
    pub length: u64,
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
        self.fastcalls.iter().find(|call| call.contains(address))
    }

    /// The regions that have `role`.
    pub(crate) fn with_role(&self, role: &Role) -> impl Iterator<Item = &Region> {
        self.regions.iter().filter(move |region| region.role == *role)
    }
}

impl Kernel<'_> {
    /// All fastcalls and regions of an `mm`. `None` if it never had a fastcall.
    pub fn space(&self, mm: VirtAddr, damage: &mut Damage) -> Result<Option<Space>> {
        let Some(address) = self.space_address(mm)? else { return Ok(None) };
        let (fields, slots) = (RegionLayout::resolve(self.debug())?, self.call_layout()?.slots);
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
        let debug = self.fastcall_types()?;
        let [creation, change] = layout::LOCK_OWNERS.map(|path| debug.field(path));
        let owner = match self.space_address(mm)? {
            Some(space) => change.map(|field| space.plus(field.offset)),
            None if self.arch() == Arch::Arm64 => self.symbol(layout::ARM64_CREATION_LOCK),
            None => creation.map(|field| mm.plus(field.offset)),
        };
        owner.map_or(Ok(false), |owner| Ok(self.word(owner)? != 0))
    }

    /// The highest page table of the space that all processes without fastcalls share.
    pub(crate) fn empty_tree(&self) -> Result<Option<PhysAddr>> {
        let tree = self.symbol(layout::EMPTY_TREE)?;
        let root = self.pointer(tree.plus(self.debug().field(layout::TREE_ROOT)?.offset))?;
        root.map(|root| self.translate(root)).transpose()
    }

    /// The regions of that space, which starts at `start`.
    pub(super) fn empty_space(&self, start: VirtAddr, damage: &mut Damage) -> Result<Space> {
        let mut space = Space::default();
        match self.symbol(layout::EMPTY_REGIONS) {
            Ok(head) => self.add_regions(&mut space, head, None, damage)?,
            Err(_) if self.arch() == Arch::Arm64 => {}
            Err(_) => space.regions.push(Region {
                start,
                size: PAGE_SIZE,
                length: PAGE_SIZE,
                role: Role::Table,
                index: None,
                user_address: None,
                view: None,
            }),
        }
        space.regions.sort_by_key(|region| region.start);
        Ok(space)
    }

    fn add_regions(
        &self,
        space: &mut Space,
        head: VirtAddr,
        index: Option<u64>,
        damage: &mut Damage,
    ) -> Result<()> {
        let node = RegionLayout::resolve(self.debug())?.node;

        let limit = REGION_LIMIT.saturating_sub(space.regions.len());
        for address in self.list("a list of regions", head, node, limit, damage)? {
            let region = self.region(address, index);
            space.regions.extend(damage.tolerate(format_args!("the region at {address}"), region)?);
        }
        Ok(())
    }

    fn region(&self, address: VirtAddr, index: Option<u64>) -> Result<Region> {
        let fields = RegionLayout::resolve(self.debug())?;
        let RegionLayout { start, size, role, user_address, view, .. } = fields;
        let length = self.debug().field(layout::REGION_LENGTH).unwrap_or(size);
        let record = self.record(address, &[start, size, length, role, user_address, view])?;
        let (start, size, role) = (record.address(start), record.number(size), record.number(role));
        if (start.0 | size) % PAGE_SIZE != 0 || !(1..=REGION_SIZE_LIMIT).contains(&size) {
            return Err(Error::Damaged(format!("it claims {size:#x} bytes at {start}")));
        }
        let roles = self.debug().enumerators(layout::ROLE_ENUM)?;
        let known = roles.iter().find(|(_, value)| *value == role);
        let (name, _) = known.ok_or_else(|| Error::Damaged(format!("there is no role {role}")))?;
        let name = name.trim_start_matches(layout::ROLE_PREFIX).to_lowercase().replace('_', "-");
        let role = name.parse().unwrap_or(Role::Other(name));
        let (user_address, view) = (record.pointer(user_address), record.pointer(view));
        let length = record.number(length).min(size);
        Ok(Region { start, size, length, role, index, user_address, view })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_role_has_one_spelling() {
        for name in "table text stack caller private shared shared-ro mmio device new".split(' ') {
            let role: Role = name.parse().unwrap();
            assert_eq!(matches!(role, Role::Other(_)), name == "new");
            assert_eq!((role.name(), format!("{role:9}")), (name, format!("{name:9}")));
            assert_eq!(serde_json::to_value(&role).unwrap(), name);
        }
    }
}
