// SPDX-License-Identifier: MIT OR Apache-2.0

//! From an object to code that may run in ring 0.

use std::path::Path;
use std::{io, thread};

use iced_x86::{Decoder, Formatter, GasFormatter, Mnemonic};
use serde::Serialize;

use crate::error::{Place, flaw};
use crate::function::Function;
use crate::memory::Kind;
use crate::object::Object;
use crate::terms::{DEFAULT_LIMIT, LIMIT_MAX};
use crate::x86::{Compiled, PAGE_SIZE};
use crate::{Error, Terms, confine, explore, optimise, source, x86};

/// The searches of the graph recurse.
const THREAD_STACK: usize = 256 << 20;

/// A function that passed every check, compiled.
#[derive(Clone, Debug, Serialize)]
pub struct Verified {
    /// Its name in the source.
    pub function: String,
    /// The most x86 instructions that a call can take, from its `endbr64` to its `ret`.
    pub max_instructions: usize,
    /// The size of its frame, with the registers that it saves.
    pub stack_bytes: u32,
    /// Its memory.
    pub regions: Vec<Region>,
    /// Whether it leaves RCX, R9 and R11 alone, so that the dispatcher can take its shorter way.
    #[serde(skip)]
    pub is_light: bool,
    /// The width of each parameter in bits, unless it came as an eBPF object.
    #[serde(skip)]
    pub parameters: Option<Vec<u32>>,
    #[serde(skip)]
    code: Vec<u8>,
    /// Each holds from its offset on.
    #[serde(skip)]
    pub(crate) lines: Vec<(u32, Place)>,
}

/// Memory that must be mapped for a [`Verified`] function.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Region {
    /// The name of its variable, or `private`.
    pub name: String,
    /// What it is for.
    pub kind: Kind,
    /// The size of its variables.
    pub size_bytes: usize,
    /// Where it must be mapped, counted from the start of the code.
    #[serde(skip)]
    pub offset: u64,
    /// How much must be mapped there, in whole pages.
    pub mapped_bytes: u64,
    /// What it must start with. The rest is zero.
    #[serde(skip)]
    pub contents: Vec<u8>,
    /// The physical address of the first page of MMIO.
    #[serde(skip)]
    pub address: Option<u64>,
}

impl Verified {
    /// Checks and compiles the contents of an object file. `path` only names it in messages.
    pub fn new(object: &[u8], path: &Path, terms: &Terms) -> Result<Self, Error> {
        Self::of(&Object::decode(object, path)?, path, terms)
    }

    pub(crate) fn of(object: &Object, path: &Path, terms: &Terms) -> Result<Self, Error> {
        let doing = format!("check {}", path.display());
        thread::scope(|scope| {
            let checker = thread::Builder::new().stack_size(THREAD_STACK);
            let checker = checker.spawn_scoped(scope, || Self::check(object, path, terms));
            let failed = || {
                io::Error::other(
                    "fclab has a bug, so the function is not accepted; please report it",
                )
            };
            checker.and_then(|it| it.join().map_err(|_| failed())).map_err(Error::system(doing))?
        })
    }

    fn check(object: &Object, path: &Path, terms: &Terms) -> Result<Self, Error> {
        let limit = terms.max_instructions.unwrap_or(DEFAULT_LIMIT);
        if limit > LIMIT_MAX {
            return Err(Error::input(path)(format!("max_instructions can be at most {LIMIT_MAX}")));
        }
        let mut function = object.function(path)?;
        function.memory.apply(terms).map_err(Error::input(path))?;
        let (mut compiled, is_light) =
            compile(&mut function, limit as usize).map_err(|it| function.lines.reject(it))?;
        // gdb takes the first line for the prologue, and breaks after it.
        compiled.lines[0].1 = function.line;

        let regions = function.memory.regions.into_iter().zip(compiled.mappings);
        let regions =
            regions.filter(|(_, mapping)| !mapping.pages.is_empty()).map(|(it, mapping)| {
                let used = it.bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
                Region {
                    name: it.name,
                    kind: it.kind,
                    size_bytes: it.bytes.len(),
                    offset: mapping.pages.start,
                    mapped_bytes: mapping.pages.end - mapping.pages.start,
                    contents: it.bytes[..used].into(),
                    address: it.address.map(|address| address - address % PAGE_SIZE),
                }
            });
        let lines = compiled
            .lines
            .into_iter()
            .map(|(offset, line)| (offset, function.lines.place(line).clone()));
        Ok(Self {
            function: function.name,
            max_instructions: compiled.bound,
            stack_bytes: compiled.stack_size,
            regions: regions.collect(),
            is_light,
            parameters: function.parameters,
            code: compiled.code,
            lines: lines.filter(|it| it.1.line.is_some()).collect(),
        })
    }

    /// Position-independent x86-64, which starts at its first byte.
    pub fn code(&self) -> &[u8] {
        &self.code
    }

    /// Whether it calls `fastcall_clock()`.
    pub fn reads_clock(&self) -> bool {
        Decoder::new(64, &self.code, 0).into_iter().any(|it| it.mnemonic() == Mnemonic::Rdtsc)
    }

    /// The code, disassembled: an offset and an instruction a line.
    pub fn listing(&self) -> Vec<String> {
        let mut formatter = GasFormatter::new();
        formatter.options_mut().set_branch_leading_zeros(false);
        formatter.options_mut().set_uppercase_hex(false);
        let lines = Decoder::new(64, &self.code, 0).into_iter().map(|instruction| {
            let mut line = format!("{:5x}  ", instruction.ip());
            formatter.format(&instruction, &mut line);
            line
        });
        lines.collect()
    }
}

/// Also says whether the code is light.
fn compile(function: &mut Function, limit: usize) -> source::Result<(Compiled, bool)> {
    optimise::prepare(&mut function.code, &mut function.memory)?;
    let mut found = explore::explore(function, limit)?;
    for _ in 0..function.memory.regions.len() {
        if !found.mixed.is_empty() {
            optimise::separate(&mut function.code, &function.memory, &found.mixed)?;
            found = explore::explore(function, limit)?;
        }
    }
    if let Some(inst) = function.code.insts().find(|it| found.mixed.contains_key(&it.var)) {
        let problem = "it mixes pointers into different regions";
        return Err((inst.line, flaw!(AmbiguousPointer, "{problem}; treat each region by itself")));
    }
    optimise::finish(&mut function.code, &function.memory, &found)?;
    let compiled = x86::compile(&function.code, &function.memory, &found, limit)?;
    if compiled.bound > limit {
        let cost =
            format!("it may take {} instructions, over the limit of {limit}", compiled.bound);
        let flaw = flaw!(Termination, "{cost}; shorten its loops, or raise max_instructions");
        return Err((found.longest_loop.1, flaw));
    }
    let is_light = confine::check(&compiled.code, &compiled.mappings, compiled.stack_size)
        .map_err(|(offset, problem)| {
            let line =
                compiled.lines.iter().rfind(|it| u64::from(it.0) <= offset).map_or(0, |it| it.1);
            let fix = "that is a bug in fclab, so please report it, and write this in another way";
            (line, flaw!(Unproven, "its machine code fails the second check, as {problem}; {fix}"))
        })?;
    Ok((compiled, is_light))
}
