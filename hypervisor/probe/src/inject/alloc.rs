// SPDX-License-Identifier: MIT OR Apache-2.0

//! Fails one allocation of a registration, through the task's `fail_nth`.
//!
//! That is what /proc/PID/fail-nth sets. Setting it from outside confines it to the registration,
//! in a program that knows nothing of it.

use super::scene::{Site, is_selected};
use super::{Comparison, FOLLOW_MAX, Injector, Landing, within};
use crate::{CallEnd, Error, Result, Trap, VirtAddr};

/// Linux asks this function about each allocation, and it counts `fail_nth` down.
const ARBITER: &str = "should_fail_ex";

impl Injector<'_> {
    pub(super) fn on_registration(
        &mut self,
        trap: Trap,
        is_over: &dyn Fn() -> bool,
    ) -> Result<bool> {
        let kernel = self.scene.kernel;
        let name = |register, field| {
            let member = kernel.debug().field(field)?.offset;
            kernel
                .string(VirtAddr(kernel.word(VirtAddr(trap.registers.get(register)).plus(member))?))
        };
        let provider = name("rdi", "fastcall_provider.name")?;
        let name = format!("{provider}/{}", name("rsi", "fastcall_function.name")?);
        let task = kernel.current_task(trap.cpu)?;
        let is_wanted = !self.scene.spared.contains(&task.pid)
            && is_selected(self.fault, trap.cpu, Some(&name));
        if !is_wanted || !self.count.is_due() {
            return Ok(false);
        }

        let lacking = |_| Error::Missing("fail_nth; build it with CONFIG_FAULT_INJECTION".into());
        let counter = kernel.debug().field("task_struct.fail_nth").map_err(lacking)?;
        let counter = kernel.translate(task.address.plus(counter.offset))?;
        let control = self.scene.control;
        let left = || {
            let mut bytes = [0; 4];
            control.read(counter, &mut bytes).map(|()| u32::from_le_bytes(bytes))
        };
        let nth = self.fault.number("nth").and_then(|nth| u32::try_from(nth).ok()).unwrap_or(1);
        let arbiter = kernel.symbol(ARBITER)?;
        let back = VirtAddr(kernel.word(VirtAddr(trap.registers.get("rsp")))?);
        self.scene.clear_all()?;
        self.scene.set(arbiter).and_then(|()| self.scene.set(back))?;
        control.write(counter, &nth.to_le_bytes())?;

        // The registration may sleep, and go on on another vCPU.
        self.scene.release(trap.cpu)?;
        let is_late = within(FOLLOW_MAX, is_over);
        while let Some(trap) = self.scene.next_trap(&is_late)? {
            let is_ours = kernel.current_task(trap.cpu)?.address == task.address;
            if is_ours && trap.registers.rip == back.0 {
                let unused = left()?;
                control.write(counter, &[0; 4])?;
                if unused > 0 {
                    let made = nth.saturating_sub(unused);
                    self.seen.landing = None;
                    self.seen.miss = Some(format!("registering {name} took {made} allocations"));
                }
                let result = (trap.registers.get("rax") << 32).cast_signed() >> 32;
                self.seen.end = Some(CallEnd::Returned(result.cast_unsigned()));
                self.seen.comparison = Some(Comparison {
                    expected_end: Some(CallEnd::Returned(0)),
                    differences: Vec::from_iter(
                        (result != 0).then(|| format!("registering {name} failed")),
                    ),
                    ..Comparison::default()
                });
                self.scene.clear_all()?;
                self.audit()?;
                return self.leave(trap.cpu, task.pid, is_over).map(|()| true);
            } else if is_ours && left()? == 1 {
                let size = trap.registers.get("rsi");
                let asker = kernel.label(VirtAddr(trap.registers.get("rdi"))).unwrap_or_default();
                let unit = if asker == "failslab" { "bytes" } else { "pages" };
                self.seen.landing = Some(Landing {
                    fastcall: Some(name.clone()),
                    effect: format!("failed allocation {nth}, of {size} {unit}, by {asker}"),
                    ..self.scene.landing(&Site::new(trap, task.clone()))
                });
            }
            self.scene.release(trap.cpu)?;
        }
        // It would fail some later allocation. The task cannot have ended without that trap.
        control.write(counter, &[0; 4])?;
        Ok(true)
    }
}
