// SPDX-License-Identifier: MIT OR Apache-2.0

//! The entry path: from the system call entry through the dispatcher, and the two ways out.

use std::fmt;
use std::ops::Range;

use iced_x86::{Code, Mnemonic};

use super::layout;
use crate::arch::instruction::{branch_target, decode_all};
use crate::linux::SYSCALL_ENTRY;
use crate::{Error, Kernel, Register, Registers, Result, VirtAddr};

/// The branch to the dispatcher is within this many bytes of the system call entry.
const ENTRY_SIZE_MAX: u64 = 256;
/// `syscall` clears all the flags that the entry branch can set.
const FLAGS_ARITHMETIC: u64 = 0x8d5;

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallEnd {
    /// With this in RAX.
    Returned(u64),
    /// It raised the exception with this vector, which kills its process.
    Killed(u64),
    /// The trace ended first, or the system call went to sleep.
    Unknown,
}

/// What the call did, such as "returned 42".
impl fmt::Display for CallEnd {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Returned(result) => match i32::try_from(result.cast_signed()) {
                Ok(small) => write!(formatter, "returned {small}"),
                Err(_) => write!(formatter, "returned {result:#x}"),
            },
            Self::Killed(vector) => write!(formatter, "raised vector {vector}"),
            Self::Unknown => formatter.write_str("left by no known way"),
        }
    }
}

/// The places that every fastcall passes.
pub struct EntryPath {
    pub syscall_entry: VirtAddr,
    /// `None` if the guest was booted with fastcalls off.
    pub branch: Option<SyscallBranch>,
    pub dispatcher: Range<VirtAddr>,
    /// The instruction that returns to user mode.
    pub exit: VirtAddr,
    /// The handler of an exception in a call.
    pub exception: VirtAddr,
}

/// The branch from the system call entry to the dispatcher.
#[derive(Clone, Copy)]
pub struct SyscallBranch {
    /// The instruction after it.
    pub end: VirtAddr,
    /// The system call number that takes it.
    pub number: Option<u64>,
    /// Whether the entry changes nothing but flags up to here. A call can then be caught in the
    /// dispatcher and sent back, so that other system calls need not trap.
    pub can_rewind: bool,
}

impl EntryPath {
    pub fn of(kernel: &Kernel) -> Result<Self> {
        if !kernel.has_fastcalls() {
            return Err(Error::NoFastcalls);
        }
        let (syscall_entry, dispatcher) = (kernel.symbol(SYSCALL_ENTRY)?, kernel.dispatcher()?);
        let bytes = kernel.read_bytes(syscall_entry, ENTRY_SIZE_MAX)?;
        let code: Vec<_> = decode_all(&bytes, syscall_entry).collect();
        let branch = code.iter().position(|it| branch_target(it) == Some(dispatcher.start));
        let branch = branch.map(|branch| {
            let pure = [Mnemonic::Endbr64, Mnemonic::Nop, Mnemonic::Cmp];
            let test = code[..branch].iter().rfind(|it| it.code() == Code::Cmp_EAX_imm32);
            SyscallBranch {
                end: VirtAddr(code[branch].next_ip()),
                number: test.map(|test| test.immediate32().into()),
                can_rewind: code[..branch].iter().all(|it| pure.contains(&it.mnemonic())),
            }
        });
        let exit = kernel.symbol(layout::DISPATCHER_EXIT)?;
        let exception = kernel.symbol(layout::EXCEPTION_HANDLER)?;
        Ok(Self { syscall_entry, branch, dispatcher, exit, exception })
    }

    pub fn require_branch(&self) -> Result<SyscallBranch> {
        let is_off = "fastcalls are off in this guest; boot it with fastcall=on";
        self.branch.ok_or_else(|| Error::NotFound(is_off.into()))
    }

    /// Whether a vCPU at the system call entry is making a fastcall.
    pub fn is_fastcall(&self, registers: &Registers) -> bool {
        self.branch.is_some_and(|branch| branch.number == Some(registers.syscall_number()))
    }

    /// Sends a call back from the dispatcher's start to the system call entry.
    pub fn rewind(&self, registers: &mut Registers) {
        registers.rip = self.syscall_entry.0;
        registers.rflags &= !FLAGS_ARITHMETIC;
    }

    /// How a call ends where a vCPU stands, if one does.
    pub fn end_at(&self, registers: &Registers) -> Option<CallEnd> {
        match registers.pc() {
            pc if pc == self.exit => Some(CallEnd::Returned(registers.get(Register::RESULT))),
            pc if pc == self.exception => Some(CallEnd::Killed(registers.arguments()[0])),
            _ => None,
        }
    }
}

impl Kernel<'_> {
    /// The dispatcher's code.
    pub(crate) fn dispatcher(&self) -> Result<Range<VirtAddr>> {
        Ok(self.symbol(layout::DISPATCHER)?..self.symbol(layout::DISPATCHER_END)?)
    }
}

/// Whether a process could have made a call with any value in `register` at this `step`. That holds
/// only up to the function's first instruction.
pub fn is_callers_input(register: Register, step: usize, is_in_function: bool) -> bool {
    match register {
        layout::INDEX_REGISTER => step == 1,
        layout::REUSED_REGISTER => is_in_function,
        _ => {
            layout::ARGUMENT_REGISTERS.contains(&register)
                || layout::PRESERVED_REGISTERS.contains(&register)
        }
    }
}
