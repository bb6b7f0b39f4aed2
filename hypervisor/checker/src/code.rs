// SPDX-License-Identifier: MIT OR Apache-2.0

//! The instructions that a function can reach, and the memory that each of them touches.

use std::collections::BTreeMap;

use fclab_probe::solo::{Operand, RecordedStep};
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register, UsedMemory, UsedRegister,
};

/// Far more than a function that ends soon can have.
const INSTRUCTIONS_MAX: usize = 1 << 16;
pub const RAX: usize = 0;
pub const RCX: usize = 1;
pub const RDX: usize = 2;
pub const RSP: usize = 4;
pub const RSI: usize = 6;
pub const RDI: usize = 7;
/// Where a function gets the caller's four arguments.
pub const ARGUMENTS: [usize; 4] = [RSI, RDX, RCX, 8];

/// One read or write of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// A virtual address.
    pub address: u64,
    /// In bytes.
    pub size: u64,
    /// Whether it depends on what was there.
    pub reads: bool,
    /// Whether it can change that.
    pub writes: bool,
    /// Whether no other CPU can come between its read and its write.
    pub is_atomic: bool,
}

impl Access {
    /// The address of each of its bytes.
    pub fn bytes(self) -> impl Iterator<Item = u64> {
        (0..self.size).map(move |index| self.address.wrapping_add(index))
    }

    /// Such as "writes".
    pub fn verb(self) -> &'static str {
        match (self.reads, self.writes) {
            (true, true) => "updates",
            (false, _) => "writes",
            (true, false) => "reads",
        }
    }
}

#[derive(Clone, Copy)]
pub struct MemoryUse {
    pub operand: Operand,
    pub reads: bool,
    pub writes: bool,
}

pub struct Decoded {
    pub instruction: Instruction,
    pub memory: Vec<MemoryUse>,
    /// The general ones only.
    pub registers: Vec<UsedRegister>,
}

impl Decoded {
    pub fn is_repeated(&self) -> bool {
        let it = &self.instruction;
        it.is_string_instruction() && (it.has_rep_prefix() || it.has_repne_prefix())
    }

    pub fn is_atomic(&self) -> bool {
        self.instruction.has_lock_prefix() || self.instruction.mnemonic() == Mnemonic::Xchg
    }

    /// Whether it reads a clock or a random number.
    pub fn is_unrepeatable(&self) -> bool {
        use Mnemonic::*;
        matches!(self.instruction.mnemonic(), Rdtsc | Rdtscp | Rdpmc | Rdpru | Rdrand | Rdseed)
    }

    /// Whether it only passes time, or prepares for that.
    pub fn is_wait(&self) -> bool {
        use Mnemonic::*;
        matches!(self.instruction.mnemonic(), Pause | Hlt | Monitor | Monitorx | Mwait | Mwaitx)
    }

    pub fn falls_through(&self) -> bool {
        use FlowControl::*;
        matches!(self.instruction.flow_control(), Next | ConditionalBranch | Call | IndirectCall)
    }

    /// Where a direct jump or call leads.
    pub fn target(&self) -> Option<u64> {
        Some(self.instruction.near_branch_target())
            .filter(|_| self.instruction.op0_kind() == OpKind::NearBranch64)
    }

    /// A step runs one round of a repeated instruction.
    pub fn accesses(&self, step: &RecordedStep) -> impl Iterator<Item = (&MemoryUse, Access)> {
        let (general, is_atomic) = (step.general, self.is_atomic());
        let does_nothing = self.is_repeated() && general[RCX] == 0;
        self.memory.iter().filter(move |_| !does_nothing).map(move |it| {
            let (address, size) = (it.operand.address(&general), it.operand.size.into());
            (it, Access { address, size, reads: it.reads, writes: it.writes, is_atomic })
        })
    }
}

/// By address.
pub type Code = BTreeMap<u64, Decoded>;

/// Follows the direct branches from `entries`, in `text` that is at `start`. A function has no others.
pub fn decode(text: &[u8], start: u64, entries: impl IntoIterator<Item = u64>) -> Code {
    let (mut code, mut pending) = (Code::new(), Vec::from_iter(entries));
    let mut factory = InstructionInfoFactory::new();
    while let Some(address) = pending.pop().filter(|_| code.len() < INSTRUCTIONS_MAX) {
        let offset = usize::try_from(address.wrapping_sub(start)).ok();
        let Some(bytes) = offset.and_then(|offset| text.get(offset..)) else { continue };
        let instruction = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
        if instruction.is_invalid() || code.contains_key(&address) {
            continue;
        }
        let info = factory.info(&instruction);
        let decoded = Decoded {
            instruction,
            memory: info
                .used_memory()
                .iter()
                .filter_map(|it| memory_use(&instruction, it))
                .collect(),
            registers: info
                .used_registers()
                .iter()
                .filter(|it| it.register().is_gpr())
                .copied()
                .collect(),
        };
        pending.extend(decoded.target());
        pending.extend(decoded.falls_through().then(|| instruction.next_ip()));
        code.insert(address, decoded);
    }
    code
}

/// The index of the general register that `register` is a part of.
pub fn index_of(register: Register) -> Option<u8> {
    u8::try_from(register.full_register().number()).ok().filter(|_| register.is_gpr())
}

pub fn is_read(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Read | CondRead | ReadWrite | ReadCondWrite)
}

pub fn is_written(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

fn memory_use(instruction: &Instruction, used: &UsedMemory) -> Option<MemoryUse> {
    use Mnemonic::*;
    let mnemonic = instruction.mnemonic();
    if matches!(mnemonic, Clflush | Clflushopt | Clwb | Monitor | Monitorx) {
        return None;
    }
    let is_string = instruction.is_string_instruction();
    let size = if is_string { instruction.memory_size() } else { used.memory_size() }.size();
    let is_bit_test = matches!(mnemonic, Bt | Btc | Btr | Bts);
    let operand = Operand {
        base: index_of(used.base()),
        index: index_of(used.index()),
        scale: u8::try_from(used.scale()).ok()?,
        displacement: used.displacement().cast_signed(),
        bit_number: index_of(instruction.op1_register()).filter(|_| is_bit_test),
        size: u8::try_from(size).ok().filter(|size| (1..=16).contains(size))?,
    };
    Some(MemoryUse { operand, reads: is_read(used.access()), writes: is_written(used.access()) })
}
