// SPDX-License-Identifier: MIT OR Apache-2.0

//! Local variables, addresses, and accesses.

use std::ops::Range;

use itertools::Itertools;

use super::integers::width;
use super::{Lowering, Value};
use crate::error::{Flaw, flaw};
use crate::function::malformed;
use crate::ir::arithmetic::signed;
use crate::ir::{Access, Alu, Atomic, Fence, Op, Operand, Test, ZERO};
use crate::llvm::cursor::{Cursor, Result, Token};
use crate::llvm::debug::Node;
use crate::llvm::types::{Shape, Type, is_type};
use crate::memory::LOCALS_MAX;

/// A variable with more stretches of padding than this is cleared as a whole.
const GAPS_MAX: usize = 8;

/// Accesses that cover so many bytes: their offsets and sizes.
pub fn pieces(size: u32) -> Vec<(u32, u32)> {
    let words = (0..size / 8).map(|it| (8 * it, 8));
    let rest =
        [4, 2, 1].into_iter().filter(|it| size & it != 0).map(|it| (size & !(2 * it - 1), it));
    words.chain(rest).collect()
}

fn access(pointer: Operand, offset: u64, (start, size): (u32, u32), flags: &str) -> Access {
    let is_volatile = flags.contains("volatile") || flags.contains("atomic");
    Access::through(pointer, offset.cast_signed() + i64::from(start), size, is_volatile)
}

impl<'a> Lowering<'a> {
    pub(super) fn allocate(&mut self, name: &'a str, at: &mut Cursor<'a>) -> Result<Value> {
        let of = self.module.types.read(at)?;
        if at.eat_mark(',') && at.peek() != Some(Token::Word("align")) {
            return Err(variable_length().into());
        }
        let pointer = self.local(name, of.size);
        // clang passes and returns a struct through temporaries, which it may read beyond their value.
        if of.is_aggregate() && !self.frame.declared.contains_key(name) {
            self.clear(pointer, 0..of.size)?;
        }
        Ok(vec![pointer])
    }

    pub(super) fn local(&mut self, name: &'a str, size: u64) -> Operand {
        let id = *self.locals.entry((self.frame.name, name)).or_insert_with(|| {
            let own = self.frame.declared.get(name).and_then(|it| it.text("name"));
            let title = own.map_or("a temporary".into(), |it| format!("`{it:.80}`"));
            self.memory.add_local(title, size, self.out.line)
        });
        self.out.put(Op::Address(id, 0))
    }

    /// The name and the debug information of the local variable that this line declares.
    pub(super) fn declaration(&self, text: &'a str) -> Option<(&'a str, Node<'a>)> {
        let (_, rest) =
            text.split_once("@llvm.dbg.declare(").or(text.split_once("#dbg_declare("))?;
        let (before, after) = rest.split_once('!')?;
        let name =
            Cursor(before).filter_map(|it| if let Token::Local(it) = it { Some(it) } else { None });
        Some((name.last().unwrap_or_default(), self.module.nodes.get(Cursor(after).word().ok()?)?))
    }

    /// A variable starts unset each time that its declaration is reached. Its padding and its
    /// bit-fields start as zeros, since C reads those without meaning to.
    pub(super) fn declare(&mut self, name: &'a str, variable: Node<'a>) -> Result<()> {
        self.locate(Some(variable));
        let Some(&id) = self.locals.get(&(self.frame.name, name)) else { return Ok(()) };
        let size = u64::from(self.memory.objects[id].size);
        self.memory.objects[id].line = self.out.line;
        if variable.number("arg").is_some() {
            return Ok(());
        }
        self.out.put(Op::Forget(id));
        let is_used = variable.link("type").map(Node::used_bytes).unwrap_or_default();
        let unused = (0..).zip(is_used).filter(|it| !it.1).map(|(at, _)| at..at + 1);
        let join = |a: Range<u64>, b: Range<u64>| {
            if a.end == b.start { Ok(a.start..b.end) } else { Err((a, b)) }
        };
        let gaps: Vec<_> = unused.coalesce(join).collect();
        let pointer = self.out.put(Op::Address(id, 0));
        // A struct that is returned may have members that the caller is not meant to read.
        if gaps.len() > GAPS_MAX || name == "retval" {
            return self.clear(pointer, 0..size);
        }
        gaps.into_iter().try_for_each(|gap| self.clear(pointer, gap))
    }

    fn clear(&mut self, pointer: Operand, bytes: Range<u64>) -> Result<()> {
        let start = self.out.alu(Alu::Add, 64, pointer, bytes.start);
        let size = (bytes.end - bytes.start).min(LOCALS_MAX.into());
        self.transfer("memset", [start, ZERO, size.into()], false)
    }

    /// `name` is that of the result, which a constant does not have.
    pub(super) fn element(&mut self, at: &mut Cursor<'a>, name: Option<&str>) -> Result<Value> {
        let mut of = self.module.types.read(at)?;
        at.mark(',')?;
        let (mut pointer, mut indexes) = (self.scalar(at)?, Vec::new());
        while let Some(Token::Word(_)) = at.peek() {
            let (of, index) = self.typed(at)?;
            indexes.push(match index[..] {
                [Operand::Const(it)] => signed(it, of.bits()).cast_unsigned().into(),
                [] => return Err(at.unexpected()),
                _ => self.resize(&index, of.bits(), 64, true)[0],
            });
        }
        // In a constant, clang writes a cast of a pointer as a way to the first member.
        let meant = indexes.iter().rposition(|&it| it != ZERO || name.is_some()).unwrap_or(0);
        for (step, index) in indexes.into_iter().enumerate() {
            let whole = of.clone();
            match &whole.shape {
                _ if step == 0 => {}
                Shape::Array(count, element) | Shape::Vector(count, element) => {
                    // `&rows[0][0]` often starts a walk over all rows.
                    let is_decay = name.is_some_and(|it| it.starts_with("arraydecay"));
                    if *count > 1 && (index.var().is_some() || is_decay) {
                        pointer = self.narrow(pointer, &whole);
                    }
                    of = element.clone();
                }
                _ => {
                    let number = index.constant().ok_or_else(|| at.unexpected())?;
                    let (offset, member) = whole.part(number).ok_or_else(|| at.unexpected())?;
                    (of, pointer) = (member.clone(), self.out.alu(Alu::Add, 64, pointer, offset));
                    // An array of one element or none stands for whatever follows it.
                    let is_array = matches!(of.shape, Shape::Array(2.., _));
                    if is_array && step <= meant && (number > 0 || name.is_some()) {
                        pointer = self.narrow(pointer, &of);
                    }
                    continue;
                }
            }
            let offset = self.out.alu(Alu::Mul, 64, index, of.size);
            pointer = self.out.alu(Alu::Add, 64, pointer, offset);
            if name.is_none()
                && step == meant
                && step > 0
                && matches!(of.shape, Shape::Array(2.., _))
            {
                pointer = self.narrow(pointer, &of);
            }
        }
        Ok(vec![pointer])
    }

    fn narrow(&mut self, pointer: Operand, array: &Type) -> Operand {
        self.out.put(Op::Narrow(pointer, array.size.try_into().unwrap_or(u32::MAX)))
    }

    /// The pointer to a value of this type, and that value's scalars.
    fn place(
        &mut self,
        at: &mut Cursor<'a>,
        of: &Type,
        writes: bool,
    ) -> Result<(Operand, Vec<(u64, u32)>)> {
        let (pointer, scalars) = (self.scalar(at)?, of.scalars()?);
        let size = scalars.last().map_or(0, |&(offset, bits)| offset + u64::from(bits.div_ceil(8)));
        self.out.put(Op::Probe { pointer, size: size.into(), writes });
        Ok((pointer, scalars))
    }

    pub(super) fn load(&mut self, at: &mut Cursor<'a>) -> Result<Value> {
        let (flags, of) = (at.flags(is_type), self.module.types.read(at)?);
        at.mark(',')?;
        let (pointer, scalars) = self.place(at, &of, false)?;
        let value = scalars.into_iter().map(|(offset, bits)| {
            let parts = pieces(bits.div_ceil(8)).into_iter().map(|piece| {
                (piece.0, self.out.put(Op::Load(access(pointer, offset, piece, flags))))
            });
            let mut parts = parts.collect_vec().into_iter();
            let first = parts.next().map_or(ZERO, |it| it.1);
            let whole = parts.fold(first, |whole, (start, part)| {
                let moved = self.out.alu(Alu::Shl, 64, part, u64::from(8 * start));
                self.out.alu(Alu::Or, 64, whole, moved)
            });
            if bits % 8 == 0 { whole } else { self.out.truncate(whole, bits) }
        });
        let value = value.collect();
        if flags.contains("atomic") {
            self.out.put(Op::Fence(Fence::Compiler));
        }
        Ok(value)
    }

    pub(super) fn store(&mut self, at: &mut Cursor<'a>) -> Result<Value> {
        let (flags, (of, value)) = (at.flags(is_type), self.passed(at)?);
        let (pointer, scalars) = self.place(at, &of, true)?;
        for ((offset, bits), value) in scalars.into_iter().zip(value) {
            let pieces = pieces(bits.div_ceil(8));
            for &piece @ (start, size) in &pieces {
                let (access, mut part) = (access(pointer, offset, piece, flags), value);
                if pieces.len() > 1 {
                    part = self.out.alu(Alu::Shr, 64, value, u64::from(8 * start));
                    part = self.out.truncate(part, 8 * size);
                }
                self.out.put(match at.peek() {
                    Some(Token::Word("seq_cst")) => Op::Atomic(Atomic::Exchange, access, part),
                    _ => Op::Store(access, part),
                });
            }
        }
        if flags.contains("atomic") {
            self.out.put(Op::Fence(Fence::Compiler));
        }
        Ok(Vec::new())
    }

    /// The place of an atomic operation, its first operand, and that operand's bits.
    fn atomic(&mut self, at: &mut Cursor<'a>) -> Result<(Access, Operand, u32)> {
        let (pointer, (of, value)) = (self.scalar(at)?, self.typed(at)?);
        let (&[value], bits @ (8 | 16 | 32 | 64)) = (&value[..], of.bits()) else {
            return Err(flaw!(Atomic, "an atomic operation has at most 64 bits").into());
        };
        self.out.put(Op::Probe { pointer, size: of.size.into(), writes: true });
        Ok((Access::through(pointer, 0, bits / 8, true), value, bits))
    }

    pub(super) fn update(&mut self, at: &mut Cursor<'a>) -> Result<Value> {
        let operation =
            at.flags(is_type).rsplit(' ').next().ok_or_else(|| malformed("no operation"))?;
        let (access, mut value, bits) = self.atomic(at)?;
        let atomic = match operation {
            "xchg" => Atomic::Exchange,
            "add" => Atomic::Apply(Alu::Add),
            "sub" => {
                value = self.out.alu(Alu::Sub, width(bits), ZERO, value);
                Atomic::Apply(Alu::Add)
            }
            "and" => Atomic::Apply(Alu::And),
            "or" => Atomic::Apply(Alu::Or),
            "xor" => Atomic::Apply(Alu::Xor),
            _ => {
                let problem = format!("x86 has no atomic {operation:.20}");
                return Err(flaw!(
                    Atomic,
                    "{problem}; try a compare-and-swap a fixed number of times"
                )
                .into());
            }
        };
        Ok(vec![self.out.put(Op::Atomic(atomic, access, value))])
    }

    pub(super) fn exchange_if(&mut self, at: &mut Cursor<'a>) -> Result<Value> {
        let ((access, expected, bits), new) = (self.atomic(at)?, self.scalar(at)?);
        let old = self.out.put(Op::Atomic(Atomic::ExchangeIf(expected), access, new));
        Ok(vec![old, self.out.compare(Test::Equal, width(bits), old, expected)])
    }

    /// x86 keeps every order but that of a store before a load.
    pub(super) fn fence(&mut self, text: &str) -> Value {
        let is_full = text.contains("seq_cst") && !text.contains("singlethread");
        self.out.put(Op::Fence(if is_full { Fence::Full } else { Fence::Compiler }));
        Vec::new()
    }
}

pub fn variable_length() -> Flaw {
    flaw!(Stack, "the stack is fixed, and has {LOCALS_MAX} bytes; give each array a constant size")
}
