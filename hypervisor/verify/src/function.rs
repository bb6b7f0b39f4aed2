// SPDX-License-Identifier: MIT OR Apache-2.0

//! A function as it was read, before any check.

use crate::error::{Flaw, Rejection, Rule};
use crate::ir::Code;
use crate::memory::Memory;
use crate::source::{Line, Lines};

pub struct Function {
    pub name: String,
    /// Where its definition starts.
    pub line: Line,
    /// The width of each parameter in bits, if it was read from C.
    pub parameters: Option<Vec<u32>>,
    pub code: Code,
    pub memory: Memory,
    pub lines: Lines,
}

/// Why there is no [`Function`].
pub enum ReadError {
    Malformed(String),
    /// It has no place yet.
    Flaw(Flaw),
    Rejection(Box<Rejection>),
}

impl From<Flaw> for ReadError {
    fn from(flaw: Flaw) -> Self {
        Self::Flaw(flaw)
    }
}

pub fn malformed(what: impl ToString) -> ReadError {
    ReadError::Malformed(what.to_string())
}

pub fn misfit(name: &str) -> Flaw {
    let passing = "pass anything else in a FASTCALL_INPUT variable";
    let rule = format!("`{name}` must return long, and take at most four longs or ints; {passing}");
    Flaw(Rule::Signature, rule)
}

/// The only one of the functions that are not static.
pub fn entry<T>(mut all: Vec<T>) -> Result<T, Flaw> {
    let fix = if all.len() > 1 { "; make the others static" } else { "" };
    let rule = format!("it must have one function that is not static, and has {}{fix}", all.len());
    all.pop().filter(|_| all.is_empty()).ok_or(Flaw(Rule::Signature, rule))
}

/// The one function that a fastcall may call without defining it.
pub const CLOCK: &str = "fastcall_clock";
