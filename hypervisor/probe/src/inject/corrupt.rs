// SPDX-License-Identifier: MIT OR Apache-2.0

//! The faults that change a register, memory or a page table.

use super::comparison::Flip;
use super::session::{Session, Vcpu, damaged};
use super::{FaultSite, Injector, Kind};
use crate::arch::instruction::{CALL_SELF, INVALID_OPCODE, JUMP_TO_SELF};
use crate::arch::paging::{PRESENT, USER, WRITABLE};
use crate::fastcall::is_callers_input;
use crate::fastcall::layout::ARGUMENT_REGISTERS;
use crate::{Register, Result, Role, VirtAddr};

/// In a function pointer, the lowest that takes it out of all that is mapped.
const DEFAULT_TABLE_BIT: u64 = 32;

/// What was done, with the bit if it is the flip of one; or why it could not be done.
type Effect = Result<(String, Option<Flip>), String>;

impl Injector<'_> {
    pub(super) fn corrupt(&mut self, vcpu: &Vcpu) -> Result<()> {
        let (fault, session) = (self.fault, &mut self.session);
        let site = session.site(vcpu);
        let (bit, offset) = (fault.number("bit"), fault.number("offset").unwrap_or(0));
        let mut is_shared = false;
        let effect = match (fault.kind(), bit) {
            (Kind::Register, _) => {
                let named = fault.word("reg").and_then(|name| name.parse().ok());
                let register = named.unwrap_or(ARGUMENT_REGISTERS[0]);
                session.flip_register(vcpu, register, bit.unwrap_or(0))?
            }
            (Kind::Table, _) => {
                let address = session.table_entry(vcpu)?.plus(offset);
                let is_pointer = session.kernel.is_in_function_pointer(offset)?;
                let what = if is_pointer { "the function pointer" } else { "a constant" };
                session.flip(vcpu, address, bit.unwrap_or(DEFAULT_TABLE_BIT), what)?
            }
            (Kind::Text, Some(bit)) => match session.kernel.decode(&vcpu.registers).len() as u64 {
                bytes if bit < 8 * bytes => {
                    session.flip(vcpu, vcpu.pc(), bit, "the instruction")?
                }
                bytes => Err(format!("`{}` has only {} bits", site.instruction, 8 * bytes)),
            },
            (Kind::Text, None) => session.rewrite(vcpu, INVALID_OPCODE, "an invalid opcode")?,
            (Kind::Stack, _) => session.rewrite(vcpu, CALL_SELF, "a call to itself")?,
            (Kind::Hang, _) => session.rewrite(vcpu, JUMP_TO_SELF, "a jump to itself")?,
            (kind, _) => {
                let (region, page) = session.page(fault, vcpu)?.ok_or_else(damaged)?;
                let what = format!("the {} page", region.role);
                is_shared = kind == Kind::Data && region.role == Role::Shared;
                match kind {
                    Kind::Data if offset + 8 > region.size => {
                        Err(format!("the {} region has only {} bytes", region.role, region.size))
                    }
                    Kind::Data => session.flip(vcpu, page.plus(offset), bit.unwrap_or(0), &what)?,
                    _ => session.remap(vcpu, kind, page, &what)?,
                }
            }
        };
        match effect {
            Ok((effect, flip)) => {
                let is_input = |register| {
                    let step = vcpu.step.filter(|_| !vcpu.has_entered);
                    let is_light = vcpu.fastcall.as_ref().is_some_and(|it| it.is_light);
                    let has_moved = vcpu.is_in_function() && !is_light;
                    step.is_some_and(|step| is_callers_input(register, step, has_moved))
                };
                let unprivileged =
                    is_shared || matches!(flip, Some(Flip::Register(it, _)) if is_input(it));
                self.flip = flip;
                self.report.is_permanent = fault.kind() == Kind::Text && !vcpu.is_in_function();
                self.report.site = Some(FaultSite { effect, unprivileged, ..site });
            }
            Err(miss) => self.report.miss = Some(miss),
        }
        Ok(())
    }
}

impl Session<'_> {
    fn flip_register(&mut self, vcpu: &Vcpu, register: Register, bit: u64) -> Result<Effect> {
        let (mut registers, tables) = (vcpu.registers, self.kernel.tables());
        if let Some(reason) =
            registers.forbids_flip(register, bit, |it| tables.canonical(it).0 == it)
        {
            return Ok(Err(reason));
        }
        let old = registers.get(register);
        let new = old ^ 1 << bit;
        *registers.get_mut(register).expect("a fault names only writable registers") = new;
        self.set_registers(vcpu.cpu, registers)?;
        let effect = format!("changed {register} from {old:#x} to {new:#x}");
        Ok(Ok((effect, Some(Flip::Register(register, old ^ new)))))
    }

    fn flip(&self, vcpu: &Vcpu, start: VirtAddr, bit: u64, what: &str) -> Result<Effect> {
        let address = start.plus(bit / 8);
        let frame = self.tables(vcpu)?.translate(self.kernel.target(), address)?;
        let mut old = [0];
        self.control.read(frame, &mut old)?;
        let (old, new) = (old[0], old[0] ^ 1 << (bit % 8));
        self.control.write(frame, &[new])?;
        let effect =
            format!("changed a byte of {what}, at {address}, from {old:#04x} to {new:#04x}");
        Ok(Ok((effect, Some(Flip::Byte(address, old ^ new)))))
    }

    fn rewrite(&self, vcpu: &Vcpu, code: &[u8], what: &str) -> Result<Effect> {
        let tables = self.tables(vcpu)?;
        for (offset, byte) in (0..).zip(code) {
            let frame = tables.translate(self.kernel.target(), vcpu.pc().plus(offset))?;
            self.control.write(frame, &[*byte])?;
        }
        Ok(Ok((format!("replaced the instruction with {what}"), None)))
    }

    /// A right must be granted at every level, and in both of KPTI's top-level tables.
    fn remap(&self, vcpu: &Vcpu, kind: Kind, page: VirtAddr, what: &str) -> Result<Effect> {
        let (target, tables) = (self.kernel.target(), self.tables(vcpu)?);
        let for_user = self.kernel.kpti()?.then(|| self.kernel.user_tables(tables)).transpose()?;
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
