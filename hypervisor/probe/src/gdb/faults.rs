// SPDX-License-Identifier: MIT OR Apache-2.0

//! Shows gdb a fastcall's exception at the instruction that raised it.
//!
//! Each exception entry hands over to the handler with `mov $vector,%edi; jmp`. At the `mov`, the
//! call's registers are all still live, but for those in the frame.

use gdbstub::common::Signal;

use super::Debugger;
use crate::arch::exception::{self, Context};
use crate::arch::gdb;
use crate::{Registers, Result};

impl Debugger<'_> {
    /// The registers that gdb is shown. For a call that has faulted, they are those of that moment.
    pub fn shown_registers(&self, cpu: usize) -> Result<Registers> {
        let (registers, mut frame) = (self.registers(cpu)?, [0; Context::FRAME_SIZE]);
        // The frame has an error code for every vector.
        let has_faulted = self.hand_overs.contains_key(&registers.pc())
            && self.read(cpu, registers.sp().plus(8), &mut frame) == frame.len();
        Ok(if has_faulted { exception::before(registers, &frame) } else { registers })
    }

    /// The signal that stands for the fault at which `cpu` waits, the first time that it is asked.
    pub fn take_fault(&mut self, cpu: usize) -> Option<Signal> {
        let registers = self.cpus.get(cpu)?;
        let vector = *self.hand_overs.get(&registers.pc())?;
        self.run.reported_faults.insert(cpu).then_some(())?;
        let cause = exception::describe(vector, registers);
        self.host.tell(&format!("a fastcall has raised {cause}; going on kills its process"));
        Some(gdb::signal_of(vector))
    }
}
