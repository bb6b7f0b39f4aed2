// SPDX-License-Identifier: MIT OR Apache-2.0

//! Turns LLVM's instructions into ours, and inlines every call.

mod calls;
mod control;
mod globals;
mod integers;
mod intrinsics;
mod pointers;
mod values;

use std::collections::HashMap;

use super::cursor::{Cursor, Result, Token, readable};
use super::debug::Node;
use super::module::Module;
use crate::error::{Place, flaw};
use crate::function::{self, Function, ReadError, malformed};
use crate::ir::build::Builder;
use crate::ir::{End, Label, Op, Operand, Var, ZERO};
use crate::memory::{self, Memory, ObjectId};
use crate::source::{Line, Lines};

/// Before optimisation, which leaves about a tenth.
const VARS_MAX: usize = 200_000;
/// The most characters that a message quotes of a line.
const QUOTE_MAX: usize = 200;

/// See [`super::types::Type::scalars`]. Each has no more bits set than its type has.
type Value = Vec<Operand>;

struct Lowering<'a> {
    module: &'a Module<'a>,
    /// The name that clang has for the file, and its lines.
    source: (String, Vec<&'a str>),
    out: Builder,
    memory: Memory,
    lines: Lines,
    globals: HashMap<&'a str, ObjectId>,
    /// For each struct among those that starts with an array: the names of both, and its size.
    leading_arrays: HashMap<ObjectId, (String, String, u32)>,
    /// By function and name. Nothing recurses, so all calls of a function can share them.
    locals: HashMap<(&'a str, &'a str), ObjectId>,
    /// The functions that are being inlined, the innermost last.
    active: Vec<&'a str>,
    frame: Frame<'a>,
    /// How deep in constant expressions it is.
    depth: usize,
}

/// One call of a function.
#[derive(Default)]
struct Frame<'a> {
    name: &'a str,
    caller: Option<Line>,
    values: HashMap<&'a str, Value>,
    /// Where each of LLVM's blocks starts, and where it makes its choice of the next.
    starts: HashMap<&'a str, Label>,
    exits: HashMap<&'a str, Label>,
    block: &'a str,
    /// The variables that each `phi` reads, and its text.
    phis: Vec<(Vec<Var>, Cursor<'a>)>,
    /// The debug information of each local variable that the source declares.
    declared: HashMap<&'a str, Node<'a>>,
    /// Where it returns to, and with what.
    after: Label,
    results: Vec<Var>,
}

/// `source` is the C that `ir` was made from, and `file` names the whole in messages.
pub fn read(ir: &str, source: &str, file: &str) -> Result<Function> {
    let module = Module::read(ir)?;
    let entry = function::entry(module.functions.values().filter(|it| it.is_public).collect())?;
    let name = readable(entry.name);
    memory::check_name(&name)?;
    let own = ir.lines().find_map(|it| it.strip_prefix("source_filename = ")).unwrap_or_default();
    let own = readable(own.trim_matches('"')).trim_start_matches("./").into();
    let mut this = Lowering {
        module: &module,
        source: (own, source.lines().collect()),
        out: Builder::new(),
        memory: Memory::new(),
        lines: Lines::new(file),
        globals: HashMap::new(),
        leading_arrays: HashMap::new(),
        locals: HashMap::new(),
        active: Vec::new(),
        frame: Frame::default(),
        depth: 0,
    };
    let mut lower = || {
        this.globals()?;
        let node = module.nodes.of(entry.header.0);
        this.locate(node);
        let line = this.out.line;
        if !node.is_some_and(Node::has_fitting_signature) {
            return Err(function::misfit(&name).into());
        }
        let widths: Vec<_> =
            this.parameters(entry)?.iter().take(4).map(|it| it.of.bits()).collect();
        let arguments = widths.iter().enumerate().map(|(number, &bits)| {
            let whole = this.out.put(Op::Argument(number));
            vec![this.out.truncate(whole, bits)]
        });
        let arguments = arguments.collect();
        let result = this.inline(entry, arguments, None)?;
        this.out.end(End::Return(result.first().copied().unwrap_or(ZERO)));
        Ok((line, Some(widths)))
    };
    match lower() {
        Ok((line, parameters)) => {
            let (code, memory, lines) = (this.out.code, this.memory, this.lines);
            Ok(Function { name, line, parameters, code, memory, lines })
        }
        Err(ReadError::Flaw(flaw)) => {
            Err(ReadError::Rejection(this.lines.reject((this.out.line, flaw)).into()))
        }
        Err(other) => Err(other),
    }
}

impl<'a> Lowering<'a> {
    /// What follows comes from the line of this node, if it has one.
    fn locate(&mut self, node: Option<Node<'_>>) {
        let Some((file, line)) = node.and_then(Node::place) else { return };
        let text = self.source.1.get(line as usize - 1).filter(|_| file == self.source.0);
        let source = text.map(|it| format!("{:.QUOTE_MAX$}", it.trim()));
        self.out.line = self.lines.add(Place { file, line: Some(line), source }, self.frame.caller);
    }

    fn line(&mut self, text: &'a str) -> Result<()> {
        let mut at = Cursor(text);
        if self.out.code.vars.max(self.out.code.blocks.len()) > VARS_MAX {
            return Err(flaw!(Size, "it is too long once every call is inlined").into());
        } else if !text.starts_with(' ') {
            return self.start_block(at);
        }
        self.locate(self.module.nodes.of(text));
        if let Some((name, variable)) = self.declaration(text) {
            return self.declare(name, variable);
        }
        let name = match at.peek() {
            Some(Token::Local(name)) => at.nth(1).map(|_| name),
            _ => None,
        };
        let name = name.unwrap_or_default();
        let value = match at.word()? {
            "call" | "tail" | "notail" | "musttail" => self.call(&mut at)?,
            "alloca" => self.allocate(name, &mut at)?,
            "load" => self.load(&mut at)?,
            "store" => self.store(&mut at)?,
            "atomicrmw" => self.update(&mut at)?,
            "cmpxchg" => self.exchange_if(&mut at)?,
            "fence" => self.fence(text),
            "getelementptr" => self.element(&mut at, Some(name))?,
            "phi" => self.phi(at)?,
            end @ ("br" | "switch" | "ret" | "unreachable") => self.end_block(end, &mut at)?,
            "#dbg_label" | "#dbg_value" => Vec::new(),
            other => self.compute(other, &mut at)?,
        };
        self.frame.values.insert(name, value);
        Ok(())
    }

    /// The one integer or pointer that comes next, with its type.
    fn scalar(&mut self, at: &mut Cursor<'a>) -> Result<Operand> {
        match self.typed(at)?.1[..] {
            [only] => Ok(only),
            _ => Err(malformed("a value has the wrong type")),
        }
    }
}
