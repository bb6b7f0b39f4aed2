// SPDX-License-Identifier: MIT OR Apache-2.0

//! NMIs and exceptions. The frame that the CPU pushes is the witness of where they land.

use super::scene::Site;
use super::{Comparison, Injector, Kind, Landing};
use crate::bytes::number;
use crate::{Interruption, Registers, Result, Trap, VirtAddr};

const DEBUG: u8 = 1;
const NMI: u8 = 2;
const DOUBLE_FAULT: u8 = 8;
const GENERAL_PROTECTION: u8 = 13;
const PAGE_FAULT: u8 = 14;
const GATE_SIZE: u64 = 16;

fn has_error_code(vector: u8) -> bool {
    matches!(vector, 8 | 10..=14 | 17 | 21 | 29 | 30)
}

impl Injector<'_> {
    /// Leaves the vCPU at the first instruction of the handler or, if that returns, at `site` again.
    pub(super) fn interrupt(&mut self, site: &Site, is_over: &dyn Fn() -> bool) -> Result<()> {
        let (vector, event, effect) = if self.fault.kind() == Kind::Nmi {
            (NMI, Interruption::Nmi, "sent an NMI".into())
        } else {
            let given = self.fault.number("vector").and_then(|vector| vector.try_into().ok());
            let vector = given.unwrap_or(GENERAL_PROTECTION);
            let error_code = has_error_code(vector).then_some(0);
            let address = (vector == PAGE_FAULT).then_some(VirtAddr(0));
            let event = Interruption::Exception { vector, error_code, address };
            (vector, event, format!("raised vector {vector}"))
        };
        let Some(handler) = self.handler(&site.registers, vector)? else {
            self.seen.miss = Some(format!("the guest has no handler for vector {vector}"));
            return Ok(());
        };
        // The frame may not fit on the stack.
        let last_resort = self.handler(&site.registers, DOUBLE_FAULT)?;
        last_resort.into_iter().chain([handler]).try_for_each(|it| self.scene.set(it))?;

        self.scene.control.interrupt(site.cpu, event)?;
        // This stands if the guest dies before any handler runs.
        self.seen.landing = Some(Landing { effect: effect.clone(), ..self.scene.landing(site) });
        let trap = self.scene.run(site.cpu, is_over)?;
        self.scene.clear_all()?;
        let Some(trap) = trap else {
            self.seen.landing = None;
            self.seen.miss = Some("the vCPU never reached the handler".into());
            return Ok(());
        };
        if trap.registers.rip != handler.0 {
            // The RIP that a double fault saves is undefined.
            let note = |it: &mut Landing| it.effect += ", which became a double fault";
            self.seen.landing.iter_mut().for_each(note);
            return Ok(());
        }
        let frame = VirtAddr(trap.registers.get("rsp")).plus(8 * u64::from(has_error_code(vector)));
        let mut saved = [0; 8];
        self.scene.kernel.read_as(&trap.registers, frame, &mut saved)?;
        let registers = Registers { rip: number(&saved), ..site.registers };
        if registers.rip != site.registers.rip {
            let real = Site::new(Trap { cpu: trap.cpu, registers }, site.task.clone());
            let real = Site { fastcall: site.fastcall.clone(), ..real };
            self.seen.landing = Some(Landing { effect, ..self.scene.landing(&real) });
        } else if matches!(vector, DEBUG | NMI) {
            self.await_return(site, is_over)?;
        }
        Ok(())
    }

    /// If the handler gives every register back, the event has left no trace, whatever the call goes
    /// on to return. A call's text cannot be freed while the call is under way.
    fn await_return(&mut self, site: &Site, is_over: &dyn Fn() -> bool) -> Result<()> {
        let scene = &mut self.scene;
        let frame = scene.tables(site)?.translate(scene.kernel.target(), site.rip())?;
        scene.set_in(site.rip(), frame)?;
        if site.step.is_some() {
            scene.catch_ends()?;
        }
        // The handler itself may pass the instruction, on its own stack.
        let place = |it: &Registers| (it.rip, it.get("rsp"));
        while let Some(trap) = scene.run(site.cpu, is_over)? {
            if place(&trap.registers) == place(&site.registers) {
                self.seen.comparison =
                    Some(Comparison::of_return(&site.registers, &trap.registers));
                break;
            } else if scene.end_at(&trap).is_some() {
                break;
            }
        }
        scene.clear_all()
    }

    /// Linux leaves the gates of unused vectors pointing at code that it frees.
    fn handler(&self, registers: &Registers, vector: u8) -> Result<Option<VirtAddr>> {
        let kernel = self.scene.kernel;
        let gate = VirtAddr(registers.idt_base).plus(GATE_SIZE * u64::from(vector));
        let (low, high) = (kernel.word(gate)?, kernel.word(gate.plus(8))?);
        let address = VirtAddr(high << 32 | low >> 48 << 16 | low & 0xffff);
        Ok(kernel.text()?.contains(&address).then_some(address))
    }
}
