// SPDX-License-Identifier: MIT OR Apache-2.0

//! Follows one call instruction by instruction.

use iced_x86::{Code, Decoder, DecoderOptions, Formatter, GasFormatter};

use super::{Call, Instruction};
use crate::{Control, Damage, Kernel, Location, Module, PAGE_SIZE, Registers, Result, VirtAddr};

/// About a minute's worth under emulation. A fastcall that spins must not hold the tracer for ever.
const STEPS_MAX: usize = 20_000;
const INSTRUCTION_MAX: usize = 15;

/// Why the steps of a call end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Walk {
    /// The vCPU stands before the instruction that returns to user mode, which is the last step.
    Returned,
    /// The call raised an exception, went to sleep or ran too long.
    Abandoned,
}

pub struct Stepper<'a> {
    kernel: &'a Kernel<'a>,
    control: &'a dyn Control,
    cpu: usize,
    /// Beyond it another task runs, and with interrupts held back nothing would wake this one.
    task_switch: VirtAddr,
    /// Read when the first address lies in none but them.
    modules: Option<Vec<Module>>,
}

impl<'a> Stepper<'a> {
    pub fn new(kernel: &'a Kernel<'a>, control: &'a dyn Control, cpu: usize) -> Result<Self> {
        Ok(Self {
            kernel,
            control,
            cpu,
            task_switch: kernel.symbol("__switch_to_asm")?,
            modules: None,
        })
    }

    /// Fills `call.steps`, and gives the registers where they end.
    pub fn follow(
        mut self,
        call: &mut Call,
        mut registers: Registers,
    ) -> Result<(Walk, Registers)> {
        while call.steps.len() < STEPS_MAX && registers.rip != self.task_switch.0 {
            let address = VirtAddr(registers.rip);
            let decoded = self.decode(&registers);
            let step = Instruction {
                address,
                location: self.locate(address, call),
                text: self.format(&decoded, call),
                changed: Vec::new(),
            };
            call.steps.push(step);
            if decoded.code() == Code::Sysretq
                || decoded.code() == Code::Iretq && self.leaves(&registers)
            {
                return Ok((Walk::Returned, registers));
            }
            let after = self.control.step(self.cpu)?;
            if after.overran {
                return Ok((Walk::Abandoned, after.registers));
            }
            if let Some(step) = call.steps.last_mut() {
                step.changed = changes(&registers, &after.registers);
            }
            registers = after.registers;
        }
        Ok((Walk::Abandoned, registers))
    }

    fn read(&self, registers: &Registers, address: VirtAddr, buffer: &mut [u8]) -> Result<()> {
        self.kernel.tables().with_root(registers.cr3).read(self.kernel.target(), address, buffer)
    }

    /// Whether the frame of an `iretq` leads to user mode.
    fn leaves(&self, registers: &Registers) -> bool {
        let mut selector = [0];
        let read = self.read(registers, VirtAddr(registers.get("rsp")).plus(8), &mut selector);
        read.is_ok() && selector[0] & 3 == 3
    }

    /// What cannot be read decodes as invalid.
    fn decode(&self, registers: &Registers) -> iced_x86::Instruction {
        let rip = VirtAddr(registers.rip);
        let mut bytes = vec![0; INSTRUCTION_MAX];
        if self.read(registers, rip, &mut bytes).is_err() {
            bytes.truncate(crate::bytes::length(PAGE_SIZE - rip.0 % PAGE_SIZE));
            if self.read(registers, rip, &mut bytes).is_err() {
                bytes.clear();
            }
        }
        Decoder::with_ip(64, &bytes, rip.0, DecoderOptions::NONE).decode()
    }

    fn format(&mut self, instruction: &iced_x86::Instruction, call: &Call) -> String {
        let mut formatter = GasFormatter::new();
        formatter.options_mut().set_uppercase_hex(false);
        formatter.options_mut().set_branch_leading_zeros(false);
        let mut text = String::new();
        formatter.format(instruction, &mut text);
        let target = Some(instruction.near_branch_target()).filter(|&target| target != 0);
        match target.and_then(|target| self.locate(VirtAddr(target), call)) {
            Some(location) => format!("{text} <{}>", location.label()),
            None => text,
        }
    }

    fn locate(&mut self, address: VirtAddr, call: &Call) -> Option<Location> {
        let kernel = self.kernel;
        let in_fastcall =
            || kernel.locate_in_fastcall(address, call.task.mm?, call.fastcall.as_ref()?);
        kernel.locate(address, &[]).or_else(in_fastcall).or_else(|| {
            let list = || kernel.modules(&mut Damage::default()).unwrap_or_default();
            kernel.locate(address, self.modules.get_or_insert_with(list))
        })
    }
}

fn changes(before: &Registers, after: &Registers) -> Vec<(&'static str, u64)> {
    let named = |it: &Registers| {
        let special = [("rflags", it.rflags), ("cr3", it.cr3), ("gs_base", it.gs_base)];
        Registers::GENERAL_NAMES.into_iter().zip(it.general).chain(special)
    };
    named(after).zip(named(before)).filter(|(new, old)| new != old).map(|(new, _)| new).collect()
}
