// SPDX-License-Identifier: MIT OR Apache-2.0

//! Learns how a call would end without its fault.
//!
//! With the VM paused, the call is stepped to its end, and then its registers and pages are put
//! back. So the call with the fault starts from the very same arguments, vCPU and memory, whatever
//! those are in other runs.

use std::thread;
use std::time::Duration;

use super::comparison::{Comparison, Flip};
use super::session::{Session, Vcpu};
use crate::arch::instruction::is_repeatable;
use crate::{
    CallEnd, Error, PAGE_BYTES, PAGE_SIZE, PhysAddr, Region, Register, Registers, Result, Role,
    Space, Trap, VirtAddr,
};

const STEPS_MAX: usize = 2000;
/// Of all the writable regions of the process.
const BYTES_MAX: u64 = 4 << 20;
/// How long pages that differ are watched for a writer in the kernel, such as a provider's timer.
const QUIET: Duration = Duration::from_millis(50);
const PAGES_NAMED: usize = 3;

struct SavedPage {
    address: VirtAddr,
    frame: PhysAddr,
    region: Region,
    bytes: Vec<u8>,
}

/// The end of a call without its fault.
pub struct DryRun {
    end: CallEnd,
    registers: Registers,
    /// All that the function can write, but for its scratch space.
    pages: Vec<SavedPage>,
    has_threads: bool,
}

impl Session<'_> {
    /// Leaves the vCPU where it was. `None` if the call cannot be undone or repeated.
    pub fn dry_run(&mut self, vcpu: &Vcpu, is_over: &dyn Fn() -> bool) -> Result<Option<DryRun>> {
        self.control.pause()?;
        let dry_run = self.run_and_undo(vcpu, is_over);
        self.control.resume()?;
        dry_run
    }

    fn run_and_undo(&mut self, vcpu: &Vcpu, is_over: &dyn Fn() -> bool) -> Result<Option<DryRun>> {
        let space = self.space(vcpu)?;
        let (Some(mm), Some(mut pages)) = (vcpu.task.mm, self.save(vcpu, &space)?) else {
            return Ok(None);
        };
        let users = self.kernel.debug().field("mm_struct.mm_users")?;
        let has_threads = self.kernel.record(mm, &[users])?.number(users) > 1;

        let (end, registers) = self.step_to_end(vcpu, &space, is_over)?;
        let contents = self.read_pages(&pages)?;
        for (page, after) in pages.iter_mut().zip(contents) {
            if after != page.bytes {
                self.control.write(page.frame, &std::mem::replace(&mut page.bytes, after))?;
            }
        }
        self.set_registers(vcpu.cpu, vcpu.registers)?;
        pages.retain(|page| !page.region.role.is_per_cpu());
        Ok(end.map(|end| DryRun { end, registers, pages, has_threads }))
    }

    /// `None` if there is too much, or a device could see the call twice.
    fn save(&self, vcpu: &Vcpu, space: &Space) -> Result<Option<Vec<SavedPage>>> {
        let regions =
            space.regions.iter().filter(|it| !matches!(it.role, Role::Table | Role::Text));
        let has_device = regions.clone().any(|it| it.role.is_device());
        if has_device || regions.clone().map(|region| region.size).sum::<u64>() > BYTES_MAX {
            return Ok(None);
        }
        let (tables, mut pages) = (self.tables(vcpu)?, Vec::new());
        for region in regions {
            for address in (0..region.size).step_by(PAGE_BYTES).map(|at| region.start.plus(at)) {
                let frame = match tables.translate(self.kernel.target(), address) {
                    // An earlier fault has taken it away, or a removal is under way.
                    Err(Error::Unmapped(_)) => continue,
                    other => other?,
                };
                pages.push(SavedPage { address, frame, region: region.clone(), bytes: Vec::new() });
            }
        }
        let contents = self.read_pages(&pages)?;
        pages.iter_mut().zip(contents).for_each(|(page, bytes)| page.bytes = bytes);
        Ok(Some(pages))
    }

    /// In one round trip.
    fn read_pages(&self, pages: &[SavedPage]) -> Result<Vec<Vec<u8>>> {
        self.control.prefetch(&Vec::from_iter(pages.iter().map(|page| page.frame)));
        pages.iter().map(|page| Ok(self.control.read_bytes(page.frame, PAGE_SIZE)?)).collect()
    }

    /// Stops early, and gives no end, before anything that registers and pages do not cover.
    fn step_to_end(
        &self,
        vcpu: &Vcpu,
        space: &Space,
        is_over: &dyn Fn() -> bool,
    ) -> Result<(Option<CallEnd>, Registers)> {
        let mut registers = vcpu.registers;
        for _ in 0..STEPS_MAX {
            let pc = registers.pc();
            let is_in_call = self.path.is_in_entry(pc)
                || self.path.dispatcher.contains(&pc)
                || space.region(pc).is_some_and(|region| region.role == Role::Text);
            let end = self.path.end_at(&registers);
            if end.is_some()
                || !is_in_call
                || is_over()
                || !is_repeatable(&self.kernel.decode(&registers))
            {
                return Ok((end, registers));
            }
            let step = self.control.step(vcpu.cpu)?;
            registers = step.registers;
            if step.overran && self.path.end_at(&registers).is_none() {
                return Err(Error::Damaged("the call got away from its dry run".into()));
            }
        }
        Ok((None, registers))
    }

    /// Compares the call that has just ended, at `trap`, with its dry run.
    pub fn compare(&self, dry_run: &DryRun, trap: &Trap, flip: Option<Flip>) -> Result<Comparison> {
        let mut found = Comparison { expected_end: Some(dry_run.end), ..Comparison::default() };
        let end = self.path.end_at(&trap.registers).unwrap_or(CallEnd::Unknown);
        if end != dry_run.end {
            let expected = dry_run.end;
            found.differences.push(format!("the call {end}, where its dry run {expected}"));
        }
        if let (CallEnd::Returned(_), CallEnd::Returned(_)) = (end, dry_run.end) {
            for &register in Register::GENERAL.iter().filter(|it| **it != Register::RESULT) {
                let bits = trap.registers.get(register) ^ dry_run.registers.get(register);
                if found.is_more_than(flip, Flip::Register(register, bits)) {
                    found.differences.push(format!("the call returned with {register} changed"));
                }
            }
            self.compare_pages(dry_run, flip, &mut found)?;
        }
        found.has_other_writers |= dry_run.has_threads && !dry_run.pages.is_empty();
        Ok(found)
    }

    fn compare_pages(
        &self,
        dry_run: &DryRun,
        flip: Option<Flip>,
        found: &mut Comparison,
    ) -> Result<()> {
        let read_all = || self.read_pages(&dry_run.pages);
        let (contents, mut places) = (read_all()?, Vec::new());
        for (SavedPage { address, region, bytes, .. }, now) in dry_run.pages.iter().zip(&contents) {
            let bits = bytes.iter().zip(now).map(|(old, new)| old ^ new);
            let mut changes = (0..).map(|at| address.plus(at)).zip(bits);
            let first = changes.find(|&(at, bits)| found.is_more_than(flip, Flip::Byte(at, bits)));
            if let Some((at, _)) = first {
                let (role, offset) = (&region.role, at.0 - region.start.0);
                places.push(format!(
                    "the call left other data in a {role} region, from offset {offset:#x}"
                ));
            }
        }
        found.differences.extend(places.into_iter().take(PAGES_NAMED));
        if !found.differences.is_empty() && !contents.is_empty() {
            thread::sleep(QUIET);
            // This empties what the connection remembers of the memory.
            self.control.pause()?;
            let later = read_all();
            self.control.resume()?;
            found.has_other_writers = later? != contents;
        }
        Ok(())
    }
}
