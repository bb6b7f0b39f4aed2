// SPDX-License-Identifier: MIT OR Apache-2.0

//! Follows one call instruction by instruction.

use super::{Call, CodePath, Instruction};
use crate::arch::instruction;
use crate::fastcall::{EntryPath, Symbolizer};
use crate::linux::SWITCH_TO;
use crate::solo::{Pace, Solo, SoloEnd, Watch};
use crate::{Blob, Control, Kernel, Registers, Result, STEPS_MAX, Step, VirtAddr};

/// Fills `call.steps`. Gives whether they reach the instruction that returns to user mode, and the
/// registers where they end. A call that raises an exception, sleeps or runs too long is abandoned.
pub fn follow(
    kernel: &Kernel,
    control: &dyn Control,
    call: &mut Call,
    mut registers: Registers,
) -> Result<(bool, Registers)> {
    // With interrupts held back, nothing would wake this task once another runs.
    let task_switch = kernel.symbol(SWITCH_TO)?;
    let symbols = Symbolizer::new(kernel, call.task.mm, call.fastcall.as_ref());
    while call.steps.len() < STEPS_MAX && registers.pc() != task_switch {
        let (address, decoded) = (registers.pc(), kernel.decode(&registers));
        let location = symbols.locate(address);
        let text = instruction::format(&decoded, |target| symbols.label(target));
        call.steps.push(Instruction { address, location, text, changed: Vec::new() });
        if kernel.returns_to_user(&decoded, &registers) {
            return Ok((true, registers));
        }
        let Step { registers: after, overran } = control.step(call.cpu)?;
        if overran {
            return Ok((false, after));
        }
        if let Some(step) = call.steps.last_mut() {
            step.changed = registers.differences(after).map(|it| (it, after.get(it))).collect();
        }
        registers = after;
    }
    Ok((false, registers))
}

/// Fills `call.path`, from its steps if it has any. Gives the registers where the path ends.
pub fn add_path(
    kernel: &Kernel,
    control: &dyn Control,
    entry: &EntryPath,
    call: &mut Call,
    mut registers: Registers,
) -> Result<Registers> {
    let Some((mm, fastcall)) = call.task.mm.zip(call.fastcall.as_ref()) else {
        return Ok(registers);
    };
    let mut addresses: Vec<_> = call.steps.iter().map(|step| step.address).collect();
    let mut is_over = !addresses.is_empty();
    while !is_over {
        let limit = STEPS_MAX - addresses.len();
        let pace =
            Pace::Steps(Watch { operands: Vec::new(), until: entry.exit_addresses(), limit });
        let run = control.solo(Solo { cpu: call.cpu, writes: Vec::new(), start: None, pace })?;
        addresses.extend(run.steps.iter().map(|step| VirtAddr(step.rip)));
        registers = run.registers;
        is_over = run.end != SoloEnd::Limit || run.steps.is_empty() || addresses.len() >= STEPS_MAX;
    }
    let offset = |address: VirtAddr| address.offset_in(fastcall.text, fastcall.text_size);
    call.path = Some(CodePath {
        elf: kernel.blob(mm, fastcall).and_then(Blob::shared_elf),
        offsets: addresses.into_iter().filter_map(offset).collect(),
        is_complete: entry.end_at(&registers).is_some(),
    });
    Ok(registers)
}
