// SPDX-License-Identifier: MIT OR Apache-2.0

//! The parts of Linux that are particular to x86-64.

use iced_x86::{Code, Instruction};

use super::Kernel;
use crate::arch::exception::{Context, GATE_SIZE, gate_target};
use crate::arch::instruction::{INSTRUCTION_MAX, decode_all};
use crate::bytes::{length, words};
use crate::{Error, PAGE_SIZE, Registers, Result, VirtAddr};

pub const SYSCALL_ENTRY: &str = "entry_SYSCALL_64";
/// The bounds of the code that every exception enters by.
pub const ENTRY_TEXT: [&str; 2] = ["__entry_text_start", "__entry_text_end"];
/// Beyond this function, another task runs.
pub const SWITCH_TO: &str = "__switch_to_asm";
/// Beyond any number that Linux has given out.
const SYSCALLS_MAX: u64 = 1024;
/// The exceptions that Linux gives a stack of their own, in the order of the TSS.
const IST_NAMES: [&str; 5] = ["#DF", "NMI", "#DB", "#MC", "#VC"];
/// More than any of those stacks has, even with KASAN.
const IST_PAGE_LIMIT: u64 = 16;

impl Kernel<'_> {
    /// Reads through the page tables that a vCPU is using.
    pub(crate) fn read_as(&self, cpu: &Registers, at: VirtAddr, buffer: &mut [u8]) -> Result<()> {
        self.tables().with_root(cpu.cr3).read(self.target(), at, buffer)
    }

    /// The instruction at RIP. What cannot be read decodes as invalid.
    pub(crate) fn decode(&self, registers: &Registers) -> Instruction {
        let rip = registers.pc();
        let mut bytes = vec![0; INSTRUCTION_MAX];
        if self.read_as(registers, rip, &mut bytes).is_err() {
            bytes.truncate(length(PAGE_SIZE - rip.0 % PAGE_SIZE));
            if self.read_as(registers, rip, &mut bytes).is_err() {
                bytes.clear();
            }
        }
        decode_all(&bytes, rip).next().unwrap_or_default()
    }

    /// Whether `instruction`, which is at RIP, returns to user mode.
    pub(crate) fn returns_to_user(&self, instruction: &Instruction, cpu: &Registers) -> bool {
        let mut cs = [0];
        instruction.code() == Code::Sysretq
            || instruction.code() == Code::Iretq
                && self.read_as(cpu, cpu.sp().plus(8), &mut cs).is_ok()
                && cs[0] & 3 == 3
    }

    /// The per-CPU variable that has the current task.
    pub(super) fn x86_current_task(&self) -> &'static str {
        // Linux 6.2 to 6.14 have the variable as the first member of a struct.
        if self.debug.symbol("current_task").is_ok() { "current_task" } else { "pcpu_hot" }
    }

    pub(super) fn has_x86_kpti(&self) -> Result<bool> {
        // The switch is a bit whose number no debug information gives, so look at its effect:
        // the entry text in the second table, which such a kernel has room for in any case.
        if self.debug.symbol("__pti_set_user_pgtbl").is_err() {
            return Ok(false);
        }
        Ok(self.word(self.symbol("init_top_pgt")?.plus(2 * PAGE_SIZE - 8))? != 0)
    }

    /// A number that changes whenever `cpu` takes a timer interrupt.
    pub fn timer_ticks(&self, cpu: usize) -> Result<u64> {
        // `irq_cpustat_t` has no tag to look it up by. The count is its second or third member.
        let counts = self.word(self.per_cpu("irq_stat", cpu)?.plus(4))?;
        Ok((counts >> 32) + (counts & u64::from(u32::MAX)))
    }

    /// Finds a system call in the guest's own table, or takes a number.
    pub(crate) fn syscall_number(&self, name: &str) -> Result<u64> {
        if let Ok(number) = name.parse::<u32>() {
            return Ok(number.into());
        }
        let unknown = || {
            Error::NotFound(format!(
                "the guest has no system call {name:?}; give a name such as getppid, or a number"
            ))
        };
        let function = self.symbol(&format!("__x64_sys_{name}")).map_err(|_| unknown())?;
        let table = self.read_bytes(self.symbol("sys_call_table")?, 8 * SYSCALLS_MAX)?;
        let number = (0..).zip(words(&table)).find(|&(_, entry)| entry == function.0);
        number.map(|(number, _)| number).ok_or_else(unknown)
    }

    /// Linux leaves the gates of unused vectors pointing at code that it frees. Those give `None`.
    pub(crate) fn handler(&self, registers: &Registers, vector: u8) -> Result<Option<VirtAddr>> {
        let gate = VirtAddr(registers.idt_base).plus(GATE_SIZE * u64::from(vector));
        let address = gate_target(self.word(gate)?, self.word(gate.plus(8))?);
        Ok(self.text()?.contains(&address).then_some(address))
    }

    /// The exceptions with their own stack that `cpu` is handling, the innermost first, with the
    /// context that each interrupted. The CPU leaves the frame at the top of that stack, where it
    /// is current as long as the stack is in use.
    pub(crate) fn interrupted(
        &self,
        cpu: usize,
        mut now: Context,
    ) -> Result<Vec<(&'static str, Context)>> {
        let ist = self.debug.field("tss_struct.x86_tss.ist")?;
        let tss = self.record(self.per_cpu("cpu_tss_rw", cpu)?, &[ist])?;
        let mut stacks: Vec<_> = IST_NAMES.into_iter().zip(words(tss.bytes(ist))).collect();
        let mut chain = Vec::new();
        while let Some(found) =
            stacks.iter().position(|(_, top)| !now.is_user && self.is_on_stack(now.sp, *top))
        {
            let ((name, top), mut frame) = (stacks.remove(found), [0; Context::FRAME_SIZE]);
            self.read(VirtAddr(top.wrapping_sub(frame.len() as u64)), &mut frame)?;
            now = Context::from_frame(&frame);
            chain.push((name, now));
        }
        Ok(chain)
    }

    /// The stacks lie between guard pages, so `rsp` is on one if all up to its top is mapped.
    fn is_on_stack(&self, rsp: VirtAddr, top: u64) -> bool {
        let pages = top.wrapping_sub(rsp.page().0) / PAGE_SIZE;
        (1..=IST_PAGE_LIMIT).contains(&pages)
            && (0..pages).all(|page| self.translate(rsp.plus(page * PAGE_SIZE)).is_ok())
    }
}
