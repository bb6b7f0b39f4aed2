// SPDX-License-Identifier: MIT OR Apache-2.0

//! Global variables and their initial values.

use std::rc::Rc;

use super::{Lowering, Value};
use crate::error::flaw;
use crate::function::malformed;
use crate::ir::{Alu, Op, Operand};
use crate::llvm::cursor::{Cursor, Result, Token, readable, unescape};
use crate::llvm::types::{Type, is_type};
use crate::memory::{Declared, ObjectId};

/// What a pointer to the first function holds. No number is ever called, only compared.
const FIRST_FUNCTION: u64 = 1 << 20;
/// The most instructions that a constant pointer takes.
const STEPS_MAX: usize = 64;

/// Whether a line has `name.member` as a whole value, and no `&name`.
fn is_meant(line: &str, name: &str, member: &str) -> bool {
    let whole = format!("{name}.{member}");
    let is_value = |(at, _): (usize, &str)| {
        !line[..at].trim_end_matches(['(', ' ']).ends_with("sizeof")
            && line[at + whole.len()..].starts_with([',', ')', ';'])
    };
    line.match_indices(&whole).any(is_value)
        && line.matches(&format!("&{name}")).count() == line.matches(&format!("&{whole}")).count()
}

impl<'a> Lowering<'a> {
    pub(super) fn globals(&mut self) -> Result<()> {
        let mut values = Vec::new();
        for &(name, mut at) in &self.module.globals {
            let variable = self.module.nodes.of(at.0).and_then(|it| it.link("var"));
            self.out.line = 0;
            self.locate(variable);
            let flags = at.flags(is_type);
            let has = |flag| flags.split(' ').any(|it| it == flag);
            if has("external") || has("extern_weak") {
                continue;
            } else if has("alias") || flags.contains("thread_local") {
                return Err(flaw!(Language, "`{}` must be a plain variable", readable(name)).into());
            }
            let of = self.module.types.read(&mut at)?;
            let section = at.0.rsplit_once(", section \"").and_then(|it| it.1.split('"').next());
            let section = section.unwrap_or(if has("constant") { ".rodata" } else { ".data" });
            let own_name =
                variable.and_then(|it| it.text("name")).unwrap_or_else(|| readable(name));
            let own_name = if has("private") { String::new() } else { format!("{own_name:.80}") };
            let integer = variable.and_then(|it| it.link("type")?.integer());
            let leading = variable.and_then(|it| it.link("type")?.leading_array());
            let declared = Declared { name: own_name, section, size: of.size, integer };
            let id = self.memory.add_global(&declared)?;
            self.leading_arrays
                .extend(leading.map(|(member, size)| (id, (declared.name, member, size))));
            self.globals.insert(name, id);
            values.push((id, of, at, self.out.line));
        }
        for (id, of, mut at, line) in values {
            self.out.line = line;
            self.initialise(id, 0, &of, &mut at)?;
        }
        Ok(())
    }

    fn initialise(
        &mut self,
        id: ObjectId,
        offset: u64,
        of: &Type,
        at: &mut Cursor<'a>,
    ) -> Result<()> {
        if ["zeroinitializer", "undef", "poison"].into_iter().any(|it| at.eat(Token::Word(it))) {
        } else if at.eat(Token::Word("c")) {
            let Some(Token::Text(text)) = at.next() else { return Err(at.unexpected()) };
            self.memory.initialise(id, offset, &unescape(text))?;
        } else if of.is_aggregate() {
            let is_packed = at.eat_mark('<');
            at.next();
            for (start, _) in (0..).map_while(|it| of.part(it)) {
                let part = self.module.types.read(at)?;
                self.initialise(id, offset.saturating_add(start), &part, at)?;
            }
            at.nth(is_packed.into());
        } else {
            for ((start, bits), value) in of.scalars()?.into_iter().zip(self.value(at, of)?) {
                let value = match value {
                    Operand::Const(number) => number,
                    pointer => self.initial_pointer(id, offset + start, pointer)?,
                };
                let bytes = &value.to_le_bytes()[..bits.div_ceil(8) as usize];
                self.memory.initialise(id, offset + start, bytes)?;
            }
        }
        at.eat_mark(',');
        Ok(())
    }

    /// The object and the offset of a pointer that a constant has just given.
    fn constant_address(&self, mut pointer: Operand) -> Option<(ObjectId, i64)> {
        let mut added = 0i64;
        for inst in self.out.code.blocks[self.out.block].insts.iter().rev().take(STEPS_MAX) {
            match inst.op {
                _ if pointer != Operand::Var(inst.var) => {}
                Op::Narrow(inner, _) => pointer = inner,
                Op::Alu(Alu::Add, 64, inner, Operand::Const(more)) => {
                    (pointer, added) = (inner, added.wrapping_add(more.cast_signed()));
                }
                Op::Address(id, _) => return Some((id, added)),
                _ => break,
            }
        }
        None
    }

    fn initial_pointer(&mut self, id: ObjectId, offset: u64, pointer: Operand) -> Result<u64> {
        let (target, object) = (self.constant_address(pointer), &mut self.memory.objects[id]);
        let Some((to, added)) = target.filter(|_| object.is_constant()) else {
            let problem = format!("{} starts out with a pointer", object.title);
            return Err(flaw!(LeakedPointer, "{problem}; make it const, or use an index").into());
        };
        object.pointers.insert(offset.try_into().map_err(malformed)?, (to, added));
        Ok(self.memory.objects[to].pointer().wrapping_add(added).cast_unsigned())
    }

    /// A value that is passed or assigned. clang gives `&s` and `s.first` as the same constant, so
    /// only the line's text tells whether a pointer is meant for that array alone.
    pub(super) fn passed(&mut self, at: &mut Cursor<'a>) -> Result<(Rc<Type>, Value)> {
        let (of, mut value) = self.typed(at)?;
        if let [pointer] = &mut value[..]
            && let Some((id, 0)) = self.constant_address(*pointer)
            && let Some((name, member, size)) = self.leading_arrays.get(&id)
            && let Some(text) = &self.lines.place(self.out.line).source
            && is_meant(text, name, member)
        {
            *pointer = self.out.put(Op::Narrow(*pointer, *size));
        }
        Ok((of, value))
    }

    pub(super) fn address_of(&mut self, name: &str) -> Result<Operand> {
        if let Some(&id) = self.globals.get(name) {
            return Ok(self.out.put(Op::Address(id, 0)));
        }
        let function = (FIRST_FUNCTION..).zip(&self.module.pointed_to).find(|it| *it.1 == name);
        let foreign =
            || flaw!(ForgedPointer, "`{:.80}` is not a variable of this file", readable(name));
        Ok(function.ok_or_else(foreign)?.0.into())
    }
}
