// SPDX-License-Identifier: MIT OR Apache-2.0

//! Names, lines and C's own types, from what `clang -g` adds. No proof rests on them.

use std::collections::HashMap;
use std::iter;

use super::cursor::{Cursor, Token, readable};
use crate::memory::{Integer, LOCALS_MAX};

/// How many typedefs, qualifiers and members may lead to a type.
const DEPTH_MAX: usize = 32;

/// The text of each node, by its number.
#[derive(Default)]
pub struct Nodes<'a>(pub HashMap<&'a str, &'a str>);

#[derive(Clone, Copy)]
pub struct Node<'a> {
    all: &'a Nodes<'a>,
    text: &'a str,
}

impl<'a> Nodes<'a> {
    pub fn get(&'a self, number: &str) -> Option<Node<'a>> {
        Some(Node { all: self, text: self.0.get(number)? })
    }

    /// What an instruction, a function or a variable names as `!dbg`.
    pub fn of(&'a self, line: &str) -> Option<Node<'a>> {
        let Token::Word(number) = Cursor(line.rsplit_once("!dbg !")?.1).peek()? else {
            return None;
        };
        self.get(number)
    }
}

/// The widths of the bit-fields in a whole file.
pub fn bit_field_widths(ir: &str) -> impl Iterator<Item = u64> {
    let members = ir.lines().filter(|it| it.starts_with('!') && it.contains("DIFlagBitField"));
    members.filter_map(|text| Node { all: &Nodes::default(), text }.number("size"))
}

impl<'a> Node<'a> {
    fn field(self, name: &str) -> Option<Token<'a>> {
        let mut at = Cursor(self.text);
        at.find(|&it| it == Token::Word(name))?;
        at.nth(1)
    }

    pub fn number(self, name: &str) -> Option<u64> {
        if let Token::Word(word) = self.field(name)? { word.parse().ok() } else { None }
    }

    pub fn text(self, name: &str) -> Option<String> {
        if let Token::Text(text) = self.field(name)? { Some(readable(text)) } else { None }
    }

    pub fn link(self, name: &str) -> Option<Self> {
        if let Token::Node(number) = self.field(name)? { self.all.get(number) } else { None }
    }

    /// The entries of a list. `void` is `None`.
    pub fn list(self) -> impl Iterator<Item = Option<Self>> {
        Cursor(self.text).skip(2).filter_map(move |token| match token {
            Token::Node(number) => Some(self.all.get(number)),
            Token::Word(_) => Some(None),
            _ => None,
        })
    }

    fn word(self, name: &str) -> &'a str {
        if let Some(Token::Word(word)) = self.field(name) { word } else { "" }
    }

    /// The file and the line of a location, a function or a variable.
    pub fn place(self) -> Option<(String, u32)> {
        let file = self.link("file").or_else(|| self.link("scope")?.link("file"))?;
        let line = u32::try_from(self.number("line")?).ok().filter(|&it| it > 0)?;
        Some((file.text("filename")?.trim_start_matches("./").into(), line))
    }

    /// This type, and those that it is made from.
    fn bases(self) -> impl Iterator<Item = Self> {
        iter::successors(Some(self), |it| it.link("baseType")).take(DEPTH_MAX)
    }

    /// The type beneath any typedefs and qualifiers.
    fn plain(self) -> Option<Self> {
        self.bases().find(|it| it.number("size").is_some())
    }

    /// This type, if it is an integer type or an array of one.
    pub fn integer(self) -> Option<Integer> {
        let mut is_volatile = false;
        for it in self.bases() {
            is_volatile |= it.word("tag") == "DW_TAG_volatile_type";
            let encoding = it.word("encoding");
            if it.word("tag") == "DW_TAG_pointer_type" || encoding.contains("float") {
                return None;
            } else if !encoding.is_empty() {
                let size = usize::try_from(it.number("size")? / 8).ok();
                let size = size.filter(|it| [1, 2, 4, 8].contains(it))?;
                let (is_signed, is_bool) =
                    (encoding.contains("_signed"), encoding.contains("bool"));
                return Some(Integer { size, is_signed, is_bool, is_volatile });
            }
        }
        None
    }

    /// Whether this function can be called as a fastcall. clang counts on the caller to extend a
    /// parameter that is narrower than an `int`, and leaves the upper half of a narrow result zero.
    pub fn has_fitting_signature(self) -> bool {
        let size = |it: Option<Self>| {
            it?.plain()
                .filter(|it| it.word("tag") != "DW_TAG_array_type")?
                .integer()
                .map(|it| it.size)
        };
        let types = self.link("type").and_then(|it| it.link("types"));
        let sizes: Vec<_> = types.into_iter().flat_map(Self::list).map(size).collect();
        matches!(&sizes[..], [Some(8), rest @ ..] if rest.len() <= 4 && rest.iter().all(|&it| it >= Some(4)))
    }

    /// The name and the size of this struct's first member, if that is an array.
    pub fn leading_array(self) -> Option<(String, u32)> {
        let record = self.plain().filter(|it| it.word("tag") == "DW_TAG_structure_type")?;
        let member = record.link("elements")?.list().next()??;
        let array = member.link("baseType")?.plain()?;
        let is_array = array.link("elements")?.list().next()??.number("count")? > 1;
        Some((member.text("name")?, (array.number("size")? / 8).try_into().ok()?))
            .filter(|_| is_array)
    }

    /// For each byte of this type, whether it is part of a member that is no bit-field.
    pub fn used_bytes(self) -> Vec<bool> {
        self.bytes(&mut 4096).unwrap_or_default()
    }

    fn bytes(self, visits: &mut usize) -> Option<Vec<bool>> {
        *visits = visits.checked_sub(1)?;
        let plain = self.plain()?;
        let size = plain.number("size").filter(|&it| it / 8 <= LOCALS_MAX.into())?;
        let size = usize::try_from(size / 8).ok()?;
        Some(match plain.word("tag") {
            "DW_TAG_array_type" => {
                plain.link("baseType")?.bytes(visits)?.into_iter().cycle().take(size).collect()
            }
            "DW_TAG_structure_type" | "DW_TAG_union_type" => {
                let mut all = vec![false; size];
                let members = plain.link("elements")?.list().flatten();
                let is_plain =
                    |it: &Self| it.number("size").is_some() && !it.text.contains("DIFlagBitField");
                for member in members.filter(is_plain) {
                    let start = usize::try_from(member.number("offset").unwrap_or(0) / 8).ok()?;
                    let own = member.link("baseType")?.bytes(visits)?;
                    all.iter_mut().skip(start).zip(own).for_each(|(it, is_used)| *it |= is_used);
                }
                all
            }
            _ => vec![true; size],
        })
    }
}
