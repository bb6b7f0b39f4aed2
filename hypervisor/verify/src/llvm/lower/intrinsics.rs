// SPDX-License-Identifier: MIT OR Apache-2.0

//! What clang's builtins turn into.

use std::rc::Rc;

use super::integers::width;
use super::pointers::variable_length;
use super::values::floating_point;
use super::{Lowering, Value};
use crate::error::{Flaw, flaw};
use crate::ir::{Alu, Condition, Fence, Op, Operand, Test, Unary, ZERO, mask};
use crate::llvm::cursor::Result;
use crate::llvm::types::Type;

impl Lowering<'_> {
    /// `name` is what follows `llvm.`, with the suffixes that give the types.
    pub(super) fn intrinsic(
        &mut self,
        name: &str,
        arguments: &[(Rc<Type>, Value)],
    ) -> Result<Value> {
        let bits = arguments.first().map_or(64, |it| it.0.bits());
        let flat: Vec<_> = arguments.iter().flat_map(|it| it.1.clone()).collect();
        let (first, is_scalar) =
            (name.split('.').next().unwrap_or(name), flat.len() == arguments.len());
        let mut fence = |fence| vec![self.out.put(Op::Fence(fence))];
        Ok(match (first, &flat[..]) {
            ("assume" | "prefetch" | "lifetime" | "stackrestore" | "is" | "experimental", _) => {
                Vec::new()
            }
            ("objectsize", &[_, is_least, ..]) => {
                vec![if is_least == ZERO { u64::MAX } else { 0 }.into()]
            }
            ("expect", &[value, ..]) => vec![value],
            ("stacksave", _) => return Err(variable_length().into()),
            ("fmuladd" | "fabs" | "sqrt", _) => return Err(floating_point().into()),
            ("trap" | "debugtrap", _) => {
                self.refuse(flaw!(Termination, "it may trap; return an error"))
            }
            ("x86", []) if name.ends_with("pause") => fence(Fence::Compiler),
            ("x86", []) if name.ends_with("lfence") => fence(Fence::Loads),
            ("x86", []) if name.ends_with("sfence") => fence(Fence::Stores),
            ("x86", []) if name.ends_with("mfence") => fence(Fence::Full),
            ("memcpy" | "memmove" | "memset", &[to, from, size, is_volatile]) => {
                self.transfer(first, [to, from, size], is_volatile != ZERO).map(|()| Vec::new())?
            }
            (_, _) if name.contains(".with.overflow.") && arguments.len() == 2 => {
                self.overflow(first, bits, [&arguments[0].1, &arguments[1].1])?
            }
            (_, &[value, ref rest @ ..]) if is_scalar && matches!(bits, 8 | 16 | 32 | 64) => {
                match self.on_bits(first, bits, value, rest) {
                    Some(result) => vec![self.out.truncate(result, bits)],
                    None => return Err(unknown(name).into()),
                }
            }
            _ => return Err(unknown(name).into()),
        })
    }

    /// The result, and whether it differs from that in twice the width.
    fn overflow(&mut self, name: &str, bits: u32, operands: [&[Operand]; 2]) -> Result<Value> {
        let (signed, wide) = (name.starts_with('s'), if bits <= 32 { 64 } else { 128 });
        let alu = match name.get(1..) {
            Some("add") if bits < 128 => Alu::Add,
            Some("sub") if bits < 128 => Alu::Sub,
            Some("mul") if bits <= 64 => Alu::Mul,
            _ => {
                return Err(flaw!(
                    Language,
                    "give the operands and the result one type, of at most 64 bits"
                )
                .into());
            }
        };
        let [left, right] = operands.map(|it| self.resize(it, bits, wide, signed));
        let exact = self.arithmetic(alu, wide, &left, &right)?;
        let mut result = self.arithmetic(alu, bits, operands[0], operands[1])?;
        let widened = self.resize(&result, bits, wide, signed);
        result.push(self.compare(Test::Unequal, wide, &widened, &exact));
        Ok(result)
    }

    fn on_bits(
        &mut self,
        name: &str,
        bits: u32,
        value: Operand,
        rest: &[Operand],
    ) -> Option<Operand> {
        let (wide, all) = (width(bits), u64::from(bits));
        let mut unary = |unary, bits| self.out.put(Op::Unary(unary, bits, value));
        Some(match (name, rest) {
            ("bswap", []) if bits > 8 => unary(Unary::SwapBytes, bits),
            ("ctpop", []) => unary(Unary::Population, wide),
            ("ctlz" | "cttz", &[needs_a_bit]) => {
                let mut count =
                    unary(if name == "ctlz" { Unary::HighestBit } else { Unary::LowestBit }, wide);
                if name == "ctlz" {
                    count = self.out.alu(Alu::Sub, 32, (all - 1).into(), count);
                }
                let is_zero = Condition::new(Test::Equal, wide, value, ZERO);
                if needs_a_bit == ZERO {
                    self.out.select(is_zero, all.into(), count)
                } else {
                    count
                }
            }
            ("bitreverse", []) => {
                let swapped = if bits > 8 { unary(Unary::SwapBytes, bits) } else { value };
                [(4u64, 0x0f), (2, 0x33), (1, 0x55)].into_iter().fold(
                    swapped,
                    |value, (count, byte)| {
                        let lower = mask(bits) / 0xff * byte;
                        let (down, up) = (
                            self.out.alu(Alu::Shr, wide, value, count),
                            self.out.alu(Alu::And, wide, value, lower),
                        );
                        let (down, up) = (
                            self.out.alu(Alu::And, wide, down, lower),
                            self.out.alu(Alu::Shl, wide, up, count),
                        );
                        self.out.alu(Alu::Or, wide, down, up)
                    },
                )
            }
            // Both operands are the same, as these come from the builtins that rotate.
            ("fshl" | "fshr", &[same, count]) if same == value => {
                let other = self.out.alu(Alu::Sub, 32, ZERO, count);
                let [first, second] =
                    [count, other].map(|it| self.out.alu(Alu::And, 32, it, all - 1));
                let (up, down) = if name == "fshl" { (first, second) } else { (second, first) };
                let (up, down) = (
                    self.out.alu(Alu::Shl, wide, value, up),
                    self.out.alu(Alu::Shr, wide, value, down),
                );
                self.out.alu(Alu::Or, wide, up, down)
            }
            ("abs", [_]) => {
                let negated = self.out.alu(Alu::Sub, wide, ZERO, value);
                self.pick(Test::Greater { signed: true }, bits, value, negated)
            }
            ("smin" | "umin", &[other]) => {
                self.pick(Test::Less { signed: name == "smin" }, bits, value, other)
            }
            ("smax" | "umax", &[other]) => {
                self.pick(Test::Greater { signed: name == "smax" }, bits, value, other)
            }
            _ => return None,
        })
    }

    /// The first if they pass the test, and else the second.
    fn pick(&mut self, test: Test, bits: u32, first: Operand, second: Operand) -> Operand {
        let passes = self.compare(test, bits, &[first], &[second]);
        self.out.select(Condition::new(Test::Unequal, 32, passes, ZERO), first, second)
    }
}

fn unknown(name: &str) -> Flaw {
    flaw!(
        Call,
        "it uses a builtin that fastcalls do not have (llvm.{name:.60}); write it in plain C"
    )
}
