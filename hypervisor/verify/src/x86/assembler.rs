// SPDX-License-Identifier: MIT OR Apache-2.0

//! Collects x86 instructions, and encodes them once every place is known.

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register};

/// Holds a masked index. No eBPF register lives here.
pub const INDEX: Register = Register::R10;
/// Holds the address of a region, or anything else within one operation.
pub const SCRATCH: Register = Register::R11;

/// The part of a 64-bit register with so many bits.
pub fn part(register: Register, bits: u32) -> Register {
    let number = register as u32 - Register::RAX as u32;
    match bits {
        // iced counts AH to BH between BL and SPL.
        8 => Register::AL + number + if number < 4 { 0u32 } else { 4 },
        16 => Register::AX + number,
        32 => Register::EAX + number,
        _ => register,
    }
}

/// The first for 32 bits, and the second for 64.
pub fn sized(bits: u32, codes: [Code; 2]) -> Code {
    codes[usize::from(bits == 64)]
}

/// What an instruction refers to.
#[derive(Clone, Copy)]
pub enum Reference {
    /// The code of an eBPF instruction.
    Op(usize),
    /// A region. The displacement counts from its start.
    Region(usize),
}

#[derive(Default)]
pub struct Assembler {
    pub code: Vec<(Instruction, Option<Reference>)>,
    /// The number of the first x86 instruction of each eBPF one.
    pub starts: Vec<usize>,
}

impl Assembler {
    pub fn put(&mut self, instruction: Result<Instruction, IcedError>) {
        self.refer(instruction, None);
    }

    pub fn refer(&mut self, instruction: Result<Instruction, IcedError>, to: Option<Reference>) {
        self.code.push((instruction.expect("the operands fit the instruction"), to));
    }

    pub fn plain(&mut self, code: Code) {
        self.put(Ok(Instruction::with(code)));
    }

    /// An instruction on `bits` of two registers.
    pub fn pair(&mut self, codes: [Code; 2], bits: u32, dst: Register, src: Register) {
        self.put(Instruction::with2(sized(bits, codes), part(dst, bits), part(src, bits)));
    }

    pub fn copy(&mut self, bits: u32, dst: Register, src: Register) {
        if bits != 64 || dst != src {
            self.pair([Code::Mov_r32_rm32, Code::Mov_r64_rm64], bits, dst, src);
        }
    }

    /// Leaves the flags alone.
    pub fn set(&mut self, dst: Register, value: u64) {
        self.put(match (u32::try_from(value), i32::try_from(value.cast_signed())) {
            (Ok(value), _) => Instruction::with2(Code::Mov_r32_imm32, part(dst, 32), value),
            (_, Ok(value)) => Instruction::with2(Code::Mov_rm64_imm32, dst, value),
            _ => Instruction::with2(Code::Mov_r64_imm64, dst, value),
        });
    }

    pub fn lea(&mut self, bits: u32, dst: Register, sum: MemoryOperand) {
        let code = sized(bits, [Code::Lea_r32_m, Code::Lea_r64_m]);
        self.put(Instruction::with2(code, part(dst, bits), sum));
    }

    pub fn jump(&mut self, code: Code, to: Reference) {
        self.refer(Instruction::with_branch(code, 0), Some(to));
    }

    /// `regions` gives the offset of each region from the code, given the code's size.
    pub fn encode(&self, regions: impl FnOnce(u64) -> Vec<u64>) -> Vec<u8> {
        // Every displacement has 32 bits, so no length depends on a place.
        let mut encoder = Encoder::new(64);
        let mut offsets = vec![0];
        for (instruction, _) in &self.code {
            let length = encoder.encode(instruction, 0).expect("the instruction exists");
            offsets.push(offsets[offsets.len() - 1] + length as u64);
        }
        let regions = regions(offsets[self.code.len()]);
        encoder.set_buffer(Vec::new());
        for (&(mut instruction, reference), ends) in self.code.iter().zip(offsets.windows(2)) {
            match reference {
                Some(Reference::Op(pc)) => instruction.set_near_branch64(offsets[self.starts[pc]]),
                Some(Reference::Region(region)) => instruction.set_memory_displacement64(
                    instruction.memory_displacement64() + regions[region],
                ),
                None => {}
            }
            let length = encoder.encode(&instruction, ends[0]).expect("the instruction exists");
            assert_eq!(ends[0] + length as u64, ends[1]);
        }
        encoder.take_buffer()
    }
}
