// SPDX-License-Identifier: MIT OR Apache-2.0

//! The faults that change a register, memory or a page table.

use super::comparison::Flip;
use super::scene::{Scene, Site};
use super::spec::register_names;
use super::{Fault, Injector, Kind, Landing};
use crate::paging::{PRESENT, USER, WRITABLE};
use crate::{Error, PageTables, Region, Result, Role, VirtAddr};

/// `push %es`, which long mode lacks.
const INVALID: &[u8] = &[0x06];
const CALL_SELF: &[u8] = &[0xe8, 0xfb, 0xff, 0xff, 0xff];
const JUMP_TO_SELF: &[u8] = &[0xeb, 0xfe];
/// In a function pointer, the lowest that takes it out of all that is mapped.
const DEFAULT_TABLE_BIT: u64 = 32;

/// What a process chooses freely, and the dispatcher hands to the function as it is.
const CALLERS_REGISTERS: [&str; 10] =
    ["rsi", "rdx", "r10", "r8", "rbx", "rbp", "r12", "r13", "r14", "r15"];

/// What was done, with the bit if it is the flip of one; or why it could not be done.
type Effect = std::result::Result<(String, Option<Flip>), String>;

impl Injector<'_> {
    pub(super) fn harm(&mut self, site: &Site) -> Result<()> {
        let (fault, scene) = (self.fault, &mut self.scene);
        let landing = scene.landing(site);
        let (bit, offset) = (fault.number("bit"), fault.number("offset").unwrap_or(0));
        let mut is_shared = false;
        let effect = match (fault.kind(), bit) {
            (Kind::Register, _) => {
                scene.flip_register(site, fault.word("reg"), bit.unwrap_or(0))?
            }
            (Kind::Table, _) => {
                let address = scene.table_entry(site)?.plus(offset);
                let what = if offset < 8 { "the function pointer" } else { "a constant" };
                scene.flip(site, address, bit.unwrap_or(DEFAULT_TABLE_BIT), what)?
            }
            (Kind::Text, Some(bit)) => match scene.kernel.decode(&site.registers).len() as u64 {
                bytes if bit < 8 * bytes => scene.flip(site, site.rip(), bit, "the instruction")?,
                bytes => Err(format!("`{}` has only {} bits", landing.instruction, 8 * bytes)),
            },
            (Kind::Text, None) => scene.rewrite(site, INVALID, "an invalid opcode")?,
            (Kind::Stack, _) => scene.rewrite(site, CALL_SELF, "a call to itself")?,
            (Kind::Hang, _) => scene.rewrite(site, JUMP_TO_SELF, "a jump to itself")?,
            (kind, _) => {
                let (region, page) = scene.page(fault, site)?.ok_or_else(damaged)?;
                let what = format!("the {} page", region.role);
                is_shared = kind == Kind::Data && region.role == Role::Shared;
                match kind {
                    Kind::Data if offset + 8 > region.size => {
                        Err(format!("the {} region has only {} bytes", region.role, region.size))
                    }
                    Kind::Data => scene.flip(site, page.plus(offset), bit.unwrap_or(0), &what)?,
                    _ => scene.remap(site, kind, page, &what)?,
                }
            }
        };
        match effect {
            Ok((effect, flip)) => {
                let unprivileged = is_shared
                    || matches!(flip, Some(Flip::Register(name, _)) if is_input(site, name));
                self.flip = flip;
                self.seen.is_lasting = fault.kind() == Kind::Text && !site.is_in_function();
                self.seen.landing = Some(Landing { effect, unprivileged, ..landing });
            }
            Err(miss) => self.seen.miss = Some(miss),
        }
        Ok(())
    }
}

/// Whether the process could have made the call with any value in that register.
fn is_input(site: &Site, register: &str) -> bool {
    match (site.step, register) {
        _ if site.has_entered => false,
        (None, _) => false,
        (Some(step), "rdi") => step == 1,
        // By then it is the third argument, and no longer the return address.
        (_, "rcx") => site.is_in_function(),
        _ => CALLERS_REGISTERS.contains(&register),
    }
}

fn damaged() -> Error {
    Error::Damaged("the kernel's record of the fastcall is damaged".into())
}

impl Scene<'_> {
    /// The page that `fault` is for, with its region.
    pub fn page(&self, fault: &Fault, site: &Site) -> Result<Option<(Region, VirtAddr)>> {
        let Some(fastcall) = &site.fastcall else { return Ok(None) };
        let space = self.space(site)?;
        let is_wanted = |role: &&&str| fault.word("page").is_none_or(|wanted| wanted == **role);
        for &role in fault.kind().pages().iter().filter(is_wanted) {
            let mut regions = space.regions.iter().filter(|region| region.role.name() == role);
            let address = match role {
                "text" => Some(fastcall.function),
                "table" => Some(self.table_entry(site)?),
                "stack" | "caller" => regions.nth(site.cpu).map(|region| region.start),
                _ => regions.find(|it| it.index == Some(fastcall.index)).map(|it| it.start),
            };
            if let Some((region, address)) = address.and_then(|it| Some((space.region(it)?, it))) {
                return Ok(Some((region.clone(), address.page())));
            }
        }
        Ok(None)
    }

    fn table_entry(&self, site: &Site) -> Result<VirtAddr> {
        let space = self.space(site)?;
        let table = space.regions.iter().find(|region| region.role == Role::Table);
        let (table, fastcall) = table.zip(site.fastcall.as_ref()).ok_or_else(damaged)?;
        let entries = self.kernel.debug().field("fastcall_table.entries")?;
        Ok(table.start.plus(entries.element(fastcall.index)))
    }

    pub fn tables(&self, site: &Site) -> Result<PageTables> {
        site.task.mm.map_or(Ok(self.kernel.tables()), |mm| self.kernel.tables_of(mm))
    }

    fn flip_register(&mut self, site: &Site, name: Option<&str>, bit: u64) -> Result<Effect> {
        let (name, mut registers) = (name.unwrap_or("rsi"), site.registers);
        let places =
            registers.general.iter_mut().chain([&mut registers.rip, &mut registers.rflags]);
        let found = register_names().into_iter().zip(places).find(|(known, _)| *known == name);
        let (name, place) = found.ok_or_else(|| Error::NotFound(format!("there is no {name}")))?;
        let (old, new) = (*place, *place ^ 1 << bit);
        *place = new;
        // VMX refuses to enter a guest that has one of these, and no CPU has a latch for them.
        if name == "rflags" && matches!(bit, 1 | 3 | 5 | 15 | 17 | 22..) {
            return Ok(Err(format!("bit {bit} of rflags cannot change in long mode")));
        } else if name == "rip" && self.kernel.tables().canonical(new).0 != new {
            return Ok(Err(format!("rip cannot hold {new:#x}, which is not canonical")));
        }
        self.set_registers(site.cpu, registers)?;
        let effect = format!("changed {name} from {old:#x} to {new:#x}");
        Ok(Ok((effect, Some(Flip::Register(name, old ^ new)))))
    }

    fn flip(&self, site: &Site, start: VirtAddr, bit: u64, what: &str) -> Result<Effect> {
        let address = start.plus(bit / 8);
        let frame = self.tables(site)?.translate(self.kernel.target(), address)?;
        let mut old = [0];
        self.control.read(frame, &mut old)?;
        let (old, new) = (old[0], old[0] ^ 1 << (bit % 8));
        self.control.write(frame, &[new])?;
        let effect =
            format!("changed a byte of {what}, at {address}, from {old:#04x} to {new:#04x}");
        Ok(Ok((effect, Some(Flip::Byte(address, old ^ new)))))
    }

    fn rewrite(&self, site: &Site, code: &[u8], what: &str) -> Result<Effect> {
        let tables = self.tables(site)?;
        for (offset, byte) in (0..).zip(code) {
            let frame = tables.translate(self.kernel.target(), site.rip().plus(offset))?;
            self.control.write(frame, &[*byte])?;
        }
        Ok(Ok((format!("replaced the instruction with {what}"), None)))
    }

    /// A right must be granted at every level, and in both of KPTI's top-level tables.
    fn remap(&self, site: &Site, kind: Kind, page: VirtAddr, what: &str) -> Result<Effect> {
        let (target, tables) = (self.kernel.target(), self.tables(site)?);
        let for_user = self.kernel.kpti()?.then(|| tables.user_half());
        let mut entries = Vec::new();
        for tables in for_user.into_iter().chain([tables]) {
            tables.walk(target, page, |at, value| entries.push((at, value)))?;
        }
        let (set, clear, state) = match kind {
            Kind::PteUser => (USER, 0, "user-accessible"),
            Kind::PteWrite => (WRITABLE, 0, "writable"),
            _ => (0, PRESENT, "absent"),
        };
        let levels = if kind == Kind::Unmap { 1 } else { entries.len() };
        for (at, value) in entries.into_iter().rev().take(levels) {
            self.control.write(at, &((value | set) & !clear).to_le_bytes())?;
        }
        self.control.flush_tlbs()?;
        Ok(Ok((format!("made {what} at {page} {state}"), None)))
    }
}
