// SPDX-License-Identifier: MIT OR Apache-2.0

//! From a trigger to an instruction.

use super::session::{Goal, Session, Vcpu};
use super::{Fault, Kind};
use crate::arch::instruction::{INSTRUCTION_MAX, decode_all};
use crate::bytes::length;
use crate::fastcall::layout::REGISTER_FUNCTION;
use crate::{Blob, Damage, DebugInfo, Error, Kernel, Result, SpecError, VirtAddr};

const SUGGESTIONS_MAX: usize = 5;

pub enum Trigger {
    /// This instruction of a call.
    Step(usize),
    /// The first instruction of a call's function.
    Function,
    /// This instruction of the dispatcher.
    Dispatcher(VirtAddr),
    /// This offset from a symbol of a fastcall's code.
    Text(String, u64),
    /// Any other instruction.
    Kernel(VirtAddr),
    /// A registration, which begins here.
    Registration(VirtAddr),
}

impl Trigger {
    pub fn of(fault: &Fault, session: &Session) -> Result<Self> {
        let (kernel, kind) = (session.kernel, fault.kind());
        let Some((symbol, offset)) = fault.place() else {
            return Ok(match fault.number("step") {
                Some(step) => Self::Step(length(step)),
                None if kind == Kind::Alloc => {
                    Self::Registration(kernel.symbol(REGISTER_FUNCTION)?)
                }
                None if kind.corrupts_memory() => Self::Step(1),
                None => Self::Function,
            });
        };
        let refuse = |error: SpecError| Error::NotFound(error.0);
        fault.check(kernel.debug()).map_err(refuse)?;
        if in_blobs(kernel.debug(), symbol).next().is_some() {
            return Ok(Self::Text(symbol.into(), offset));
        }
        let start = function(kernel, symbol)?;
        let code = kernel.read_bytes(start, offset + INSTRUCTION_MAX as u64).unwrap_or_default();
        check_boundary(&code, symbol, offset).map_err(refuse)?;
        let address = start.plus(offset);
        // Every system call passes the entry.
        let wants_call = kind.corrupts_memory() || fault.has("name");
        let is_in_call = session.path.dispatcher.contains(&address)
            || wants_call && session.path.is_in_entry(address);
        Ok(if is_in_call { Self::Dispatcher(address) } else { Self::Kernel(address) })
    }

    /// What `call=N` counts.
    pub fn counts(&self) -> &'static str {
        match self {
            Self::Step(_) | Self::Function => "fastcall",
            Self::Registration(_) => "registration",
            _ => "arrival at the instruction",
        }
    }

    /// The instruction in the call that begins at `call`. `None` if it is out of reach.
    pub fn goal(&self, session: &Session, call: &Vcpu) -> Option<Goal> {
        let fastcall = call.fastcall.as_ref();
        let (step, address) = match self {
            Self::Step(step) => (Some(*step), None),
            Self::Function => (None, fastcall.map(|fastcall| fastcall.function)),
            Self::Text(symbol, offset) => {
                let blob = session.kernel.blob(call.task.mm?, fastcall?)?;
                let (_, start) = blob.symbols().find(|(name, _)| name == symbol)?;
                (None, Some(fastcall?.text.plus(start).plus(*offset)))
            }
            Self::Dispatcher(at) | Self::Kernel(at) | Self::Registration(at) => (None, Some(*at)),
        };
        Some(Goal { step, address })
    }
}

impl Fault {
    /// Checks `at` as far as that can be done before a boot.
    pub fn check(&self, debug: &DebugInfo) -> Result<(), SpecError> {
        let Some((symbol, offset)) = self.place() else { return Ok(()) };
        let mut in_modules = debug.modules().iter().map(|module| module.elf.symbols.named(symbol));
        if let Some((blob, start)) = in_blobs(debug, symbol).next() {
            let code = blob.image.get(length(start)..length(blob.code_size));
            check_boundary(code.unwrap_or_default(), symbol, offset)
        } else if debug.symbol(symbol).is_err() && !in_modules.any(|it| it.is_some()) {
            Err(SpecError(format!("at cannot be {symbol:?}; {}", suggest(debug, symbol))))
        } else if debug.symbol(symbol).is_ok_and(|address| !is_text(debug, address)) {
            Err(not_code(symbol))
        } else if self.kind().needs_function() {
            Err(SpecError(format!(
                "at cannot be {symbol:?}, since {} lands only in a fastcall's own code; name a \
                 fastcall, or leave at out",
                self.kind()
            )))
        } else {
            Ok(())
        }
    }
}

fn is_text(debug: &DebugInfo, address: u64) -> bool {
    let bounds = debug.symbol("_stext").ok().zip(debug.symbol("_etext").ok());
    bounds.is_some_and(|(start, end)| (start..end).contains(&address))
}

fn not_code(symbol: &str) -> SpecError {
    SpecError(format!(
        "at cannot be {symbol:?}, which is data or __init code; give a function that can still run"
    ))
}

fn in_blobs<'a>(debug: &'a DebugInfo, symbol: &'a str) -> impl Iterator<Item = (&'a Blob, u64)> {
    let find = move |blob: &'a Blob| Some((blob, blob.file.symbols.named(symbol)?.address));
    debug.blobs().filter_map(find)
}

fn suggest(debug: &DebugInfo, wanted: &str) -> String {
    let modules = debug.modules().iter().map(|module| &module.elf.symbols);
    let tables =
        modules.chain(debug.blobs().map(|blob| &blob.file.symbols)).chain([&debug.elf.symbols]);
    let score = |name| (strsim::sorensen_dice(name, wanted), name);
    let names = tables.flat_map(|table| table.iter()).map(|symbol| symbol.name.as_str());
    let mut scored: Vec<_> = names.filter(|name| !name.starts_with("__pfx_")).map(score).collect();
    scored.sort_by(|first, second| second.0.total_cmp(&first.0).then(first.1.cmp(second.1)));
    scored.dedup();
    let nearest: Vec<_> = scored.iter().take(SUGGESTIONS_MAX).map(|(_, name)| *name).collect();
    format!("give a symbol of the kernel, a module or a fastcall, such as {}", nearest.join(", "))
}

/// Where a function of the kernel or of a loaded module is.
fn function(kernel: &Kernel, symbol: &str) -> Result<VirtAddr> {
    if let Ok(address) = kernel.symbol(symbol) {
        return Ok(address);
    }
    let modules = kernel.modules(&mut Damage::default())?;
    kernel.module_function(&modules, symbol).ok_or_else(|| Error::NotFound(not_code(symbol).0))
}

/// A breakpoint within an instruction would turn it into another.
fn check_boundary(code: &[u8], symbol: &str, offset: u64) -> Result<(), SpecError> {
    let choices = match decode_all(code, VirtAddr(0)).find(|it| it.next_ip() > offset) {
        Some(around) if around.ip() == offset => return Ok(()),
        Some(around) => format!("the nearest are +{:#x} and +{:#x}", around.ip(), around.next_ip()),
        None => "give a smaller offset".into(),
    };
    Err(SpecError(format!("no instruction starts at {symbol}+{offset:#x}; {choices}")))
}
