// SPDX-License-Identifier: MIT OR Apache-2.0

//! Walks a copy of a virtine's stack, by the rules in each file's `.eh_frame`.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, Register, RegisterRule, UnwindContext, UnwindSection, X86_64,
};
use kvm_bindings::kvm_regs;

use super::symbols::Files;
use crate::address::{STUBS, index};

const MAX_CALLS: usize = 64;
const RIP: usize = X86_64::RA.0 as usize;
const RSP: usize = X86_64::RSP.0 as usize;

/// In DWARF's order.
type Registers = [u64; 17];

pub struct Thread {
    pub registers: kvm_regs,
    /// Whether `rip` has passed the instruction that failed.
    pub is_after_instruction: bool,
    pub stack_start: u64,
    pub stack: Vec<u8>,
}

impl Thread {
    /// An address within the instruction that failed, and within each call that led there.
    pub fn unwind(&self, files: &Files<'_>) -> Vec<u64> {
        let r = &self.registers;
        let mut registers = [
            r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11,
            r.r12, r.r13, r.r14, r.r15, r.rip,
        ];
        let mut address = r.rip.wrapping_sub(self.is_after_instruction.into());
        let mut addresses = Vec::new();
        while addresses.len() < MAX_CALLS && !STUBS.contains(&address) {
            addresses.push(address);
            let caller = match files.find(address) {
                None if addresses.len() == 1 => self.before_wild_call(registers),
                _ => self.caller(files, address, &registers),
            };
            let Some(caller) = caller else { break };
            (registers, address) = (caller, caller[RIP].wrapping_sub(1));
        }
        addresses
    }

    fn before_wild_call(&self, mut registers: Registers) -> Option<Registers> {
        registers[RIP] = self.word(registers[RSP])?;
        registers[RSP] += 8;
        Some(registers)
    }

    fn caller(&self, files: &Files<'_>, address: u64, now: &Registers) -> Option<Registers> {
        let (file, linked) = files.find(address)?;
        let (start, bytes) = file.section(".eh_frame")?;
        let (bases, mut context) =
            (BaseAddresses::default().set_eh_frame(start), UnwindContext::new());
        let rules = EhFrame::from(bytes);
        let row =
            rules.unwind_info_for_address(&bases, &mut context, linked, EhFrame::cie_from_offset);
        let row = row.ok()?;
        let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() else { return None };
        let frame = now.get(usize::from(register.0))?.wrapping_add_signed(offset);
        let mut caller = *now;
        (caller[RSP], caller[RIP]) = (frame, 0);
        for (number, value) in (0..).zip(&mut caller) {
            if let RegisterRule::Offset(offset) = row.register(Register(number)) {
                // After a stack overflow, the slot may lie beyond the stack.
                *value = self.word(frame.wrapping_add_signed(offset)).unwrap_or(*value);
            }
        }
        (caller[RIP] != 0 && frame > now[RSP]).then_some(caller)
    }

    fn word(&self, address: u64) -> Option<u64> {
        let bytes = self.stack.get(index(address.checked_sub(self.stack_start)?)..)?;
        bytes.first_chunk().copied().map(u64::from_le_bytes)
    }
}
