// SPDX-License-Identifier: MIT OR Apache-2.0

//! The copy of a function that the fuzzer runs.
//!
//! It does what the function does, and also feeds the probes, burns fuel and logs its stores, as
//! [`fclab_harness::Workspace`] describes. No function may use vector registers, so the added code
//! keeps its state there. It changes the flags only before an instruction that sets them all.

use std::mem::offset_of;

use fclab_harness::{FIRST_CODE_PROBE, LANDING, PROBES_MAX, WORKSPACE, Workspace};
use iced_x86::Code::*;
use iced_x86::Register::{
    self, AH, AX, BH, CH, DH, ECX, R8, R9, R10, R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI,
    RDX, RIP, RSI, RSP, XMM0, XMM1, XMM2, XMM3,
};
use iced_x86::{
    BlockEncoder, BlockEncoderOptions, Code, ConditionCode, FlowControl, IcedError, Instruction,
    InstructionBlock, MemoryOperand, Mnemonic, OpKind,
};

use crate::Function;
use crate::code::{self, Decoded, MemoryUse};

const GENERAL: [Register; 16] =
    [RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, R12, R13, R14, R15];
const FUEL: Register = XMM2;
const LOG: Register = XMM3;
/// By the number of a [`ConditionCode`], from 1.
const JUMPS: [Code; 16] = [
    Jo_rel32_64,
    Jno_rel32_64,
    Jb_rel32_64,
    Jae_rel32_64,
    Je_rel32_64,
    Jne_rel32_64,
    Jbe_rel32_64,
    Ja_rel32_64,
    Js_rel32_64,
    Jns_rel32_64,
    Jp_rel32_64,
    Jnp_rel32_64,
    Jl_rel32_64,
    Jge_rel32_64,
    Jle_rel32_64,
    Jg_rel32_64,
];

type Result<T = ()> = std::result::Result<T, IcedError>;

/// Code for the harness.
pub struct Instrumented {
    /// It starts at its first byte.
    pub code: Vec<u8>,
    /// The probes that it has taken: a multiple of 8.
    pub probe_count: usize,
    /// Those of them that are in the code.
    pub code_probes: usize,
    /// Whether there were enough.
    pub has_all_probes: bool,
}

impl Instrumented {
    /// The copy of `function` that is to run at `address`. The error is the encoder's.
    pub fn of(
        function: &Function,
        address: u64,
        first_probe: usize,
        out_of_fuel: u64,
    ) -> std::result::Result<Self, String> {
        let next_probe = first_probe + FIRST_CODE_PROBE;
        let mut writer = Writer { function, block: Vec::new(), labels: 0, next_probe, out_of_fuel };
        let code = writer.all().and_then(|()| {
            let block = InstructionBlock::new(&writer.block, address);
            Ok(BlockEncoder::encode(64, block, BlockEncoderOptions::NONE)?.code_buffer)
        });
        Ok(Self {
            code: code.map_err(|error| error.to_string())?,
            probe_count: writer.next_probe.min(PROBES_MAX).next_multiple_of(8) - first_probe,
            code_probes: writer.next_probe.min(PROBES_MAX) - next_probe,
            has_all_probes: writer.next_probe <= PROBES_MAX,
        })
    }
}

struct Writer<'a> {
    function: &'a Function,
    /// An instruction's IP is its label: an address in the function, or a small number.
    block: Vec<Instruction>,
    labels: u64,
    next_probe: usize,
    out_of_fuel: u64,
}

fn in_workspace(offset: usize) -> MemoryOperand {
    MemoryOperand::with_base_displ(RIP, (WORKSPACE + offset as u64).cast_signed())
}

fn at(base: Register, displacement: i64) -> MemoryOperand {
    MemoryOperand::with_base_displ(base, displacement)
}

fn memory_operand(it: &Instruction) -> MemoryOperand {
    let displacement = it.memory_displacement64().cast_signed();
    MemoryOperand::new(
        it.memory_base(),
        it.memory_index(),
        it.memory_index_scale(),
        displacement,
        it.memory_displ_size(),
        false,
        Register::None,
    )
}

/// Two registers that an instruction does not use.
fn unused(decoded: &Decoded) -> [Register; 2] {
    let is_used = |it: &Register| {
        *it == RSP || decoded.registers.iter().any(|used| used.register().full_register() == *it)
    };
    let mut free = GENERAL.into_iter().filter(|it| !is_used(it));
    [(); 2].map(|()| free.next().unwrap_or(R15))
}

impl Writer<'_> {
    fn all(&mut self) -> Result {
        self.jump(self.function.fastcall.function.0)?;
        let code = &self.function.code;
        let mut following = code.keys().skip(1);
        for (&address, decoded) in code {
            self.place(address)?;
            self.instruction(decoded)?;
            let next = decoded.instruction.next_ip();
            if following.next() != Some(&next) && decoded.falls_through() {
                self.jump(next)?;
            }
        }
        Ok(())
    }

    fn emit(&mut self, instruction: Result<Instruction>) -> Result {
        let mut instruction = instruction?;
        instruction.set_ip(self.label());
        self.block.push(instruction);
        Ok(())
    }

    fn label(&mut self) -> u64 {
        self.labels += 1;
        self.labels
    }

    fn place(&mut self, label: u64) -> Result {
        let mut mark = Instruction::with(Zero_bytes);
        mark.set_ip(label);
        self.block.push(mark);
        Ok(())
    }

    /// A jump out of the code that could be decoded is a fault.
    fn jump(&mut self, target: u64) -> Result {
        match target <= self.labels || self.function.code.contains_key(&target) {
            true => self.emit(Instruction::with_branch(Jmp_rel32_64, target)),
            false => self.emit(Ok(Instruction::with(Ud2))),
        }
    }

    /// Lets `work` use `register`, which waits in `spare` meanwhile.
    fn borrowing(
        &mut self,
        register: Register,
        spare: Register,
        work: impl FnOnce(&mut Self) -> Result,
    ) -> Result {
        self.emit(Instruction::with2(Movq_xmm_rm64, spare, register))?;
        work(self)?;
        self.emit(Instruction::with2(Movq_rm64_xmm, register, spare))
    }

    /// Marks a new probe as passed, and gives the place of its number.
    fn probe(&mut self) -> Result<Option<MemoryOperand>> {
        let probe = self.next_probe;
        self.next_probe += 1;
        if probe >= PROBES_MAX {
            return Ok(None);
        }
        self.emit(Instruction::with2(
            Mov_rm8_imm8,
            in_workspace(offset_of!(Workspace, hits) + probe),
            1,
        ))?;
        Ok(Some(in_workspace(offset_of!(Workspace, values) + 8 * probe)))
    }

    fn count(&mut self) -> Result {
        let Some(value) = self.probe()? else { return Ok(()) };
        self.borrowing(RAX, XMM0, |writer| {
            writer.emit(Instruction::with2(Mov_r64_rm64, RAX, value))?;
            writer.emit(Instruction::with2(Lea_r64_m, RAX, at(RAX, 1)))?;
            writer.emit(Instruction::with2(Mov_rm64_r64, value, RAX))
        })
    }

    fn burn_fuel(&mut self) -> Result {
        self.borrowing(RCX, XMM0, |writer| {
            let enough = writer.label();
            writer.emit(Instruction::with2(Movq_rm64_xmm, RCX, FUEL))?;
            writer.emit(Instruction::with_branch(Loop_rel8_64_RCX, enough))?;
            writer.emit(Instruction::with_branch(Jmp_rel32_64, writer.out_of_fuel))?;
            writer.place(enough)?;
            writer.emit(Instruction::with2(Movq_xmm_rm64, FUEL, RCX))
        })
    }

    /// Faults unless the return address is that of a call. An overwritten one might lead anywhere in
    /// the harness.
    fn check_return(&mut self) -> Result {
        self.borrowing(RCX, XMM0, |writer| {
            let is_sound = writer.label();
            writer.emit(Instruction::with2(Mov_r64_rm64, RCX, at(RSP, 0)))?;
            writer.emit(Instruction::with2(Mov_r32_rm32, ECX, at(RCX, 0)))?;
            writer.emit(Instruction::with2(Lea_r64_m, RCX, at(RCX, -i64::from(LANDING))))?;
            writer.emit(Instruction::with_branch(Jrcxz_rel8_64, is_sound))?;
            writer.emit(Ok(Instruction::with(Ud2)))?;
            writer.place(is_sound)
        })
    }

    /// Every loop has a jump that goes back.
    fn go(&mut self, from: u64, to: u64) -> Result {
        if to <= from { self.burn_fuel() } else { Ok(()) }.and_then(|()| self.jump(to))
    }

    /// Counts each way of a branch. The first leads to `target`, if there is one.
    fn fork(&mut self, code: Code, from: u64, target: Option<u64>) -> Result {
        let (taken, after) = (self.label(), self.label());
        self.emit(Instruction::with_branch(code, taken))?;
        self.count()?;
        self.jump(after)?;
        self.place(taken)?;
        self.count()?;
        target.into_iter().try_for_each(|target| self.go(from, target))?;
        self.place(after)
    }

    fn instruction(&mut self, decoded: &Decoded) -> Result {
        let (mut it, from) = (decoded.instruction, decoded.instruction.ip());
        match (it.flow_control(), decoded.target()) {
            (FlowControl::ConditionalBranch, target) => return self.fork(it.code(), from, target),
            (FlowControl::UnconditionalBranch, Some(target)) => return self.go(from, target),
            (FlowControl::Call, Some(target)) => {
                if target <= from {
                    self.burn_fuel()?;
                }
                self.emit(Ok(it))?;
                return self.emit(Ok(Instruction::with_declare_dword_1(LANDING)));
            }
            (FlowControl::Return, _) => self.check_return()?,
            _ if decoded.is_wait() => return Ok(()),
            _ if it.condition_code() != ConditionCode::None => {
                self.fork(JUMPS[it.condition_code() as usize - 1], from, None)?;
            }
            _ if decoded.is_repeated() && decoded.memory.iter().any(|used| used.writes) => {
                let done = self.label();
                self.emit(Instruction::with_branch(Jrcxz_rel8_64, done))?;
                decoded.memory.iter().try_for_each(|used| self.watch(decoded, used))?;
                it.set_has_rep_prefix(false);
                it.set_has_repne_prefix(false);
                self.emit(Ok(it))?;
                self.emit(Instruction::with2(Lea_r64_m, RCX, at(RCX, -1)))?;
                return self.go(from, from).and_then(|()| self.place(done));
            }
            _ => {}
        }
        decoded.memory.iter().try_for_each(|used| self.watch(decoded, used))?;
        if !it.is_ip_rel_memory_operand() {
            return self.compare(decoded).and_then(|()| self.emit(Ok(it)));
        }
        // The original's data is out of the reach of a displacement.
        let [register, _] = unused(decoded);
        self.borrowing(register, XMM0, |writer| {
            writer.emit(Instruction::with2(Mov_r64_imm64, register, it.ip_rel_memory_address()))?;
            it.set_memory_base(register);
            it.set_memory_displacement64(0);
            it.set_memory_displ_size(0);
            writer.emit(Ok(it))
        })
    }

    /// Gives the address of an access to a probe, and logs it if it is a store.
    fn watch(&mut self, decoded: &Decoded, used: &MemoryUse) -> Result {
        let operand = used.operand;
        let varies = operand.index.is_some() || operand.bit_number.is_some();
        let is_local = operand.base.map(usize::from) == Some(code::RSP) && !varies;
        let is_fixed = operand.base.is_none() && !varies;
        if is_local || is_fixed && !used.writes {
            return Ok(());
        }
        let register =
            |index: Option<u8>| index.map_or(Register::None, |it| GENERAL[usize::from(it)]);
        let (base, index) = (register(operand.base), register(operand.index));
        let [address, spare] = unused(decoded);
        self.borrowing(address, XMM0, |writer| {
            writer.emit(match is_fixed {
                true => Instruction::with2(Mov_r64_imm64, address, operand.displacement),
                false => {
                    let place = MemoryOperand::new(
                        base,
                        index,
                        operand.scale.into(),
                        operand.displacement,
                        1,
                        false,
                        Register::None,
                    );
                    Instruction::with2(Lea_r64_m, address, place)
                }
            })?;
            if operand.bit_number.is_some() {
                // `bt` keeps the zero flag, but no compiler counts on that.
                writer.borrowing(spare, XMM1, |writer| {
                    let bit = decoded.instruction.op1_register();
                    let extend = [Movsx_r64_rm16, Movsxd_r64_rm32, Mov_r64_rm64][bit.size() / 4];
                    writer.emit(Instruction::with2(extend, spare, bit))?;
                    writer.emit(Instruction::with2(Sar_rm64_imm8, spare, 3))?;
                    writer.emit(Instruction::with2(
                        And_rm64_imm8,
                        spare,
                        -i32::from(operand.size),
                    ))?;
                    writer.emit(Instruction::with2(Add_r64_rm64, address, spare))
                })?;
            }
            if !is_fixed && let Some(value) = writer.probe()? {
                writer.emit(Instruction::with2(Mov_rm64_r64, value, address))?;
            }
            if !used.writes {
                return Ok(());
            }
            writer.borrowing(spare, XMM1, |writer| {
                let low_word = AX + u32::try_from(spare.number()).unwrap_or_default();
                writer.emit(Instruction::with2(Movq_rm64_xmm, spare, LOG))?;
                writer.emit(Instruction::with2(
                    Mov_rm32_r32,
                    at(spare, 0),
                    address.full_register32(),
                ))?;
                writer.emit(Instruction::with2(
                    Mov_rm32_imm32,
                    at(spare, 4),
                    u32::from(operand.size),
                ))?;
                writer.emit(Instruction::with2(Lea_r16_m, low_word, at(spare, 8)))?;
                writer.emit(Instruction::with2(Movq_xmm_rm64, LOG, spare))
            })
        })
    }

    /// Gives the difference of two compared values to a probe.
    fn compare(&mut self, decoded: &Decoded) -> Result {
        let it = &decoded.instruction;
        let has_constant = it.op_count() == 2 && it.try_immediate(1).is_ok();
        let is_test =
            it.mnemonic() == Mnemonic::Cmp || it.mnemonic() == Mnemonic::Xor && has_constant;
        let has_high_byte =
            (0..2).any(|operand| matches!(it.op_register(operand), AH | BH | CH | DH));
        if !is_test || has_high_byte {
            return Ok(());
        }
        let size = if it.op0_kind() == OpKind::Memory {
            it.memory_size().size()
        } else {
            it.op0_register().size()
        };
        let load = |operand: u32, to: Register| {
            let (code, part) = match size {
                1 => (Movzx_r32_rm8, to.full_register32()),
                2 => (Movzx_r32_rm16, to.full_register32()),
                4 => (Mov_r32_rm32, to.full_register32()),
                _ => (Mov_r64_rm64, to),
            };
            match it.op_kind(operand) {
                OpKind::Register => Instruction::with2(code, part, it.op_register(operand)),
                OpKind::Memory => Instruction::with2(code, part, memory_operand(it)),
                _ => Instruction::with2(
                    Mov_r64_imm64,
                    to,
                    it.immediate(operand) & crate::flow::mask(size),
                ),
            }
        };
        let [left, right] = unused(decoded);
        self.borrowing(left, XMM0, |writer| {
            writer.borrowing(right, XMM1, |writer| {
                writer.emit(load(0, left))?;
                writer.emit(load(1, right))?;
                writer.emit(Instruction::with2(Sub_r64_rm64, left, right))
            })?;
            let value = writer.probe()?;
            value
                .into_iter()
                .try_for_each(|value| writer.emit(Instruction::with2(Mov_rm64_r64, value, left)))
        })
    }
}
