// SPDX-License-Identifier: MIT OR Apache-2.0

//! From an object to code that may run in ring 0.

use std::path::Path;
use std::{io, thread};

use iced_x86::{Decoder, Formatter, GasFormatter};
use serde::Serialize;

use crate::error::flaw;
use crate::object::Function;
use crate::object::memory::Kind;
use crate::terms::{DEFAULT_LIMIT, LIMIT_MAX};
use crate::x86::PAGE_SIZE;
use crate::{Error, Terms, explore, limits, lower, proof, x86};

/// The searches of the graph recurse.
const THREAD_STACK: usize = 64 << 20;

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
    #[serde(skip)]
    code: Vec<u8>,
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
    /// Checks and compiles the eBPF `object`. `path` only names it in messages.
    pub fn new(object: &[u8], path: &Path, terms: &Terms) -> Result<Self, Error> {
        let doing = format!("check {}", path.display());
        thread::scope(|scope| {
            let checker = thread::Builder::new().stack_size(THREAD_STACK);
            let checker = checker.spawn_scoped(scope, || Self::check(object, path, terms));
            let failed = || io::Error::other("a checker failed, so the function is not accepted");
            checker.and_then(|it| it.join().map_err(|_| failed())).map_err(Error::system(doing))?
        })
    }

    fn check(object: &[u8], path: &Path, terms: &Terms) -> Result<Self, Error> {
        let limit = terms.max_instructions.unwrap_or(DEFAULT_LIMIT);
        if limit > LIMIT_MAX {
            return Err(Error::input(path)(format!("max_instructions can be at most {LIMIT_MAX}")));
        }
        let timeout = limits::timeout()?;
        let mut function = Function::read(object, path)?;
        function.memory.apply(terms).map_err(Error::input(path))?;
        let reject = |flaw| function.lines.reject(flaw);

        let found = explore::explore(&function).map_err(reject)?;
        let mut program = lower::lower(&function.ops, &found, &function.memory).map_err(reject)?;
        let budget = proof::Budget::new(timeout);
        let (compiled, bound) = loop {
            let compiled = x86::compile(&program, &function.memory);
            let bound = compiled.bound(&program, &found);
            if bound > limit as usize {
                let cost = format!("it may take {bound} instructions, over the limit of {limit}");
                let flaw =
                    flaw!(Termination, "{cost}; shorten its loops, or raise max_instructions");
                return Err(reject((found.longest_loop.1, flaw)).into());
            }
            match proof::prove(&program, &compiled, budget) {
                Ok(()) => break (compiled, bound),
                // prevail bounds only simple loops. The others get a guard that it can follow.
                Err(_) if program.has_loop() && program.rounds.is_none() => {
                    let rounds = found.longest(&program.ops, |pc| program.is_head[pc].into());
                    program.rounds = Some(rounds.try_into().expect("visits are few"));
                }
                Err(flaw) => return Err(reject(flaw).into()),
            }
        };

        let regions = function.memory.regions.into_iter().zip(compiled.mappings);
        let regions = regions.filter(|(_, mapping)| mapping.size > 0).map(|(it, mapping)| {
            let used = it.bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
            Region {
                name: it.name,
                kind: it.kind,
                size_bytes: it.bytes.len(),
                offset: mapping.offset,
                mapped_bytes: mapping.size,
                contents: it.bytes[..used].into(),
                address: it.address.map(|address| address - address % PAGE_SIZE),
            }
        });
        Ok(Self {
            function: function.name,
            max_instructions: bound,
            stack_bytes: compiled.stack_size,
            regions: regions.collect(),
            code: compiled.code,
        })
    }

    /// Position-independent x86-64, which starts at its first byte.
    pub fn code(&self) -> &[u8] {
        &self.code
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
