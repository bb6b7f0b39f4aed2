// SPDX-License-Identifier: MIT OR Apache-2.0

//! Calls, which are all inlined.

use std::mem;
use std::rc::Rc;

use super::pointers::pieces;
use super::values::is_value;
use super::{Frame, Lowering, Value};
use crate::error::{Flaw, flaw};
use crate::function::{CLOCK, malformed};
use crate::ir::{Access, Alu, Condition, End, Fence, Op, Operand, Test, ZERO, mask};
use crate::llvm::cursor::{Cursor, Result, Token, readable};
use crate::llvm::module::Definition;
use crate::llvm::types::{Type, is_type};
use crate::source::Line;

const DEPTH_MAX: usize = 64;
/// How the names start in `clang/library.h`.
const LIBRARY: &str = "__fclab_";
/// A copy of up to so many bytes needs no loop.
const STRAIGHT_MAX: u32 = 128;

pub struct Parameter<'a> {
    pub of: Rc<Type>,
    name: &'a str,
    /// If it points to a struct of which the function gets a copy, the size of that.
    copied: Option<u64>,
}

impl<'a> Lowering<'a> {
    pub(super) fn parameters(&self, function: &Definition<'a>) -> Result<Vec<Parameter<'a>>> {
        let (mut at, mut all, types) = (function.header, Vec::new(), &self.module.types);
        at.mark('(')?;
        while !at.eat_mark(')') {
            if at.eat(Token::Word("...")) {
                return Err(flaw!(Call, "`{}` must not take `...`", readable(function.name)).into());
            }
            let of = types.read(&mut at)?;
            let copied =
                at.flags(is_value).split_once("byval(").map(|it| types.read(&mut Cursor(it.1)));
            all.push(Parameter {
                of,
                name: at.local()?,
                copied: copied.transpose()?.map(|it| it.size),
            });
            at.eat_mark(',');
        }
        Ok(all)
    }

    pub(super) fn inline(
        &mut self,
        function: &'a Definition<'a>,
        arguments: Vec<Value>,
        caller: Option<Line>,
    ) -> Result<Value> {
        if self.active.len() == DEPTH_MAX {
            return Err(flaw!(Size, "its calls nest more than {DEPTH_MAX} deep").into());
        }
        let declared = function.body.iter().filter_map(|it| self.declaration(it)).collect();
        let (name, after) = (function.name, self.out.new_block());
        let frame = Frame { name, caller, declared, after, ..Frame::default() };
        let outer = mem::replace(&mut self.frame, frame);
        self.active.push(name);
        for (parameter, mut value) in self.parameters(function)?.into_iter().zip(arguments) {
            if let (Some(size), &[from]) = (parameter.copied, &value[..]) {
                value = vec![self.local(parameter.name, size)];
                self.transfer("memcpy", [value[0], from, size.into()], false)?;
            }
            // The library's `memset` takes a byte, and a cast can change any function's type.
            if let [only] = &mut value[..] {
                *only = self.out.truncate(*only, parameter.of.bits());
            }
            self.frame.values.insert(parameter.name, value);
        }
        function.body.iter().try_for_each(|it| self.line(it))?;
        let last_line = self.out.line;
        self.feed_phis()?;
        (self.out.block, self.out.line) = (after, caller.unwrap_or(last_line));
        if caller.is_some() {
            let own = self.locals.iter().filter(|it| it.0.0 == name).map(|it| *it.1);
            itertools::sorted(own).for_each(|id| _ = self.out.put(Op::Forget(id)));
        }
        self.active.pop();
        let results = mem::replace(&mut self.frame, outer).results;
        Ok(results.into_iter().map(Operand::Var).collect())
    }

    pub(super) fn call(&mut self, at: &mut Cursor<'a>) -> Result<Value> {
        at.flags(is_type);
        let count = self.module.types.read(at)?.scalars()?.len();
        let mut result = match at.peek() {
            Some(Token::Global(name)) if name.starts_with("llvm.dbg.") => Vec::new(),
            Some(Token::Word("asm")) => self.assembly(at)?,
            Some(Token::Global(name)) => {
                at.next();
                let arguments = self.arguments(at)?;
                match name.strip_prefix("llvm.") {
                    Some(intrinsic) => self.intrinsic(intrinsic, &arguments)?,
                    None => {
                        self.call_named(name, arguments.into_iter().map(|it| it.1).collect())?
                    }
                }
            }
            _ => {
                let pointer = self.module.types.read(&mut Cursor("ptr"))?;
                let (target, arguments) = (self.value(at, &pointer)?[0], self.arguments(at)?);
                self.call_through(
                    target,
                    &arguments.into_iter().map(|it| it.1).collect::<Vec<_>>(),
                )?
            }
        };
        result.resize(count, ZERO);
        Ok(result)
    }

    fn arguments(&mut self, at: &mut Cursor<'a>) -> Result<Vec<(Rc<Type>, Value)>> {
        let mut all = Vec::new();
        at.mark('(')?;
        while !at.eat_mark(')') {
            all.push(self.passed(at)?);
        }
        Ok(all)
    }

    /// The function is rejected if it can get here.
    pub(super) fn refuse(&mut self, flaw: Flaw) -> Value {
        self.out.end(End::Refuse(flaw));
        self.out.block = self.out.new_block();
        Vec::new()
    }

    fn call_named(&mut self, name: &str, arguments: Vec<Value>) -> Result<Value> {
        let (functions, title) = (&self.module.functions, readable(name));
        let function = functions.get(name).or_else(|| functions.get(&*format!("{LIBRARY}{name}")));
        Ok(match (function, &arguments.concat()[..]) {
            (None, _) if name == CLOCK => vec![self.out.put(Op::Clock)],
            (None, _) => {
                let rule = format!("it may call only its own functions, {CLOCK}() and <string.h>");
                self.refuse(flaw!(Call, "it calls `{title:.80}`; {rule}"))
            }
            (Some(it), _) if self.active.contains(&it.name) => {
                self.refuse(flaw!(Call, "`{title:.80}` is recursive; write it as a loop"))
            }
            (Some(it), &[to, from, size])
                if it.name != name && ["memcpy", "memmove", "memset"].contains(&name) =>
            {
                self.transfer(name, [to, from, size], false).map(|()| vec![to])?
            }
            (Some(it), _) => self.inline(it, arguments, Some(self.out.line))?,
        })
    }

    /// Tries each function that the pointer could lead to.
    fn call_through(&mut self, target: Operand, arguments: &[Value]) -> Result<Value> {
        let (after, mut results) = (self.out.new_block(), Vec::new());
        for &name in &self.module.pointed_to {
            let parameters = self.parameters(&self.module.functions[name])?;
            let counts = parameters.iter().map(|it| it.of.scalars().map_or(0, |it| it.len()));
            if counts.eq(arguments.iter().map(Vec::len)) {
                let (own, next) = (self.address_of(name)?, self.out.new_block());
                self.out.leave_if(Condition::new(Test::Unequal, 64, target, own), next);
                let result = self.call_named(name, arguments.into())?;
                self.out.assign(&mut results, &result);
                self.out.jump(after);
                self.out.block = next;
            }
        }
        let flaw =
            flaw!(Call, "it calls through a pointer that may lead to none of its own functions");
        self.refuse(flaw);
        self.out.block = after;
        Ok(results.into_iter().map(Operand::Var).collect())
    }

    /// `memcpy`, `memmove` or `memset`.
    pub(super) fn transfer(
        &mut self,
        name: &str,
        arguments: [Operand; 3],
        is_volatile: bool,
    ) -> Result<()> {
        let [to, from, size] = arguments;
        if name != "memset" {
            self.out.put(Op::Probe { pointer: from, size, writes: false });
        }
        self.out.put(Op::Probe { pointer: to, size, writes: true });
        let Some(size @ ..=STRAIGHT_MAX) = size.constant().and_then(|it| u32::try_from(it).ok())
        else {
            let function = self.module.functions.get(&*format!("{LIBRARY}{name}"));
            let function = function.ok_or_else(|| malformed("its library is missing"))?;
            return self
                .inline(function, arguments.map(|it| vec![it]).into(), Some(self.out.line))
                .map(drop);
        };
        let at = |pointer, (start, size): (u32, u32)| {
            Access::through(pointer, start.into(), size, is_volatile)
        };
        let pieces = pieces(size);
        // If the two can overlap, all is read first.
        for group in pieces.chunks(if name == "memmove" { usize::MAX } else { 1 }) {
            let values = group.iter().map(|&piece| match name {
                "memset" => {
                    let byte = self.out.truncate(from, 8);
                    self.out.alu(Alu::Mul, 64, byte, mask(8 * piece.1) / 0xff)
                }
                _ => self.out.put(Op::Load(at(from, piece))),
            });
            for (&piece, value) in group.iter().zip(values.collect::<Vec<_>>()) {
                self.out.put(Op::Store(at(to, piece), value));
            }
        }
        Ok(())
    }

    /// Only barriers are allowed, which drivers write in assembly.
    fn assembly(&mut self, at: &mut Cursor<'a>) -> Result<Value> {
        at.flags(|_| false);
        let (Some(Token::Text(text)), Some(Token::Text(constraints))) = (at.next(), at.nth(1))
        else {
            return Err(at.unexpected());
        };
        let has_operands = constraints.split(',').any(|it| !it.is_empty() && !it.starts_with('~'));
        let fence = match readable(text).trim() {
            "" | "pause" if !has_operands => Fence::Compiler,
            "lfence" if !has_operands => Fence::Loads,
            "sfence" if !has_operands => Fence::Stores,
            "mfence" if !has_operands => Fence::Full,
            "" if constraints.starts_with("=r,0,~") => {
                return Ok(self.arguments(at)?.pop().map_or(Vec::new(), |it| it.1));
            }
            _ => {
                return Ok(self.refuse(flaw!(
                    Instruction,
                    "it has assembly that is no barrier; write that in C"
                )));
            }
        };
        self.out.put(Op::Fence(fence));
        Ok(Vec::new())
    }
}
