// SPDX-License-Identifier: MIT OR Apache-2.0

//! What each kind of instruction does to what is known.

use iced_x86::{ConditionCode, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::form::Form;
use super::machine::Machine;
use super::record::{Comparison, Frame};
use super::value::{Value, mask};
use crate::code::{Decoded, RCX, RDI, RSI, RSP, index_of, is_read, is_written};

const COMPARISONS_MAX: usize = 4096;

impl Machine<'_> {
    pub fn execute(&mut self, decoded: &Decoded) {
        use Mnemonic::*;
        let it = &decoded.instruction;
        match it.mnemonic() {
            _ if it.is_string_instruction() => self.string(decoded),
            _ if it.condition_code() != ConditionCode::None => self.conditional(it),
            Mov | Movnti | Movzx | Movsx | Movsxd => {
                let is_signed = matches!(it.mnemonic(), Movsx | Movsxd);
                let value = self.read(it, 1).extended(size_of_operand(it, 0), is_signed);
                self.write(it, 0, value);
            }
            Cdqe => {
                let value = self.read_register(Register::EAX).extended(8, true);
                self.write_register(Register::RAX, value);
            }
            Lea => self.load_address(it),
            Xchg => {
                let values = [self.read(it, 1), self.read(it, 0)];
                (0..).zip(values).for_each(|(operand, value)| self.write(it, operand, value));
            }
            Push => {
                let value = self.read(it, 0);
                self.store(&value);
            }
            Pop | Leave => {
                let value = self.load();
                match it.mnemonic() {
                    Pop => self.write(it, 0, value),
                    _ => self.write_register(Register::RBP, value),
                }
            }
            Call => {
                let (top, caller) = (self.step().general[RSP], Some((self.frame, self.index)));
                self.frame = self.flow.frames.len();
                self.flow.frames.push(Frame { top, caller });
                self.write_return_address(top.wrapping_sub(8));
            }
            Ret => self.frame = self.flow.frames[self.frame].caller.map_or(0, |(frame, _)| frame),
            Xor | Sub | Sbb
                if it.op0_register() == it.op1_register() && it.op1_kind() == OpKind::Register =>
            {
                // Like a branch, `sbb` chooses between two constants.
                let value =
                    if it.mnemonic() == Sbb { self.condition() } else { Value::constant(0, 8) };
                self.set_flags(&value, None);
                self.write(it, 0, value);
            }
            Add | Sub | Cmp | Inc | Dec | Neg => self.sum(it),
            And | Or | Xor | Test => self.logic(it),
            Shl | Sal | Shr | Sar | Rol | Ror => self.shift(it),
            Imul if it.op_count() > 1 => self.product(it),
            Not | Bswap | Movbe => {
                let value = self.read(it, it.op_count() - 1);
                let (unused, is_not) = (64 - 8 * value.size, it.mnemonic() == Not);
                let moved = |bits: u64| if is_not { bits } else { bits.swap_bytes() >> unused };
                let mut result = value.rearranged(moved, &mut self.flow.sources);
                result.form = match is_not {
                    true => value.form.times(-1).offset(u64::MAX),
                    false => self.opaque(self.result(it), &[&value.form]),
                };
                self.write(it, 0, result);
            }
            _ => self.mix(decoded),
        }
    }

    fn read(&mut self, it: &Instruction, operand: u32) -> Value {
        match it.op_kind(operand) {
            OpKind::Register => self.read_register(it.op_register(operand)),
            OpKind::Memory => self.load(),
            _ => Value::constant(it.try_immediate(operand).unwrap_or(0), size_of_operand(it, 0)),
        }
    }

    fn write(&mut self, it: &Instruction, operand: u32, value: Value) {
        match it.op_kind(operand) {
            OpKind::Register => self.write_register(it.op_register(operand), value),
            _ => self.store(&value),
        }
    }

    /// The number that the step has left in its first operand.
    fn result(&self, it: &Instruction) -> u64 {
        if it.op0_kind() == OpKind::Register {
            self.result_in(it.op0_register())
        } else {
            self.stored_number()
        }
    }

    fn set_flags(&mut self, result: &Value, sides: Option<[Value; 2]>) {
        self.flags = Value::mixed(std::slice::from_ref(result), 8, &mut self.flow.sources);
        self.compared = sides.map(|sides| Comparison { step: self.index, sides });
    }

    fn note_comparison(&mut self, comparison: Option<Comparison>) {
        let has_room = self.flow.comparisons.len() < COMPARISONS_MAX;
        self.flow.comparisons.extend(comparison.filter(|_| has_room));
    }

    /// The flags, as an instruction takes them in. The result counts as a constant.
    fn condition(&mut self) -> Value {
        let comparison = self.compared.take();
        self.note_comparison(comparison);
        self.flags.clone()
    }

    fn conditional(&mut self, it: &Instruction) {
        let flags = self.condition();
        if it.op_count() == 1 && it.flow_control() == FlowControl::Next {
            return self.write(it, 0, Value { undefined: flags.undefined & 1, ..flags });
        }
        self.use_value(&flags, "decides a branch");
        if it.op_count() == 2 {
            let (result, values) = (self.result(it), [self.read(it, 0), self.read(it, 1)]);
            let chosen = values.into_iter().min_by_key(|it| (it.number != result, it.undefined));
            self.write(it, 0, chosen.unwrap_or_default());
        }
    }

    fn load_address(&mut self, it: &Instruction) {
        let displacement = it.memory_displacement64();
        let value = if it.is_ip_rel_memory_operand() {
            self.fixed_address(displacement)
        } else {
            // With a 32-bit result, only the lower halves of the registers matter.
            let size = it.op0_register().size();
            let mut sum = Value::constant(0, size);
            for (register, factor) in
                [(it.memory_base(), 1), (it.memory_index(), it.memory_index_scale())]
            {
                if register.is_gpr() {
                    let part = self.read_register(if size == 8 {
                        register
                    } else {
                        register.full_register32()
                    });
                    let form = sum.form.clone().plus(&part.form.clone().times(factor.into()));
                    sum = Value { form, ..sum.carried(&part, &mut self.flow.sources) };
                }
            }
            Value { form: self.add_constant(sum.form.clone(), displacement.cast_signed()), ..sum }
        };
        self.write(it, 0, value);
    }

    fn sum(&mut self, it: &Instruction) {
        use Mnemonic::*;
        let (first, mnemonic) = (self.read(it, 0), it.mnemonic());
        let (size, sign) = (first.size, if matches!(mnemonic, Add | Inc) { 1 } else { -1 });
        let [left, right] = match mnemonic {
            Inc | Dec => [first, Value::constant(1, size)],
            Neg => [Value::constant(0, size), first],
            _ => [first, self.read(it, 1)],
        };
        let mut result = left.carried(&right, &mut self.flow.sources);
        if mnemonic != Cmp {
            result.form = if right.form.is_constant() && mnemonic != Neg {
                let constant = right.clone().extended(8, true).number.cast_signed();
                self.add_constant(left.form.clone(), constant.wrapping_mul(sign))
            } else {
                left.form.clone().plus(&right.form.clone().times(sign))
            };
            self.write(it, 0, result.clone());
        }
        let right = if sign == 1 {
            Value { number: right.number.wrapping_neg() & mask(size), ..right }
        } else {
            right
        };
        self.set_flags(&result, Some([left, right]));
    }

    fn logic(&mut self, it: &Instruction) {
        use Mnemonic::*;
        let (left, right, mnemonic) = (self.read(it, 0), self.read(it, 1), it.mnemonic());
        let (number, deciding) = match mnemonic {
            Or => (left.number | right.number, Some(true)),
            Xor => (left.number ^ right.number, None),
            _ => (left.number & right.number, Some(false)),
        };
        let mut result = Value { number, ..left.bitwise(&right, deciding, &mut self.flow.sources) };
        result.form = self.opaque(number, &[&left.form, &right.form]);
        // A mask without low bits leaves a multiple, as when it has been moved past a shift.
        let constant = [&left, &right].into_iter().find(|it| it.form.is_constant());
        if let Some(bits) =
            constant.map(|it| it.number.trailing_zeros()).filter(|bits| (1..32).contains(bits))
            && mnemonic == And
            && result.form.base().is_none()
        {
            result.form = self.opaque(number >> bits, &[&left.form, &right.form]).times(1 << bits);
        }
        if mnemonic != Test {
            self.write(it, 0, result.clone());
        }
        let zero = Value::constant(0, result.size);
        if mnemonic == Xor {
            // Several of these may be joined before one branch.
            self.note_comparison(Some(Comparison { step: self.index, sides: [left, right] }));
        }
        self.set_flags(&result.clone(), Some([result, zero]));
    }

    fn shift(&mut self, it: &Instruction) {
        use Mnemonic::*;
        let (value, count) = (self.read(it, 0), self.read(it, 1));
        let (bits, all) = (8 * value.size as u64, mask(value.size));
        let by = count.number & if bits == 64 { 63 } else { 31 };
        let rotated = |number: u64, by: u64| (number << by | number >> ((bits - by) % bits)) & all;
        let moved = |number: u64| match it.mnemonic() {
            Shr => number >> by,
            Sar => {
                ((number << (64 - bits)).cast_signed() >> (64 - bits) >> by).cast_unsigned() & all
            }
            Rol => rotated(number, by % bits),
            Ror => rotated(number, (bits - by % bits) % bits),
            _ => number << by & all,
        };
        let mut result = value.rearranged(moved, &mut self.flow.sources);
        if it.op1_kind() == OpKind::Register {
            let count =
                Value::mixed(std::slice::from_ref(&count), value.size, &mut self.flow.sources);
            result = result.bitwise(&count, None, &mut self.flow.sources);
        }
        result.number = moved(value.number);
        result.form = match it.mnemonic() {
            Shl | Sal if count.form.is_constant() => value.form.times(1 << by),
            _ => self.opaque(result.number, &[&value.form, &count.form]),
        };
        self.write(it, 0, result.clone());
        self.set_flags(&result.clone(), Some([result, Value::constant(0, value.size)]));
    }

    fn product(&mut self, it: &Instruction) {
        let [left, right] = [2, 1].map(|from_end| self.read(it, it.op_count() - from_end));
        let mut result = left.carried(&right, &mut self.flow.sources);
        let signed = |value: &Value| value.clone().extended(8, true).number.cast_signed();
        result.form = match (left.form.is_constant(), right.form.is_constant()) {
            (true, _) => right.form.clone().times(signed(&left)),
            (_, true) => left.form.clone().times(signed(&right)),
            _ => self.variable(self.result(it)),
        };
        self.set_flags(&result, None);
        self.write(it, 0, result);
    }

    /// One round of `movs`, `stos` or their kin.
    fn string(&mut self, decoded: &Decoded) {
        let (it, before, after) = (&decoded.instruction, self.step().general, self.after());
        let count = decoded.is_repeated().then(|| self.whole_register(RCX));
        count.iter().for_each(|count| self.use_value(count, "is the length of a copy"));
        let pointers = [RSI, RDI].map(|index| (index, self.whole_register(index)));
        if decoded.memory.iter().any(|used| used.writes) {
            let value = match it.op1_kind() {
                OpKind::Register => self.read_register(it.op1_register()),
                _ => self.load(),
            };
            self.store(&value);
        } else {
            self.mix(decoded);
        }
        // The compiler itself copies and clears whole structs with a constant count.
        let is_fixed = count.as_ref().is_some_and(|count| count.form.is_constant());
        for (index, mut value) in pointers.into_iter().chain(count.map(|count| (RCX, count))) {
            let moved = after[index].wrapping_sub(before[index]);
            if moved != 0 {
                value.form = match is_fixed {
                    true => value.form.offset(moved),
                    false => self.add_constant(value.form, moved.cast_signed()),
                };
                self.registers[index] = value;
            }
        }
    }

    fn mix(&mut self, decoded: &Decoded) {
        let it = &decoded.instruction;
        let is_address_only = |register: Register| {
            let is_operand = (0..it.op_count())
                .any(|operand| index_of(it.op_register(operand)) == index_of(register));
            let operands = decoded.memory.iter().map(|used| used.operand);
            !is_operand
                && operands.flat_map(|it| [it.base, it.index]).any(|it| it == index_of(register))
        };
        let used = decoded.registers.iter().filter(|used| !is_address_only(used.register()));
        let read = used.clone().filter(|used| is_read(used.access()));
        let mut inputs: Vec<_> = read.map(|used| self.read_register(used.register())).collect();
        let loaded = decoded.memory.iter().any(|used| used.reads).then(|| self.load());
        inputs.extend(loaded.clone());
        if it.rflags_read() != 0 {
            inputs.push(self.condition());
        }
        let result = Value::mixed(&inputs, 8, &mut self.flow.sources);
        let forms: Vec<&Form> = inputs.iter().map(|input| &input.form).collect();
        let sides = loaded
            .filter(|_| it.mnemonic() == Mnemonic::Cmpxchg)
            .map(|loaded| [self.whole_register(0).part(0, loaded.size), loaded]);
        for register in used.filter(|used| is_written(used.access())).map(|used| used.register()) {
            let form = self.opaque(self.result_in(register), &forms);
            self.write_register(register, Value { form, ..result.clone() });
        }
        if decoded.memory.iter().any(|used| used.writes) {
            let form = self.opaque(self.stored_number(), &forms);
            self.store(&Value { form, ..result.clone() });
        }
        if it.rflags_modified() != 0 {
            self.set_flags(&result, sides);
        }
    }
}

fn size_of_operand(it: &Instruction, operand: u32) -> usize {
    match it.op_kind(operand) {
        OpKind::Register => it.op_register(operand).size(),
        OpKind::Memory => it.memory_size().size(),
        _ => 8,
    }
    .clamp(1, 8)
}
