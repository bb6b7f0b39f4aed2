// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds the parts of a file of LLVM IR. Instructions stay text until they are lowered.

use std::collections::{BTreeSet, HashMap};

use super::cursor::{Cursor, Result, Token};
use super::debug::Nodes;
use super::types::Types;
use crate::error::flaw;
use crate::function::malformed;

#[derive(Default)]
pub struct Module<'a> {
    pub types: Types<'a>,
    pub nodes: Nodes<'a>,
    /// Each with what follows its `=`.
    pub globals: Vec<(&'a str, Cursor<'a>)>,
    pub functions: HashMap<&'a str, Definition<'a>>,
    /// The functions that a pointer can lead to.
    pub pointed_to: Vec<&'a str>,
}

pub struct Definition<'a> {
    pub name: &'a str,
    pub is_public: bool,
    /// All from the `(` before its parameters on.
    pub header: Cursor<'a>,
    /// Labels, instructions, and records of debug information.
    pub body: Vec<&'a str>,
}

impl<'a> Module<'a> {
    pub fn read(text: &'a str) -> Result<Self> {
        let (mut module, mut rest) = (Self::default(), text);
        while let Some((line, after)) = rest.split_once('\n') {
            rest = after;
            let mut at = Cursor(line);
            match at.next() {
                Some(Token::Local(name)) if at.nth(1) == Some(Token::Word("type")) => {
                    module.types.named.insert(name, at);
                }
                Some(Token::Node(number)) if at.eat_mark('=') => {
                    module.nodes.0.insert(number, at.0);
                }
                Some(Token::Global("llvm.global_ctors")) => {
                    let flaw =
                        flaw!(Language, "nothing would run its constructor; give initial values");
                    return Err(flaw.into());
                }
                Some(Token::Global(name)) if !name.starts_with("llvm.") && at.eat_mark('=') => {
                    module.globals.push((name, at));
                }
                Some(Token::Word("target")) => {
                    module.types.aligns_wide |= line.contains("i128:128")
                }
                Some(Token::Word("module")) => {
                    return Err(flaw!(Instruction, "it has assembly; write that in C").into());
                }
                Some(Token::Word("define")) => {
                    let cut_off = || malformed("a function is cut off");
                    let body;
                    (body, rest) = rest.split_once("\n}\n").ok_or_else(cut_off)?;
                    let definition = Definition::read(at, body).ok_or_else(cut_off)?;
                    module.functions.insert(definition.name, definition);
                }
                _ => {}
            }
        }
        module.pointed_to = module.find_pointed_to();
        Ok(module)
    }

    fn find_pointed_to(&self) -> Vec<&'a str> {
        let lines = self.functions.values().flat_map(|it| &it.body).map(|&it| Cursor(it));
        let mut found = BTreeSet::new();
        for mut at in
            lines.chain(self.globals.iter().map(|it| it.1)).filter(|it| it.0.contains('@'))
        {
            while let Some(token) = at.next() {
                if let Token::Global(name) = token
                    && self.functions.contains_key(name)
                    && !at.eat_mark('(')
                {
                    found.insert(name);
                }
            }
        }
        found.into_iter().collect()
    }
}

impl<'a> Definition<'a> {
    fn read(mut header: Cursor<'a>, text: &'a str) -> Option<Self> {
        let hidden = ["internal", "private", "available_externally"].map(Token::Word);
        let is_public = !header.peek().is_some_and(|it| hidden.contains(&it));
        let name =
            header.find_map(|it| if let Token::Global(name) = it { Some(name) } else { None })?;
        let (mut body, mut rest) = (Vec::new(), text);
        while !rest.is_empty() {
            let line_end = |from: usize| rest[from..].find('\n').map_or(rest.len(), |it| from + it);
            let mut end = line_end(0);
            // A switch has a line for each case.
            if rest[..end].ends_with('[') {
                end = line_end(end + rest[end..].find(']')?);
            }
            body.extend(Some(&rest[..end]).filter(|it| !it.is_empty()));
            rest = rest.get(end + 1..).unwrap_or_default();
        }
        Some(Self { name, is_public, header, body })
    }
}
