// SPDX-License-Identifier: MIT OR Apache-2.0

//! x86 instructions whose registers are not chosen yet.

use iced_x86::Mnemonic;
use smallvec::SmallVec;

use crate::ir::{Label, Test};
use crate::source::Line;

/// The first [`PHYSICAL`] are the CPU's, by their numbers. Each variable follows.
pub type Reg = usize;
pub const PHYSICAL: usize = 16;
pub const RAX: Reg = 0;
pub const RCX: Reg = 1;
pub const RDX: Reg = 2;
pub const RSP: Reg = 4;
/// It holds the address of the code, if any access needs that.
pub const RDI: Reg = 7;
pub const ARGUMENTS: [Reg; 4] = [6, RDX, RCX, 8];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    /// For `lea`, which touches no memory.
    Sum(Option<Reg>),
    Region(usize),
    /// The part of the frame that holds variables for which there is no register.
    Spills,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    pub base: Base,
    /// With its scale.
    pub index: Option<(Reg, u32)>,
    /// The index is masked with this right before the access.
    pub mask: u32,
    pub offset: i64,
    pub size: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    /// With the number of its bits that are used.
    Reg(Reg, u32),
    Imm(i64),
    Memory(Memory),
}

/// The destination comes first.
#[derive(Clone, Debug)]
pub struct Inst {
    pub mnemonic: Mnemonic,
    pub operands: SmallVec<[Operand; 3]>,
    pub is_locked: bool,
    pub line: Line,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum End {
    Jump(Label),
    /// It goes by the flags.
    Branch(Test, [Label; 2]),
    #[default]
    Return,
}

#[derive(Clone, Debug, Default)]
pub struct Block {
    pub insts: Vec<Inst>,
    pub end: End,
    pub line: Line,
}

#[derive(Clone)]
pub struct Machine {
    pub blocks: Vec<Block>,
    pub regs: usize,
    pub spill_bytes: u32,
}

pub type Regs = SmallVec<[Reg; 4]>;

impl Memory {
    pub fn sum(base: Option<Reg>, index: Option<(Reg, u32)>, offset: i64) -> Self {
        Self { base: Base::Sum(base), index, mask: 0, offset, size: 0 }
    }

    /// The end of what it can touch, whatever its index is.
    pub fn reach(&self) -> u64 {
        let scale = self.index.map_or(0, |it| it.1);
        self.offset.cast_unsigned() + u64::from(self.mask) * u64::from(scale) + u64::from(self.size)
    }
}

impl Operand {
    pub fn reg(self) -> Option<Reg> {
        if let Self::Reg(reg, _) = self { Some(reg) } else { None }
    }

    pub fn each_reg(&mut self, mut visit: impl FnMut(&mut Reg)) {
        match self {
            Self::Reg(reg, _) => visit(reg),
            Self::Imm(_) => {}
            Self::Memory(Memory { base, index, .. }) => {
                if let Base::Sum(Some(reg)) = base {
                    visit(reg);
                }
                index.iter_mut().for_each(|it| visit(&mut it.0));
            }
        }
    }
}

impl Inst {
    pub fn new(mnemonic: Mnemonic, operands: &[Operand], line: Line) -> Self {
        Self { mnemonic, operands: operands.into(), is_locked: false, line }
    }

    pub fn memory(&self) -> Option<Memory> {
        self.operands
            .iter()
            .find_map(|it| if let Operand::Memory(it) = it { Some(*it) } else { None })
    }

    /// To where and from where, if it copies a whole register.
    pub fn copy(&self) -> Option<(Reg, Reg)> {
        match (self.mnemonic, &self.operands[..]) {
            (Mnemonic::Mov, &[Operand::Reg(to, 64), Operand::Reg(from, 64)]) => Some((to, from)),
            _ => None,
        }
    }

    /// Whether it reads an operand, and whether it writes it.
    pub fn role(&self, number: usize) -> (bool, bool) {
        use Mnemonic::*;
        match (self.mnemonic, number) {
            (Xadd | Xchg, _) => (true, true),
            (Cmp | Test | Mul | Div | Idiv, _) | (_, 1..) => (true, false),
            (Mov | Movzx | Movsx | Movsxd | Lea, _) => (false, true),
            _ => (self.operands.len() < 3, true),
        }
    }

    /// The registers that it reads, and those that it writes.
    pub fn regs(&self) -> (Regs, Regs) {
        let implied: (&[Reg], &[Reg]) = match self.mnemonic {
            Mnemonic::Div | Mnemonic::Idiv => (&[RAX, RDX], &[RAX, RDX]),
            Mnemonic::Mul => (&[RAX], &[RAX, RDX]),
            Mnemonic::Cdq | Mnemonic::Cqo => (&[RAX], &[RDX]),
            Mnemonic::Cmpxchg => (&[RAX], &[RAX]),
            Mnemonic::Rdtsc => (&[], &[RAX, RDX]),
            _ => (&[], &[]),
        };
        let (mut reads, mut writes) = (Regs::from(implied.0), Regs::from(implied.1));
        for (number, mut operand) in self.operands.iter().copied().enumerate() {
            let (is_read, is_written) =
                if operand.reg().is_some() { self.role(number) } else { (true, false) };
            operand.each_reg(|&mut reg| {
                reads.extend(is_read.then_some(reg));
                writes.extend(is_written.then_some(reg));
            });
        }
        (reads, writes)
    }
}

/// The jump and the `set` that go by a test.
pub fn conditional(test: Test) -> (Mnemonic, Mnemonic) {
    use Mnemonic::{Ja, Jae, Jb, Jbe, Je, Jg, Jge, Jl, Jle, Jne};
    use Mnemonic::{Seta, Setae, Setb, Setbe, Sete, Setg, Setge, Setl, Setle, Setne};
    match test {
        Test::Equal => (Je, Sete),
        Test::Unequal => (Jne, Setne),
        Test::Less { signed } => [(Jb, Setb), (Jl, Setl)][usize::from(signed)],
        Test::AtMost { signed } => [(Jbe, Setbe), (Jle, Setle)][usize::from(signed)],
        Test::Greater { signed } => [(Ja, Seta), (Jg, Setg)][usize::from(signed)],
        Test::AtLeast { signed } => [(Jae, Setae), (Jge, Setge)][usize::from(signed)],
    }
}
