// SPDX-License-Identifier: MIT OR Apache-2.0

//! LLVM's types, and their layout on x86-64.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use super::cursor::{Cursor, Result, Token};
use crate::error::flaw;
use crate::function::malformed;

const DEPTH_MAX: usize = 64;
/// The most integers in one value.
const SCALARS_MAX: usize = 64;

#[derive(Debug)]
pub struct Type {
    pub shape: Shape,
    pub size: u64,
    align: u64,
}

#[derive(Debug)]
pub enum Shape {
    /// A floating-point number counts as its bits, which can be moved about.
    Int(u32),
    Pointer,
    Array(u64, Rc<Type>),
    Vector(u64, Rc<Type>),
    /// Each member with its offset. `void` has none.
    Struct(Vec<(u64, Rc<Type>)>),
}

#[derive(Default)]
pub struct Types<'a> {
    pub named: HashMap<&'a str, Cursor<'a>>,
    /// Whether integers of over 64 bits are aligned to 16 bytes, as from LLVM 18.
    pub aligns_wide: bool,
    known: RefCell<HashMap<&'a str, Rc<Type>>>,
    depth: Cell<usize>,
}

fn bits_of(word: &str) -> Option<u32> {
    match word {
        "half" | "bfloat" => Some(16),
        "float" => Some(32),
        "double" => Some(64),
        "x86_fp80" | "fp128" => Some(128),
        _ => word.strip_prefix('i')?.parse().ok().filter(|&bits| bits > 0),
    }
}

pub fn is_type(word: &str) -> bool {
    matches!(word, "void" | "ptr" | "metadata" | "opaque" | "...") || bits_of(word).is_some()
}

const POINTER: Type = Type { shape: Shape::Pointer, size: 8, align: 8 };

impl<'a> Types<'a> {
    /// Skips any flags before it. A function's type counts as that of its result.
    pub fn read(&self, at: &mut Cursor<'a>) -> Result<Rc<Type>> {
        at.flags(is_type);
        if self.depth.replace(self.depth.get() + 1) > DEPTH_MAX {
            return Err(flaw!(Size, "its types nest more than {DEPTH_MAX} deep").into());
        }
        let base = self.base(at);
        self.depth.set(self.depth.get() - 1);
        let mut found = base?;
        loop {
            at.skip_parentheses();
            if !at.eat_mark('*') {
                return Ok(found);
            }
            found = POINTER.into();
        }
    }

    fn base(&self, at: &mut Cursor<'a>) -> Result<Rc<Type>> {
        let before = *at;
        let found = match at.next() {
            Some(Token::Word("ptr")) => POINTER,
            Some(Token::Word(word)) => match bits_of(word) {
                Some(bits) => self.integer(bits, word.starts_with('i')),
                None => record(Vec::new(), false),
            },
            Some(Token::Local(name)) => return self.named(name, *at),
            Some(Token::Mark('{')) => record(self.members(at)?, false),
            Some(Token::Mark('<')) if at.eat_mark('{') => {
                let members = self.members(at)?;
                at.mark('>').map(|()| record(members, true))?
            }
            Some(Token::Mark(opening @ ('[' | '<'))) => {
                let (count, _, element) = (at.number()?, at.word()?, self.read(at)?);
                let (size, align) =
                    (element.size.saturating_mul(count).min(1 << 48), element.align);
                at.next();
                if opening == '[' {
                    Type { shape: Shape::Array(count, element), size, align }
                } else {
                    let size = size.next_power_of_two();
                    Type { shape: Shape::Vector(count, element), size, align: size }
                }
            }
            _ => return Err(before.unexpected()),
        };
        Ok(found.into())
    }

    fn integer(&self, bits: u32, is_integer: bool) -> Type {
        let (bytes, is_wide) = (u64::from(bits.div_ceil(8)), self.aligns_wide || !is_integer);
        let align = bytes.next_power_of_two().min(if is_wide { 16 } else { 8 });
        Type { shape: Shape::Int(bits), size: bytes.next_multiple_of(align), align }
    }

    fn named(&self, name: &'a str, mut after: Cursor<'a>) -> Result<Rc<Type>> {
        after.skip_parentheses();
        // A struct may hold a pointer to itself.
        if after.eat_mark('*') {
            return Ok(POINTER.into());
        } else if let Some(known) = self.known.borrow().get(name) {
            return Ok(known.clone());
        }
        let mut text = *self.named.get(name).ok_or_else(|| malformed("a type is missing"))?;
        let found = self.read(&mut text)?;
        self.known.borrow_mut().insert(name, found.clone());
        Ok(found)
    }

    fn members(&self, at: &mut Cursor<'a>) -> Result<Vec<Rc<Type>>> {
        let mut members = Vec::new();
        while !at.eat_mark('}') {
            members.push(self.read(at)?);
            at.eat_mark(',');
        }
        Ok(members)
    }
}

fn record(members: Vec<Rc<Type>>, is_packed: bool) -> Type {
    let (mut end, mut align) = (0u64, 1);
    let placed = members.into_iter().map(|member| {
        let own = if is_packed { 1 } else { member.align };
        let offset = end.next_multiple_of(own);
        (end, align) = ((offset + member.size).min(1 << 48), align.max(own));
        (offset, member)
    });
    let shape = Shape::Struct(placed.collect());
    Type { shape, size: end.next_multiple_of(align), align }
}

impl Type {
    /// The offset and the type of a member or an element.
    pub fn part(&self, number: u64) -> Option<(u64, &Rc<Self>)> {
        match &self.shape {
            Shape::Array(count, element) | Shape::Vector(count, element) => {
                (number < *count).then(|| (number.saturating_mul(element.size), element))
            }
            Shape::Struct(members) => {
                members.get(usize::try_from(number).ok()?).map(|(offset, it)| (*offset, it))
            }
            Shape::Int(_) | Shape::Pointer => None,
        }
    }

    pub fn is_aggregate(&self) -> bool {
        matches!(self.shape, Shape::Array(..) | Shape::Struct(_))
    }

    /// The bits of an integer, or of each lane of a vector.
    pub fn bits(&self) -> u32 {
        match &self.shape {
            Shape::Int(bits) => *bits,
            Shape::Vector(_, lane) => lane.bits(),
            _ => 64,
        }
    }

    /// A value is kept as integers of up to 64 bits. These are their offsets and widths.
    pub fn scalars(&self) -> Result<Vec<(u64, u32)>> {
        let mut all = Vec::new();
        match self.shape {
            Shape::Pointer | Shape::Int(..=64) => all.push((0, self.bits())),
            Shape::Int(bits @ ..=128) => all.extend([(0, 64), (8, bits - 64)]),
            Shape::Int(bits) => return Err(flaw!(Language, "it has {bits}-bit integers").into()),
            _ => {
                for (number, (start, part)) in (0..).map_while(|it| self.part(it)).enumerate() {
                    all.extend(part.scalars()?.into_iter().map(|(at, bits)| (start + at, bits)));
                    if all.len().max(number) > SCALARS_MAX {
                        return Err(flaw!(Size, "a value has over {SCALARS_MAX} parts").into());
                    }
                }
            }
        }
        Ok(all)
    }
}
