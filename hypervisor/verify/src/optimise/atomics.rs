// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds the atomic operations that set, clear or flip one bit and then test it.
//!
//! x86 has no other way to give the old value of an atomic OR, AND or XOR without retrying.

use std::collections::HashMap;

use crate::ir::{Alu, Atomic, Code, Inst, Op, Operand, mask};
use crate::memory::Memory;
use crate::source::Result;

pub fn find_bits(code: &mut Code, _: &Memory) -> Result<bool> {
    let (definitions, uses) = (code.definitions(), code.uses());
    let op = |operand: Operand| Some(&definitions[operand.var()?]?.op);
    let rewrite = |test: &Inst, old: Operand, bit: Operand| {
        let var = old.var().filter(|&it| uses[it] == 1)?;
        let &Op::Atomic(Atomic::Apply(alu), ref access, operand) = op(old)? else { return None };
        let bits = Some(8 * access.size).filter(|&it| it >= 32)?;
        let number = match (bit, op(bit)) {
            (Operand::Const(bit), _) if bit.is_power_of_two() && bit <= mask(bits) => {
                u64::from(bit.ilog2()).into()
            }
            (_, Some(&Op::Alu(Alu::Shl, width, Operand::Const(1), number))) if width == bits => {
                number
            }
            _ => return None,
        };
        let all = Operand::Const(mask(bits));
        let is_that_bit = match alu {
            Alu::Or | Alu::Xor => operand == bit,
            Alu::And => {
                op(operand) == Some(&Op::Alu(Alu::Xor, bits, bit, all))
                    || bit.constant().is_some_and(|it| operand == Operand::Const(it ^ mask(bits)))
            }
            _ => false,
        };
        let atomic = Op::Atomic(Atomic::Bit(alu), access.clone(), number);
        is_that_bit.then_some([(var, atomic), (test.var, Op::Alu(Alu::Shl, bits, old, number))])
    };
    let changes = code.insts().filter_map(|inst| match inst.op {
        Op::Alu(Alu::And, _, left, right) => {
            rewrite(inst, left, right).or_else(|| rewrite(inst, right, left))
        }
        _ => None,
    });
    let changes: HashMap<_, _> = changes.flatten().collect();
    for inst in code.blocks.iter_mut().flat_map(|it| &mut it.insts) {
        changes.get(&inst.var).into_iter().for_each(|op| inst.op = op.clone());
    }
    Ok(!changes.is_empty())
}
