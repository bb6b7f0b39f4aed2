// SPDX-License-Identifier: MIT OR Apache-2.0

//! A second check, of the machine code alone. It shares nothing with the first, and trusts no pass.
//!
//! Whatever its registers hold and whichever way each branch goes, code that passes it
//!
//! - has only instructions from a list, and jumps only to its own;
//! - touches only its regions and its frame, and writes to no input;
//! - never has an address as a value, or reads a register or a flag that it has not set;
//! - returns to its caller, with the registers that the ABI preserves.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use iced_x86::Mnemonic::{self, *};
use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, OpAccess,
    OpKind, Register,
};

const ALLOWED: [Mnemonic; 44] = [
    Mov, Movzx, Movsx, Movsxd, Lea, Add, Sub, And, Or, Xor, Not, Neg, Imul, Mul, Div, Idiv, Cdq,
    Cqo, Shl, Shr, Sar, Rol, Bswap, Bsf, Bsr, Cmp, Test, Xadd, Xchg, Cmpxchg, Bts, Btr, Btc, Sete,
    Setne, Setb, Setbe, Seta, Setae, Setl, Setle, Setg, Setge, Rdtsc,
];

/// A set of registers, with the flags in its upper half.
type Regs = u32;

const ARGUMENTS: [Register; 4] = [Register::RSI, Register::RDX, Register::RCX, Register::R8];
const PRESERVED: [Register; 6] =
    [Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];
/// The dispatcher keeps its own state in these during a light function.
const HEAVY: [Register; 3] = [Register::RCX, Register::R9, Register::R11];

/// Where a region is, from the start of the code.
pub struct Mapping {
    pub pages: Range<u64>,
    pub is_writable: bool,
}

/// The most that each register can hold, going by the instructions since the last jump target.
pub struct Bounds(pub [u64; 16]);

/// What the function's first instructions have set up.
#[derive(Default)]
struct Frame {
    saved: Vec<Register>,
    size: u64,
    /// Whether RDI holds the address of the code.
    has_base: bool,
}

/// An offset, and what is wrong there.
pub type Problem = (u64, &'static str);

fn set(registers: impl IntoIterator<Item = Register>) -> Regs {
    registers
        .into_iter()
        .filter(|it| it.is_gpr())
        .fold(0, |all, it| all | 1 << it.full_register().number())
}

fn writes(access: OpAccess) -> bool {
    !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess | OpAccess::None)
}

/// The registers that it reads, and those that it writes.
fn registers(instruction: &Instruction) -> (Regs, Regs) {
    let mut factory = InstructionInfoFactory::new();
    let used = factory.info(instruction).used_registers();
    let those = |is_wanted: fn(OpAccess) -> bool| {
        set(used.iter().filter(|it| is_wanted(it.access())).map(|it| it.register()))
    };
    let (reads, writes) = (those(|it| it != OpAccess::Write), those(writes));
    (reads | instruction.rflags_read() << 16, writes | instruction.rflags_modified() << 16)
}

impl Default for Bounds {
    fn default() -> Self {
        Self([u64::MAX; 16])
    }
}

impl Bounds {
    fn of(&self, register: Register) -> u64 {
        match register {
            Register::None => 0,
            Register::AH | Register::CH | Register::DH | Register::BH => u64::MAX,
            _ if register.is_gpr() => self.0[register.full_register().number()],
            _ => u64::MAX,
        }
    }

    pub fn pass(&mut self, it: &Instruction) {
        let all = |bytes: usize| u64::MAX >> (64 - 8 * bytes.clamp(1, 8));
        let operand = |number| match it.op_kind(number) {
            _ if number >= it.op_count() => u64::MAX,
            OpKind::Register => {
                self.of(it.op_register(number)).min(all(it.op_register(number).size()))
            }
            OpKind::Memory => all(it.memory_size().size()),
            _ => it.try_immediate(number).unwrap_or(u64::MAX),
        };
        let (to, first, second) = (it.op0_register(), operand(0), operand(1));
        let count = it.try_immediate(1).ok().filter(|&count| count < 8 * to.size() as u64);
        let bound = match (it.mnemonic(), count) {
            (Mov | Movzx, _) => second,
            (And, _) => first.min(second),
            (Add, _) => first.saturating_add(second),
            (Shr, Some(count)) => first >> count,
            (Shl, Some(count)) => first.saturating_mul(1 << count),
            (Imul, _) if it.op_count() == 3 => second.saturating_mul(operand(2)),
            (Lea, _) => {
                let scaled =
                    self.of(it.memory_index()).saturating_mul(it.memory_index_scale().into());
                scaled
                    .saturating_add(self.of(it.memory_base()))
                    .saturating_add(it.memory_displacement64())
            }
            _ => u64::MAX,
        };
        let written = registers(it).1;
        (0..16).filter(|reg| written >> reg & 1 != 0).for_each(|reg| self.0[reg] = u64::MAX);
        if bound < u64::MAX && it.op0_kind() == OpKind::Register && (to.is_gpr32() || to.is_gpr64())
        {
            self.0[to.full_register().number()] = bound.min(all(to.size()));
        }
    }
}

/// What it does to RSP, if it is `mnemonic $N, %rsp`.
fn stack_step(it: &Instruction, mnemonic: Mnemonic) -> Option<u64> {
    it.try_immediate(1)
        .ok()
        .filter(|_| it.mnemonic() == mnemonic && it.op0_register() == Register::RSP)
}

impl Frame {
    /// Also gives the rest of the code.
    fn read(all: &[Instruction]) -> Option<(Self, &[Instruction])> {
        let (mut frame, mut rest) = (Self::default(), all);
        let mut take = |is_wanted: &dyn Fn(&Instruction) -> bool| {
            rest.first().is_some_and(is_wanted).then(|| rest.split_off_first()).flatten()
        };
        take(&|it| it.code() == Code::Endbr64)?;
        while let Some(push) = take(&|it| it.code() == Code::Push_r64) {
            frame.saved.push(push.op0_register());
        }
        frame.size = take(&|it| stack_step(it, Sub).is_some())
            .and_then(|it| stack_step(it, Sub))
            .unwrap_or(0);
        let is_base = |it: &Instruction| {
            (it.code(), it.op0_register(), it.memory_base(), it.memory_displacement64())
                == (Code::Lea_r64_m, Register::RDI, Register::RIP, 0)
        };
        frame.has_base = take(&is_base).is_some();
        Some((frame, rest))
    }

    /// How many instructions it takes, if the code starts by undoing the frame and returning.
    fn epilogue(&self, code: &[Instruction]) -> Option<usize> {
        let mut rest = code.iter();
        let is_whole = (self.size == 0 || stack_step(rest.next()?, Add) == Some(self.size))
            && self.saved.iter().rev().all(|&saved| {
                rest.next()
                    .is_some_and(|it| (it.code(), it.op0_register()) == (Code::Pop_r64, saved))
            })
            && rest.next()?.code() == Code::Retnq;
        is_whole.then_some(code.len() - rest.len())
    }

    fn check_memory(
        &self,
        it: &Instruction,
        bounds: &Bounds,
        mappings: &[Mapping],
    ) -> Result<(), &'static str> {
        let Some(number) = (0..it.op_count()).find(|&number| it.op_kind(number) == OpKind::Memory)
        else {
            return Ok(());
        };
        if it.mnemonic() == Lea {
            return if it.is_ip_rel_memory_operand() { Err("it takes an address") } else { Ok(()) };
        }
        let (start, size) = (it.memory_displacement64(), it.memory_size().size() as u64);
        let end = bounds
            .of(it.memory_index())
            .saturating_mul(it.memory_index_scale().into())
            .saturating_add(start)
            .saturating_add(size);
        let is_written = writes(InstructionInfoFactory::new().info(it).op_access(number));
        let is_mapped = |it: &Mapping| {
            it.pages.start <= start && end <= it.pages.end && (it.is_writable || !is_written)
        };
        let is_inside = match it.memory_base() {
            _ if it.has_segment_prefix() => false,
            _ if matches!(it.mnemonic(), Bts | Btr | Btc)
                && bounds.of(it.op1_register()) >= 8 * size =>
            {
                false
            }
            Register::RSP => end <= self.size,
            Register::RDI => self.has_base && mappings.iter().any(is_mapped),
            Register::RIP => mappings.iter().any(is_mapped),
            _ => false,
        };
        if is_inside { Ok(()) } else { Err("an access can leave its region") }
    }
}

/// One instruction, or a whole epilogue.
struct Step {
    reads: Regs,
    writes: Regs,
    next: Vec<u64>,
}

/// `stack_size` is what it may take beneath its return address. Says whether the code is light.
pub fn check(code: &[u8], mappings: &[Mapping], stack_size: u32) -> Result<bool, Problem> {
    let all: Vec<_> = Decoder::new(64, code, 0).into_iter().collect();
    // With some prefixes, a jump has 16 bits on AMD's CPUs.
    let as_amd = Decoder::new(64, code, DecoderOptions::AMD).into_iter();
    if let Some((it, _)) = all.iter().zip(as_amd).find(|(it, other)| it.code() != other.code()) {
        return Err((it.ip(), "CPUs disagree on an instruction"));
    }
    let (frame, mut rest) = Frame::read(&all).ok_or((0, "it has no prologue"))?;
    if frame.size.saturating_add(8 * frame.saved.len() as u64) > stack_size.into()
        || set(frame.saved.clone()) & !set(PRESERVED) != 0
    {
        return Err((0, "its frame is wrong"));
    }
    let addresses = set([Register::RSP].into_iter().chain(frame.has_base.then_some(Register::RDI)));
    let fixed = addresses | set(PRESERVED) & !set(frame.saved.clone());
    let targets: BTreeSet<_> = rest.iter().map(Instruction::near_branch_target).collect();
    let (start, mut steps, mut bounds) =
        (rest.first().map_or(0, Instruction::ip), BTreeMap::new(), Bounds::default());
    while let [it, ..] = rest {
        if targets.contains(&it.ip()) {
            bounds = Bounds::default();
        }
        let epilogue = frame.epilogue(rest);
        let step = match epilogue {
            Some(_) => Step { reads: set([Register::RAX]), writes: 0, next: Vec::new() },
            None if rest.len() == 1 && it.code() == Code::Int3 => break,
            None => step(it, addresses, fixed).map_err(|problem| (it.ip(), problem))?,
        };
        frame.check_memory(it, &bounds, mappings).map_err(|problem| (it.ip(), problem))?;
        bounds.pass(it);
        steps.insert(it.ip(), step);
        rest = &rest[epilogue.unwrap_or(1)..];
    }

    let (mut are_set, mut open) = (BTreeMap::new(), vec![(start, set(ARGUMENTS))]);
    while let Some((ip, given)) = open.pop() {
        let step = steps.get(&ip).ok_or((ip, "it jumps to no instruction of its own"))?;
        let known = are_set.get(&ip).map_or(given, |it| it & given);
        if step.reads & !known != 0 {
            return Err((ip, "it reads a register that may be unset"));
        } else if are_set.insert(ip, known) != Some(known) {
            open.extend(step.next.iter().map(|&it| (it, known | step.writes)));
        }
    }
    Ok(steps.values().all(|it| (it.reads | it.writes) & set(HEAVY) == 0))
}

/// `addresses` are the registers that only an access may use, as its base. None may change `fixed`.
fn step(it: &Instruction, addresses: Regs, fixed: Regs) -> Result<Step, &'static str> {
    let next = match it.flow_control() {
        FlowControl::UnconditionalBranch if it.is_jmp_short_or_near() => {
            vec![it.near_branch_target()]
        }
        FlowControl::ConditionalBranch if it.is_jcc_short_or_near() => {
            vec![it.near_branch_target(), it.next_ip()]
        }
        _ if ALLOWED.contains(&it.mnemonic())
            || matches!(it.mnemonic(), Lfence | Sfence | Mfence) =>
        {
            vec![it.next_ip()]
        }
        _ => return Err("it has an instruction that is not allowed"),
    };
    let named = (0..it.op_count())
        .filter(|&number| it.op_kind(number) == OpKind::Register)
        .map(|number| it.op_register(number));
    let in_sum = if it.mnemonic() == Lea { it.memory_base() } else { Register::None };
    let (reads, writes) = registers(it);
    if !named.clone().all(Register::is_gpr) || writes & fixed != 0 {
        return Err("it changes a register that is not its own");
    } else if set(named.chain([in_sum, it.memory_index()])) & addresses != 0 {
        return Err("it uses an address as a value");
    }
    // Such a write keeps the rest of its register.
    let is_partial = it.op0_register().is_gpr8() || it.op0_register().is_gpr16();
    let kept = if is_partial { set([it.op0_register()]) } else { 0 };
    Ok(Step { reads: (reads | kept) & !addresses, writes, next })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The body comes after `endbr64; lea 0(code), %rdi`. Page 2 is writable, and page 4 is not.
    fn verdict(body: &str) -> Result<bool, &'static str> {
        let text = format!("f3 0f 1e fa 48 8d 3d f5 ff ff ff {body} cc");
        let code: Vec<_> = text.split(' ').map(|it| u8::from_str_radix(it, 16).unwrap()).collect();
        let mappings = [(0x2000, true), (0x4000, false)]
            .map(|(start, is_writable)| Mapping { pages: start..start + 0x1000, is_writable });
        check(&code, &mappings, 0).map_err(|it| it.1)
    }

    #[test]
    fn masked_accesses_pass_and_three_registers_make_code_heavy() {
        // and $0x1ff, %esi; mov 0x2000(%rdi,%rsi,8), %rax; ret
        assert_eq!(verdict("81 e6 ff 01 00 00 48 8b 84 f7 00 20 00 00 c3"), Ok(true));
        // mov %ecx, %eax; and the same through %r9d and %r11d
        for body in ["89 c8 c3", "41 89 f1 44 89 c8 c3", "41 89 f3 44 89 d8 c3"] {
            assert_eq!(verdict(body), Ok(false));
        }
    }

    #[test]
    fn each_way_out_is_closed() {
        for (what, body, words) in [
            ("no mask", "48 8b 84 f7 00 20 00 00 c3", "leave its region"),
            ("a wide mask", "81 e6 ff 03 00 00 48 8b 84 f7 00 20 00 00 c3", "leave its region"),
            ("a mask of 16 bits", "66 83 e6 07 48 8b 84 f7 00 20 00 00 c3", "leave its region"),
            (
                "a jump past the mask",
                "85 f6 74 03 83 e6 07 48 8b 84 f7 00 20 00 00 c3",
                "leave its region",
            ),
            ("a store to an input", "89 b7 00 40 00 00 31 c0 c3", "leave its region"),
            ("a far bit", "f0 0f ab b7 00 20 00 00 31 c0 c3", "leave its region"),
            ("a segment", "65 8b 87 00 20 00 00 c3", "leave its region"),
            ("an argument as a pointer", "8b 06 c3", "leave its region"),
            ("the return address", "48 8b 04 24 c3", "leave its region"),
            ("the base as a value", "48 89 f8 c3", "address as a value"),
            ("the stack pointer in a sum", "48 8d 04 24 c3", "address as a value"),
            ("its own address", "48 8d 05 00 00 00 00 c3", "takes an address"),
            ("a new base", "48 89 f7 31 c0 c3", "not its own"),
            ("a register that it has not saved", "31 db 31 c0 c3", "not its own"),
            ("a control register", "0f 20 d8 c3", "not its own"),
            ("no result", "c3", "may be unset"),
            ("a result on one path", "85 f6 74 02 31 c0 c3", "may be unset"),
            ("the rest of a register", "85 f6 0f 94 c0 c3", "may be unset"),
            ("a push", "56 31 c0 c3", "not allowed"),
            ("the dispatcher's flags", "b8 00 00 00 00 0f 94 c0 c3", "may be unset"),
            ("a return of 16 bits", "31 c0 66 c3", "CPUs disagree"),
            ("sti", "fb 31 c0 c3", "not allowed"),
            ("an indirect jump", "ff e6", "not allowed"),
            ("a jump into an instruction", "eb 01 31 c0 c3", "no instruction of its own"),
            ("no end", "31 c0", "no instruction of its own"),
        ] {
            let problem = verdict(body).expect_err(what);
            assert!(problem.contains(words), "{what}: {problem}");
        }
    }
}
