// SPDX-License-Identifier: MIT OR Apache-2.0

//! The entry path: from the system call entry through the dispatcher, and the two ways out.

use std::fmt;
use std::ops::Range;

use iced_x86::{Code, Instruction, Mnemonic};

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

/// The places that fastcalls pass.
pub struct EntryPath {
    /// Where `syscall` leads: an address for each CPU, or one for all.
    pub entries: Vec<VirtAddr>,
    /// `None` if the guest was booted with fastcalls off.
    pub branch: Option<SyscallBranch>,
    pub dispatcher: Range<VirtAddr>,
    /// The instructions that return to user mode.
    pub exits: Vec<VirtAddr>,
    /// The handler of an exception in a call.
    pub exception: VirtAddr,
}

/// The branch from each entry to the dispatcher.
#[derive(Clone, Copy)]
pub struct SyscallBranch {
    /// The bytes from the entry to the end of the branch.
    pub size: u64,
    /// The system call number that takes it.
    pub number: Option<u64>,
    /// Whether the entry changes nothing that a fastcall uses. A call can then be caught in the
    /// dispatcher and sent back, so that other system calls need not trap.
    pub can_rewind: bool,
}

impl EntryPath {
    pub fn of(kernel: &Kernel) -> Result<Self> {
        if !kernel.has_fastcalls() {
            return Err(Error::NoFastcalls);
        }
        let (syscall_entry, dispatcher) = (kernel.symbol(SYSCALL_ENTRY)?, kernel.dispatcher()?);
        let stubs = kernel.stubs(dispatcher.start)?;
        let first = stubs.first().copied().unwrap_or(syscall_entry);
        let entries = if stubs.is_empty() { vec![syscall_entry] } else { stubs };
        let bytes = kernel.read_bytes(first, ENTRY_SIZE_MAX)?;
        let code: Vec<_> = decode_all(&bytes, first).collect();
        let branch = code.iter().position(|it| branch_target(it) == Some(dispatcher.start));
        let branch = branch.map(|branch| {
            let test = code[..branch].iter().rfind(|it| it.code() == Code::Cmp_EAX_imm32);
            SyscallBranch {
                size: code[branch].next_ip().wrapping_sub(first.0),
                number: test.map(|test| test.immediate32().into()),
                can_rewind: code[..branch].iter().all(can_repeat),
            }
        });
        let [exit, light_exit] = layout::DISPATCHER_EXITS.map(|name| kernel.symbol(name));
        let exits = [exit?].into_iter().chain(light_exit).collect();
        let exception = kernel.symbol(layout::EXCEPTION_HANDLER)?;
        Ok(Self { entries, branch, dispatcher, exits, exception })
    }

    /// Whether `address` lies between an entry and the end of its branch.
    pub fn is_in_entry(&self, address: VirtAddr) -> bool {
        let size = self.branch.map_or(0, |branch| branch.size);
        self.entries.iter().any(|&entry| address.offset_in(entry, size).is_some())
    }

    /// [`Self::exits`], as a solo run takes them.
    pub fn exit_addresses(&self) -> Vec<u64> {
        self.exits.iter().map(|exit| exit.0).collect()
    }

    pub fn require_branch(&self) -> Result<SyscallBranch> {
        let is_off = "fastcalls are off in this guest; boot it with fastcall=on";
        self.branch.ok_or_else(|| Error::NotFound(is_off.into()))
    }

    /// Whether a vCPU at the system call entry is making a fastcall.
    pub fn is_fastcall(&self, registers: &Registers) -> bool {
        self.branch.is_some_and(|branch| branch.number == Some(registers.syscall_number()))
    }

    /// Sends a call back from the dispatcher's start to the entry of its CPU.
    pub fn rewind(&self, cpu: usize, registers: &mut Registers) {
        let entry = self.entries.get(cpu).or(self.entries.first());
        registers.rip = entry.map_or(registers.rip, |entry| entry.0);
        registers.rflags &= !FLAGS_ARITHMETIC;
    }

    /// How a call ends where a vCPU stands, if one does.
    pub fn end_at(&self, registers: &Registers) -> Option<CallEnd> {
        match registers.pc() {
            pc if self.exits.contains(&pc) => {
                Some(CallEnd::Returned(registers.get(Register::RESULT)))
            }
            pc if pc == self.exception => Some(CallEnd::Killed(registers.arguments()[0])),
            _ => None,
        }
    }
}

fn can_repeat(instruction: &Instruction) -> bool {
    match instruction.mnemonic() {
        Mnemonic::Endbr64 | Mnemonic::Nop | Mnemonic::Cmp | Mnemonic::Jne => true,
        Mnemonic::Mov => instruction.op0_register() == layout::STUB_REGISTER,
        _ => false,
    }
}

impl Kernel<'_> {
    /// The stub of each possible CPU, if they are in use. They lie below `end`.
    fn stubs(&self, end: VirtAddr) -> Result<Vec<VirtAddr>> {
        let mut stubs = Vec::new();
        if let Ok(mut stub) = self.symbol(layout::STUBS)
            && self.empty_tree()?.is_some()
        {
            while stub < end && self.is_possible(stubs.len())? {
                stubs.push(stub);
                stub = stub.plus(layout::STUB_SIZE);
            }
        }
        Ok(stubs)
    }

    /// The dispatcher's code.
    pub(crate) fn dispatcher(&self) -> Result<Range<VirtAddr>> {
        Ok(self.symbol(layout::DISPATCHER)?..self.symbol(layout::DISPATCHER_END)?)
    }
}

/// Whether a process could have made a call with any value in `register` at this `step`. That holds
/// only up to the function's first instruction. `has_moved` is whether the third argument is where C
/// has it.
pub fn is_callers_input(register: Register, step: usize, has_moved: bool) -> bool {
    match register {
        layout::INDEX_REGISTER => step == 1,
        layout::REUSED_REGISTER => has_moved,
        _ => {
            layout::ARGUMENT_REGISTERS.contains(&register)
                || layout::PRESERVED_REGISTERS.contains(&register)
        }
    }
}
