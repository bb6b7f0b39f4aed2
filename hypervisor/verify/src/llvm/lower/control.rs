// SPDX-License-Identifier: MIT OR Apache-2.0

//! Blocks, branches and switches.

use std::mem;

use itertools::Itertools;

use super::integers::width;
use super::{Lowering, Value};
use crate::error::flaw;
use crate::function::malformed;
use crate::ir::{Condition, Edge, End, Label, Op, Operand, Test, ZERO};
use crate::llvm::cursor::{Cursor, Result, Token};

/// A switch with more runs of cases than this is halved.
const CHAIN_MAX: usize = 3;

/// The values `first` to `last` go to one block.
struct Cases {
    first: u64,
    last: u64,
    to: Label,
}

impl<'a> Lowering<'a> {
    fn label(&mut self, name: &'a str) -> Label {
        *self.frame.starts.entry(name).or_insert_with(|| self.out.new_block())
    }

    pub(super) fn start_block(&mut self, mut at: Cursor<'a>) -> Result<()> {
        let Some(Token::Word(name) | Token::Text(name)) = at.next() else { return Ok(()) };
        let label = self.label(name);
        if mem::replace(&mut self.frame.block, name).is_empty() {
            self.out.jump(label);
        }
        self.out.block = label;
        Ok(())
    }

    pub(super) fn end_block(&mut self, end: &str, at: &mut Cursor<'a>) -> Result<Value> {
        let is_plain =
            end == "unreachable" || at.eat(Token::Word("label")) || at.eat(Token::Word("void"));
        let operand = if is_plain { None } else { Some(self.typed(at)?) };
        self.frame.exits.insert(self.frame.block, self.out.block);
        match (end, operand.as_ref().map(|(of, value)| (of.bits(), &value[..]))) {
            ("ret", result) => {
                self.out.assign(&mut self.frame.results, result.map_or(&[], |it| it.1));
                self.out.jump(self.frame.after);
            }
            ("unreachable", _) => {
                let flaw = flaw!(Termination, "it may get here, and never return; return an error");
                self.out.end(End::Refuse(flaw));
            }
            ("br", None) => {
                let to = self.label(at.local()?);
                self.out.jump(to);
            }
            ("br", Some((_, &[test]))) => {
                let edges = [at.local()?, at.local()?].map(|it| Edge::to(self.label(it)));
                self.out.end(End::Branch(Condition::new(Test::Unequal, 32, test, ZERO), edges));
            }
            ("switch", Some((bits, &[value]))) => {
                let otherwise = self.label(at.local()?);
                let cases = self.cases(at)?;
                self.search(value, width(bits), &cases, otherwise);
            }
            _ => return Err(flaw!(Language, "a switch can have at most 64 bits").into()),
        }
        Ok(Vec::new())
    }

    fn cases(&mut self, at: &mut Cursor<'a>) -> Result<Vec<Cases>> {
        let mut all = Vec::new();
        at.mark('[')?;
        while !at.eat_mark(']') {
            let first = self.scalar(at)?.constant().ok_or_else(|| at.unexpected())?;
            all.push(Cases { first, last: first, to: self.label(at.local()?) });
        }
        all.sort_by_key(|it| it.first);
        all.dedup_by(|next, run| {
            let continues = next.to == run.to && next.first - run.last <= 1;
            run.last = if continues { next.last } else { run.last };
            continues
        });
        Ok(all)
    }

    fn search(&mut self, value: Operand, bits: u32, cases: &[Cases], otherwise: Label) {
        let below = |limit| Condition::new(Test::Less { signed: false }, bits, value, limit);
        if cases.len() > CHAIN_MAX {
            let ((lower, upper), label) = (cases.split_at(cases.len() / 2), self.out.new_block());
            self.out.leave_if(below(upper[0].first), label);
            self.search(value, bits, upper, otherwise);
            self.out.block = label;
            return self.search(value, bits, lower, otherwise);
        }
        for &Cases { first, last, to } in cases {
            let mut test = Test::Equal;
            if first != last {
                self.out.leave_if(below(first), otherwise);
                test = Test::AtMost { signed: false };
            }
            self.out.leave_if(Condition::new(test, bits, value, last), to);
        }
        self.out.jump(otherwise);
    }

    pub(super) fn phi(&mut self, at: Cursor<'a>) -> Result<Value> {
        let count = self.module.types.read(&mut { at })?.scalars()?.len();
        let vars: Vec<_> = (0..count).map(|_| self.out.code.new_var()).collect();
        let value = vars.iter().map(|&it| self.out.put(Op::Copy(Operand::Var(it)))).collect();
        self.frame.phis.push((vars, at));
        Ok(value)
    }

    /// Has each block set what the `phi`s after it read.
    pub(super) fn feed_phis(&mut self) -> Result<()> {
        for (mut vars, mut at) in mem::take(&mut self.frame.phis) {
            let of = self.module.types.read(&mut at)?;
            while at.eat_mark('[') {
                // The block follows the value, which may have brackets of its own.
                let exit = at.tuple_windows().find_map(|tokens| match tokens {
                    (Token::Mark(','), Token::Local(from), Token::Mark(']')) => {
                        self.frame.exits.get(from)
                    }
                    _ => None,
                });
                let exit = *exit.ok_or_else(|| malformed("a block is missing"))?;
                // A constant may need blocks of its own, and then the end moves to the last of those.
                let block = &self.out.code.blocks[exit];
                let end = block.end.clone();
                (self.out.block, self.out.line) = (exit, block.line);
                let value = self.value(&mut at, &of)?;
                self.out.assign(&mut vars, &value);
                self.out.end(end);
                at.find(|&it| it == Token::Mark(']'));
                at.eat_mark(',');
            }
        }
        Ok(())
    }
}
