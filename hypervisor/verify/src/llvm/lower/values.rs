// SPDX-License-Identifier: MIT OR Apache-2.0

//! Operands, and the instructions that only compute. A constant expression is lowered like those.

use std::rc::Rc;

use itertools::Itertools;

use super::{Lowering, Value};
use crate::error::{Flaw, flaw};
use crate::function::malformed;
use crate::ir::arithmetic::word;
use crate::ir::{Alu, Condition, Operand, Test, ZERO, mask};
use crate::llvm::cursor::{Cursor, Result, Token};
use crate::llvm::types::{Type, is_type};

const DEPTH_MAX: usize = 256;
/// The words that start a value, besides numbers. All others before it are attributes.
const STARTS: &str = "true false null undef poison zeroinitializer c splat getelementptr bitcast \
    ptrtoint inttoptr trunc zext sext add sub mul udiv sdiv urem srem and or xor shl lshr ashr icmp \
    select blockaddress asm";

pub fn is_value(word: &str) -> bool {
    word.starts_with(|it: char| it == '-' || it.is_ascii_digit())
        || STARTS.split(' ').any(|it| it == word)
}

pub fn floating_point() -> Flaw {
    flaw!(Call, "it uses floating point, which a fastcall cannot; scale its integers instead")
}

/// The lanes of a vector, or else the whole value.
pub fn lanes<'v>(of: &Type, value: &'v [Operand]) -> impl Iterator<Item = &'v [Operand]> + use<'v> {
    value.chunks(if of.bits() > 64 { 2 } else { 1 })
}

impl<'a> Lowering<'a> {
    /// A type and a value, and the comma after them.
    pub(super) fn typed(&mut self, at: &mut Cursor<'a>) -> Result<(Rc<Type>, Value)> {
        let of = self.module.types.read(at)?;
        let value = self.value(at, &of)?;
        Ok((of, value))
    }

    pub(super) fn value(&mut self, at: &mut Cursor<'a>, of: &Type) -> Result<Value> {
        at.flags(is_value);
        self.depth += 1;
        if self.depth > DEPTH_MAX {
            return Err(flaw!(Size, "a constant nests more than {DEPTH_MAX} deep").into());
        }
        let (before, scalars) = (*at, of.scalars()?);
        let value = match at.next().ok_or_else(|| before.unexpected())? {
            Token::Local(name) => {
                self.frame.values.get(name).ok_or_else(|| before.unexpected())?.clone()
            }
            Token::Global(name) => vec![self.address_of(name)?],
            Token::Word("null" | "undef" | "poison" | "zeroinitializer" | "false") => {
                vec![ZERO; scalars.len()]
            }
            Token::Word("true") => vec![1.into()],
            Token::Word(number) if !number.starts_with(char::is_alphabetic) => {
                let number: i128 = number.parse().map_err(|_| floating_point())?;
                let halves = [word(number), word(number >> 64)].into_iter().zip(&scalars);
                halves.map(|(half, &(_, bits))| (half & mask(bits)).into()).collect()
            }
            Token::Word(operation) => self.expression(operation, at, scalars.len())?,
            Token::Mark(opening @ ('<' | '[' | '{')) => {
                let is_packed = opening == '<' && at.eat_mark('{');
                let mut parts = Vec::new();
                while !['>', ']', '}'].into_iter().any(|it| at.eat_mark(it)) {
                    parts.extend(self.typed(at)?.1);
                }
                _ = is_packed && at.eat_mark('>');
                parts
            }
            _ => return Err(before.unexpected()),
        };
        self.depth -= 1;
        at.eat_mark(',');
        if value.len() == scalars.len() { Ok(value) } else { Err(before.unexpected()) }
    }

    /// A constant such as `add nsw (i64 1, i64 2)`.
    fn expression(&mut self, operation: &str, at: &mut Cursor<'a>, count: usize) -> Result<Value> {
        let mut flags = Vec::new();
        while !at.eat_mark('(') {
            flags.push(at.word()?);
        }
        let value = match (operation, &flags[..]) {
            ("getelementptr", _) => self.element(at, None)?,
            ("splat", _) => self.typed(at)?.1.into_iter().cycle().take(count).collect(),
            ("icmp", [predicate]) => self.comparison(predicate, at)?,
            _ => self.compute(operation, at)?,
        };
        at.mark(')').map(|()| value)
    }

    /// Two operands. In a constant, the second repeats the type.
    fn pair(&mut self, at: &mut Cursor<'a>) -> Result<(Rc<Type>, Value, Value)> {
        let (of, left) = self.typed(at)?;
        if self.depth > 0 {
            self.module.types.read(at)?;
        }
        let right = self.value(at, &of)?;
        Ok((of, left, right))
    }

    pub(super) fn compute(&mut self, operation: &str, at: &mut Cursor<'a>) -> Result<Value> {
        use Alu::*;
        let alu = match operation {
            "add" => Add,
            "sub" => Sub,
            "mul" => Mul,
            "udiv" | "sdiv" => Div { signed: operation == "sdiv" },
            "urem" | "srem" => Rem { signed: operation == "srem" },
            "and" => And,
            "or" => Or,
            "xor" => Xor,
            "shl" => Shl,
            "lshr" => Shr,
            "ashr" => Sar,
            _ => return self.rearrange(operation, at),
        };
        let is_exact = at.flags(is_type).contains("exact");
        let (of, left, right) = self.pair(at)?;
        // This is the difference of two pointers.
        if let (true, Div { signed: true }, &[Operand::Const(size)]) = (is_exact, alu, &right[..])
            && size.is_power_of_two()
        {
            return self.arithmetic(Sar, of.bits(), &left, &[u64::from(size.ilog2()).into()]);
        }
        let pairs = lanes(&of, &left).zip(lanes(&of, &right));
        pairs
            .map(|(left, right)| self.arithmetic(alu, of.bits(), left, right))
            .flatten_ok()
            .collect()
    }

    fn comparison(&mut self, predicate: &str, at: &mut Cursor<'a>) -> Result<Value> {
        let (of, left, right) = self.pair(at)?;
        let signed = predicate.starts_with('s');
        let test = match predicate.trim_start_matches(['s', 'u']) {
            "eq" => Test::Equal,
            "ne" => Test::Unequal,
            "lt" => Test::Less { signed },
            "le" => Test::AtMost { signed },
            "gt" => Test::Greater { signed },
            "ge" => Test::AtLeast { signed },
            _ => return Err(at.unexpected()),
        };
        let pairs = lanes(&of, &left).zip(lanes(&of, &right));
        Ok(pairs.map(|(left, right)| self.compare(test, of.bits(), left, right)).collect())
    }

    fn rearrange(&mut self, operation: &str, at: &mut Cursor<'a>) -> Result<Value> {
        let wrong = || malformed(format!("`{operation}` has the wrong operands"));
        Ok(match operation {
            "icmp" => {
                at.eat(Token::Word("samesign"));
                self.comparison(at.word()?, at)?
            }
            "freeze" => self.typed(at)?.1,
            "trunc" | "zext" | "sext" | "ptrtoint" | "inttoptr" | "bitcast" => {
                let ((from, value), to) = (self.typed(at)?, self.module.types.read(at)?);
                if operation == "bitcast" {
                    return self.repack(&value, &from, &to);
                }
                let resize = |it| self.resize(it, from.bits(), to.bits(), operation == "sext");
                lanes(&from, &value).flat_map(resize).collect()
            }
            "select" => {
                let (tests, then, otherwise) =
                    (self.typed(at)?.1, self.typed(at)?.1, self.typed(at)?.1);
                let width =
                    then.len().checked_div(tests.len()).filter(|&it| it > 0).ok_or_else(wrong)?;
                let arms = then.chunks(width).zip(otherwise.chunks(width));
                let choices = tests.into_iter().zip(arms).flat_map(|(test, (then, otherwise))| {
                    let condition = Condition::new(Test::Unequal, 32, test, ZERO);
                    self.out
                        .choose(condition, |_, holds| if holds { then } else { otherwise }.into())
                });
                choices.collect()
            }
            "extractvalue" | "insertvalue" => {
                let (mut of, mut whole) = self.typed(at)?;
                let new = (operation == "insertvalue").then(|| self.typed(at)).transpose()?;
                let mut start = 0;
                while let Some(Token::Word(_)) = at.peek() {
                    let number = at.number()?;
                    let part = of.part(number).ok_or_else(wrong)?.1.clone();
                    for (_, before) in (0..number).map_while(|it| of.part(it)) {
                        start += before.scalars()?.len();
                    }
                    (of, _) = (part, at.eat_mark(','));
                }
                let part = whole.get_mut(start..start + of.scalars()?.len()).ok_or_else(wrong)?;
                let Some((_, new)) = new else { return Ok(part.into()) };
                part.iter_mut().zip(new).for_each(|(old, new)| *old = new);
                whole
            }
            "extractelement" => {
                let (vector, index) = (self.typed(at)?.1, self.scalar(at)?);
                let pick =
                    |found, (number, lane)| self.out.select(is_lane(index, number), lane, found);
                vec![(0..).zip(vector).fold(ZERO, pick)]
            }
            "insertelement" => {
                let (vector, new, index) = (self.typed(at)?.1, self.scalar(at)?, self.scalar(at)?);
                let put = |(number, lane)| self.out.select(is_lane(index, number), new, lane);
                (0..).zip(vector).map(put).collect()
            }
            "shufflevector" => {
                let (both, order) =
                    ([self.typed(at)?.1, self.typed(at)?.1].concat(), self.typed(at)?.1);
                let pick = |it: Operand| both.get(usize::try_from(it.constant()?).ok()?).copied();
                order.into_iter().map(pick).collect::<Option<_>>().ok_or_else(wrong)?
            }
            _ if operation.starts_with('f') || operation.ends_with("tofp") => {
                return Err(floating_point().into());
            }
            "blockaddress" | "indirectbr" | "callbr" => {
                return Err(flaw!(Language, "it has a computed goto; use a switch").into());
            }
            _ => {
                return Err(flaw!(
                    Language,
                    "it needs LLVM's `{operation:.40}`; write it in plain C"
                )
                .into());
            }
        })
    }

    /// The same bits, divided as another type has them.
    fn repack(&mut self, value: &[Operand], from: &Type, to: &Type) -> Result<Value> {
        let spans = |of: &Type| -> Result<Vec<_>> {
            let ends = of.scalars()?.into_iter().scan(0, |end, (_, bits)| {
                *end += u64::from(bits);
                Some((*end - u64::from(bits), *end, bits))
            });
            Ok(ends.collect())
        };
        let old = spans(from)?;
        let new = spans(to)?.into_iter().map(|(start, end, bits)| {
            let parts = value.iter().zip(&old).filter(|(_, it)| it.0 < end && it.1 > start);
            let whole = parts.fold(ZERO, |whole, (&part, &(own, ..))| {
                let shift = if own < start { Alu::Shr } else { Alu::Shl };
                let moved = self.out.alu(shift, 64, part, own.abs_diff(start));
                self.out.alu(Alu::Or, 64, whole, moved)
            });
            self.out.truncate(whole, bits)
        });
        if old.len() == 1 && from.bits() == to.bits() {
            Ok(value.into())
        } else {
            Ok(new.collect())
        }
    }
}

fn is_lane(index: Operand, number: u64) -> Condition {
    Condition::new(Test::Equal, 64, index, number)
}
